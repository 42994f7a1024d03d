use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use fencepost::document::{
    Content, Document, DocumentStore, Key, Page, Properties, Times, Version, async_trait,
};
use fencepost::{Error, ErrorKind, Result};
use rusqlite::{Connection, Params, Row};

pub struct Table(Mutex<Connection>);

impl Table {
    pub fn open(path: &str) -> Result<Self> {
        Ok(Self(Mutex::new(Connection::open(path).map_err(error)?)))
    }

    fn query<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: fn(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let connection = self.0.lock().expect("no query panics");
        let mut statement = connection.prepare_cached(sql).map_err(error)?;
        let rows = statement.query_map(values, read).map_err(error)?;
        rows.map(|row| row.map_err(error)).collect()
    }
}

#[async_trait]
impl DocumentStore for Table {
    fn properties(&self) -> Properties {
        let mut properties = Properties::new(1 << 20);
        properties.conditional_delete = true;
        properties
    }

    async fn set_up(&self) -> Result<()> {
        let sql = "CREATE TABLE IF NOT EXISTS documents (key PRIMARY KEY, body,
                   version DEFAULT (hex(randomblob(16))), written DEFAULT (unixepoch('subsec')))";
        self.query(sql, [], |_| Ok(())).map(drop)
    }

    async fn get(&self, key: &Key) -> Result<Option<Document>> {
        let sql = "SELECT body, version, written, unixepoch('subsec') FROM documents WHERE key = ?";
        let mut found = self.query(sql, [key.as_str()], |row| {
            let time = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs_f64(seconds);
            let (written, read) = (time(row.get(2)?), time(row.get(3)?));
            Ok(Document {
                body: row.get(0)?,
                version: Version(row.get(1)?),
                times: Some(Times { written, read }),
            })
        })?;
        Ok(found.pop())
    }

    async fn put(
        &self,
        key: &Key,
        content: Content<'_>,
        expected: Option<&Version>,
    ) -> Result<Option<Version>> {
        let sql = "REPLACE INTO documents (key, body) SELECT ?1, ?2
                   WHERE (SELECT version FROM documents WHERE key = ?1) IS ?3 RETURNING version";
        let values = (key.as_str(), content.body, expected.map(|one| &one.0));
        Ok(self
            .query(sql, values, |row| row.get(0))?
            .pop()
            .map(Version))
    }

    async fn delete(&self, key: &Key, expected: &Version) -> Result<()> {
        let sql = "DELETE FROM documents WHERE key = ? AND version = ?";
        self.query(sql, (key.as_str(), &expected.0), |_| Ok(()))
            .map(drop)
    }

    async fn scan(&self, group: &str, cursor: Option<&str>) -> Result<Page> {
        let sql =
            "SELECT key FROM documents WHERE key > coalesce(?2, ?1 || '-') AND key < ?1 || '.'
                   ORDER BY key LIMIT 100";
        let keys: Vec<String> = self.query(sql, (group, cursor), |row| row.get(0))?;
        let documents = keys.iter().filter_map(|key| Some((Key::parse(key)?, None)));
        Ok(Page {
            documents: documents.collect(),
            next: keys.get(99).cloned(),
        })
    }
}

fn error(cause: rusqlite::Error) -> Error {
    let kind = match cause.sqlite_error_code() {
        _ if cause.to_string().contains("no such table") => ErrorKind::NotFound,
        Some(rusqlite::ErrorCode::DatabaseBusy) => ErrorKind::Unreachable,
        _ => ErrorKind::Unfit,
    };
    Error::new(kind, format!("the lock table: {cause}"))
}

impl std::fmt::Display for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the lock table")
    }
}
