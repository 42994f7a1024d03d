//! Picks a member to talk to, and another when that one fails.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::select_all;
use tokio::time::{Instant, sleep, timeout};

use super::connection::{Access, Connection};
use super::error::{Failure, Reason};
use super::proto::{Call, Range};
use crate::store::address::Endpoint;
use crate::sync::locked;
use crate::{Error, ErrorKind, Result};

/// How long to wait for one member before trying the next in parallel.
const HEAD_START: Duration = Duration::from_millis(100);

/// How long a member may be without a leader before that is reported.
const ELECTION: Duration = Duration::from_secs(3);

pub(super) struct Cluster {
    pub(super) endpoints: Vec<Endpoint>,
    pub(super) access: Access,
    /// The key that is read to test whether a member has a quorum.
    probe: Vec<u8>,
    /// The connection in use, and the index of its endpoint.
    current: Mutex<Option<(usize, Arc<Connection>)>>,
}

impl Cluster {
    pub(super) fn new(endpoints: Vec<Endpoint>, access: Access, probe: Vec<u8>) -> Self {
        Self {
            endpoints,
            access,
            probe,
            current: Mutex::default(),
        }
    }

    pub(super) async fn call<C: Call>(&self, request: C) -> Result<C::Answer, Failure> {
        self.connection().await?.call(request).await
    }

    /// Returns the current connection, or opens one. Callers connect in parallel, so that a renewal
    /// never waits for another call's stuck attempt.
    pub(super) async fn connection(&self) -> Result<Arc<Connection>> {
        let first = match &*locked(&self.current) {
            Some((_, connection)) if !connection.is_retired() => return Ok(connection.clone()),
            Some((failed, _)) => failed + 1,
            None => 0,
        };
        let fresh = self.connect_to_any(first).boxed().await?;
        let mut current = locked(&self.current);
        current.take_if(|(_, connection)| connection.is_retired());
        Ok(current.get_or_insert(fresh).1.clone())
    }

    pub(super) fn forget_connection(&self) {
        locked(&self.current).take();
    }

    /// Tries the endpoints in order from `first`, and returns the first that works.
    async fn connect_to_any(&self, first: usize) -> Result<(usize, Arc<Connection>)> {
        let count = self.endpoints.len();
        let mut untried = (first..first + count).map(|index| index % count);
        let (mut attempts, mut errors) = (Vec::new(), Vec::new());
        loop {
            attempts.extend(untried.next().map(|index| Box::pin(self.connect_to(index))));
            if attempts.is_empty() {
                return Err(self.none_reached(errors));
            }
            match timeout(HEAD_START, select_all(&mut attempts))
                .await
                .map(|(outcome, at, _)| (outcome, at))
            {
                Ok((Ok(reached), _)) => return Ok(reached),
                Ok((Err(error), at)) => {
                    drop(attempts.swap_remove(at));
                    errors.push(error);
                }
                Err(_) => {}
            }
        }
    }

    /// Connects to one member, and checks that it can serve a linearizable read.
    async fn connect_to(&self, index: usize) -> Result<(usize, Arc<Connection>)> {
        let mut connection = Connection::open(&self.endpoints[index], &self.access).await?;
        let give_up = Instant::now() + ELECTION;
        loop {
            // etcd checks for a quorum before it checks permissions, so a denial also shows that
            // the member works.
            match connection
                .call_anonymously(Range::one(self.probe.clone()))
                .await
            {
                Err(failure) if failure.reason == Reason::NoQuorum && Instant::now() < give_up => {
                    sleep(HEAD_START).await;
                }
                Err(failure) if failure.is_unreachable() => return Err(self.with_tls_hint(failure)),
                Err(failure) if failure.error.kind() == ErrorKind::Unfit => {
                    return Err(failure.error);
                }
                answer => {
                    connection.probed = answer.ok().and_then(|mut found| found.pairs.pop());
                    return Ok((index, Arc::new(connection)));
                }
            }
        }
    }

    fn with_tls_hint(&self, failure: Failure) -> Error {
        match (failure.reason, &self.access.tls) {
            (Reason::Other, None) => failure
                .error
                .hint("if the server expects TLS, add tls=true or cacert=FILE"),
            _ => failure.error,
        }
    }

    /// The error when every endpoint has failed. A refused certificate is reported first.
    /// Otherwise, the call is retried as long as any member is merely unreachable.
    fn none_reached(&self, mut errors: Vec<Error>) -> Error {
        let is_final = |error: &Error| error.kind() != ErrorKind::Unreachable;
        let refusal = errors
            .iter()
            .position(|error| error.kind() == ErrorKind::Denied)
            .or(errors.iter().all(is_final).then_some(0));
        if let Some(at) = refusal.or((errors.len() == 1).then_some(0)) {
            return errors.swap_remove(at);
        }
        let mut summary = Error::new(
            ErrorKind::Unreachable,
            format_args!("cannot use any member of {self}"),
        );
        if errors.iter().any(Error::is_server_full) {
            summary = summary.server_full();
        }
        errors.iter().fold(summary, |summary, error| {
            error
                .to_string()
                .lines()
                .map(str::trim)
                .fold(summary, Error::hint)
        })
    }
}

impl fmt::Display for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let endpoints: Vec<_> = self.endpoints.iter().map(Endpoint::to_string).collect();
        write!(f, "etcd at {}", endpoints.join(","))
    }
}
