//! The queue of each lock.

use std::time::Duration;

use rusqlite::types::FromSqlError;
use rusqlite::{Result, Row, params};

use super::clock::{between, millis};
use super::tables::{Counter, Tables, id_at, parsed_at};
use super::watch::Notification;
use crate::id::Id;
use crate::name::Name;
use crate::store::{Ahead, EntryKey, IssuedToken, NewEntry, Position, Reply};
use crate::{Issuer, Mode, Token};

impl Tables<'_> {
    /// `None` if there are no tokens left.
    pub(super) fn add(&mut self, new: &NewEntry) -> Result<Option<Reply>> {
        let NewEntry { key, mode, .. } = new;
        if !self.is_live(new.lease)? {
            return Ok(Some(Reply::LeaseEnded));
        }
        let mut ahead = self.ahead(&key.name, i64::MAX, *mode)?;
        if new.only_if_empty
            && let Some(last) = ahead.pop()
        {
            return Ok(Some(match self.position(key)? {
                Reply::Absent => Reply::Occupied(last),
                added_before => added_before,
            }));
        }
        let Some(issued) = self.next_token()? else {
            return Ok(Some(self.position(key)?).filter(|own| matches!(own, Reply::Queued(_))));
        };
        let is_new = self.change(
            "INSERT OR IGNORE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0)",
            params![
                key.name.as_str(),
                issued.token.get(),
                key.id.to_string(),
                new.lease.to_string(),
                mode.code(),
                &*new.owner.host,
                new.owner.pid,
                self.now.wall
            ],
        )?;
        if !is_new {
            return self.position(key).map(Some);
        }
        if let Some(value) = &new.value {
            let sql = "REPLACE INTO details (token, value) VALUES (?, ?)";
            self.change(sql, params![issued.token.get(), &**value])?;
        }
        let delay_ends: Option<i64> = self.value(
            "SELECT max(ends_at) FROM delays WHERE name = ?",
            [key.name.as_str()],
        )?;
        Ok(Some(Reply::Queued(Position {
            mode: *mode,
            issued: Some(issued),
            ahead,
            delay: delay_ends.map(|end| between(self.now.wall, end)),
        })))
    }

    fn is_live(&mut self, lease: Id) -> Result<bool> {
        let sql = "SELECT EXISTS (SELECT 1 FROM leases WHERE id = ?)";
        if self.live_lease != Some(lease) {
            self.live_lease = self
                .value::<bool>(sql, [lease.to_string()])?
                .then_some(lease);
        }
        Ok(self.live_lease.is_some())
    }

    fn next_token(&mut self) -> Result<Option<IssuedToken>> {
        let counter = match self.counter {
            Some(counter) => counter,
            None => self
                .connection
                .prepare_cached("SELECT issuer, last_token, floor FROM store")?
                .query_row([], |row| {
                    Ok(Counter {
                        issuer: Issuer(id_at(row, 0)?),
                        last_token: row.get(1)?,
                        floor: row.get(2)?,
                    })
                })?,
        };
        let token = counter.last_token.checked_add(1).and_then(Token::new);
        Ok(token.map(|token| {
            let last_token = token.get();
            self.counter = Some(Counter {
                last_token,
                ..counter
            });
            let Counter { issuer, floor, .. } = counter;
            IssuedToken {
                issuer,
                token,
                floor,
            }
        }))
    }

    pub(super) fn position(&self, key: &EntryKey) -> Result<Reply> {
        let own = self.row(
            "SELECT mode, token, issuer, floor, (SELECT max(ends_at) FROM delays WHERE name = ?1)
             FROM entries, store WHERE id = ?2 AND name = ?1",
            params![key.name.as_str(), key.id.to_string()],
            |row| {
                let issued = IssuedToken {
                    token: token_at(row, 1)?,
                    issuer: Issuer(id_at(row, 2)?),
                    floor: row.get(3)?,
                };
                Ok((mode_at(row, 0)?, issued, row.get::<_, Option<i64>>(4)?))
            },
        )?;
        let Some((mode, issued, delay_ends)) = own else {
            return Ok(Reply::Absent);
        };
        Ok(Reply::Queued(Position {
            mode,
            issued: Some(issued),
            ahead: self.ahead(&key.name, issued.token.get() - 1, mode)?,
            delay: delay_ends.map(|end| between(self.now.wall, end)),
        }))
    }

    fn ahead(&self, name: &Name, up_to: i64, mode: Mode) -> Result<Vec<Ahead>> {
        self.rows(
            "SELECT e.id, mode, ends_at FROM entries e CROSS JOIN leases l ON l.id = e.lease
             WHERE name = ?1 AND token <= ?2 AND NOT (mode = 's' AND ?3 = 's')
             ORDER BY token DESC LIMIT ?4",
            params![name.as_str(), up_to, mode.code(), mode.capacity() as i64],
            |row| {
                Ok(Ahead {
                    handle: row.get(0)?,
                    mode: mode_at(row, 1)?,
                    ends_in: Some(between(self.now.wall, row.get(2)?)),
                })
            },
        )
    }

    pub(super) fn set_delay(&self, key: &EntryKey, delay: Duration) -> Result<bool> {
        self.change(
            "UPDATE entries SET delay_ms = ? WHERE id = ? AND name = ?",
            params![millis(delay), key.id.to_string(), key.name.as_str()],
        )
    }

    pub(super) fn set_waited(&self, key: &EntryKey, waited: Duration) -> Result<bool> {
        self.change(
            "INSERT INTO details (token, waited_ms) SELECT token, ?1 FROM entries WHERE id = ?2 AND name = ?3
             ON CONFLICT (token) DO UPDATE SET waited_ms = ?1",
            params![millis(waited), key.id.to_string(), key.name.as_str()],
        )
    }

    pub(super) fn move_to(&mut self, key: &EntryKey, lease: Id) -> Result<Reply> {
        if !self.is_live(lease)? {
            return Ok(Reply::LeaseEnded);
        }
        let sql = "UPDATE entries SET lease = ? WHERE id = ? AND name = ?";
        let values = [&lease.to_string(), &key.id.to_string(), key.name.as_str()];
        self.change(sql, values).map(Reply::done_if)
    }

    pub(super) fn remove(&mut self, key: &EntryKey) -> Result<bool> {
        let sql = "SELECT token, mode FROM entries WHERE id = ? AND name = ?";
        let Some((token, mode)) =
            self.row(sql, [&key.id.to_string(), key.name.as_str()], |row| {
                Ok((row.get(0)?, mode_at(row, 1)?))
            })?
        else {
            return Ok(false);
        };
        let sql = "DELETE FROM entries WHERE name = ? AND token = ?";
        self.change(sql, params![key.name.as_str(), token])?;
        self.notify_behind(&key.name, token, mode)?;
        Ok(true)
    }

    /// Finds those who may have been waiting for this very entry, so that no one else wakes.
    fn notify_behind(&mut self, name: &Name, token: i64, removed: Mode) -> Result<()> {
        let mut statement = self.connection.prepare_cached(
            "SELECT mode, e.id, doorbell FROM entries e CROSS JOIN leases l ON l.id = e.lease
             WHERE name = ? AND token > ? ORDER BY token",
        )?;
        let mut behind = statement.query(params![name.as_str(), token])?;
        let mut between = 0;
        while let Some(row) = behind.next()? {
            let mode = mode_at(row, 0)?;
            if between >= mode.capacity() || !mode.waits_for(removed) {
                break;
            }
            self.notifications.push(Notification {
                entry: id_at(row, 1)?,
                listener: id_at(row, 2)?,
            });
            between += usize::from(mode != Mode::Shared);
        }
        Ok(())
    }
}

pub(super) fn mode_at(row: &Row<'_>, column: usize) -> Result<Mode> {
    parsed_at(row, column, Mode::from_code)
}

pub(super) fn token_at(row: &Row<'_>, column: usize) -> Result<Token> {
    Token::new(row.get(column)?).ok_or_else(|| FromSqlError::InvalidType.into())
}
