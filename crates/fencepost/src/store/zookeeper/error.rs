//! The driver's errors, and what they mean to a user.

use std::fmt::Display;

use zookeeper_client as zk;

use crate::{Error, ErrorKind};

pub(super) type Outcome<T> = Result<T, Failure>;

pub(super) enum Failure {
    Driver(zk::Error),
    /// Other clients kept changing this node. Requests for other locks are not affected.
    Contended(String),
    Other(Error),
}

impl From<zk::Error> for Failure {
    fn from(error: zk::Error) -> Self {
        Self::Driver(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl Failure {
    pub(super) fn is_expiry(&self) -> bool {
        matches!(self, Self::Driver(zk::Error::SessionExpired))
    }

    pub(super) fn into_error(self, store: impl Display) -> Error {
        use zk::Error::*;
        let error = match self {
            Self::Other(error) => return error,
            Self::Contended(path) => {
                let cause = format!("{store}: other clients kept changing {path}");
                return Error::new(ErrorKind::Unreachable, cause);
            }
            Self::Driver(error) => error,
        };
        let cause = match error {
            AuthFailed => Error::new(ErrorKind::Denied, "the server refused the login")
                .hint("Fencepost logs in with the digest scheme or a client certificate, not SASL"),
            NoAuth => Error::new(
                ErrorKind::Denied,
                "the user or password is wrong, or lacks the rights to a node",
            )
            .hint("use the account that created the store, or add this one to the nodes' ACLs"),
            InvalidAcl => Error::new(ErrorKind::Denied, "it knows no identity for this client")
                .hint("give a user and password or a client certificate, or use acl=open"),
            QuotaExceeded => Error::new(ErrorKind::Io, "a quota is used up")
                .hint("raise it with `setquota` in zkCli.sh"),
            Unimplemented => {
                Error::new(ErrorKind::Unfit, error).hint("Fencepost needs ZooKeeper 3.6 or later")
            }
            NoChildrenForEphemerals | BadArguments(_) => Error::invalid(error),
            // That includes `MarshallingError`, which a server sends for any exception of its own.
            _ => Error::new(ErrorKind::Unreachable, error),
        };
        let kind = cause.kind();
        cause.wrap(kind, store)
    }
}

/// Turns a missing node into `None`.
pub(super) fn found<T>(result: Result<T, zk::Error>) -> Outcome<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(zk::Error::NoNode) => Ok(None),
        Err(error) => Err(error.into()),
    }
}
