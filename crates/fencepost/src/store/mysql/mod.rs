//! The MySQL and MariaDB store: each document is a row, and each call one statement.

mod diagnose;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use async_trait::async_trait;
use fencepost_core::document::{
    Content, Document, DocumentStore, Key, Page, Properties, Times, Version,
};
use mysql_async::prelude::Queryable;
use mysql_async::{Params, Row, from_row_opt};

use super::{Backend, damaged};
use crate::client::mysql::{DEADLOCK, DUPLICATE_KEY, Database, WRITABLE, code};
use crate::document::backend;
use crate::id::Id;
use crate::{Error, ErrorKind, Finding, Result};

const SCHEMA: &str = include_str!("schema.sql");
/// The server's clock in microseconds, whatever its time zone.
const NOW: &str = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))";
const PAGE: usize = 250;

pub(super) fn from_url(url: &str) -> Result<Arc<dyn Backend>> {
    let database = Database::new(url)?;
    Ok(backend(Mysql { database }))
}

struct Mysql {
    database: Database,
}

/// Whether the server is writable, its clock, and the table's columns.
type Columns = (
    bool,
    u64,
    Option<String>,
    Option<String>,
    Option<u64>,
    Option<String>,
);

impl Mysql {
    /// `rows` is the rest of a query, after `FROM`.
    async fn read(&self, rows: &str, values: Params) -> Result<Vec<(String, Document)>> {
        let query = format!("SELECT {WRITABLE}, {NOW}, id, version, written_us, body FROM {rows}");
        let mut session = self.database.session().await?;
        let rows = session.connection.exec(query, values).await;
        let rows: Vec<Row> = session.finish(rows).map_err(with_rights)?;
        let time = |micros| UNIX_EPOCH + Duration::from_micros(micros);
        let mut documents = Vec::new();
        for row in rows {
            match from_row_opt::<Columns>(row) {
                Ok((false, ..)) => return Err(self.database.demoted()),
                Ok((_, _, None, ..)) => {}
                Ok((_, now, Some(id), Some(version), Some(written), Some(body))) => {
                    let (written, read) = (time(written), time(now));
                    let document = Document {
                        body,
                        version: Version(version),
                        times: Some(Times { written, read }),
                    };
                    documents.push((id, document));
                }
                _ => return Err(damaged(self, "a row of fencepost_documents is malformed")),
            }
        }
        Ok(documents)
    }

    /// A row comes back even if the document is missing, so that a replica is never believed.
    async fn read_one(&self, id: &str) -> Result<Option<Document>> {
        let rows = "(SELECT 1) AS one LEFT JOIN fencepost_documents ON id = ?";
        let mut found = self.read(rows, (id,).into()).await?;
        Ok(found.pop().map(|(_, document)| document))
    }

    /// Says whether a row was changed. On a replica none is, and the next read finds out why.
    async fn write(&self, statement: String, values: Params) -> Result<bool> {
        let mut session = self.database.session().await?;
        let changed = match session.connection.exec_drop(statement, values).await {
            Ok(()) => Ok(session.connection.affected_rows() > 0),
            Err(error) if matches!(code(&error), Some(DUPLICATE_KEY | DEADLOCK)) => Ok(false),
            Err(error) => Err(error),
        };
        session.finish(changed).map_err(with_rights)
    }
}

fn with_rights(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Denied => error.hint(
            "the user needs SELECT, INSERT, UPDATE and DELETE on fencepost_documents, and CREATE unless an administrator makes that table",
        ),
        _ => error,
    }
}

#[async_trait]
impl DocumentStore for Mysql {
    fn properties(&self) -> Properties {
        let mut properties = Properties::new(1 << 20);
        properties.conditional_delete = true;
        properties.shortest_poll = Duration::from_millis(2);
        properties
    }

    async fn get(&self, key: &Key) -> Result<Option<Document>> {
        self.read_one(key.as_str()).await
    }

    async fn put(
        &self,
        key: &Key,
        content: Content<'_>,
        expected: Option<&Version>,
    ) -> Result<Option<Version>> {
        let is_first_use = expected.is_none() && key.as_str().starts_with("meta-");
        if is_first_use && diagnose::lacks_key(&self.database).await? {
            let cause = format!("{self} is unfit: {}", diagnose::NO_KEY);
            return Err(Error::new(ErrorKind::Unfit, cause).hint(diagnose::ADD_KEY));
        }
        let version = Id::random().to_string();
        let (id, body) = (key.as_str(), content.body);
        let (statement, values): (String, Params) = match expected {
            None => (
                format!(
                    "INSERT INTO fencepost_documents (id, version, written_us, body) \
                     SELECT ?, ?, {NOW}, ? FROM DUAL WHERE {WRITABLE}"
                ),
                (id, &version, body).into(),
            ),
            Some(expected) => (
                format!(
                    "UPDATE fencepost_documents SET version = ?, written_us = {NOW}, body = ? \
                     WHERE id = ? AND version = ? AND {WRITABLE}"
                ),
                (&version, body, id, &expected.0).into(),
            ),
        };
        let is_written = self.write(statement, values).await?;
        Ok(is_written.then_some(Version(version)))
    }

    async fn delete(&self, key: &Key, expected: &Version) -> Result<()> {
        let statement =
            format!("DELETE FROM fencepost_documents WHERE id = ? AND version = ? AND {WRITABLE}");
        let values = (key.as_str(), &expected.0).into();
        self.write(statement, values).await.map(drop)
    }

    async fn scan(&self, group: &str, cursor: Option<&str>) -> Result<Page> {
        // The dot is the character after the dash.
        let range = (
            cursor.map_or(format!("{group}-"), String::from),
            format!("{group}."),
        );
        let rows = format!("fencepost_documents WHERE id > ? AND id < ? ORDER BY id LIMIT {PAGE}");
        let found = self.read(&rows, range.into()).await?;
        if found.is_empty() {
            // No row has said that this server is still the primary.
            self.read_one("").await?;
        }
        let next = found.get(PAGE - 1).map(|(id, _)| id.clone());
        let keyed = |(id, document): (String, Document)| Some((Key::parse(&id)?, Some(document)));
        let documents = found.into_iter().filter_map(keyed).collect();
        Ok(Page { documents, next })
    }

    async fn set_up(&self) -> Result<()> {
        let mut session = self.database.session().await?;
        let created = session.connection.query_drop(SCHEMA).await;
        session.finish(created).map_err(|error| match error.kind() {
            ErrorKind::Denied => error.hint(format_args!(
                "grant CREATE, or have an administrator run: {}",
                Vec::from_iter(SCHEMA.split_whitespace()).join(" ")
            )),
            _ => error,
        })
    }

    async fn diagnose(&self) -> Result<Vec<Finding>> {
        diagnose::findings(&self.database).await
    }

    async fn close_idle(&self) {
        self.database.close_idle().await;
    }

    fn forget_connections(&self) {
        self.database.forget_connections();
    }
}

impl fmt::Display for Mysql {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.database.fmt(f)
    }
}
