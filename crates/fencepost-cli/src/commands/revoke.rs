//! `fencepost revoke`

use crate::contender::describe;
use crate::failure::Result;
use crate::output::say;
use crate::store::StoreFlag;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The lock passes on at once; its old holder learns of it with its next renewal
    lock: String,
}

pub(super) async fn execute(Args { lock }: Args, store: &StoreFlag) -> Result<()> {
    let revoked = store.with_existing(async |store| store.revoke(&lock).await);
    let revoked = revoked.await?.unwrap_or_default();
    if revoked.is_empty() {
        say(format_args!(
            "lock {lock:?} is not held, so nothing was revoked"
        ));
    }
    for holder in &revoked {
        say(format_args!("revoked lock {lock:?}, {}", describe(holder)));
    }
    Ok(())
}
