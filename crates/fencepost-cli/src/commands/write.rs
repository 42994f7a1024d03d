//! `fencepost write`

use std::ffi::OsString;
use std::io::{IsTerminal, stdin};
use std::path::{Path, PathBuf};

use fencepost::fence::FileFence;

use crate::failure::{Failure, Result};
use crate::nesting::Sequencers;
use crate::target::{Target, folder_of};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// What to replace. `run --fence PATH` or `fence enter PATH` must have entered its fence
    path: OsString,
    /// A file or directory to copy, or - for stdin [default: stdin]
    #[arg(long, value_name = "SOURCE")]
    from: Option<PathBuf>,
}

pub(super) async fn execute(args: Args) -> Result<()> {
    let Target::File(path) = Target::parse(&args.path)? else {
        return Err(Failure::usage(
            "`write` replaces a file or directory, and was given a URL",
        ));
    };
    let sequencers = Sequencers::from_environment()?;
    if args.from.is_none() && stdin().is_terminal() {
        return Err(
            Failure::usage("there is nothing to write: stdin is a terminal")
                .hint("pipe the content in, or give --from SOURCE; to type it, give --from -"),
        );
    }
    let fence = FileFence::new(&path);
    let mark = fence.mark().await?;
    let file = match fence.resume(sequencers.pick(mark.as_ref())).await {
        Err(error) if mark.is_none() && is_fenced(folder_of(&path)).await => {
            let way_out = "its directory is fenced, and is written whole: name that, with --from";
            return Err(Failure::from(error).hint(way_out));
        }
        resumed => resumed?,
    };
    match args.from.filter(|source| source != Path::new("-")) {
        Some(source) => file.copy_from(source).await?,
        None => file.write_from(tokio::io::stdin()).await?,
    };
    Ok(())
}

async fn is_fenced(path: &Path) -> bool {
    matches!(FileFence::new(path).mark().await, Ok(Some(_)))
}
