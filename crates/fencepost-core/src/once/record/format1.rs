//! Reads records of format 1, which had no time zone and held the latest 256 keys themselves.

use serde::Deserialize;

use super::{Entry, JobState, LatestKey, LatestPeriod, Record, StoredState};

#[derive(Deserialize)]
pub(super) struct Format1 {
    /// Start, end and state.
    span: Option<(i64, i64, StoredState)>,
    /// Idempotency keys, oldest first.
    keys: Vec<(String, StoredState)>,
    /// The caller's key, if the last write was for one.
    last_key: Option<String>,
    host: String,
    pid: u32,
    updated: i64,
}

pub(super) fn upgrade(mut old: Format1) -> Record {
    let attempt = |StoredState(state), is_latest| {
        let mut entry = Entry::anonymous(state);
        if is_latest {
            (entry.host, entry.pid, entry.updated) = (old.host.clone(), old.pid, old.updated);
            entry.began = (state == JobState::Started).then_some(old.updated);
        }
        entry
    };
    let key_is_latest = old.last_key.is_some();
    let period = old.span.map(|(start, end, state)| LatestPeriod {
        start,
        end,
        zone: None,
        attempt: attempt(state, !key_is_latest),
    });
    let key = old.last_key.and_then(|name| {
        let attempt = attempt(old.keys.pop()?.1, true);
        Some(LatestKey { name, attempt })
    });
    Record {
        period,
        key,
        key_is_latest,
        old_keys: old.keys,
        ..Record::new()
    }
}
