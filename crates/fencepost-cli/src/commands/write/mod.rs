//! `fencepost write`

mod command;
mod progress;
mod stream;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{IsTerminal, stderr, stdin};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use fencepost::fence::{self, Inherited};

use self::stream::Destination;
use crate::failure::{Failure, Result};
use crate::signals::Signals;

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
#[command(
    override_usage = "fencepost write [OPTIONS] TARGET -- COMMAND…\n       \
                            fencepost write [OPTIONS] TARGET --from SOURCE\n       \
                            fencepost write [OPTIONS] TARGET < FILE"
)]
pub(crate) struct Args {
    /// A path or s3://BUCKET/KEY. `run --fence TARGET` or `fence enter TARGET` must have entered its fence
    target: OsString,
    /// A file or directory to copy, or - for stdin [default: stdin]
    #[arg(long, value_name = "SOURCE", conflicts_with = "command")]
    from: Option<PathBuf>,
    /// Accept empty input from COMMAND or a pipe, instead of exiting 65
    #[arg(long)]
    allow_empty: bool,
    /// The permissions of the files written, in octal, such as 644
    /// [default: those of the file replaced, else those of SOURCE, else 600]
    #[arg(long, value_parser = parse_mode)]
    mode: Option<u32>,
    /// The media type of an object [default: that of the object replaced, else by its name]
    #[arg(long, value_name = "TYPE")]
    content_type: Option<String>,
    /// The program whose stdout is written, only if it exits 0
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

const AFTER_HELP: &str = "\
Example:
  fencepost run --fence tls.pem tls -- fencepost write tls.pem -- ./renew

Prefer `-- COMMAND` to a pipe, which does not tell `write` that its program failed halfway.

The exit code is COMMAND's own, or:
  64 bad usage   65 empty input   69 I/O error   77 refused   78 unfit";

pub(super) async fn execute(args: Args) -> Result<()> {
    let fence = fence::open(&args.target)?;
    let inherited = Inherited::from_env()?;
    if args.from.is_none() && args.command.is_empty() && stdin().is_terminal() {
        return Err(
            Failure::usage("there is nothing to write: stdin is a terminal")
                .hint("give `-- COMMAND` or --from SOURCE; to type the content, give --from -"),
        );
    }
    let mut entered = fence.resume(inherited.for_fence(&*fence).await?).await?;
    if let Some(mode) = args.mode {
        entered.set_mode(mode)?;
    }
    if let Some(content_type) = &args.content_type {
        entered.set_content_type(content_type)?;
    }

    let mut destination = Destination {
        entered: &*entered,
        allows_empty: args.allow_empty,
        shows_progress: !fence.is_local() && stderr().is_terminal(),
        size: None,
    };
    if let Some((program, arguments)) = args.command.split_first() {
        return command::write_output(&destination, program, arguments).await;
    }
    let input = match args.from.filter(|source| source != Path::new("-")) {
        Some(file) if destination.shows_progress && file.is_file() => File::open(file),
        Some(source) if !is_pipe(&source) => return Ok(entered.copy_from(&source).await?),
        Some(pipe) => File::open(pipe),
        None => stdin().as_fd().try_clone_to_owned().map(File::from),
    };
    let input = input.map_err(stream::unreadable)?;
    // Only a regular file is known to be empty on purpose. Under cron or systemd, a command that
    // was given no input reads /dev/null.
    let file = input.metadata().ok().filter(|found| found.is_file());
    destination.size = file.map(|found| found.len());
    destination.allows_empty |= destination.size.is_some();
    let mut signals = Signals::catch()?;
    let interrupted = async { Failure::interrupted(signals.next().await.signal) };
    let input = tokio::fs::File::from_std(input);
    destination
        .write(input, async { Ok(()) }, interrupted)
        .await
}

fn is_pipe(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|found| found.file_type().is_fifo())
}

fn parse_mode(text: &str) -> Result<u32, &'static str> {
    let digits = text.trim().trim_start_matches("0o");
    let mode = u32::from_str_radix(digits, 8).ok();
    mode.filter(|&mode| mode <= 0o777 && digits.len() >= 3)
        .ok_or("give three octal digits, such as 644 or 0600")
}
