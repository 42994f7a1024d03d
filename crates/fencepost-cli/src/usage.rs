//! Turns clap's errors into Fencepost's.

use std::ffi::OsString;

use clap::Parser;
use clap::error::{ContextKind, ContextValue, ErrorKind as ClapErrorKind};
use fencepost::ErrorKind;

use crate::failure::{Failure, Result};
use crate::output::{print, say_lines};

/// Prints the help or version that was asked for, or fails as bad usage.
pub(crate) fn answer(error: &clap::Error, arguments: &[OsString]) -> Result<u8> {
    let text = error.render().to_string();
    if !error.use_stderr() {
        return print(text.trim_end()).map(|()| 0);
    }
    if error.kind() == ClapErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        say_lines(text.trim_end());
        return Err(Failure::usage("a command is missing"));
    }
    if let Some(spelling) = with_separator(error, arguments) {
        return Err(Failure::usage("COMMAND and its arguments go after `--`")
            .hint(format_args!("write: {spelling}")));
    }
    let text = hide_secrets(text, error);
    let text = text.strip_prefix("error: ").unwrap_or(&text);
    let lines = text.lines().filter(|line| !line.is_empty());
    let failure = Failure::from_lines(ErrorKind::InvalidInput, lines);
    let usage = error.get(ContextKind::Usage).map(ToString::to_string);
    if error.kind() == ClapErrorKind::UnknownArgument
        && usage.is_some_and(|u| u.contains("COMMAND…"))
    {
        return Err(failure.hint("COMMAND and its arguments go after `--`"));
    }
    Err(failure)
}

/// The command line up to its program, if all that it lacks is a `--`, which flock does not need.
///
/// It is not simply run, since after an empty `$LOCK` the program would be taken for the lock.
fn with_separator(error: &clap::Error, arguments: &[OsString]) -> Option<String> {
    let ContextValue::String(program) = error.get(ContextKind::InvalidArg)? else {
        return None;
    };
    let options = arguments.iter().skip(1).take_while(|word| *word != "--");
    let mut candidates = (1..)
        .zip(options)
        .filter(|(_, word)| *word == program.as_str());
    let (at, _) = candidates.find(|&(at, _)| {
        let (before, command) = arguments.split_at(at);
        let line = [before, &["--".into()], command].concat();
        !program.starts_with('-') && crate::Cli::try_parse_from(line).is_ok()
    })?;
    // With a `--` further on, the likelier slip is a lock name with a space.
    if arguments.get(at + 1).is_some_and(|word| word == "--") {
        return None;
    }
    let show = |word: &OsString| match word.to_string_lossy() {
        word if may_hold_a_secret(&word) => "…".to_owned(),
        word => shlex::try_quote(&word).unwrap_or_default().into_owned(),
    };
    let before: Vec<_> = arguments[1..at].iter().map(show).collect();
    let rest = if at + 1 < arguments.len() { " …" } else { "" };
    let program = show(&arguments[at]);
    Some(format!("fencepost {} -- {program}{rest}", before.join(" ")))
}

/// clap quotes the argument that it cannot place, which may be a URL with a password.
fn hide_secrets(text: String, error: &clap::Error) -> String {
    error
        .context()
        .fold(text, |text, (_, quoted)| match quoted {
            ContextValue::String(value) if may_hold_a_secret(value) => {
                text.replace(value, "(not shown)")
            }
            _ => text,
        })
}

pub(crate) fn may_hold_a_secret(text: &str) -> bool {
    text.contains("://")
        || (text.contains(':') && text.contains('@'))
        || text.to_ascii_lowercase().contains("password=")
}
