//! `fencepost renew` and `fencepost release`

use std::env;

use fencepost::{Detached, ErrorKind, Store};

use super::acquire::HANDLE;
use crate::failure::{Failure, Result};
use crate::store::StoreFlag;

#[derive(clap::Args)]
#[command(after_help = "Exits 76 if the grant had ended. A newer grant is never touched.")]
pub(crate) struct Args {
    /// What `acquire` printed [default: $FENCEPOST_HANDLE]
    // Parsed below, as clap's error would repeat what may be a secret passed by mistake.
    handle: Option<String>,
}

pub(super) async fn renew(args: Args, flag: &StoreFlag) -> Result<()> {
    let grant = args.grant()?;
    on_its_store(flag, async |store| store.renew(&grant).await).await
}

pub(super) async fn release(args: Args, flag: &StoreFlag) -> Result<()> {
    let grant = args.grant()?;
    on_its_store(flag, async |store| store.release(&grant).await).await
}

impl Args {
    fn grant(self) -> Result<Detached> {
        let variable = || Some(env::var_os(HANDLE)?.to_string_lossy().into_owned());
        let Some(text) = self.handle.or_else(variable) else {
            let cause = format!("there is no handle: {HANDLE} is not set");
            return Err(Failure::usage(cause)
                .hint("export the variables that `fencepost acquire` printed, or give HANDLE"));
        };
        // The whole line may have been pasted, or all that `acquire` printed.
        let prefix = format!("{HANDLE}=");
        let mut assigned = text
            .split_whitespace()
            .filter_map(|word| word.strip_prefix(&prefix));
        let (first, second) = (assigned.next(), assigned.next());
        if second.is_some() {
            return Err(Failure::usage("there is more than one handle").hint("give one at a time"));
        }
        match first.unwrap_or(text.trim()) {
            "" => Err(Failure::usage("the handle is empty")
                .hint("`fencepost acquire` prints none when it does not get the lock")),
            text => Ok(text.parse()?),
        }
    }
}

async fn on_its_store(
    flag: &StoreFlag,
    work: impl AsyncFnOnce(&Store) -> fencepost::Result<()>,
) -> Result<()> {
    flag.with_existing(work).await?.ok_or_else(|| {
        Failure::new(ErrorKind::Refused, "the handle is not from this store")
            .hint("name the store that granted the lock")
    })
}
