//! Gives each of MySQL's errors its kind and its way out.

use std::fmt::Display;

use mysql_async::{DriverError, Error as Failure, ServerError};

use crate::client::{connection_error, excerpt};
use crate::{Error, ErrorKind};

pub(crate) const DUPLICATE_KEY: u16 = 1062;
pub(crate) const DEADLOCK: u16 = 1213;

/// The number of an error that the server sent.
pub(crate) fn code(failure: &Failure) -> Option<u16> {
    match failure {
        Failure::Server(error) => Some(error.code),
        _ => None,
    }
}

pub(super) fn read_only(server: impl Display) -> Error {
    Error::new(
        ErrorKind::Unreachable,
        format_args!("{server} is read-only, as a replica is"),
    )
    .hint("name the primary, or list all hosts with commas between")
}

pub(super) fn unknown_login(server: impl Display) -> Error {
    let cause = format!("{server} wants a way of logging in that is not supported");
    Error::new(ErrorKind::Denied, cause).hint(
        "use caching_sha2_password or mysql_native_password; a password in clear needs ssl-mode=VERIFY_CA or stronger",
    )
}

pub(crate) fn explain(server: impl Display, failure: &Failure) -> Error {
    match failure {
        Failure::Server(error) => refusal(server, error),
        Failure::Driver(DriverError::NoClientSslFlagFromServer) => Error::new(
            ErrorKind::Denied,
            format_args!("{server} offers no TLS, and the URL asks for it"),
        ),
        Failure::Driver(
            DriverError::UnknownAuthPlugin { .. }
            | DriverError::CleartextPluginDisabled
            | DriverError::MysqlOldPasswordDisabled,
        ) => unknown_login(server),
        _ => connection_error(server, failure),
    }
}

fn refusal(server: impl Display, ServerError { code, message, .. }: &ServerError) -> Error {
    let said = excerpt(message);
    let error =
        |kind, what: &str| Error::new(kind, format_args!("{server} {what}: {said} ({code})"));
    match code {
        1045 | 1698 => error(ErrorKind::Denied, "rejected the credentials")
            .hint("check the user and the password, and whether the account requires TLS"),
        1129 | 1130 | 1820 | 1862 | 3118 | 4151 => error(ErrorKind::Denied, "refused the login"),
        3159 => error(ErrorKind::Denied, "requires TLS").hint("add ssl-mode=REQUIRED or stronger"),
        1044 => error(ErrorKind::Denied, "denied permission")
            .hint("check that the database exists, and that the user has rights in it"),
        1142 | 1143 | 1227 | 1370 => error(ErrorKind::Denied, "denied permission"),
        1049 => {
            error(ErrorKind::Unfit, "does not exist").hint("create the database, or check its name")
        }
        1146 => error(ErrorKind::NotFound, "is not set up"),
        1040 | 1203 | 1226 => error(
            ErrorKind::Unreachable,
            "is throttling this user, or is full",
        )
        .hint("raise max_connections, or the account's own limits")
        .server_full(),
        1290 | 1792 | 1836 | 1874 => read_only(&server),
        1021 | 1114 => error(ErrorKind::Io, "has no space left"),
        1205 | &DEADLOCK => error(ErrorKind::Unreachable, "is blocked by another session"),
        // Shutdowns, killed sessions, broken connections, and clusters or routers with no primary.
        1047
        | 1053
        | 1152..=1161
        | 1180
        | 1317
        | 1615
        | 1927
        | 1969
        | 2002
        | 2003
        | 2006
        | 2013
        | 3024
        | 3100
        | 3101
        | 4031
        | 9001 => error(ErrorKind::Unreachable, "cannot serve now"),
        _ => error(ErrorKind::Unfit, "refused a statement"),
    }
}
