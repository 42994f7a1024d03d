//! Which keys the store uses.
//!
//! A tab separates the fields of a key. Neither a lock name nor a path can contain one, so the key
//! ranges of two locks or two stores never overlap.

use super::proto::{Pair, Span};
use crate::id::Id;
use crate::name::Name;
use crate::store::{EntryKey, Scope};
use crate::{Error, Result};

const DEFAULT_PREFIX: &str = "/fencepost/";
const MAX_PATH_BYTES: usize = 512;

/// With `compat=etcdctl`, the last part of each of Fencepost's keys starts with this.
const OWN: &str = "fencepost-";

#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub(super) prefix: String,
    /// Entries are keys `NAME/…`, as for `etcdctl lock`.
    pub(super) etcdctl: bool,
    queues: String,
}

impl Layout {
    pub(super) fn new(path: &str, etcdctl: bool) -> Result<Self> {
        if path.len() > MAX_PATH_BYTES || path.contains(char::is_control) {
            return Err(
                Error::invalid("bad store URL: its path cannot be a key prefix").hint(
                    format_args!(
                        "a path is at most {MAX_PATH_BYTES} bytes, with no control characters"
                    ),
                ),
            );
        }
        let prefix = match path {
            "" => DEFAULT_PREFIX.to_owned(),
            _ => format!("/{path}/"),
        };
        let queues = match (etcdctl, path) {
            (false, _) => format!("{prefix}queue\t"),
            (true, "") => String::new(),
            (true, _) => prefix.clone(),
        };
        Ok(Self {
            prefix,
            etcdctl,
            queues,
        })
    }

    pub(super) fn meta(&self) -> Vec<u8> {
        format!("{}meta", self.prefix).into()
    }

    /// A key under the prefix that never exists.
    pub(super) fn unused(&self) -> Vec<u8> {
        format!("{}unused", self.prefix).into()
    }

    pub(super) fn record(&self, name: &Name, item: Option<Id>) -> Vec<u8> {
        match item {
            None => format!("{}{}", self.record_section(), name.as_str()).into(),
            Some(id) => format!("{}{}\t{id}", self.item_section(), name.as_str()).into(),
        }
    }

    pub(super) fn records(&self, prefix: &str) -> Span {
        span(&self.record_section(), Scope::Prefix(prefix), '\t')
    }

    pub(super) fn record_in(&self, key: &[u8]) -> Option<Name> {
        Name::new(
            str::from_utf8(key)
                .ok()?
                .strip_prefix(&self.record_section())?,
        )
        .ok()
    }

    pub(super) fn items(&self, name: &Name) -> Span {
        span(&self.item_section(), Scope::Lock(name), '\t')
    }

    pub(super) fn item_in(&self, key: &[u8]) -> Option<Id> {
        Id::parse(str::from_utf8(key).ok()?.rsplit_once('\t')?.1)
    }

    pub(super) fn entry(&self, key: &EntryKey) -> Vec<u8> {
        self.in_queue(&key.name, &self.slot(key.id))
    }

    /// The last part of an entry's key.
    pub(super) fn slot(&self, id: Id) -> String {
        format!("{}{id}", if self.etcdctl { OWN } else { "" })
    }

