//! Where things are in ZooKeeper's tree, and what they are called.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::setup::Meta;
use crate::id::Id;
use crate::name::Name;
use crate::store::{Ahead, EntryKey};
use crate::{Error, Mode, Result};

const HOME: &str = "fencepost";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b':')
    .remove(b'.');

/// What Curator and kazoo put before the sequence suffix, in mutexes and read-write locks.
const FOREIGN_TAGS: [(&str, Mode); 5] = [
    ("lock-", Mode::Exclusive),
    ("__lock__", Mode::Exclusive),
    ("__WRIT__", Mode::Exclusive),
    ("__rlock__", Mode::Shared),
    ("__READ__", Mode::Shared),
];

/// Whose lock folders are used.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Scheme {
    Native,
    Curator,
    Kazoo,
}

pub(super) struct Layout {
    pub(super) scheme: Scheme,
    /// Empty, or a path that starts with a slash.
    pub(super) chroot: String,
    /// Holds the format, issuer and offset, and is the parent of all that is Fencepost's alone.
    pub(super) home: String,
}

impl Layout {
    pub(super) fn new(chroot: &str, scheme: Scheme) -> Result<Self> {
        let chroot = match chroot {
            "" => String::new(),
            _ => match path_problem(chroot, &["zookeeper"]) {
                Some(problem) => {
                    let cause = format!("bad store URL: the chroot {chroot:?} {problem}");
                    return Err(Error::invalid(cause));
                }
                None => format!("/{chroot}"),
            },
        };
        Ok(Self {
            scheme,
            home: format!("{chroot}/{HOME}"),
            chroot,
        })
    }

    pub(super) fn is_native(&self) -> bool {
        self.scheme == Scheme::Native
    }

    pub(super) fn locks(&self) -> String {
        format!("{}/locks", self.home)
    }

    pub(super) fn records(&self) -> String {
        format!("{}/records", self.home)
    }

    pub(super) fn claims(&self) -> String {
        format!("{}/claims", self.home)
    }

    pub(super) fn claim(&self, id: Id) -> String {
        format!("{}/{id}", self.claims())
    }

    /// The path of a node that exists only while the store has this issuer, offset and floor.
    /// Transactions check it as well as the home node's version, which can repeat after a restore.
    pub(super) fn seal(&self, meta: &Meta) -> String {
        format!(
            "{}/seal-{}-{}-{}",
            self.home, meta.issuer, meta.offset, meta.floor
        )
    }

    pub(super) fn clock(&self) -> String {
        format!("{}/clock", self.home)
    }

    /// The parent of a lock's entries.
    pub(super) fn folder(&self, name: &Name) -> Result<String> {
        let plain = self.plain(name)?;
        Ok(match self.scheme {
            Scheme::Native => format!("{}/{}", self.locks(), in_bucket(plain)),
            Scheme::Curator | Scheme::Kazoo => format!("{}/{plain}", self.chroot),
        })
    }

    pub(super) fn record(&self, name: &Name, item: Option<Id>) -> Result<String> {
        Ok(match item {
            None => format!("{}/{}", self.records(), in_bucket(self.plain(name)?)),
            Some(id) => format!("{}/{}", self.items(name)?, in_bucket(&id.to_string())),
        })
    }

    /// The parent of the buckets that hold a lock's item records.
    pub(super) fn items(&self, name: &Name) -> Result<String> {
        Ok(format!(
            "{}/items/{}",
            self.home,
            in_bucket(self.plain(name)?)
        ))
    }

    /// A node that is never deleted, and whose version rises when an item of this lock is.
    pub(super) fn item_deletions(&self, name: &Name) -> Result<String> {
        Ok(format!(
            "{}/items/{:02x}",
            self.home,
            bucket(self.plain(name)?)
        ))
    }

    /// An entry's name, to which the server appends the sequence suffix.
    pub(super) fn stem(&self, id: Id, mode: Mode) -> String {
        let tag = match self.scheme {
            Scheme::Native | Scheme::Curator => "-lock-",
            Scheme::Kazoo => "__lock__",
        };
        format!("fp-{id}-{}{tag}", mode.code())
    }

    /// The entry that is at `path`, if it is one of Fencepost's.
    pub(super) fn entry_at(&self, path: &str) -> Option<EntryKey> {
        let (folder, node) = path.rsplit_once('/')?;
        let id = Entry::parse(node)?.id?;
        let name = match self.scheme {
            Scheme::Native => unescape(folder.rsplit_once('/')?.1)?,
            _ => Name::new(folder.strip_prefix(&self.chroot)?.strip_prefix('/')?).ok()?,
        };
        Some(EntryKey { name, id })
    }

    /// The children of the chroot that hold no locks of another tool.
    pub(super) fn reserved(&self) -> &'static [&'static str] {
        match self.chroot.as_str() {
            "" => &[HOME, "zookeeper"],
            _ => &[HOME],
        }
    }

    /// The name as stored. With `compat` it must be a valid path, whose first slash is dropped.
    fn plain<'a>(&self, name: &'a Name) -> Result<&'a str> {
        if self.is_native() {
            return Ok(name.as_str());
        }
        let path = name.as_str().strip_prefix('/').unwrap_or(name.as_str());
        match path_problem(path, self.reserved()) {
            None => Ok(path),
            Some(problem) => Err(Error::invalid(format_args!(
                "the lock name {name} is no valid ZooKeeper path: it {problem}"
            ))
            .hint("with compat, the name is the other tool's path, such as /locks/report")),
        }
    }
}

