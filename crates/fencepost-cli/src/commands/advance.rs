//! `fencepost advance`

use fencepost::{Store, Token};

use crate::failure::Result;
use crate::output::say;
use crate::store::StoreFlag;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The highest token that any fence has seen; see `fence show`
    #[arg(long, value_name = "TOKEN", allow_negative_numbers = true)]
    above: Token,
}

pub(super) async fn execute(Args { above }: Args, store: &StoreFlag) -> Result<()> {
    let found = store.require()?.find().await?;
    let advance = async |store: &Store| -> Result<()> {
        store.advance(above).await?;
        say(format_args!(
            "all later tokens of {store} are higher than {above}"
        ));
        Ok(())
    };
    store.with_found_or_new(found, advance).await
}
