//! What the store's keys hold, as JSON. The format in the meta key covers them all.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::Etcd;
use super::proto::Pair;
use super::setup::Meta;
use crate::id::Id;
use crate::name::Name;
use crate::store::{IssuedToken, Listed, NewEntry, Owner, damaged, tokens_exhausted};
use crate::{Error, Issuer, Mode, Result, Token};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Entry {
    /// The entry's id. The key does not tell it, since keys are reused.
    pub(super) grant: String,
    pub(super) mode: String,
    issuer: String,
    /// The token is the key's create revision plus this.
    offset: i64,
    host: String,
    pid: u32,
    /// By the owner's clock, since etcd has no timestamps.
    added_ms: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<String>,
    /// By the owner's monotonic clock, so it adds no skew to that of `added_ms`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) waited_ms: Option<u64>,
    /// It has left the lease of the process that added it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) detached: bool,
}

/// The part of an [`Entry`] that others in its queue read.
#[derive(Deserialize)]
pub(super) struct EntrySummary<'a> {
    pub(super) grant: &'a str,
    pub(super) mode: &'a str,
}

/// A lock-delay's marker, which stays if its entry ends without a release.
#[derive(Serialize, Deserialize)]
pub(super) struct Marker {
    pub(super) delay_ms: u64,
    /// The entry's create revision.
    pub(super) created: i64,
    pub(super) entry: Entry,
}

impl Entry {
    pub(super) fn new(entry: &NewEntry, meta: &Meta) -> Self {
        Self {
            grant: entry.key.id.to_string(),
            mode: entry.mode.code(),
            issuer: meta.issuer.to_string(),
            offset: meta.offset,
            host: entry.owner.host.to_string(),
            pid: entry.owner.pid,
            added_ms: since_epoch().as_millis() as u64,
            value: entry.value.as_deref().map(String::from),
            waited_ms: None,
            detached: false,
        }
    }
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("structs of strings and numbers always encode")
}

impl Etcd {
    pub(super) fn decode<'a, T: Deserialize<'a>>(&self, pair: &'a Pair) -> Result<T> {
        serde_json::from_slice(&pair.value).map_err(|_| self.unreadable(&pair.key))
    }

    pub(super) fn mode_of(&self, code: &str) -> Result<Mode> {
        Mode::from_code(code).ok_or_else(|| damaged(self, "an entry has an unknown mode"))
    }

    pub(super) fn issued(&self, entry: &Entry, created: i64, floor: i64) -> Result<IssuedToken> {
        let number = created
            .checked_add(entry.offset)
            .ok_or_else(|| tokens_exhausted(self))?;
        match (Id::parse(&entry.issuer), Token::new(number)) {
            (Some(id), Some(token)) => Ok(IssuedToken {
                issuer: Issuer(id),
                token,
                floor,
            }),
            _ => Err(damaged(self, "an entry has no valid issuer and token")),
        }
    }

    pub(super) fn listed(
        &self,
        name: Name,
        handle: String,
        entry: Entry,
        created: i64,
    ) -> Result<Listed> {
        Ok(Listed {
            name,
            handle,
            mode: self.mode_of(&entry.mode)?,
            token: Some(self.issued(&entry, created, 0)?.token),
            age: Some(since_epoch().saturating_sub(Duration::from_millis(entry.added_ms))),
            owner: Some(Owner {
                host: entry.host.into(),
                pid: entry.pid,
            }),
            value: entry.value.map(Into::into),
            waited: Duration::from_millis(entry.waited_ms.unwrap_or(0)),
            lease_left: None,
            delay: None,
            foreign: false,
        })
    }

    pub(super) fn unreadable(&self, key: &[u8]) -> Error {
        damaged(
            self,
            format_args!("key {:?} cannot be read", String::from_utf8_lossy(key)),
        )
    }

    /// Unwraps a part of a response that etcd always sends.
    pub(super) fn expected<T>(&self, part: Option<T>) -> Result<T> {
        part.ok_or_else(|| damaged(self, "its answer does not match the request"))
    }
}

fn since_epoch() -> Duration {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
}
