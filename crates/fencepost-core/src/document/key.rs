//! The names of documents.

use std::fmt;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use crate::id::{Hex, Id};
use crate::name::Name;

pub(super) const LEASES: &str = "lease";
pub(super) const LOCKS: &str = "lock";

/// The name of a document: `GROUP-ID`. Each part is 1 to 40 of `a-z` and `0-9`, so it needs no
/// escaping anywhere, and the keys of a group are those that start with `GROUP-`.
///
/// ```
/// let key = fencepost::document::Key::parse("meta-store").ok_or("not a key")?;
/// assert_eq!(key.group(), "meta");
/// # Ok::<(), &str>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(Arc<str>);

impl Key {
    /// Reads what [`as_str`](Self::as_str) gives. A scan skips names that are not keys.
    pub fn parse(text: &str) -> Option<Self> {
        let is_part = |part: &str| {
            let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9');
            (1..=40).contains(&part.len()) && part.bytes().all(is_allowed)
        };
        let (group, id) = text.split_once('-')?;
        (is_part(group) && is_part(id)).then(|| Self(text.into()))
    }

    /// The whole key.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The part that a scan asks for.
    pub fn group(&self) -> &str {
        self.0.split_once('-').map_or("", |(group, _)| group)
    }

    pub(super) fn id(&self) -> Option<Id> {
        Id::parse(self.0.split_once('-')?.1)
    }

    fn new(group: &str, id: impl fmt::Display) -> Self {
        Self(format!("{group}-{id}").into())
    }

    pub(super) fn meta() -> Self {
        Self::new("meta", "store")
    }

    pub(super) fn sweep() -> Self {
        Self::new("meta", "sweep")
    }

    pub(super) fn lease(lease: Id) -> Self {
        Self::new(LEASES, lease)
    }

    pub(super) fn lock(name: &Name) -> Self {
        Self::new(LOCKS, hash(name))
    }

    pub(super) fn item(name: &Name, item: Id) -> Self {
        Self::new(&items_of(name), item)
    }

    pub(super) fn probe() -> Self {
        Self::new("probe", Id::random())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The group of a lock's item records.
pub(super) fn items_of(name: &Name) -> String {
    format!("item{}", hash(name))
}

fn hash(name: &Name) -> String {
    Hex(&Sha256::digest(name.as_str())[..16]).to_string()
}
