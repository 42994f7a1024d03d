//! One transaction on the store's tables. `lease`, `queue` and `records` have its statements.

use rusqlite::types::{FromSql, FromSqlError};
use rusqlite::{Connection, OptionalExtension, Params, Result, Row};

use super::clock::Now;
use super::watch::Notification;
use crate::id::Id;
use crate::name::Name;
use crate::{Issuer, Token};

pub(super) struct Tables<'a> {
    pub(super) connection: &'a Connection,
    pub(super) now: Now,
    /// Read at the first add, and written once by [`finish`](Self::finish).
    pub(super) counter: Option<Counter>,
    /// Caches the lease that the last add looked up.
    pub(super) live_lease: Option<Id>,
    pub(super) notifications: Vec<Notification>,
}

#[derive(Clone, Copy)]
pub(super) struct Counter {
    pub(super) issuer: Issuer,
    pub(super) last_token: i64,
    pub(super) floor: i64,
}

impl<'a> Tables<'a> {
    pub(super) fn new(connection: &'a Connection) -> Self {
        Self {
            connection,
            now: Now::read(),
            counter: None,
            live_lease: None,
            notifications: Vec::new(),
        }
    }

    /// Comes before the commit. Returns the waiters to wake after it.
    pub(super) fn finish(self) -> Result<Vec<Notification>> {
        if let Some(Counter { last_token, .. }) = self.counter {
            self.change("UPDATE store SET last_token = ?", [last_token])?;
        }
        Ok(self.notifications)
    }

    pub(super) fn issuer(&self) -> Result<Issuer> {
        let mut statement = self.connection.prepare_cached("SELECT issuer FROM store")?;
        statement.query_row([], |row| id_at(row, 0)).map(Issuer)
    }

    pub(super) fn advance(&self, above: Token) -> Result<()> {
        let sql = "UPDATE store SET last_token = max(last_token, ?1), floor = max(floor, ?1)";
        self.change(sql, [above.get()]).map(drop)
    }

    /// Says whether any row changed.
    pub(super) fn change(&self, sql: &str, params: impl Params) -> Result<bool> {
        Ok(self.connection.prepare_cached(sql)?.execute(params)? > 0)
    }

    pub(super) fn value<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<T> {
        self.connection
            .prepare_cached(sql)?
            .query_row(params, |row| row.get(0))
    }

    pub(super) fn row<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.connection
            .prepare_cached(sql)?
            .query_row(params, read)
            .optional()
    }

    pub(super) fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.connection
            .prepare_cached(sql)?
            .query_map(params, read)?
            .collect()
    }
}

/// Reads a text column with `parse`.
pub(super) fn parsed_at<T>(
    row: &Row<'_>,
    column: usize,
    parse: fn(&str) -> Option<T>,
) -> Result<T> {
    parse(row.get_ref(column)?.as_str()?).ok_or_else(|| FromSqlError::InvalidType.into())
}

pub(super) fn id_at(row: &Row<'_>, column: usize) -> Result<Id> {
    parsed_at(row, column, Id::parse)
}

pub(super) fn name_at(row: &Row<'_>, column: usize) -> Result<Name> {
    parsed_at(row, column, |text| Name::new(text).ok())
}
