//! The keys and channels that a lock uses, and the label beside its key.

use std::fmt;
use std::sync::OnceLock;
use std::time::Duration;

use super::cluster;
use crate::id::Id;
use crate::name::Name;
use crate::store::{Owner, damaged, newer_format};
use crate::{Error, Result};

/// Of labels, queues and records. The Lua scripts have it too.
pub(super) const FORMAT: i64 = 1;

/// All keys but the locks' own start with this.
pub(super) const RESERVED: &str = "_fencepost:";

// What the keys beside a lock's own start with.
const LABELS: &str = "_fencepost:label:";
const VALUES: &str = "_fencepost:value:";
const QUEUES: &str = "_fencepost:queue:";
const REVOKED: &str = "_fencepost:revoked:";
pub(super) const RECORDS: &str = "_fencepost:record:";
pub(super) const ITEMS: &str = "_fencepost:items:";

pub(super) struct Layout {
    pub(super) prefix: String,
    pub(super) database: u32,
    /// Whether the keys are in a cluster. If the URL does not say, the first connection does.
    pub(super) in_cluster: OnceLock<bool>,
}

impl Layout {
    pub(super) fn is_cluster(&self) -> bool {
        self.in_cluster.get() == Some(&true)
    }

    /// Splits the work on many locks into commands. In a cluster, each has only one slot's keys.
    pub(super) fn per_command<'a, T>(&self, locks: &'a [T]) -> Vec<&'a [T]> {
        match self.is_cluster() {
            true => locks.chunks(1).collect(),
            false => vec![locks],
        }
    }

    pub(super) fn lock(&self, name: &Name) -> String {
        [&self.prefix, name.as_str()].concat()
    }

    /// In a cluster, this puts a key in the slot of the lock's own.
    fn hash_tag(&self, name: &Name) -> String {
        match self.is_cluster() {
            true => format!("{{{}}}", cluster::tag(&self.lock(name))),
            false => String::new(),
        }
    }

    fn beside(&self, kind: &str, name: &Name) -> String {
        [kind, &self.hash_tag(name), &self.prefix, name.as_str()].concat()
    }

    pub(super) fn label(&self, name: &Name) -> String {
        self.beside(LABELS, name)
    }

    /// It is no part of the label, where format 1 would take it for the end of the host's name.
    pub(super) fn value(&self, name: &Name) -> String {
        self.beside(VALUES, name)
    }

    pub(super) fn queue(&self, name: &Name) -> String {
        self.beside(QUEUES, name)
    }

    pub(super) fn record(&self, name: &Name) -> String {
        self.beside(RECORDS, name)
    }

    pub(super) fn items(&self, name: &Name) -> String {
        self.beside(ITEMS, name)
    }

    pub(super) fn revoked(&self, name: &Name, id: impl fmt::Display) -> String {
        format!("{REVOKED}{}{id}", self.hash_tag(name))
    }

    pub(super) fn channel(&self, name: &Name) -> String {
        self.channel_prefix() + &self.lock(name)
    }

    /// A server's databases share their channels.
    pub(super) fn channel_prefix(&self) -> String {
        format!("{RESERVED}released:{}:", self.database)
    }

    /// With a short prefix or none, a lock's key could be another's label or record.
    pub(super) fn check(&self, name: &Name) -> Result<()> {
        let key = self.prefix.bytes().chain(name.as_str().bytes());
        if !key.take(RESERVED.len()).eq(RESERVED.bytes()) {
            return Ok(());
        }
        let cause =
            format!("the key of lock {name} would start with {RESERVED}, which is reserved");
        Err(Error::invalid(cause).hint("choose another name"))
    }

    /// For SCAN: the keys of all names that start with `start`, with `kind` before each.
    pub(super) fn pattern(&self, kind: &str, start: &str) -> String {
        let mut pattern = kind.to_owned();
        if self.is_tagged(kind) {
            pattern.push_str("{*}");
        }
        for character in self.prefix.chars().chain(start.chars()) {
            if r"*?[]\".contains(character) {
                pattern.push('\\');
            }
            pattern.push(character);
        }
        pattern + "*"
    }

    fn is_tagged(&self, kind: &str) -> bool {
        self.is_cluster() && !kind.is_empty()
    }

    /// `None` for a key that no lock name leads to.
    pub(super) fn name_of(&self, kind: &str, key: &[u8]) -> Option<Name> {
        let mut key = str::from_utf8(key).ok()?.strip_prefix(kind)?;
        if self.is_tagged(kind) {
            key = key.split_once('}')?.1;
        }
        let name = key.strip_prefix(&self.prefix)?;
        Name::new(name).ok().filter(|name| self.check(name).is_ok())
    }
}

/// Says who holds a key, whose value has room for the id alone. It expires with the key.
#[derive(Clone, Debug)]
pub(super) struct Label {
    pub(super) id: Id,
    /// A waiter tries many times with one id. This keeps the clean-up after one try, if it comes
    /// late, from removing the key of a later one.
    pub(super) round: u64,
    /// Less the key's time to live, this is the grant's age, with no clock to compare.
    pub(super) age_at_expiry: Duration,
    pub(super) owner: Owner,
}

impl Label {
    pub(super) fn parse(text: &str, store: &impl fmt::Display) -> Result<Self> {
        let read = |fields: &str| {
            let mut fields = fields.splitn(5, ' ');
            Some(Self {
                id: Id::parse(fields.next()?)?,
                round: fields.next()?.parse().ok()?,
                age_at_expiry: Duration::from_millis(fields.next()?.parse().ok()?),
                owner: Owner {
                    pid: fields.next()?.parse().ok()?,
                    host: fields.next()?.into(),
                },
            })
        };
        parse_versioned(text, store, "a lock's label", read)
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id, round, .. } = self;
        let (age, Owner { host, pid }) = (self.age_at_expiry.as_millis(), &self.owner);
        write!(f, "{FORMAT} {id} {round} {age} {pid} {host}")
    }
}

/// Checks the format's number at the start of `text`, and gives the rest to `read`.
pub(super) fn parse_versioned<T>(
    text: &str,
    store: &impl fmt::Display,
    what: impl fmt::Display,
    read: impl FnOnce(&str) -> Option<T>,
) -> Result<T> {
    let (format, rest) = text.split_once(' ').unwrap_or((text, ""));
    let parsed = match format.parse() {
        Ok(FORMAT) => read(rest),
        Ok(found) if found > FORMAT => return Err(newer_format(store, found, FORMAT)),
        _ => None,
    };
    parsed.ok_or_else(|| damaged(store, format_args!("{what} cannot be read")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::ErrorKind;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(33), ..Default::default() })]

        #[test]
        fn a_label_reads_back(round: u64, age: u64, pid: u32, host in ".*") {
            let owner = Owner { host: host.into(), pid };
            let age_at_expiry = Duration::from_millis(age);
            let text = Label { id: Id::random(), round, age_at_expiry, owner }.to_string();
            prop_assert_eq!(Label::parse(&text, &"store").unwrap().to_string(), text);
        }

        #[test]
        fn other_text_is_no_label(text in "[0-9]?[ -~]{0,30}") {
            prop_assert_eq!(Label::parse(&text, &"store").unwrap_err().kind(), ErrorKind::Unfit);
        }
    }
}
