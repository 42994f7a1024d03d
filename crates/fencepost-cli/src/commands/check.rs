//! `fencepost check`

use fencepost::fence::Inherited;
use fencepost::{ErrorKind, Sequencer};

use crate::failure::{Failure, Result};
use crate::output::say;
use crate::store::StoreFlag;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// [default: $FENCEPOST_SEQUENCER]
    // Parsed below, as clap's error would repeat what may be a secret passed by mistake.
    sequencer: Option<String>,
}

pub(super) async fn execute(args: Args, store: &StoreFlag) -> Result<()> {
    let sequencer: Sequencer = match args.sequencer {
        Some(text) => text.parse()?,
        None => Inherited::innermost()?,
    };
    let (lock, token, mode) = (sequencer.lock(), sequencer.token(), sequencer.mode());
    let is_held = store.with_existing(async |store| store.is_held(&sequencer).await);
    let Some(is_held) = is_held.await? else {
        let cause = format!("token {token} is not from this store");
        return Err(
            Failure::new(ErrorKind::Refused, cause).hint("ask the store that granted the lock")
        );
    };
    if !is_held {
        let cause = format!("token {token} is stale: that grant no longer holds lock {lock:?}");
        return Err(Failure::new(ErrorKind::Stale, cause));
    }
    say(format_args!("token {token} holds lock {lock:?} ({mode})"));
    Ok(())
}
