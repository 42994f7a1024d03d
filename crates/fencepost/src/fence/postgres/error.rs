//! From the fence's SQLSTATEs to this crate's errors.

use tokio_postgres::error::{Severity, SqlState};

use crate::libpq::Target;
use crate::{Error, ErrorKind};

/// An error that the fence's SQL raised, or `None` for any other.
pub(super) fn raised(error: &tokio_postgres::Error) -> Option<Error> {
    let report = error.as_db_error()?;
    let kind = match report.code().code() {
        "ZF001" => ErrorKind::Stale,
        "ZF002" => ErrorKind::Refused,
        "ZF003" => ErrorKind::InvalidInput,
        "ZF004" => ErrorKind::Unreachable,
        "ZF005" if is_from_standby(error) => ErrorKind::Unreachable,
        "ZF005" => ErrorKind::Unfit,
        _ => return None,
    };
    let notes = report.detail().into_iter().chain(report.hint());
    let cause = Error::new(kind, report.message());
    Some(notes.flat_map(str::lines).fold(cause, Error::hint))
}

/// Explains the failure of a call to one of the fence's functions.
pub(super) fn explain(target: &Target, error: &tokio_postgres::Error) -> Error {
    if let Some(raised) = raised(error) {
        return raised;
    }
    let has_hint = error.as_db_error().is_some_and(|e| e.hint().is_some());
    match error.code() {
        Some(&SqlState::INVALID_SCHEMA_NAME | &SqlState::UNDEFINED_FUNCTION) => {
            Error::new(ErrorKind::Unfit, format_args!("{target} has no fence"))
                .hint("check the database's name, or run `fencepost fence install URL`")
        }
        Some(&SqlState::INSUFFICIENT_PRIVILEGE) if !has_hint => target
            .explain(error)
            .hint(
                "installing needs CREATE on the database; \
             other roles need GRANT USAGE ON SCHEMA fencepost",
            )
            .hint(
                "only a table's owner guards or unguards it, and only the installing role resets",
            ),
        _ => target.explain(error),
    }
}

/// In a failover, a client can reach the new primary before it is promoted.
pub(super) fn is_from_standby(error: &tokio_postgres::Error) -> bool {
    error.as_db_error().is_some_and(|report| {
        report.code().code() == "ZF005" && report.message().starts_with("a standby")
    })
}

/// Did the connection end, so that the request may or may not have committed?
pub(super) fn is_disconnect(error: &tokio_postgres::Error) -> bool {
    // Class 08 is a pooler's report of a lost server.
    error.as_db_error().is_none_or(|report| {
        matches!(
            report.parsed_severity(),
            Some(Severity::Fatal | Severity::Panic)
        ) || ["08", "57P"]
            .iter()
            .any(|class| report.code().code().starts_with(class))
    })
}
