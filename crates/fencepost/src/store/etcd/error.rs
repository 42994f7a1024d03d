//! Turns etcd's statuses into errors.

use std::error::Error as StdError;
use std::fmt::Display;

use tonic::{Code, Status};

use crate::{Error, ErrorKind, tls};

pub(super) const MAKE_SPACE: &str = "free space with `etcdctl compact` and `etcdctl defrag`, or raise --quota-backend-bytes; then run `etcdctl alarm disarm`";

/// A failed call: the error for the user, and the reason that the code acts on.
pub(super) struct Failure {
    pub(super) reason: Reason,
    pub(super) error: Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    /// The member answers, but has no leader or no quorum just now.
    NoQuorum,
    /// The member is overloaded, behind, or a learner. Another may serve.
    NotServing,
    /// The auth token is missing or too old.
    LogIn,
    AuthIsOff,
    LeaseMissing,
    LeaseExists,
    NoSpace,
    Other,
}

impl Failure {
    pub(super) fn is_unreachable(&self) -> bool {
        self.error.kind() == ErrorKind::Unreachable
    }

    /// Classifies a gRPC status. etcd uses one code for many causes, so this matches on the text
    /// too, as etcd's own clients do.
    pub(super) fn of(member: impl Display, status: &Status) -> Self {
        if let Some(cause) = status.source() {
            return connection_error(member, cause).into();
        }
        let message = status.message().trim_start_matches("etcdserver: ");
        let mentions = |words: &[&str]| words.iter().any(|words| message.contains(words));
        let error = |kind| Error::new(kind, format_args!("{member}: {message}"));
        let (reason, error) = match status.code() {
            _ if mentions(&["user name is empty"]) => (
                Reason::LogIn,
                Error::new(ErrorKind::Denied, format_args!("{member} needs a user and password"))
                    .hint("write etcd://USER:PASSWORD@HOST, or add password_file=FILE"),
            ),
            _ if mentions(&["invalid auth token", "auth store is old", "header is old"]) => {
                (Reason::LogIn, error(ErrorKind::Unreachable))
            }
            _ if mentions(&["authentication failed"]) => (
                Reason::Other,
                error(ErrorKind::Denied).hint("check the user and password in the store URL"),
            ),
            _ if mentions(&["authentication is not enabled"]) => (Reason::AuthIsOff, error(ErrorKind::Denied)),
            _ if mentions(&["lease not found"]) => (Reason::LeaseMissing, error(ErrorKind::Unreachable)),
            _ if mentions(&["lease already exists"]) => (Reason::LeaseExists, error(ErrorKind::Unfit)),
            _ if mentions(&["space exceeded"]) => (Reason::NoSpace, error(ErrorKind::Io).hint(MAKE_SPACE)),
            _ if mentions(&["too many operations"]) => (
                Reason::Other,
                error(ErrorKind::Unfit).hint("raise etcd's --max-txn-ops to its default of 128"),
            ),
            // The codes of these differ between versions.
            _ if mentions(&["for learner", "not leader", "not capable", "compacted", "future revision"]) => {
                (Reason::NotServing, error(ErrorKind::Unreachable))
            }
            // A rate limit, of etcd or of a proxy.
            Code::ResourceExhausted if !mentions(&["larger than max"]) => {
                (Reason::NotServing, error(ErrorKind::Unreachable).server_full())
            }
            Code::PermissionDenied | Code::Unauthenticated => (
                Reason::Other,
                error(ErrorKind::Denied)
                    .hint("the user needs readwrite on the key prefix, and with compat=etcdctl on the locks' keys"),
            ),
            Code::Unavailable if mentions(&["leader", "timed out"]) => (
                Reason::NoQuorum,
                error(ErrorKind::Unreachable).hint("a majority of the members must be up and reach each other"),
            ),
            Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled | Code::Aborted | Code::Unknown | Code::Internal => {
                (Reason::Other, error(ErrorKind::Unreachable))
            }
            Code::Unimplemented => (
                Reason::Other,
                error(ErrorKind::Unfit).hint("name the client port of etcd 3.4 or later"),
            ),
            _ => (Reason::Other, error(ErrorKind::Unfit)),
        };
        Self { reason, error }
    }
}

/// The error for a connection that could not be made, or did not last.
pub(super) fn connection_error(member: impl Display, error: &(dyn StdError + 'static)) -> Error {
    if let Some(refusal) = tls::explain(error) {
        let kind = refusal.kind();
        return refusal.wrap(kind, format_args!("cannot connect to {member}"));
    }
    let root = std::iter::successors(Some(error), |&error| error.source()).last();
    let cause = format!("cannot reach {member}: {}", root.unwrap_or(error));
    Error::new(ErrorKind::Unreachable, cause)
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self {
            reason: Reason::Other,
            error,
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}
