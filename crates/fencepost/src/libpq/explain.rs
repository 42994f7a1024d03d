//! The driver's errors, as kinds and sentences.

use std::error::Error as _;
use std::io;

use tokio_postgres::error::DbError;

use crate::{Error, ErrorKind, tls};

/// What went wrong, without saying where.
pub(super) fn cause(error: &tokio_postgres::Error) -> Error {
    if let Some(report) = error.as_db_error() {
        return reported(report);
    }
    if let Some(explained) = tls::explain(error) {
        return explained;
    }
    if lacks_password(error) {
        return Error::new(
            ErrorKind::Denied,
            "the server wants a password, and none was given",
        )
        .hint("put it in ~/.pgpass or PGPASSWORD, or add password_file=FILE to the URL");
    }
    if lacks_tls(error) {
        return Error::new(
            ErrorKind::Denied,
            "the server offers no TLS, which sslmode requires",
        )
        .hint("turn on ssl in the server, or use sslmode=prefer");
    }
    match error.source() {
        None if error.is_closed() => Error::new(ErrorKind::Unreachable, "the connection closed"),
        None => Error::new(ErrorKind::Unfit, error),
        Some(source)
            if source.is::<io::Error>() && !is(error, "error encoding message to server") =>
        {
            Error::new(ErrorKind::Unreachable, source)
        }
        Some(source) if is(error, "authentication error") => Error::new(ErrorKind::Denied, source),
        Some(source) => Error::new(ErrorKind::Unfit, format!("{error}: {source}")),
    }
}

pub(super) fn lacks_password(error: &tokio_postgres::Error) -> bool {
    error
        .source()
        .is_some_and(|source| is(source, "password missing"))
}

pub(super) fn lacks_tls(error: &tokio_postgres::Error) -> bool {
    error
        .source()
        .is_some_and(|source| is(source, "server does not support TLS"))
}

/// The driver tells these cases apart by their text alone.
fn is(error: &dyn std::error::Error, text: &str) -> bool {
    error.to_string() == text
}

fn reported(report: &DbError) -> Error {
    let (kind, way_out) = match report.code().code() {
        "28P01" => (ErrorKind::Denied, Some(CHECK_PASSWORD)),
        "3D000" => (ErrorKind::InvalidInput, Some(CREATE_DATABASE)),
        "08P01" => from_pooler(report.message()),
        "42501" => (ErrorKind::Denied, None),
        "25006" => (ErrorKind::Unfit, Some(USE_PRIMARY)),
        "53100" | "58030" => (ErrorKind::Io, Some("check the server's disk")),
        // Serialization failure, deadlock, lock timeout, and the two transaction timeouts.
        "40001" | "40P01" | "55P03" | "25P03" | "25P04" => (ErrorKind::Unreachable, None),
        code => match code.get(..2) {
            Some("28") => (ErrorKind::Denied, None),
            // Connection failures, lack of resources, and shutdowns and cancellations.
            Some("08" | "53" | "57") => (ErrorKind::Unreachable, None),
            _ => (ErrorKind::Unfit, None),
        },
    };
    let hints = [report.hint(), way_out].into_iter().flatten();
    hints.fold(Error::new(kind, report.message()), Error::hint)
}

/// PgBouncer gives all its errors one code.
fn from_pooler(message: &str) -> (ErrorKind, Option<&'static str>) {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    if says(&["authentication failed", "no such user"]) {
        (ErrorKind::Denied, Some(CHECK_PASSWORD))
    } else if says(&["SSL required", "login rejected"]) {
        (ErrorKind::Denied, None)
    } else if says(&["no such database"]) {
        (ErrorKind::InvalidInput, Some(CREATE_DATABASE))
    } else if says(&["unsupported startup parameter"]) {
        (
            ErrorKind::InvalidInput,
            Some("PgBouncer takes no options: unset PGOPTIONS, and remove them from the URL"),
        )
    } else {
        (ErrorKind::Unreachable, None)
    }
}

const CHECK_PASSWORD: &str = "check the user, and the password in the URL (or its password_file or password_env), a service, PGPASSWORD or ~/.pgpass (the first of these wins, and spaces count)";
const CREATE_DATABASE: &str = "check the name in the URL, or create it with createdb";
const USE_PRIMARY: &str =
    "connect to the primary; with several hosts, add target_session_attrs=read-write";
