//! Results go to stdout, and Fencepost's own messages to stderr.

use std::fmt::Display;
use std::io::{self, Write};

pub(crate) use fencepost::printable;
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
    let mut stdout = io::stdout().lock();
    // In one write, so that a reader does not take the first line for the whole.
    let written = stdout.write_all(format!("{text}\n").as_bytes());
    match written.and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

pub(crate) fn print_json(value: &impl Serialize) -> Result<()> {
    let json = serde_json::to_string_pretty(value)
        .map_err(|error| Failure::io("cannot write JSON", error))?;
    // JSON itself escapes only the controls below the space.
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if character > '~' && is_terminal_control(character) {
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

/// Control characters, and those that reverse the direction of the text after them.
fn is_terminal_control(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_overrides_are_shown_not_obeyed() {
        assert_eq!(printable("é\u{1b}[2J\n\u{202e}"), "é\\u{1b}[2J\\n\\u{202e}");
    }
}
