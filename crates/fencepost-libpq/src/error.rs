//! The driver's errors, as kinds and sentences.

use std::error::Error as _;
use std::io;

use tokio_postgres::error::{DbError, Severity, SqlState};

use fencepost_core::{Error, ErrorKind, tls};

/// What went wrong, without saying where.
pub(crate) fn cause(error: &tokio_postgres::Error) -> Error {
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

pub(crate) fn lacks_password(error: &tokio_postgres::Error) -> bool {
    error
        .source()
        .is_some_and(|source| is(source, "password missing"))
}

pub(crate) fn lacks_tls(error: &tokio_postgres::Error) -> bool {
    error
        .source()
        .is_some_and(|source| is(source, "server does not support TLS"))
}

/// The driver tells these cases apart by their text alone.
fn is(error: &dyn std::error::Error, text: &str) -> bool {
    error.to_string() == text
}

fn reported(report: &DbError) -> Error {
    let is_fatal = matches!(
        report.parsed_severity(),
        Some(Severity::Fatal | Severity::Panic)
    ) || report.severity() == "FATAL";
    let is_standby = ["standby", "during recovery"]
        .iter()
        .any(|words| report.message().contains(words));
    let (kind, way_out) = match report.code().code() {
        "28P01" => (ErrorKind::Denied, Some(CHECK_PASSWORD)),
        "3D000" => (ErrorKind::InvalidInput, Some(CREATE_DATABASE)),
        "08P01" => from_pooler(report.message()),
        // Postgres itself names the routine that failed, and most poolers and proxies do not.
        "XX000" | "58000" if is_fatal || report.routine().is_none() => {
            from_pooler(report.message())
        }
        // The database takes no connections for now.
        "55000" if is_fatal => (ErrorKind::Unreachable, None),
        "42501" => (ErrorKind::Denied, None),
        // In a failover, the address can lead to the standby before it is promoted.
        "25006" if is_standby => (ErrorKind::Unreachable, Some(USE_PRIMARY)),
        "25006" => (ErrorKind::Unfit, Some(USE_PRIMARY)),
        "53100" | "58030" => (ErrorKind::Io, Some("check the server's disk")),
        // The lock timeout, and the two transaction timeouts.
        "55P03" | "25P03" | "25P04" => (ErrorKind::Unreachable, None),
        code => match code.get(..2) {
            Some("28") => (ErrorKind::Denied, None),
            // Connection failures, rollbacks, lack of resources, and shutdowns and cancellations.
            Some("08" | "40" | "53" | "57") => (ErrorKind::Unreachable, None),
            _ => (ErrorKind::Unfit, None),
        },
    };
    let hints = [report.hint(), way_out].into_iter().flatten();
    let error = hints.fold(Error::new(kind, report.message()), Error::hint);
    if kind == ErrorKind::Unreachable && is_full(report) {
        return error.server_full();
    }
    error
}

fn is_full(report: &DbError) -> bool {
    let message = report.message().to_ascii_lowercase();
    // PgBouncer's, Supavisor's, PgCat's and Neon's words.
    let phrases = [
        "no more connections",
        "query_wait_timeout",
        "max client",
        "maxclients",
        "connection from the pool",
        "too many connections",
    ];
    report.code() == &SqlState::TOO_MANY_CONNECTIONS
        || phrases.iter().any(|phrase| message.contains(phrase))
}

/// PgBouncer, Supavisor, PgCat and Neon's proxy each give most errors one code. All but those that
/// say otherwise are about a pool that is full, or a server that is away.
fn from_pooler(message: &str) -> (ErrorKind, Option<&'static str>) {
    let message = message.to_ascii_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    if says(&[
        "authentication failed",
        "no such user",
        "wrong password",
        "user not found",
        "tenant/user",
    ]) {
        (ErrorKind::Denied, Some(CHECK_PASSWORD))
    } else if says(&[
        "ssl required",
        "ssl connection is required",
        "connection is insecure",
        "login rejected",
        "not allowed to connect",
        "allow_list",
    ]) {
        (ErrorKind::Denied, None)
    } else if says(&["no such database", "no pool configured"])
        || (says(&["database"]) && says(&["does not exist"]))
    {
        (ErrorKind::InvalidInput, Some(CREATE_DATABASE))
    } else if says(&["endpoint id is not specified"]) {
        (ErrorKind::InvalidInput, None)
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
