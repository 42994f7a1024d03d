//! The SQLite fence: triggers in the user's own database file, which need no extension.

mod connection;
mod indexes;
mod triggers;

use std::ffi::OsString;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rusqlite::{Connection, OptionalExtension, params};

use self::connection::{Database, Outcome};
use super::tables::stored::{MarkRow, explain_entry, read_mark};
use super::traits::{Sealed, SequencerOnly};
use super::{Entered, Fence, Mark, TableGuard, Tables};
use crate::name::Name;
use crate::{Issuer, Result, Sequencer, telemetry};

pub(super) const SQL: &str = include_str!("install.sql");

#[derive(Debug)]
struct SqliteFence(Database);

pub(super) fn is_url(target: &str) -> bool {
    crate::sqlite_file::typed_in(target).is_some()
}

pub(super) fn open(url: &str) -> Result<Box<dyn Fence>> {
    Ok(Box::new(SqliteFence(Database::new(url)?)))
}

impl Sealed for SqliteFence {}

#[async_trait]
impl Fence for SqliteFence {
    fn kind(&self) -> &'static str {
        "sqlite"
    }

    fn is_local(&self) -> bool {
        true
    }

    async fn probe(&self) -> Result<()> {
        self.0.with_fence(|_| Ok(())).await
    }

    async fn enter(&self, sequencer: &Sequencer) -> Result<Box<dyn Entered>> {
        let (text, name) = (sequencer.to_string(), sequencer.name.clone());
        // One statement, so that this process holds the file's write lock for as short a time as it can.
        let enter = move |db: &mut Connection| {
            Ok(db.execute("INSERT INTO fencepost_enter VALUES (?)", [text])?)
        };
        let Err(error) = self.0.with_fence(enter).await else {
            return Ok(Box::new(SequencerOnly(sequencer.clone())));
        };
        if !super::is_refusal(&error) {
            return Err(error);
        }
        let marks = self.0.with_fence(move |db| marks(db, Some(&name))).await;
        let error = explain_entry(error, marks.unwrap_or_default().first(), sequencer);
        let kind = error.kind();
        let error = error.wrap(kind, format_args!("entry to {} refused", self.0));
        telemetry::fence_failed(self.kind(), sequencer, &error);
        Err(error)
    }

    async fn marks(&self) -> Result<Vec<Mark>> {
        self.0.with_fence(|db| marks(db, None)).await
    }

    async fn warnings(&self) -> Result<Vec<String>> {
        let warnings = self.0.with_fence(|db| triggers::warnings(db)).await?;
        Ok(warnings.iter().map(fencepost_core::printable).collect())
    }

    async fn reset(&self, issuer: Issuer, lock: Option<&str>) -> Result<()> {
        let (issuer, name) = (issuer.to_string(), lock.map(Name::new).transpose()?);
        let reset = move |db: &Connection| {
            match name.as_ref().map(Name::as_str) {
                Some(name) => db.execute(
                    "REPLACE INTO fencepost_marks VALUES (hex(?), ?, ?, NULL, NULL)",
                    params![name, URL_SAFE_NO_PAD.encode(name), issuer],
                )?,
                None => {
                    db.execute("UPDATE fencepost_fence SET issuer = ?", [&issuer])?;
                    let sql =
                        "UPDATE fencepost_marks SET issuer = ?, token = NULL, grant_id = NULL";
                    db.execute(sql, [&issuer])?
                }
            };
            Ok(())
        };
        self.0.with_fence(|db| atomically(db, reset)).await
    }

    fn variables(&self, sequencers: &[Sequencer]) -> Vec<(&'static str, OsString)> {
        // A sequencer's alphabet needs no quoting.
        let rows = Vec::from_iter(sequencers.iter().map(|one| format!("('{one}')")));
        let statement = format!(
            "CREATE TEMP TRIGGER fencepost_present INSTEAD OF INSERT ON main.fencepost_ask \
             BEGIN INSERT INTO fencepost_presented VALUES {}; END;",
            rows.join(", ")
        );
        vec![("FENCEPOST_SQLITE", statement.into())]
    }

    fn tables(&self) -> Result<&dyn Tables> {
        Ok(self)
    }
}

#[async_trait]
impl Tables for SqliteFence {
    async fn install(&self) -> Result<()> {
        self.0.with(|db| atomically(db, install)).await
    }

    async fn guard(&self, guard: &TableGuard) -> Result<()> {
        let guard = guard.clone();
        let guard = move |db: &Connection| install(db).and_then(|()| triggers::guard(db, &guard));
        self.0.with(|db| atomically(db, guard)).await
    }

    async fn unguard(&self, table: &str) -> Result<()> {
        let table = table.to_owned();
        let unguard = move |db: &Connection| triggers::unguard(db, &table);
        self.0.with_fence(|db| atomically(db, unguard)).await
    }

    async fn guards(&self) -> Result<Vec<TableGuard>> {
        self.0.with_fence(|db| triggers::guards(db)).await
    }

    async fn forget(&self, lock: &str) -> Result<()> {
        let (sql, name) = (
            "DELETE FROM fencepost_marks WHERE name_hex = hex(?)",
            Name::new(lock)?,
        );
        let forget = move |db: &mut Connection| Ok(db.execute(sql, [name.as_str()])?);
        self.0.with_fence(forget).await.map(drop)
    }
}

pub(super) async fn query(url: &str, mut statements: Vec<String>) -> Result<Option<String>> {
    let last = statements.pop().unwrap_or_default();
    let run = move |db: &mut Connection| {
        db.execute_batch(&statements.join(";"))?;
        Ok(db.query_row(&last, [], |row| row.get(0)).optional()?)
    };
    Database::new(url)?.with(run).await
}

fn install(db: &Connection) -> Outcome<()> {
    connection::require_installable(db)?;
    Ok(db.execute_batch(SQL)?)
}

fn atomically(db: &mut Connection, change: impl FnOnce(&Connection) -> Outcome<()>) -> Outcome<()> {
    let transaction = db.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
    change(&transaction)?;
    Ok(transaction.commit()?)
}

fn marks(db: &Connection, only: Option<&Name>) -> Outcome<Vec<Mark>> {
    let mut select = db.prepare(
        "SELECT name_base64, issuer, CAST(token AS INTEGER), grant_id FROM fencepost_marks
         WHERE ?1 IS NULL OR name_hex = hex(?1) ORDER BY name_hex",
    )?;
    let rows = select.query_map([only.map(Name::as_str)], |row| {
        let name: String = row.get(0)?;
        let name = URL_SAFE_NO_PAD.decode(name).unwrap_or_default();
        Ok::<MarkRow, _>((name, row.get(1)?, row.get(2)?, row.get(3)?))
    })?;
    rows.map(|row| Ok(read_mark(&row?)?)).collect()
}
