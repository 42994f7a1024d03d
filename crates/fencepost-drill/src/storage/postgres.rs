//! A scratch table in Postgres, written the way an application would: on its own connection.

use std::time::Duration;

use fencepost::fence::PostgresFence;
use fencepost::{ErrorKind, Sequencer};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use tokio_postgres::SimpleQueryMessage;

use crate::error::{Error, Result};

const REPLY_LIMIT: Duration = Duration::from_secs(7);
/// In place of the role's defaults.
const SETTINGS: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; \
    SET LOCAL statement_timeout = '8s'; SET LOCAL lock_timeout = '5s';";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Table {
    url: String,
    /// Of the table and of its lock. It needs no quoting.
    name: String,
}

impl Table {
    pub(super) fn new(url: &str, name: &str) -> Self {
        Self {
            url: url.to_owned(),
            name: name.to_owned(),
        }
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn url(&self) -> &str {
        &self.url
    }

    pub(super) async fn reach(&self) -> Result<()> {
        PostgresFence::connect(&self.url).await?;
        Ok(())
    }

    pub(super) async fn create(&self, guarded: bool) -> Result<()> {
        let (fence, name) = (PostgresFence::connect(&self.url).await?, &self.name);
        self.query(&format!(
            "CREATE TABLE {name} (domain text PRIMARY KEY, cert text NOT NULL)"
        ))
        .await?;
        if guarded {
            fence.guard(name, name).await?;
        }
        Ok(())
    }

    /// The sequencer is only a setting, as under `run`, so it is the table's triggers that refuse.
    pub(super) async fn write(
        &self,
        sequencer: Option<&Sequencer>,
        certificate: &str,
    ) -> Result<()> {
        let setting = sequencer.map(|own| format!("SET LOCAL fencepost.sequencer = '{own}';"));
        let (setting, name) = (setting.unwrap_or_default(), &self.name);
        let certificate = certificate.replace('\\', "\\\\").replace('\'', "''");
        let upsert = format!(
            "{setting} INSERT INTO {name} VALUES ('go.shop.example', E'{certificate}') \
             ON CONFLICT (domain) DO UPDATE SET cert = excluded.cert"
        );
        self.query(&upsert).await.map(drop)
    }

    pub(super) async fn read(&self) -> Result<String> {
        let stored = self
            .query(&format!("SELECT cert FROM {}", self.name))
            .await?;
        Ok(stored.unwrap_or_default())
    }

    pub(super) async fn remove(&self, guarded: bool) -> Result<()> {
        let (fence, name) = (PostgresFence::connect(&self.url).await?, &self.name);
        // These fail where the fence was never installed, and then there is nothing to undo.
        let has_fence = guarded && fence.unguard(name).await.is_ok();
        self.query(&format!("DROP TABLE IF EXISTS {name}")).await?;
        if has_fence {
            fence.forget(name).await?;
        }
        Ok(())
    }

    /// Runs `statements` as one transaction, and returns the first value that they select.
    async fn query(&self, statements: &str) -> Result<Option<String>> {
        let client = PostgresFence::connect(&self.url).await?.client().await?;
        let transaction = format!("{SETTINGS} {statements}");
        let reply = timeout(REPLY_LIMIT, client.simple_query(&transaction)).await;
        let reply = reply.map_err(|_| {
            let cause = format!("the database did not answer within {REPLY_LIMIT:?}");
            Error::new(ErrorKind::OutcomeUnknown, cause)
        })?;
        let value = |message: SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => row.try_get(0).ok()?.map(String::from),
            _ => None,
        };
        let messages = reply.map_err(|error| self.error(&error))?;
        Ok(messages.into_iter().find_map(value))
    }

    fn error(&self, error: &tokio_postgres::Error) -> Error {
        if let Some(refusal) = PostgresFence::refusal(error) {
            return refusal.into();
        }
        let (kind, cause) = match error.as_db_error() {
            Some(report) => (kind_of(report.code().code()), report.message().to_owned()),
            None => (ErrorKind::OutcomeUnknown, error.to_string()),
        };
        let table = &self.name;
        Error::new(kind, format!("cannot use scratch table {table}: {cause}"))
    }
}

fn kind_of(sqlstate: &str) -> ErrorKind {
    match sqlstate.get(..2) {
        _ if sqlstate == "42501" => ErrorKind::Denied,
        // The connection or the backend ended, perhaps after the commit.
        Some("08" | "57") => ErrorKind::OutcomeUnknown,
        // A deadlock, a lack of resources or a lock timeout.
        Some("40" | "53" | "55") => ErrorKind::Unreachable,
        _ => ErrorKind::Unfit,
    }
}
