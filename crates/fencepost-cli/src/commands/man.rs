//! `fencepost man`

use std::path::{Path, PathBuf};
use std::{fs, io};

use clap::{Command, CommandFactory};

use crate::Cli;
use crate::failure::{Failure, Result};
use crate::output::say;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  fencepost man ~/.local/share/man/man1 && man fencepost-run")]
pub(crate) struct Args {
    /// Where to write them; it is created if it is missing
    directory: PathBuf,
}

pub(super) fn execute(args: &Args) -> Result<()> {
    let directory = args.directory.display();
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    fs::create_dir_all(&args.directory)
        .and_then(|()| write_pages(&command, &args.directory))
        .map_err(|error| Failure::io(format_args!("cannot write to {directory}"), error))?;
    say(format_args!("the man pages are in {directory}"));
    Ok(())
}

fn write_pages(command: &Command, directory: &Path) -> io::Result<()> {
    // The synopsis that would be made up for it leaves out the flags' values.
    let usage = command.clone().render_usage().to_string();
    let usage = usage.trim_start_matches("Usage: ").to_owned();
    let page = clap_mangen::Man::new(command.clone().override_usage(usage));
    let mut roff = Vec::new();
    page.render(&mut roff)?;
    // The examples after the help must keep their lines as they are.
    let roff = String::from_utf8_lossy(&roff).replace("\n.SH EXTRA\n", "\n.SH NOTES\n.nf\n");
    fs::write(directory.join(page.get_filename()), roff)?;
    let mut parts = command.get_subcommands();
    parts.try_for_each(|part| write_pages(part, directory))
}
