//! The server settings that locks depend on.

use serde::Deserialize;

use super::Postgres;
use super::setup::{SET_UP, VERSION};
use crate::{Finding, Result, Severity};

const QUERY: &str = "SELECT json_build_object(
    'fsync', current_setting('fsync'),
    'full_page_writes', current_setting('full_page_writes'),
    'synchronous_commit', current_setting('synchronous_commit'),
    'neon', concat(current_setting('neon.tenant_id', true), current_setting('neon.timeline_id', true)) <> '',
    'standby', pg_is_in_recovery(),
    'read_only', current_setting('transaction_read_only')::boolean,
    'standbys', ARRAY(SELECT sync_state FROM pg_stat_replication));";

#[derive(Deserialize)]
struct Settings {
    fsync: String,
    full_page_writes: String,
    synchronous_commit: String,
    neon: bool,
    standby: bool,
    read_only: bool,
    /// `None` where the role may not see it.
    standbys: Vec<Option<String>>,
}

impl Postgres {
    pub(super) async fn diagnose(&self) -> Result<Vec<Finding>> {
        let settings: Settings = self.connections.ask(QUERY).await?;
        let mut findings = vec![
            settings.writable(),
            settings.fsync(),
            settings.synchronous_commit(),
            settings.standbys(),
        ];
        let schema = self.find_schema().await?;
        findings.extend(schema.map(|schema| schema_version(schema.version)));
        Ok(findings)
    }
}

fn schema_version(version: usize) -> Finding {
    if version >= VERSION {
        return Finding::ok("schema", format_args!("version {version}"));
    }
    let detail = format!(
        "the schema has version {version}: jobs, values and detached grants need {VERSION}, and pg_read_all_data can change the store"
    );
    let fix = format!("as the schema's owner, run {SET_UP} once");
    Finding::problem("schema", Severity::Warning, detail, fix)
}

impl Settings {
    fn writable(&self) -> Finding {
        let (detail, fix) = if self.standby {
            (
                "this server is a read-only standby",
                "name the primary, or all hosts with target_session_attrs=read-write",
            )
        } else if self.read_only {
            (
                "transactions are read-only",
                "turn off default_transaction_read_only for this role and database",
            )
        } else {
            return Finding::ok("writable", "a primary that takes writes");
        };
        Finding::problem("writable", Severity::Unfit, detail, fix)
    }

    fn fsync(&self) -> Finding {
        if self.neon {
            // Neon runs with fsync off: its compute nodes keep nothing that must last.
            Finding::ok("fsync", "on Neon, commits wait for a quorum of safekeepers")
        } else if self.fsync != "on" {
            let detail = "fsync is off, so tokens can repeat after a power cut";
            Finding::problem(
                "fsync",
                Severity::UnfitForCorrectness,
                detail,
                "set fsync = on",
            )
        } else if self.full_page_writes != "on" {
            let detail = "full_page_writes is off, so a power cut can damage the store";
            let fix = "set full_page_writes = on, unless the file system never tears a page";
            Finding::problem("fsync", Severity::Warning, detail, fix)
        } else {
            Finding::ok("fsync", "commits reach the disk")
        }
    }

    fn synchronous_commit(&self) -> Finding {
        if self.synchronous_commit != "off" {
            let detail = format!("synchronous_commit is {}", self.synchronous_commit);
            return Finding::ok("synchronous-commit", detail);
        }
        Finding::problem(
            "synchronous-commit",
            Severity::Warning,
            "synchronous_commit is off: Fencepost turns it on for its own commits, but a crash can undo the work that you do under a lock",
            "set synchronous_commit = on for this role or database",
        )
    }

    fn standbys(&self) -> Finding {
        let count = self.standbys.len();
        if self.standbys.contains(&None) {
            let detail =
                format!("this role may not see whether the standbys ({count}) are synchronous");
            let fix = "run this as a role with pg_read_all_stats, or pg_monitor";
            return Finding::problem("standbys", Severity::Unknown, detail, fix);
        }
        let waits = |state: &&String| {
            self.synchronous_commit != "local" && ["sync", "quorum"].contains(&state.as_str())
        };
        match count - self.standbys.iter().flatten().filter(waits).count() {
            _ if count == 0 => Finding::ok("standbys", "no standby is connected"),
            0 => Finding::ok("standbys", "commits wait for the standbys"),
            lagging => Finding::problem(
                "standbys",
                Severity::Warning,
                format_args!(
                    "{lagging} of {count} standbys are asynchronous: promoting one can grant a held lock again and repeat tokens, which fences refuse"
                ),
                "name them in synchronous_standby_names with synchronous_commit = on, or run `fencepost advance` after each failover",
            ),
        }
    }
}
