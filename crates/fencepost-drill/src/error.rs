//! Why a drill did not pass.

use std::fmt::{self, Display};
use std::io;

use fencepost::ErrorKind;
use fencepost_core::printable;
use serde::{Deserialize, Serialize};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a drill did not pass. Its text is a cause, and then indented hints.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "Sent", from = "Sent")]
pub struct Error {
    reason: Reason,
    lines: Vec<String>,
}

/// The kind of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// A write was lost, or a stale one landed.
    Failed,
    /// Nothing went wrong, but the fence was not put to the test.
    Inconclusive,
    /// [`Drill::interrupt`](crate::Drill::interrupt) was called.
    Interrupted,
    /// The store, the fence or the host kept the drill from running.
    CouldNotRun(ErrorKind),
}

impl Error {
    /// The kind of error.
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// The cause and the hints, with no control characters. An interruption has none.
    pub fn lines(&self) -> &[String] {
        &self.lines
    }

    pub(crate) fn of(reason: Reason) -> Self {
        let lines = Vec::new();
        Self { reason, lines }
    }

    pub(crate) fn new(kind: ErrorKind, cause: impl Display) -> Self {
        Self::of(Reason::CouldNotRun(kind)).hint(cause)
    }

    pub(crate) fn invalid(cause: impl Display) -> Self {
        Self::new(ErrorKind::InvalidInput, cause)
    }

    pub(crate) fn io(context: impl Display, error: impl Into<io::Error>) -> Self {
        Self::new(ErrorKind::Io, format_args!("{context}: {}", error.into()))
    }

    pub(crate) fn hint(mut self, hint: impl Display) -> Self {
        self.lines.push(printable(hint));
        self
    }

    pub(crate) fn is(&self, kind: ErrorKind) -> bool {
        self.reason == Reason::CouldNotRun(kind)
    }

    /// Whether a fence turned a sequencer down, as stale or for another reason.
    pub(crate) fn is_refusal(&self) -> bool {
        self.is(ErrorKind::Stale) || self.is(ErrorKind::Refused)
    }

    /// A refusal's cause and reason. Its later lines are advice for a real outage.
    pub(crate) fn first_lines(&self) -> &[String] {
        &self.lines[..self.lines.len().min(2)]
    }
}

impl From<fencepost::Error> for Error {
    fn from(error: fencepost::Error) -> Self {
        let text = error.to_string();
        Self {
            reason: Reason::CouldNotRun(error.kind()),
            lines: text.lines().map(|line| line.trim().to_owned()).collect(),
        }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.lines.is_empty() {
            true => f.write_str("the drill was interrupted"),
            false => f.write_str(&self.lines.join("\n  ")),
        }
    }
}

impl std::error::Error for Error {}

/// An error on its way from a child process: an index into [`SENT_KINDS`], and the lines.
#[derive(Serialize, Deserialize)]
struct Sent(Option<usize>, Vec<String>);

/// Any other kind arrives as `Io`.
const SENT_KINDS: [ErrorKind; 9] = [
    ErrorKind::InvalidInput,
    ErrorKind::Busy,
    ErrorKind::Lost,
    ErrorKind::Stale,
    ErrorKind::Refused,
    ErrorKind::Unreachable,
    ErrorKind::Denied,
    ErrorKind::OutcomeUnknown,
    ErrorKind::Unfit,
];

impl From<Error> for Sent {
    fn from(error: Error) -> Self {
        let index = SENT_KINDS.iter().position(|&kind| error.is(kind));
        Self(index, error.lines)
    }
}

impl From<Sent> for Error {
    fn from(Sent(index, lines): Sent) -> Self {
        let kind = index.and_then(|index| SENT_KINDS.get(index).copied());
        let reason = Reason::CouldNotRun(kind.unwrap_or(ErrorKind::Io));
        Self { reason, lines }
    }
}
