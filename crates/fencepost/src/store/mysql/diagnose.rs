//! The server's settings that locks depend on.

use std::collections::HashMap;

use mysql_async::prelude::Queryable;

use crate::client::mysql::Database;
use crate::{Finding, Result, Severity};

const QUERIES: [&str; 2] = [
    "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('version', 'innodb_flush_log_at_trx_commit',
        'log_bin', 'sync_binlog', 'wsrep_on', 'group_replication_single_primary_mode')",
    "SELECT 'engine', COALESCE(engine, 'a view') FROM information_schema.tables
        WHERE table_schema = DATABASE() AND table_name = 'fencepost_documents'",
];

/// The table is there, and has no unique index on the whole of `id` alone.
const LACKS_KEY: &str = "SELECT 1 FROM information_schema.tables
    WHERE table_schema = DATABASE() AND table_name = 'fencepost_documents' AND NOT EXISTS (
        SELECT 1 FROM information_schema.statistics
        WHERE table_schema = DATABASE() AND table_name = 'fencepost_documents' AND non_unique = 0
        GROUP BY index_name HAVING COUNT(*) = 1 AND MIN(column_name) = 'id' AND MIN(sub_part) IS NULL)";
pub(super) const NO_KEY: &str =
    "fencepost_documents has no unique key on id, so several could hold a lock";
pub(super) const ADD_KEY: &str = "run ALTER TABLE fencepost_documents ADD PRIMARY KEY (id)";

/// Only a table that an administrator made can lack it.
pub(super) async fn lacks_key(database: &Database) -> Result<bool> {
    let mut session = database.session().await?;
    let found = session.connection.query_first::<u8, _>(LACKS_KEY).await;
    Ok(session.finish(found)?.is_some())
}

struct Settings(HashMap<String, String>);

pub(super) async fn findings(database: &Database) -> Result<Vec<Finding>> {
    let mut settings = Settings(HashMap::new());
    for query in QUERIES {
        let mut session = database.session().await?;
        let rows = session.connection.query::<(String, String), _>(query).await;
        settings.0.extend(session.finish(rows)?);
    }
    let mut findings = vec![
        Finding::ok(
            "writable",
            format_args!("version {}", settings.get("version")),
        ),
        settings.fsync(),
        settings.failover(),
    ];
    findings.extend(settings.engine());
    if lacks_key(database).await? {
        findings.push(Finding::problem("table", Severity::Unfit, NO_KEY, ADD_KEY));
    }
    Ok(findings)
}

impl Settings {
    fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    fn fsync(&self) -> Finding {
        let flush = self.get("innodb_flush_log_at_trx_commit");
        let (severity, detail, fix) = if matches!(flush, "0" | "2") {
            (
                Severity::UnfitForCorrectness,
                format!("innodb_flush_log_at_trx_commit is {flush}, so a crash can repeat tokens"),
                "set innodb_flush_log_at_trx_commit = 1",
            )
        } else if self.get("log_bin") == "ON" && self.get("sync_binlog") != "1" {
            (
                Severity::UnfitForCorrectness,
                "sync_binlog is not 1, so recovery from a power cut can undo grants".to_owned(),
                "set sync_binlog = 1",
            )
        } else {
            return Finding::ok("fsync", "a commit is on disk before it is acknowledged");
        };
        Finding::problem("fsync", severity, detail, fix)
    }

    fn failover(&self) -> Finding {
        let is_on = |name| self.get(name) == "ON";
        let (detail, fix) = if is_on("wsrep_on")
            || self.get("group_replication_single_primary_mode") == "OFF"
        {
            (
                "several members take writes, and a read on one can be behind another",
                "send all clients to one member",
            )
        } else if is_on("log_bin") {
            // Semisynchronous replication turns asynchronous when no replica answers in time.
            (
                "if this server has replicas, promoting one that lags repeats tokens",
                "run `fencepost advance` after a failover, even with semisynchronous replication",
            )
        } else {
            return Finding::ok("failover", "the binary log is off");
        };
        Finding::problem("failover", Severity::Warning, detail, fix)
    }

    fn engine(&self) -> Option<Finding> {
        Some(match self.0.get("engine")?.as_str() {
            "InnoDB" => Finding::ok("table", "fencepost_documents is in InnoDB"),
            other => Finding::problem(
                "table",
                Severity::UnfitForCorrectness,
                format_args!("fencepost_documents is {other}, so a crash may repeat tokens"),
                "run ALTER TABLE fencepost_documents ENGINE = InnoDB",
            ),
        })
    }
}
