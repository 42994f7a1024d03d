//! Why a command failed, and the exit code that says so.

use std::fmt::{self, Display};

use fencepost::ErrorKind;
use rustix::process::Signal;

use crate::output::{printable, say_lines};

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

/// The exit code for input that is refused, for [`Failure::exiting_with`].
pub(crate) const BAD_INPUT: u8 = 65;

/// A cause, and lines after it that give the way out.
#[derive(Debug)]
pub(crate) struct Failure {
    reason: Reason,
    lines: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
enum Reason {
    Error(ErrorKind),
    Signal(Signal),
    Code(u8),
}

impl Failure {
    pub(crate) fn new(kind: ErrorKind, cause: impl Display) -> Self {
        Self::from_lines(kind, []).hint(cause)
    }

    pub(crate) fn from_lines<'a>(
        kind: ErrorKind,
        lines: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        Self {
            reason: Reason::Error(kind),
            lines: lines
                .into_iter()
                .map(|line| printable(line.trim()))
                .collect(),
        }
    }

    pub(crate) fn usage(cause: impl Display) -> Self {
        Self::new(ErrorKind::InvalidInput, cause)
    }

    pub(crate) fn io(context: impl Display, error: impl Into<std::io::Error>) -> Self {
        Self::new(ErrorKind::Io, format_args!("{context}: {}", error.into()))
    }

    /// Ends with no message, as a process that the signal killed would.
    pub(crate) fn interrupted(signal: Signal) -> Self {
        Self {
            reason: Reason::Signal(signal),
            lines: Vec::new(),
        }
    }

    pub(crate) fn hint(mut self, hint: impl Display) -> Self {
        self.lines.push(printable(hint));
        self
    }

    /// Replaces the exit code that the kind would give.
    pub(crate) fn exiting_with(mut self, code: u8) -> Self {
        self.reason = Reason::Code(code);
        self
    }

    pub(crate) fn is(&self, kind: ErrorKind) -> bool {
        matches!(self.reason, Reason::Error(own) if own == kind)
    }

    pub(crate) fn lines(&self) -> &[String] {
        &self.lines
    }

    /// Prints it on stderr.
    pub(crate) fn tell(&self) {
        if !self.lines.is_empty() {
            say_lines(self);
        }
    }

    pub(crate) fn exit_code(&self) -> u8 {
        match self.reason {
            Reason::Code(code) => code,
            Reason::Signal(signal) => killed_by(signal.as_raw()),
            Reason::Error(ErrorKind::InvalidInput) => 64,
            Reason::Error(ErrorKind::Busy) => 75,
            Reason::Error(ErrorKind::Lost) => 76,
            Reason::Error(ErrorKind::Stale | ErrorKind::Refused) => 77,
            Reason::Error(ErrorKind::Unfit) => 78,
            // Unreachable, Denied, OutcomeUnknown and Io.
            Reason::Error(_) => 69,
        }
    }
}

/// The exit code that a shell gives for death by a signal.
pub(crate) fn killed_by(signal: i32) -> u8 {
    u8::try_from(128 + signal).unwrap_or(u8::MAX)
}

impl From<fencepost::Error> for Failure {
    fn from(error: fencepost::Error) -> Self {
        Self::from_lines(error.kind(), error.to_string().lines())
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.lines.join("\n  "))
    }
}

impl std::error::Error for Failure {}
