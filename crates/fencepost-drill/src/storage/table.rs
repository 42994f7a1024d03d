//! A scratch table in MySQL or SQLite, written the way an application would: on its own connection.

use fencepost::fence::{self, TableGuard, plain};
use fencepost::{ErrorKind, Sequencer};
use fencepost_core::id::Hex;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Table {
    pub(super) url: String,
    /// Of the table and of its lock. It needs no quoting.
    pub(super) name: String,
}

impl Table {
    pub(super) async fn reach(&self) -> Result<()> {
        self.query([String::from("SELECT 'up'")]).await.map(drop)
    }

    pub(super) async fn create(&self, guarded: bool) -> Result<()> {
        let name = &self.name;
        self.query([format!(
            "CREATE TABLE {name} (id INTEGER PRIMARY KEY, cert LONGTEXT NOT NULL)"
        )])
        .await?;
        if guarded {
            fence::open(&self.url)?
                .tables()?
                .guard(&TableGuard::new(name, name))
                .await?;
        }
        Ok(())
    }

    /// The sequencer is presented as under `run`, so it is the table's triggers that refuse.
    pub(super) async fn write(
        &self,
        sequencer: Option<&Sequencer>,
        certificate: &str,
    ) -> Result<()> {
        let fence = fence::open(&self.url)?;
        let presentation = sequencer.map(|own| match fence.kind() {
            "mysql" => format!("SET @fencepost_sequencer = '{own}'"),
            _ => {
                let statements = fence.variables(std::slice::from_ref(own)).into_iter();
                statements
                    .map(|(_, sql)| sql.to_string_lossy().into_owned())
                    .collect()
            }
        });
        let (name, certificate) = (&self.name, Hex(certificate.as_bytes()));
        let replace = format!("REPLACE INTO {name} VALUES (1, CAST(X'{certificate}' AS CHAR))");
        let written = plain::query(
            &self.url,
            &Vec::from_iter(presentation.into_iter().chain([replace])),
        )
        .await;
        written.map(drop).map_err(|error| match error.kind() {
            // The connection may have ended after the commit.
            ErrorKind::Unreachable => Error::new(ErrorKind::OutcomeUnknown, error.to_string()),
            _ => error.into(),
        })
    }

    pub(super) async fn read(&self) -> Result<String> {
        let stored = self
            .query([format!("SELECT cert FROM {}", self.name)])
            .await?;
        Ok(stored.unwrap_or_default())
    }

    pub(super) async fn remove(&self, guarded: bool) -> Result<()> {
        self.query([format!("DROP TABLE IF EXISTS {}", self.name)])
            .await?;
        let fence = fence::open(&self.url)?;
        // Where the fence was never installed, there is no mark.
        if guarded && fence.probe().await.is_ok() {
            fence.tables()?.forget(&self.name).await?;
        }
        Ok(())
    }

    async fn query(&self, statements: [String; 1]) -> Result<Option<String>> {
        Ok(plain::query(&self.url, &statements).await?)
    }
}
