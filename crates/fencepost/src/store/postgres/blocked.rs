//! Keeps a lock that is blocked from holding up the others.
//!
//! Changes to one lock take turns on an advisory lock. A transaction that stalls with it makes a
//! batch time out after a second. From then on, requests for that lock fail without waiting, for as
//! long as the same transaction is in the way.

use std::collections::HashMap;
use std::sync::Mutex;

use super::calls::Argument;
use super::connection::Connections;
use crate::name::Name;
use crate::sync::locked;
use crate::{Error, ErrorKind, Result};

/// A server process's id, and that of its transaction.
type Blocker = (Option<i64>, String);

/// Entries go when their lock is next used. This bounds those of locks that never are.
const MOST_REMEMBERED: usize = 1024;

#[derive(Default)]
pub(super) struct BlockedLocks(Mutex<HashMap<Name, Blocker>>);

impl BlockedLocks {
    /// After a timeout: asks which of `names` are blocked, and returns an error for each.
    pub(super) async fn find(
        &self,
        connections: &Connections,
        names: &[&Name],
    ) -> Result<HashMap<Name, Error>> {
        let found = blockers(connections, names).await?;
        let errors = errors(connections, &found);
        let mut known = locked(&self.0);
        if known.len() > MOST_REMEMBERED {
            known.clear();
        }
        known.extend(found);
        Ok(errors)
    }

    /// An error for each of `names` that is still blocked. It asks nothing if none of them was.
    pub(super) async fn check(
        &self,
        connections: &Connections,
        names: &[&Name],
    ) -> Result<HashMap<Name, Error>> {
        let mut suspects = names.to_vec();
        suspects.retain(|name| locked(&self.0).contains_key(*name));
        if suspects.is_empty() {
            return Ok(HashMap::new());
        }
        let mut found = blockers(connections, &suspects).await?;
        let mut known = locked(&self.0);
        for name in suspects {
            // Another transaction means that the lock is busy and not stuck.
            if known.get(name) != found.get(name) {
                known.remove(name);
                found.remove(name);
            }
        }
        Ok(errors(connections, &found))
    }
}

async fn blockers(connections: &Connections, names: &[&Name]) -> Result<HashMap<Name, Blocker>> {
    let texts: Vec<&str> = names.iter().map(|name| name.as_str()).collect();
    // The key is that of wait_for_turns in sql/functions/common.sql.
    let query = format!(
        "SELECT coalesce(json_agg(json_build_array(at - 1, json_build_array(pid, virtualtransaction))), '[]')
         FROM unnest({}::bytea[]) WITH ORDINALITY names (name, at)
         JOIN pg_locks ON objid = hashtext(encode(name, 'hex'))::oid
         WHERE locktype = 'advisory' AND classid = 1178947139 AND objsubid = 2 AND granted
             AND database = (SELECT oid FROM pg_database WHERE datname = current_database());",
        Argument::Texts(&texts)
    );
    let rows: Vec<(usize, Blocker)> = connections.ask(&query).await?;
    let named = |(at, blocker): (usize, _)| Some((Name::clone(names.get(at)?), blocker));
    Ok(rows.into_iter().filter_map(named).collect())
}

fn errors(connections: &Connections, found: &HashMap<Name, Blocker>) -> HashMap<Name, Error> {
    let error = |(name, (pid, _)): (&Name, &Blocker)| {
        let store = &connections.target;
        let cause =
            format!("{store}: another transaction is in the middle of changing lock {name}");
        let hint = match pid {
            Some(pid) => format!("see what server process {pid} waits for, in pg_stat_activity"),
            None => "it is a prepared transaction: see pg_prepared_xacts".to_owned(),
        };
        (
            name.clone(),
            Error::new(ErrorKind::Unreachable, cause).hint(hint),
        )
    };
    found.iter().map(error).collect()
}
