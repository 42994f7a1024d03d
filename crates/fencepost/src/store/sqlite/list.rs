//! Listing and revoking entries.

use rusqlite::{Result, params};

use super::clock::between;
use super::queue::{mode_at, token_at};
use super::tables::{Tables, name_at};
use crate::store::{EntryKey, Listed, Owner};

impl Tables<'_> {
    pub(super) fn list(&self, first: &[u8], last: &[u8]) -> Result<Vec<Listed>> {
        self.rows(
            "SELECT name, id, mode, token, host, pid, added_at, NULL, value, waited_ms,
                 (SELECT ends_at FROM leases WHERE id = lease)
             FROM entries LEFT JOIN details USING (token)
             WHERE name BETWEEN CAST(?1 AS TEXT) AND CAST(?2 AS TEXT)
             UNION ALL
             SELECT name, id, mode, token, host, pid, added_at, ends_at, NULL, NULL, NULL FROM delays
             WHERE name BETWEEN CAST(?1 AS TEXT) AND CAST(?2 AS TEXT)
             ORDER BY name, token",
            params![first, last],
            |row| {
                let until = |end: Option<i64>| end.map(|end| between(self.now.wall, end));
                Ok(Listed {
                    name: name_at(row, 0)?,
                    handle: row.get(1)?,
                    mode: mode_at(row, 2)?,
                    token: Some(token_at(row, 3)?),
                    owner: Some(Owner {
                        host: row.get(4)?,
                        pid: row.get(5)?,
                    }),
                    age: Some(between(row.get(6)?, self.now.wall)),
                    delay: until(row.get(7)?),
                    value: row.get(8)?,
                    waited: between(0, row.get::<_, Option<i64>>(9)?.unwrap_or(0)),
                    lease_left: until(row.get(10)?),
                    foreign: false,
                })
            },
        )
    }

    pub(super) fn revoke(&mut self, key: &EntryKey) -> Result<bool> {
        self.change(
            "INSERT INTO delays
             SELECT name, token, id, mode, host, pid, added_at, delay_ms, ? + delay_ms
             FROM entries WHERE id = ? AND name = ? AND delay_ms > 0",
            params![self.now.wall, key.id.to_string(), key.name.as_str()],
        )?;
        self.note_delays()?;
        self.remove(key)
    }
}
