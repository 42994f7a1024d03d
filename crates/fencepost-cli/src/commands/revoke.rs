//! `fencepost revoke`

use fencepost::Token;

use crate::contender::describe;
use crate::failure::Result;
use crate::output::say;
use crate::store::StoreFlag;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The lock passes on at once; its old holder learns of it with its next renewal
    lock: String,
    /// End the grant with this token, and no other
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    token: Option<Token>,
}

pub(super) async fn execute(Args { lock, token }: Args, store: &StoreFlag) -> Result<()> {
    let revoked = store.with_existing(async |store| match token {
        Some(token) => store.revoke_token(&lock, token).await.map(Vec::from_iter),
        None => store.revoke(&lock).await,
    });
    let revoked = revoked.await?.unwrap_or_default();
    if revoked.is_empty() {
        let by = token.map_or_else(String::new, |token| format!(" by token {token}"));
        say(format_args!(
            "lock {lock:?} is not held{by}, so nothing was revoked"
        ));
    }
    for holder in &revoked {
        say(format_args!("revoked lock {lock:?}, {}", describe(holder)));
    }
    Ok(())
}