    /// The last part of a key, if that is in this lock's queue.
    pub(super) fn slot_in<'a>(&self, name: &Name, key: &'a [u8]) -> Option<&'a str> {
        let below = str::from_utf8(key).ok()?.strip_prefix(&self.queues)?;
        let (lock, slot) = below.rsplit_once(self.separator())?;
        (lock == name.as_str()).then_some(slot)
    }

    /// `handle` is the last part of the key.
    pub(super) fn in_queue(&self, name: &Name, handle: &str) -> Vec<u8> {
        format!(
            "{}{}{}{handle}",
            self.queues,
            name.as_str(),
            self.separator()
        )
        .into()
    }

    pub(super) fn queues(&self, scope: Scope<'_>) -> Span {
        span(&self.queues, scope, self.separator())
    }

    pub(super) fn marker(&self, key: &EntryKey) -> Vec<u8> {
        format!("{}{}\t{}", self.delays(), key.name.as_str(), key.id).into()
    }

    pub(super) fn markers(&self, scope: Scope<'_>) -> Span {
        span(&self.delays(), scope, '\t')
    }

    /// The lock and the handle in a key from [`queues`](Self::queues).
    pub(super) fn split<'a>(&self, key: &'a [u8]) -> Option<(Name, &'a str)> {
        split(key, &self.queues, self.separator())
    }

    pub(super) fn entry_in(&self, key: &[u8]) -> Option<EntryKey> {
        let (name, handle) = self.split(key)?;
        let id = if self.etcdctl {
            handle.strip_prefix(OWN)?
        } else {
            handle
        };
        Id::parse(id).map(|id| EntryKey { name, id })
    }

    pub(super) fn marker_in(&self, key: &[u8]) -> Option<EntryKey> {
        let (name, id) = split(key, &self.delays(), '\t')?;
        Id::parse(id).map(|id| EntryKey { name, id })
    }

    /// Whether a key has the form of an entry, ours or etcdctl's.
    pub(super) fn may_be_entry(&self, key: &[u8]) -> bool {
        let is_lease = |(_, last): (Name, &str)| u64::from_str_radix(last, 16).is_ok();
        self.entry_in(key).is_some() || self.split(key).is_some_and(is_lease)
    }

    /// Whether this is an entry of `etcdctl lock`, whose key ends in the id of the lease that it is
    /// on.
    pub(super) fn is_foreign_entry(&self, pair: &Pair) -> bool {
        self.etcdctl
            && pair.lease != 0
            && pair.key.ends_with(format!("/{:x}", pair.lease).as_bytes())
    }

    fn record_section(&self) -> String {
        format!("{}record\t", self.prefix)
    }

    fn item_section(&self) -> String {
        format!("{}item\t", self.prefix)
    }

    fn delays(&self) -> String {
        format!("{}delay\t", self.prefix)
    }

    fn separator(&self) -> char {
        if self.etcdctl { '/' } else { '\t' }
    }
}

fn span(section: &str, scope: Scope<'_>, separator: char) -> Span {
    let start = match scope {
        Scope::Lock(name) => format!("{section}{}{separator}", name.as_str()),
        Scope::Prefix(prefix) => format!("{section}{prefix}"),
    };
    // No UTF-8 has the byte 0xFF, and etcd takes no empty key.
    let end = [start.as_bytes(), &[0xFF]].concat();
    (
        if start.is_empty() {
            vec![0]
        } else {
            start.into()
        },
        end,
    )
}

fn split<'a>(key: &'a [u8], section: &str, separator: char) -> Option<(Name, &'a str)> {
    let (name, last) = str::from_utf8(key)
        .ok()?
        .strip_prefix(section)?
        .rsplit_once(separator)?;
    Some((Name::new(name).ok()?, last))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn key(name: &str) -> EntryKey {
        EntryKey {
            name: Name::new(name).unwrap(),
            id: Id::random(),
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(33), ..Default::default() })]

        #[test]
        fn a_key_reads_back(path in "\\PC{0,9}", name in "\\PC{1,9}|[a/]{1,4}", etcdctl: bool) {
            let (layout, key) = (Layout::new(&path, etcdctl).unwrap(), key(&name));
            prop_assert_eq!(layout.entry_in(&layout.entry(&key)), Some(key.clone()));
            prop_assert_eq!(layout.marker_in(&layout.marker(&key)), Some(key));
        }

        #[test]
        fn a_queue_holds_only_its_own_lock_and_store(
            paths in ["a(/queue)?(/a)?", "a(/queue)?(/a)?"],
            names in ["[a/. ]{1,3}", "[a/. ]{1,3}"],
        ) {
            let [ours, theirs] = paths.each_ref().map(|path| Layout::new(path, false).unwrap());
            let (start, end) = ours.queues(Scope::Lock(&key(&names[0]).name));
            let inside = (start..end).contains(&theirs.entry(&key(&names[1])));
            prop_assert_eq!(inside, paths[0] == paths[1] && names[0] == names[1]);
        }
    }
}
