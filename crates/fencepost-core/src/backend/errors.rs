//! The errors that every store words alike.

use std::fmt;

use crate::{Error, ErrorKind};

/// The error for stored data that this version cannot have written.
pub fn damaged(store: impl fmt::Display, what: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Unfit, format_args!("{store} is damaged: {what}"))
        .hint("restore it or start a new store, then follow the operations guide")
}

pub fn newer_format(store: impl fmt::Display, found: i64, known: i64) -> Error {
    let cause = format!("{store} has format {found}, and this version knows only {known}");
    Error::new(ErrorKind::Unfit, cause).hint("upgrade Fencepost here")
}

pub fn tokens_exhausted(store: impl fmt::Display) -> Error {
    let cause = format!("{store} has no tokens left below 2^63");
    Error::new(ErrorKind::Unfit, cause).hint("move to a new store, with `fencepost fence reset`")
}
