//! The documents, as they are stored. Each write has a new nonce, so no body is written twice.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::id::Id;
use crate::name::Name;
use crate::{Mode, Token};

pub(super) const FORMAT: i64 = 2;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Meta {
    pub(super) format: i64,
    #[serde(with = "text")]
    pub(super) issuer: Id,
    /// The highest number that `advance` was given.
    pub(super) floor: i64,
    /// No lock document that was deleted had a higher token.
    pub(super) swept: i64,
    #[serde(with = "text")]
    pub(super) nonce: Id,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Lease {
    pub(super) ttl_ms: u64,
    pub(super) renewals: u64,
    /// Set once it has ended, to how long before this write that was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) ended_ms: Option<u64>,
    /// Entries that have ended, though their lock's document may still have them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) revoked: Vec<Revoked>,
    pub(super) owner: String,
    #[serde(with = "text")]
    pub(super) nonce: Id,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Revoked(#[serde(with = "text")] pub(super) Id);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Lock {
    #[serde(rename = "lock", with = "text")]
    pub(super) name: Name,
    pub(super) revision: u64,
    /// Zero until this document has issued a token.
    pub(super) last_token: i64,
    /// In queue order, which is that of their tokens.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) entries: Vec<Entry>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) delays: Vec<Delay>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) record: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) pending: Option<PendingItem>,
    #[serde(with = "text")]
    pub(super) nonce: Id,
}

impl Lock {
    pub(super) fn new(name: Name) -> Self {
        Self {
            name,
            revision: 0,
            last_token: 0,
            entries: Vec::new(),
            delays: Vec::new(),
            record: None,
            pending: None,
            nonce: Id::from_bytes([0; 16]),
        }
    }

    pub(super) fn find(&self, entry: Id) -> Option<usize> {
        self.entries.iter().position(|one| one.id == entry)
    }

    /// Whether its last token is all that it has.
    pub(super) fn is_idle(&self) -> bool {
        self.entries.is_empty()
            && self.delays.is_empty()
            && self.record.is_none()
            && self.pending.is_none()
    }

    /// Removes an entry that ended `ago` without a release, and starts the rest of its lock-delay.
    pub(super) fn end_entry(&mut self, at: usize, ago: Duration) {
        let mut entry = self.entries.remove(at);
        let length_ms = std::mem::take(&mut entry.delay_ms).saturating_sub(millis(ago));
        if length_ms > 0 {
            self.delays.push(Delay {
                entry: Entry {
                    value: None,
                    waited_ms: 0,
                    ..entry
                },
                length_ms,
                ends: None,
                left: Duration::from_millis(length_ms),
            });
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Entry {
    #[serde(with = "text")]
    pub(super) id: Id,
    #[serde(with = "text")]
    pub(super) lease: Id,
    #[serde(with = "text")]
    pub(super) mode: Mode,
    #[serde(with = "text")]
    pub(super) token: Token,
    #[serde(with = "text")]
    pub(super) host: Arc<str>,
    pub(super) pid: u32,
    /// Milliseconds since 1970. It is shown, and decides nothing.
    pub(super) added: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) value: Option<String>,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(super) delay_ms: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(super) waited_ms: u64,
}

impl Entry {
    pub(super) fn handle(&self) -> String {
        format!("{}.{}", self.token, self.id)
    }
}

pub(super) fn parse_handle(handle: &str) -> Option<(Token, Id)> {
    let (token, id) = handle.split_once('.')?;
    Some((token.parse().ok()?, Id::parse(id)?))
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Delay {
    pub(super) entry: Entry,
    /// Counted from the write that added it.
    pub(super) length_ms: u64,
    /// By the server's clock. Only a later writer knows when that write was, so it fills this in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) ends: Option<u64>,
    /// As of the read.
    #[serde(skip)]
    pub(super) left: Duration,
}

/// A write of an item record that the holder has committed to, and that anyone may carry out.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct PendingItem {
    #[serde(with = "text")]
    pub(super) item: Id,
    /// The version of the item's document that it replaces.
    pub(super) replaces: String,
    pub(super) record: Option<String>,
}

/// An item record, or with none a tombstone.
#[derive(Serialize, Deserialize)]
pub(super) struct Item {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) record: Option<String>,
    #[serde(with = "text")]
    nonce: Id,
}

impl Item {
    pub(super) fn new(record: Option<String>) -> Self {
        let nonce = Id::random();
        Self { record, nonce }
    }
}

/// The body of a document of which only the version and the time matter.
pub(super) fn marker(purpose: &str) -> String {
    format!(r#"{{"for":"{purpose}","nonce":"{}"}}"#, Id::random())
}

pub(super) fn encode(document: &impl Serialize) -> String {
    serde_json::to_string(document).expect("documents have only strings and numbers")
}

/// Rounded down.
pub(super) fn millis(span: Duration) -> u64 {
    u64::try_from(span.as_millis()).unwrap_or(u64::MAX)
}

pub(super) fn millis_up(span: Duration) -> u64 {
    millis(span.saturating_add(Duration::from_nanos(999_999)))
}

pub(super) fn since_1970(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default()
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

/// A type that is stored as a string.
trait Text: Sized {
    fn write(&self) -> String;
    fn read(text: &str) -> Option<Self>;
}

macro_rules! stored_as_text {
    ($($type:ty: $write:expr, $read:expr;)+) => {$(
        impl Text for $type {
            fn write(&self) -> String {
                let write: fn(&Self) -> String = $write;
                write(self)
            }

            fn read(text: &str) -> Option<Self> {
                let read: fn(&str) -> Option<Self> = $read;
                read(text)
            }
        }
    )+};
}

stored_as_text! {
    Id: Id::to_string, Id::parse;
    Token: Token::to_string, |text: &str| text.parse().ok();
    Mode: |mode: &Mode| mode.code(), Mode::from_code;
    Name: |name: &Name| name.as_str().to_owned(), |text| Name::new(text).ok();
    Arc<str>: Arc::to_string, |text| Some(Arc::from(text));
}

mod text {
    use super::*;

    pub(super) fn serialize<S: Serializer>(value: &impl Text, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&value.write())
    }

    pub(super) fn deserialize<'de, T: Text, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
        T::read(&String::deserialize(from)?).ok_or_else(|| D::Error::custom("a malformed field"))
    }
}
