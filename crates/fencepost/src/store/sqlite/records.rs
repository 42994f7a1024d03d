//! The records of jobs.

use rusqlite::{Result, params};

use super::tables::{Tables, id_at, name_at};
use crate::id::Id;
use crate::name::Name;
use crate::store::{EntryKey, Reply};

impl Tables<'_> {
    pub(super) fn read_record(&self, name: &Name, item: Option<Id>) -> Result<Option<String>> {
        let name = name.as_str();
        match item {
            None => self.row("SELECT record FROM records WHERE name = ?", [name], |row| {
                row.get(0)
            }),
            Some(item) => {
                let sql = "SELECT record FROM items WHERE name = ? AND item = ?";
                self.row(sql, [name, &item.to_string()], |row| row.get(0))
            }
        }
    }

    pub(super) fn write_record(
        &self,
        key: &EntryKey,
        item: Option<Id>,
        previous: Option<&str>,
        record: Option<&str>,
    ) -> Result<Reply> {
        if !matches!(self.position(key)?, Reply::Queued(_)) {
            return Ok(Reply::Absent);
        }
        let current = self.read_record(&key.name, item)?;
        if current.as_deref() != previous && current.as_deref() != record {
            return Ok(Reply::Record(current));
        }
        let name = key.name.as_str();
        match (item.map(|item| item.to_string()), record) {
            (None, Some(record)) => {
                self.change("REPLACE INTO records VALUES (?, ?)", [name, record])
            }
            (None, None) => self.change("DELETE FROM records WHERE name = ?", [name]),
            (Some(item), Some(record)) => {
                self.change("REPLACE INTO items VALUES (?, ?, ?)", [name, &item, record])
            }
            (Some(item), None) => self.change(
                "DELETE FROM items WHERE name = ? AND item = ?",
                [name, &item],
            ),
        }?;
        Ok(Reply::Done)
    }

    /// Up to `limit` records, in order, whose names lie between `first` and `last`.
    pub(super) fn records(
        &self,
        first: &[u8],
        last: &[u8],
        limit: u32,
    ) -> Result<Vec<(Name, String)>> {
        self.rows(
            "SELECT name, record FROM records WHERE name BETWEEN CAST(? AS TEXT) AND CAST(? AS TEXT)
             ORDER BY name LIMIT ?",
            params![first, last, limit],
            |row| Ok((name_at(row, 0)?, row.get(1)?)),
        )
    }

    /// Up to `limit` items, in order, that come after the id `after`.
    pub(super) fn items(&self, name: &Name, after: &str, limit: u32) -> Result<Vec<(Id, String)>> {
        let sql =
            "SELECT item, record FROM items WHERE name = ? AND item > ? ORDER BY item LIMIT ?";
        self.rows(sql, params![name.as_str(), after, limit], |row| {
            Ok((id_at(row, 0)?, row.get(1)?))
        })
    }

    pub(super) fn delete_items(&self, name: &Name, items: &[(Id, String)]) -> Result<()> {
        let sql = "DELETE FROM items WHERE name = ? AND item = ? AND record = ?";
        for (item, record) in items {
            self.change(sql, [name.as_str(), &item.to_string(), record])?;
        }
        Ok(())
    }
}
