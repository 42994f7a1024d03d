//! `fencepost read`

use std::ffi::OsString;
use std::io::stdout;
use std::os::fd::AsFd;

use fencepost::ErrorKind;
use fencepost::fence::{self, Inherited};

use crate::failure::{Failure, Result};

const NO_INPUT: u8 = 66;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A file or s3://BUCKET/KEY. `run --fence TARGET` or `fence enter TARGET` must have entered its fence
    target: OsString,
    /// Print nothing if TARGET does not exist yet, instead of exiting 66
    #[arg(long)]
    allow_missing: bool,
}

pub(super) async fn execute(args: Args) -> Result<()> {
    let (fence, inherited) = (fence::open(&args.target)?, Inherited::from_env()?);
    let entered = fence.resume(inherited.for_fence(&*fence).await?).await?;
    let output = stdout().as_fd().try_clone_to_owned();
    let output = output.map_err(|error| Failure::io("cannot write to stdout", error))?;
    let mut output = tokio::fs::File::from_std(output.into());
    if entered.read_into(&mut output).await? || args.allow_missing {
        return Ok(());
    }
    Err(
        Failure::new(ErrorKind::NotFound, "TARGET has not been written yet")
            .hint("to take that for empty content, give --allow-missing")
            .exiting_with(NO_INPUT),
    )
}
