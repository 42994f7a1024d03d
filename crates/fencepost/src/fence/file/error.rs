//! Errors that name the path and the action.

use std::io;
use std::path::Path;

use crate::{Error, ErrorKind, Result};

pub(in crate::fence) trait OrCannot<T> {
    fn or_cannot(self, verb: &str, path: &Path) -> Result<T>;
}

impl<T> OrCannot<T> for io::Result<T> {
    fn or_cannot(self, verb: &str, path: &Path) -> Result<T> {
        self.map_err(|cause| {
            let message = format!("cannot {verb} {}: {cause}", path.display());
            Error::new(ErrorKind::Io, message)
        })
    }
}

/// Puts what was tried before `cause`.
pub(super) fn failure(action: &str, path: &Path, cause: Error) -> Error {
    let kind = cause.kind();
    let verdict = match kind {
        ErrorKind::Stale | ErrorKind::Refused => "refused",
        ErrorKind::OutcomeUnknown => "may not have lasted",
        _ => "failed",
    };
    cause.wrap(kind, format_args!("{action} {} {verdict}", path.display()))
}