/// What is wrong with a path, which is given without its first slash.
pub(super) fn path_problem(path: &str, reserved: &[&str]) -> Option<String> {
    // The server sees a character past U+FFFF as surrogates, which it refuses.
    let is_refused =
        |c: &char| c.is_control() || matches!(c, '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..);
    let first = path.split('/').next().unwrap_or_default();
    if reserved.contains(&first) {
        Some(format!("is under /{first}, which is reserved"))
    } else if path.split('/').any(|part| matches!(part, "" | "." | "..")) {
        Some("has a part that is empty, . or ..".to_owned())
    } else {
        let refused = path.chars().find(is_refused)?;
        Some(format!("has the character U+{:04X}", u32::from(refused)))
    }
}

/// Spreads names over 256 parents, so that no list of children outgrows `jute.maxbuffer`.
fn in_bucket(name: &str) -> String {
    format!("{:02x}/{}", bucket(name), escape(name))
}

/// FNV-1a, folded to one byte. It is part of the stored format.
fn bucket(name: &str) -> u8 {
    let hash = name.bytes().fold(0x811c_9dc5_u32, |hash, byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    });
    hash.to_be_bytes()
        .into_iter()
        .fold(0, |all, byte| all ^ byte)
}

fn escape(name: &str) -> String {
    match name {
        "." | ".." => name.replace('.', "%2E"),
        _ => utf8_percent_encode(name, ESCAPED).to_string(),
    }
}

/// Reads exactly what `escape` writes.
pub(super) fn unescape(node: &str) -> Option<Name> {
    let text = percent_decode_str(node).decode_utf8().ok()?;
    Name::new(&text).ok().filter(|_| escape(&text) == node)
}

/// The node that says that a lock-delay follows this entry.
pub(super) fn marker(folder: &str, id: Id) -> String {
    format!("{folder}/delay-{id}")
}

pub(super) fn parse_marker(node: &str) -> Option<Id> {
    Id::parse(node.strip_prefix("delay-")?)
}

/// What a contender's node name says about it.
#[derive(Debug, PartialEq)]
pub(super) struct Entry {
    pub(super) node: String,
    /// `None` if another tool made it.
    pub(super) id: Option<Id>,
    pub(super) mode: Mode,
    /// `None` once the folder's counter has run out, after which suffixes repeat or go negative.
    pub(super) suffix: Option<i32>,
}

impl Entry {
    pub(super) fn ahead(&self) -> Ahead {
        Ahead {
            handle: self.node.clone(),
            mode: self.mode,
            ends_in: None,
        }
    }

    pub(super) fn parse(node: &str) -> Option<Self> {
        let (stem, mode, suffix) = FOREIGN_TAGS.iter().find_map(|&(tag, mode)| {
            let (stem, digits) = node.rsplit_once(tag)?;
            let suffix: i32 = digits.parse().ok().filter(|_| digits.len() >= 10)?;
            Some((stem, mode, suffix))
        })?;
        let own = || {
            let (id, mode) = stem.strip_prefix("fp-")?.split_once('-')?;
            Some((Id::parse(id)?, Mode::from_code(mode.trim_end_matches('-'))?))
        };
        let (id, mode) = own().map_or((None, mode), |(id, mode)| (Some(id), mode));
        Some(Self {
            node: node.to_owned(),
            id,
            mode,
            suffix: (0..i32::MAX).contains(&suffix).then_some(suffix),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn other_tools_nodes_are_contenders_and_nested_folders_are_not() {
        let read = |node| Entry::parse(node).map(|entry| (entry.id, entry.mode, entry.suffix));
        let exclusive = |suffix| Some((None, Mode::Exclusive, suffix));
        assert_eq!(read("_c_1-2-lock-0000000007"), exclusive(Some(7)));
        assert_eq!(read("ab12__lock__0000000007"), exclusive(Some(7)));
        assert_eq!(read("_c_1-2-lock-2147483647"), exclusive(None));
        assert_eq!(read("_c_1-2-lock--2147483648"), exclusive(None));
        assert_eq!(read("ab12__lock__-000000001"), exclusive(None));
        assert_eq!(read("lock-7"), None);
    }

    #[test]
    fn no_bucket_outgrows_a_reply_with_100_000_of_the_longest_names() {
        let mut counts = HashMap::new();
        for number in 0..100_000 {
            let path = in_bucket(&format!("name-{number}"));
            *counts.entry(path[..2].to_owned()).or_insert(0) += 1;
        }
        assert!(
            counts
                .values()
                .all(|count| count * (3 * 512 + 4) < 0xf_ffff)
        );
    }

    #[test]
    fn buckets_never_move() {
        assert_eq!(in_bucket("a"), "ed/a");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(33), ..Default::default() })]

        #[test]
        fn every_name_has_a_valid_path_that_leads_back_to_it(
            text in "\\PC{1,40}|[./%2E]{1,3}",
            suffix: i32,
        ) {
            let layout = Layout::new("app", Scheme::Native).unwrap();
            let key = EntryKey { name: Name::new(&text).unwrap(), id: Id::random() };
            let stem = layout.stem(key.id, Mode::Permits(3));
            let path = format!("{}/{stem}{suffix:010}", layout.folder(&key.name).unwrap());
            prop_assert_eq!(path_problem(&path[1..], &[]), None);
            prop_assert_eq!(layout.entry_at(&path), Some(key));
        }

        #[test]
        fn a_stray_node_is_never_taken_for_our_entry(node in ".{0,30}(lock-|__lock__)-?[0-9]{0,12}") {
            prop_assert!(Entry::parse(&node).is_none_or(|entry| entry.id.is_none()));
        }
    }
}
