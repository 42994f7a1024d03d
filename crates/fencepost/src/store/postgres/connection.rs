//! The store's connection, which carries one message at a time and is replaced when in doubt.
//!
//! Requests, renewals and notifications share it. A second one exists only while a renewal finds
//! the first stuck in another call.

use std::sync::OnceLock;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, MutexGuard, mpsc};
use tokio::time::{Instant, sleep_until};
use tokio_postgres::SimpleQueryMessage;
use tokio_postgres::error::SqlState;

use super::calls::notified;
use crate::libpq::{Connection, Target};
use crate::store::damaged;
use crate::store::waiters::Waiters;
use crate::sync::{OwnedTask, locked};
use crate::{Error, ErrorKind, Result};

/// A call that has had the main connection for this long counts as stuck.
const STUCK: Duration = Duration::from_millis(250);

const GRANT: &str = "have its owner run: GRANT USAGE ON SCHEMA fencepost_store TO this role";

pub(super) struct Connections {
    pub(super) target: Target,
    pub(super) waiters: Waiters,
    /// Once it is set, every new connection runs this `LISTEN` statement first.
    pub(super) listen: OnceLock<String>,
    main: Mutex<Option<Session>>,
    /// When the latest call got the main connection.
    main_taken: std::sync::Mutex<Instant>,
    spare: Mutex<Option<Session>>,
}

/// The sole use of a connection, which is opened if need be.
pub(super) struct Slot<'a> {
    connections: &'a Connections,
    session: MutexGuard<'a, Option<Session>>,
}

struct Session {
    connection: Connection,
    _listener: OwnedTask,
}

/// An error, with the server's code if it sent one.
pub(super) struct Failure {
    code: Option<SqlState>,
    pub(super) error: Error,
}

impl Failure {
    pub(super) fn is(&self, code: &SqlState) -> bool {
        self.code.as_ref() == Some(code)
    }

    /// Whether the next call should use a new connection.
    fn spoils_connection(&self) -> bool {
        // A server that has turned read-only may have been replaced behind the same address.
        self.is(&SqlState::READ_ONLY_SQL_TRANSACTION)
            || (self.error.kind() == ErrorKind::Unreachable
                && !self.is(&SqlState::LOCK_NOT_AVAILABLE))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { code: None, error }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        if failure.is(&SqlState::INSUFFICIENT_PRIVILEGE) {
            return failure.error.hint(GRANT);
        }
        failure.error
    }
}

impl Connections {
    pub(super) fn new(target: Target) -> Self {
        Self {
            target,
            waiters: Waiters::default(),
            listen: OnceLock::new(),
            main: Mutex::default(),
            main_taken: Instant::now().into(),
            spare: Mutex::default(),
        }
    }

    /// [`Slot::send`] on the main connection.
    pub(super) async fn send(&self, message: &str) -> Result<Vec<String>, Failure> {
        self.main().await.send(message).await
    }

    /// [`Slot::transact`] on the main connection.
    pub(super) async fn transact(&self, statements: &str) -> Result<Vec<String>, Failure> {
        self.main().await.transact(statements).await
    }

    /// [`Slot::ask`] on the main connection.
    pub(super) async fn ask<T: DeserializeOwned>(&self, statements: &str) -> Result<T> {
        self.main().await.ask(statements).await
    }

    pub(super) fn parse<T: DeserializeOwned>(&self, row: &str) -> Result<T> {
        serde_json::from_str(row).map_err(|error| damaged(&self.target, error))
    }

    /// The main connection, or a second one while that is stuck.
    pub(super) async fn for_renewal(&self) -> Slot<'_> {
        let spare = async {
            self.until_main_is_stuck().await;
            let mut spare = self.slot(self.spare.lock().await);
            *spare.session = Some(spare.take_or_connect().await.ok()?);
            Some(spare)
        };
        // If the server has no connection to spare, this goes on waiting for the main one.
        let main = tokio::select! {
            biased;
            main = self.main() => main,
            Some(spare) = spare => return spare,
        };
        close(&self.spare);
        main
    }

    /// Closes the connections that are idle. One that is in use closes when its call is dropped.
    pub(super) fn close(&self) {
        close(&self.main);
        close(&self.spare);
    }

    async fn main(&self) -> Slot<'_> {
        let session = self.main.lock().await;
        *locked(&self.main_taken) = Instant::now();
        self.slot(session)
    }

    async fn until_main_is_stuck(&self) {
        let deadline = || *locked(&self.main_taken) + STUCK;
        // Another call may take the connection during the sleep.
        while Instant::now() < deadline() {
            sleep_until(deadline()).await;
        }
    }

    fn slot<'a>(&'a self, session: MutexGuard<'a, Option<Session>>) -> Slot<'a> {
        Slot {
            connections: self,
            session,
        }
    }

    async fn connect(&self) -> Result<Session> {
        let mut connection = self.target.connect().await?;
        if let Some(listen) = self.listen.get() {
            // Waiters also poll, and the next message finds out if the connection is broken.
            drop(connection.client.batch_execute(listen).await);
        }
        let (_, unused) = mpsc::unbounded_channel();
        let mut notifications = std::mem::replace(&mut connection.notifications, unused);
        let waiters = self.waiters.clone();
        let listener = OwnedTask::spawn(async move {
            while let Some(notification) = notifications.recv().await {
                match notified(&notification) {
                    Some((entry, Some(handover))) => waiters.hand_over(entry, handover),
                    Some((entry, None)) => waiters.wake(entry),
                    None => {}
                }
            }
        });
        Ok(Session {
            connection,
            _listener: listener,
        })
    }
}

impl Slot<'_> {
    /// Runs `statements` as one transaction, and reads the last row as JSON.
    pub(super) async fn ask<T: DeserializeOwned>(&mut self, statements: &str) -> Result<T> {
        let row = self.transact(statements).await?.pop();
        let row =
            row.ok_or_else(|| damaged(&self.connections.target, "a query returned no row"))?;
        self.connections.parse(&row)
    }

    /// Runs `statements` as one transaction, and returns the first column of each row.
    async fn transact(&mut self, statements: &str) -> Result<Vec<String>, Failure> {
        // The role or the database may default to another level.
        let message = format!("SET TRANSACTION ISOLATION LEVEL READ COMMITTED;{statements}");
        self.send(&message).await
    }

    /// Returns the first column of each row.
    async fn send(&mut self, message: &str) -> Result<Vec<String>, Failure> {
        // The session is out of its slot while in use, so that it closes if this call is dropped.
        let session = self.take_or_connect().await?;
        let answer = session.connection.client.simple_query(message).await;
        let answer = answer.map_err(|error| Failure {
            code: error.code().cloned(),
            error: self.connections.target.explain(&error),
        });
        if !answer.as_ref().is_err_and(Failure::spoils_connection) {
            *self.session = Some(session);
        }
        Ok(answer?.iter().filter_map(first_column).collect())
    }

    async fn take_or_connect(&mut self) -> Result<Session> {
        match self.session.take() {
            Some(session) if !session.connection.client.is_closed() => Ok(session),
            _ => self.connections.connect().await,
        }
    }
}

fn close(slot: &Mutex<Option<Session>>) {
    if let Ok(mut session) = slot.try_lock() {
        *session = None;
    }
}

fn first_column(message: &SimpleQueryMessage) -> Option<String> {
    match message {
        SimpleQueryMessage::Row(row) => Some(row.try_get(0).ok()?.unwrap_or("null").to_owned()),
        _ => None,
    }
}
