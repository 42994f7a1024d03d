//! Turns Redis's error replies and connection failures into errors with hints.

use std::error::Error as StdError;
use std::fmt::Display;
use std::sync::Arc;

use redis::{RedisError, ServerError};

use crate::{Error, ErrorKind, tls};

const RIGHTS: &str = "the Redis guide lists the commands and keys that the user needs";
pub(super) const CLUSTER_CHECK: &str = "`redis-cli --cluster check` shows its nodes and slots";

/// Replies of a server that is starting, overloaded or failing over, and of proxies in front of one.
const TRANSIENT: [&str; 9] = [
    "LOADING",
    "BUSY",
    "NOREPLICAS",
    "TRYAGAIN",
    "non local key",
    "UNBLOCKED",
    "Script killed",
    "no upstream host",
    "upstream failure",
];

pub(super) fn is_demotion(reply: &ServerError) -> bool {
    let text = format!("{} {}", reply.code(), reply.details().unwrap_or_default());
    reply.code() != "NOPERM" && (text.contains("READONLY") || text.contains("MASTERDOWN"))
}

pub(super) fn is_redirect(reply: &ServerError) -> bool {
    matches!(reply.code(), "MOVED" | "ASK" | "TRYAGAIN")
}

/// Of the errors of servers that could each have answered, one that waiting will not mend.
pub(super) fn most_telling(errors: Vec<Error>) -> Error {
    let errors = errors.into_iter();
    let error = errors.min_by_key(|error| error.kind() == ErrorKind::Unreachable);
    error.unwrap_or_else(|| Error::new(ErrorKind::Unreachable, "no answer"))
}

/// The text is searched, as older servers wrap the code of an error inside a script.
pub(super) fn server_error(node: impl Display, reply: &ServerError) -> Error {
    let text = format!("{} {}", reply.code(), reply.details().unwrap_or_default());
    let text = text.split(" script: ").next().unwrap_or_default();
    let has = |words: &[&str]| words.iter().any(|word| text.contains(word));
    let error = |kind, what: &str| Error::new(kind, format_args!("{node} {what}: {text}"));
    if has(&["NOPERM", "ACL failure", "The user executing"]) {
        error(ErrorKind::Denied, "denies this user a right").hint(RIGHTS)
    } else if has(&["WRONGPASS", "invalid password"]) {
        Error::new(
            ErrorKind::Denied,
            format_args!("{node} rejected the user name or password"),
        )
    } else if has(&["NOAUTH"]) {
        Error::new(ErrorKind::Denied, format_args!("{node} needs a password"))
            .hint("give it as in redis://USER:PASSWORD@HOST, or with ?password_file=FILE")
    } else if has(&["without any password", "no password is set"]) {
        Error::new(
            ErrorKind::Denied,
            format_args!("{node} has no password, and was given one"),
        )
        .hint("take the password out of the URL, or put a user name before it")
    } else if has(&["DENIED"]) {
        Error::new(
            ErrorKind::Denied,
            format_args!("{node} is in protected mode"),
        )
        .hint("give the server a password, or connect from its own host")
    } else if is_demotion(reply) {
        error(ErrorKind::Unreachable, "has become a replica")
    } else if has(&["OOM "]) {
        error(ErrorKind::Unreachable, "is out of memory").hint("free some, or raise maxmemory")
    } else if has(&["MISCONF"]) {
        error(ErrorKind::Unreachable, "cannot write to its disk")
    } else if has(&["max number of clients", "max concurrent connections"]) {
        error(ErrorKind::Unreachable, "is out of connections").server_full()
    } else if has(&TRANSIENT) {
        error(ErrorKind::Unreachable, "cannot serve now")
    } else if has(&["CLUSTERDOWN", "cluster is down"]) {
        error(ErrorKind::Unreachable, "says that its cluster is down").hint(CLUSTER_CHECK)
    } else if has(&["MOVED", "CROSSSLOT"]) {
        error(
            ErrorKind::Unfit,
            "spreads keys over slots, but does not say that it is a cluster",
        )
        .hint("name the cluster's own nodes, with no proxy before them")
    } else if has(&["SELECT is not allowed"]) {
        Error::invalid(format_args!(
            "{node} is part of a cluster, which has only database 0"
        ))
        .hint("leave the number out; to keep locks apart, use ?prefix=")
    } else if has(&["DB index"]) {
        error(ErrorKind::InvalidInput, "has no such database").hint("choose a lower number")
    } else {
        // An unknown command is quoted with its arguments, which may be the password.
        let text = text.split(", with args").next().unwrap_or_default();
        Error::new(
            ErrorKind::Unfit,
            format_args!("{node} refused a request: {text}"),
        )
    }
}

/// `in_clear` says that the connection is over TCP without TLS.
pub(super) fn handshake_error(node: impl Display, error: RedisError, in_clear: bool) -> Error {
    let too_old = "this store needs Redis 6 or later, or Valkey";
    if error.kind() == redis::ErrorKind::RESP3NotSupported {
        return Error::new(ErrorKind::Unfit, format_args!("{node} is too old")).hint(too_old);
    }
    let lost = connection_error(&node, &error);
    match error.into_server_errors().as_deref() {
        Some([(_, reply), ..]) => match server_error(node, reply) {
            refused if refused.kind() == ErrorKind::Unfit => refused.hint(too_old),
            refused => refused,
        },
        _ if in_clear && lost.kind() == ErrorKind::Unreachable => {
            lost.hint("if the server expects TLS, use rediss:// or ?tls=true")
        }
        _ => lost,
    }
}

pub(super) fn connection_error(node: impl Display, error: &RedisError) -> Error {
    if error.is_timeout() {
        return Error::new(ErrorKind::Unreachable, format_args!("{node} fell silent"));
    }
    if error.kind() == redis::ErrorKind::Parse {
        return Error::new(
            ErrorKind::Unfit,
            format_args!("{node} does not speak Redis's protocol"),
        )
        .hint("check the host and the port");
    }
    // The driver keeps its cause in an `Arc`, which hides the cause's type.
    let cause = error.source().and_then(|cause| cause.downcast_ref());
    match cause.map(Arc::<dyn StdError + Send + Sync>::as_ref) {
        Some(cause) => failed(format_args!("lost the connection to {node}"), cause),
        None => failed(format_args!("lost the connection to {node}"), error),
    }
}

pub(super) fn failed(context: impl Display, cause: &(dyn StdError + 'static)) -> Error {
    let cause = tls::explain(cause).unwrap_or_else(|| Error::new(ErrorKind::Unreachable, cause));
    let kind = cause.kind();
    cause.wrap(kind, context)
}
