//! Results go to stdout, and Fencepost's own messages to stderr.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

pub(crate) use fencepost::printable;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Serialize;

use crate::failure::{Failure, Result};

/// Prints one line on stderr.
pub(crate) fn say(message: impl Display) {
    say_lines(printable(message));
}

/// Prints text that is already escaped on stderr, in one write, so that runs do not interleave.
pub(crate) fn say_lines(lines: impl Display) {
    // There is nowhere to report that stderr is gone.
    drop(io::stderr().write_all(format!("fencepost: {lines}\n").as_bytes()));
}

/// Prints text that is already escaped on stdout. A reader that has left is no error.
pub(crate) fn print(text: impl Display) -> Result<()> {
    write_line(text).map_err(|error| Failure::io("cannot write to stdout", error))
}

pub(crate) fn write_line(text: impl Display) -> io::Result<()> {
    match deliver(text) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

/// Prints a result that must not go unread, so a reader that has left is an error.
pub(crate) fn deliver(text: impl Display) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    // In one write, so that a reader does not take the first line for the whole.
    stdout.write_all(format!("{text}\n").as_bytes())?;
    stdout.flush()
}

/// Returns once nothing reads stdout, which a command that seldom prints would learn late.
pub(crate) async fn until_reader_leaves() {
    let stdout = io::stdout();
    // With no events asked for, only an error or a hang-up is reported.
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    while poll(&mut watched, Some(&Timespec::default())) != Ok(1) {
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

pub(crate) fn print_json(value: &impl Serialize) -> Result<()> {
    print_encoded(serde_json::to_string_pretty(value))
}

pub(crate) fn print_json_line(value: &impl Serialize) -> Result<()> {
    print_encoded(serde_json::to_string(value))
}

fn print_encoded(json: serde_json::Result<String>) -> Result<()> {
    let json = json.map_err(|error| Failure::io("cannot write JSON", error))?;
    // JSON itself escapes only the controls below the space.
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if character > '~' && !printable(character).starts_with(character) {
            escaped.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            escaped.push(character);
        }
    }
    print(escaped)
}

/// Prints aligned columns, or nothing if there are no rows.
pub(crate) fn print_table<const N: usize>(header: [&str; N], rows: &[[String; N]]) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let mut table = vec![header.map(String::from)];
    table.extend(rows.iter().map(|row| row.each_ref().map(printable)));
    let widths: [usize; N] = std::array::from_fn(|column| {
        let cells = table.iter().map(|row| row[column].chars().count());
        cells.max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths);
        let padded: String = cells
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect();
        padded.trim_end().to_owned()
    };
    print(table.iter().map(line).collect::<Vec<_>>().join("\n"))
}

/// A table cell for something that may be unknown.
pub(crate) fn cell(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_overrides_are_shown_not_obeyed() {
        assert_eq!(printable("é\u{1b}[2J\n\u{202e}"), "é\\u{1b}[2J\\n\\u{202e}");
    }
}
