//! Leases, and the expiry of leases and lock-delays.

use std::time::Duration;

use rusqlite::{Result, params};

use super::clock::{BOOT_ID, millis};
use super::tables::{Tables, id_at, name_at};
use crate::id::Id;
use crate::store::EntryKey;

impl Tables<'_> {
    pub(super) fn open_lease(&self, lease: Id, ttl: Duration, listener: Id) -> Result<()> {
        let sql = "INSERT OR IGNORE INTO leases VALUES (?1, ?2, ?3 + ?2, ?4)";
        let (lease, listener) = (lease.to_string(), listener.to_string());
        self.change(sql, params![lease, millis(ttl), self.now.wall, listener])?;
        self.note_deadline(&lease)
    }

    /// Says whether the lease was still there.
    pub(super) fn renew(&self, lease: Id) -> Result<bool> {
        let (sql, lease) = (
            "UPDATE leases SET ends_at = ? + ttl_ms WHERE id = ?",
            lease.to_string(),
        );
        let renewed = self.change(sql, params![self.now.wall, lease])?;
        self.note_deadline(&lease).map(|()| renewed)
    }

    pub(super) fn close_lease(&self, lease: Id) -> Result<()> {
        let sql = "UPDATE leases SET ends_at = ? WHERE id = ?";
        self.change(sql, params![self.now.wall, lease.to_string()])?;
        self.delete_expired()
    }

    pub(super) fn entries_on(&self, lease: Id) -> Result<Vec<EntryKey>> {
        let sql = "SELECT name, id FROM entries WHERE lease = ?";
        self.rows(sql, [lease.to_string()], |row| {
            Ok(EntryKey {
                name: name_at(row, 0)?,
                id: id_at(row, 1)?,
            })
        })
    }

    /// Whether [`expire`](Self::expire) has anything to do. The clocks are read one after the other,
    /// so they may differ by a few milliseconds, which the holder's own margin covers.
    pub(super) fn needs_expiry(&self) -> Result<bool> {
        self.value(
            "SELECT EXISTS (
                SELECT 1 FROM (
                    SELECT id, ends_at, ttl_ms FROM leases
                    UNION ALL SELECT id, ends_at, delay_ms FROM delays
                ) timed LEFT JOIN deadlines d USING (id)
                WHERE timed.ends_at <= ?1 OR d.set_at > ?2
                    OR coalesce(abs(d.ends_at - ?2 + ?1 - timed.ends_at) > 3, timed.ends_at > ?1 + ttl_ms))",
            [self.now.wall, self.now.uptime],
        )
    }

    /// Recomputes the wall-clock ends from the boot clock and deletes expired rows, so that later
    /// queries need no check for expiry.
    pub(super) fn expire(&self) -> Result<()> {
        for (table, length) in [("leases", "ttl_ms"), ("delays", "delay_ms")] {
            // Some containers have a boot id of their own, so after a reboot the time of boot must
            // differ too. What was set before a reboot ended with it.
            let by_boot_clock = format!(
                "UPDATE {table} AS timed SET ends_at = CASE
                    WHEN d.set_at > ?1 OR (d.boot_id <> ?3 AND abs(d.ends_at + ?2 - timed.ends_at) > 1000)
                    THEN ?2 ELSE d.ends_at + ?2 END
                 FROM deadlines d WHERE d.id = timed.id"
            );
            self.change(
                &by_boot_clock,
                params![self.now.uptime, self.now.booted_at(), *BOOT_ID],
            )?;
            // An older build's rows have no deadline. If the clock was set back, they count from now.
            let too_far_ahead = format!(
                "UPDATE {table} SET ends_at = ?1 + {length}
                 WHERE ends_at > ?1 + {length} AND id NOT IN (SELECT id FROM deadlines)"
            );
            self.change(&too_far_ahead, [self.now.wall])?;
        }
        self.delete_expired()
    }

    fn delete_expired(&self) -> Result<()> {
        let statements = [
            "INSERT INTO delays
             SELECT name, token, e.id, mode, host, pid, added_at, delay_ms, ends_at + delay_ms
             FROM leases l CROSS JOIN entries e ON e.lease = l.id
             WHERE ends_at <= ?1 AND delay_ms > 0",
            "DELETE FROM entries WHERE lease IN (SELECT id FROM leases WHERE ends_at <= ?1)",
            "DELETE FROM leases WHERE ends_at <= ?1",
            "DELETE FROM delays WHERE ends_at <= ?1",
        ];
        for sql in statements {
            self.change(sql, [self.now.wall])?;
        }
        let unused = "DELETE FROM deadlines WHERE id NOT IN (SELECT id FROM leases UNION ALL SELECT id FROM delays)";
        self.change(unused, [])?;
        self.note_delays()
    }

    fn note_deadline(&self, lease: &str) -> Result<()> {
        let sql = "REPLACE INTO deadlines SELECT id, ?, ?, ends_at - ? FROM leases WHERE id = ?";
        let values = params![*BOOT_ID, self.now.uptime, self.now.booted_at(), lease];
        self.change(sql, values).map(drop)
    }

    /// Puts the lock-delays that have just begun on the boot clock.
    pub(super) fn note_delays(&self) -> Result<()> {
        let sql = "INSERT OR IGNORE INTO deadlines SELECT id, ?, ?, ends_at - ? FROM delays";
        let values = params![*BOOT_ID, self.now.uptime, self.now.booted_at()];
        self.change(sql, values).map(drop)
    }
}
