//! The fence's own connection: requests have a time limit, and are retried when that is safe.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_postgres::{SimpleQueryMessage, SimpleQueryRow};

use super::error;
use crate::libpq::{Connection, Target};
use crate::sync::locked;
use crate::{Error, ErrorKind, Result};

/// The bound on a whole call.
pub(super) const CALL_LIMIT: Duration = Duration::from_secs(9);
/// Longer than the 5 s for which `fencepost.enter` can wait.
const REPLY_LIMIT: Duration = Duration::from_secs(7);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// A retry with less time than this would report a timeout in place of the real cause.
const SHORTEST_ATTEMPT: Duration = Duration::from_secs(1);

/// Overrides the role's defaults. The statements of one simple query are one transaction, which
/// commits with no further message from the client, so a paused client holds no locks.
const PREAMBLE: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; \
    SET LOCAL statement_timeout = '8s'; SET LOCAL lock_timeout = '5s'; \
    SELECT pg_catalog.set_config('transaction_timeout', '0', true) \
    WHERE pg_catalog.current_setting('transaction_timeout', true) IS NOT NULL;";

/// What a request does, and so what to do when its reply is lost.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effect {
    Reads,
    Repeatable,
    /// A second run could undo what another client did after the first.
    Once,
}

enum Failure {
    /// It was not sent, or it reached a standby.
    NotRun(Error),
    Rejected(Error),
    NoReply(Error),
}

/// A database, and one connection to it that is reopened when it drops.
pub(super) struct Database {
    pub(super) target: Target,
    /// A request takes this connection or opens another, so a slow request delays no other.
    idle: Mutex<Option<Connection>>,
}

impl Database {
    pub(super) async fn open(url: &str) -> Result<Self> {
        let target = Target::parse(url)?;
        let deadline = Instant::now() + CALL_LIMIT;
        let mut connected = target.connect().await;
        while connected.as_ref().is_err_and(|e| may_retry(e, deadline)) {
            sleep(RETRY_PAUSE).await;
            let again = timeout_at(deadline, target.connect()).await;
            connected = again.unwrap_or(connected);
        }
        let idle = Mutex::new(Some(connected?));
        Ok(Self { target, idle })
    }

    /// Runs `statements` as one transaction, and returns the last one's rows.
    pub(super) async fn run(
        &self,
        statements: &str,
        effect: Effect,
    ) -> Result<Vec<SimpleQueryRow>> {
        let deadline = Instant::now() + CALL_LIMIT;
        let request = format!("{PREAMBLE} {statements}");
        if effect == Effect::Once {
            // An idle connection may be dead, and this request cannot be sent twice.
            self.swap_idle(None);
        }
        let mut unanswered = false;
        let error = loop {
            let error = match self.attempt(&request, deadline).await {
                Ok(rows) => return Ok(rows),
                Err(Failure::Rejected(error)) => return Err(error),
                Err(Failure::NotRun(error)) => error,
                Err(Failure::NoReply(error)) => {
                    unanswered = true;
                    error
                }
            };
            if (unanswered && effect == Effect::Once) || !may_retry(&error, deadline) {
                break error;
            }
            sleep(RETRY_PAUSE).await;
        };
        if !unanswered || effect == Effect::Reads {
            return Err(error);
        }
        Err(error
            .wrap(ErrorKind::OutcomeUnknown, "the fence may have changed")
            .hint("`fencepost fence show` gives its marks"))
    }

    async fn attempt(
        &self,
        request: &str,
        deadline: Instant,
    ) -> Result<Vec<SimpleQueryRow>, Failure> {
        let connection = match self.swap_idle(None) {
            Some(idle) if !idle.client.is_closed() => idle,
            _ => timeout_at(deadline, self.target.connect())
                .await
                .unwrap_or_else(|_| Err(self.timed_out()))
                .map_err(Failure::NotRun)?,
        };
        let limit = REPLY_LIMIT.min(deadline.saturating_duration_since(Instant::now()));
        let reply = match timeout(limit, connection.client.simple_query(request)).await {
            Err(_) => return Err(Failure::NoReply(self.timed_out())),
            Ok(Err(error)) if error::is_disconnect(&error) => {
                return Err(Failure::NoReply(self.target.explain(&error)));
            }
            // Dropping the connection lets the next attempt find the new primary.
            Ok(Err(error)) if error::is_from_standby(&error) => {
                return Err(Failure::NotRun(error::explain(&self.target, &error)));
            }
            Ok(reply) => reply,
        };
        self.swap_idle(Some(connection));
        reply
            .map(last_rows)
            .map_err(|error| Failure::Rejected(error::explain(&self.target, &error)))
    }

    pub(super) fn timed_out(&self) -> Error {
        let cause = format!("{} did not answer in time", self.target);
        Error::new(ErrorKind::Unreachable, cause)
    }

    fn swap_idle(&self, connection: Option<Connection>) -> Option<Connection> {
        std::mem::replace(&mut locked(&self.idle), connection)
    }
}

fn may_retry(error: &Error, deadline: Instant) -> bool {
    error.is_transient() && Instant::now() + SHORTEST_ATTEMPT < deadline
}

fn last_rows(messages: Vec<SimpleQueryMessage>) -> Vec<SimpleQueryRow> {
    let mut rows = Vec::new();
    for message in messages {
        match message {
            SimpleQueryMessage::RowDescription(_) => rows.clear(),
            SimpleQueryMessage::Row(row) => rows.push(row),
            _ => {}
        }
    }
    rows
}
