//! The `fencepost` command.

mod commands;
mod contender;
mod duration;
mod failure;
mod hold;
mod nesting;
mod output;
mod signals;
mod store;
mod supervise;
mod sys;
mod usage;
mod verbose;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;

use crate::commands::Command;
use crate::failure::{Failure, Result};

/// Distributed locks that stay safe when the holder is paused.
#[derive(Parser)]
#[command(name = "fencepost", version, after_help = AFTER_HELP, max_term_width = 100)]
struct Cli {
    #[command(flatten)]
    store: store::StoreFlag,
    #[command(flatten)]
    verbose: verbose::VerboseFlag,
    #[command(subcommand)]
    command: Command,
}

const AFTER_HELP: &str = "\
Examples:
  fencepost drill
  fencepost run -n backup -- ./backup.sh
  fencepost run --fence tls.pem tls -- fencepost write tls.pem -- ./renew

Exit codes:
  64 bad usage   69 unreachable   75 busy   76 lost   77 refused   78 unfit
  65 write got empty input   66 read found nothing   124 stopped at --max-hold
  From drill only: 79 inconclusive   80 failed";

fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    let outcome = match arguments.as_slice() {
        [_, role] if role == fencepost_drill::CHILD_ARGUMENT => {
            block_on(async { Ok(fencepost_drill::serve().await?) }).map(|()| 0)
        }
        _ => match Cli::try_parse_from(&arguments) {
            Ok(cli) => {
                cli.verbose.apply();
                block_on(cli.command.execute(&cli.store))
            }
            Err(error) => usage::answer(&error, &arguments),
        },
    };
    signals::exit(outcome.unwrap_or_else(|failure| {
        failure.tell();
        failure.exit_code()
    }))
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        // So a signal's handler runs on this thread, before it acts on anything that came later.
        .on_thread_start(|| sys::block_signals(true))
        .build()
        .map_err(|error| Failure::io("cannot start", error))?;
    let outcome = runtime.block_on(work);
    // A thread may still be blocked on stdin, a name lookup or a stalled disk.
    runtime.shutdown_background();
    outcome
}
