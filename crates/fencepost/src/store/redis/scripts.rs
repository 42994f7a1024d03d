//! The commands that a node is sent.
//!
//! Scripts go as text each time. They are short, and a node that has restarted or been promoted
//! then needs no second round trip for NOSCRIPT.
//!
//! In lua/common.lua, `holder` gives a key's value if that has the form of an id, and a digest of
//! any other value or of a hash's fields, which is where Redisson keeps its holder. `round` gives a
//! label's round if the label is that holder's. In lua/keep.lua, a request of an earlier round than
//! the label's changes nothing.
//!
//! lua/queue.lua reads a lock's queue from the last key, whose form is in docs/internals/redis.md.
//!
//! While a cluster moves a slot, a key beside the lock's own may be `false`, and a command may name
//! only one key. So those keys are used through `pcall`, and lua/delete.lua can go key by key.

use std::time::Duration;

use redis::{Cmd, ToRedisArgs};

use super::layout::Layout;
use super::records::Stored;
use super::state::{DETACHED, Entry};
use crate::id::Id;
use crate::name::Name;
use crate::store::EntryKey;

macro_rules! script {
    ($($part:literal),+) => {
        concat!(include_str!("lua/common.lua"), $(include_str!(concat!("lua/", $part, ".lua"))),+)
    };
}

fn eval(script: &str, keys: &[String], arguments: impl ToRedisArgs) -> Cmd {
    let mut command = redis::cmd("EVAL");
    command.arg(script).arg(keys.len()).arg(keys).arg(arguments);
    command
}

/// Rounded up, so that a key never ends before its lease.
fn millis(span: Duration) -> String {
    span.as_nanos().div_ceil(1_000_000).to_string()
}

/// Where a contender stands towards the lock's queue.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    /// It will not wait, so it takes a free lock whoever is queued: they may all be dead.
    First,
    /// It is not queued yet, and goes after those who are.
    Last,
    /// It is queued under this number. With 0, the node gives it one.
    Ticket(u64),
}

impl Layout {
    fn keys(&self, name: &Name) -> [String; 3] {
        [self.lock(name), self.label(name), self.value(name)]
    }

    /// Sets the key, or gives it a whole lease again if it has this id already. Answers nil; or the
    /// other holder, its milliseconds left, whether it is foreign, and the own ticket's number or 0.
    /// If the key is free and it is another's turn, the holder is `queue`. If the grant was revoked,
    /// it sets nothing, and gives the grant's own id as the other holder.
    pub(super) fn take(&self, entry: &Entry, ttl: Duration, place: Place) -> Cmd {
        let (EntryKey { name, id }, label) = (&entry.key, entry.label(ttl).to_string());
        let place = match place {
            Place::First => "first".to_owned(),
            Place::Last => "last".to_owned(),
            Place::Ticket(number) => number.to_string(),
        };
        let arguments = (id.to_string(), millis(ttl), label, entry.value(), place);
        let [lock, label, value] = self.keys(name);
        let keys = [lock, label, self.revoked(name, id), value, self.queue(name)];
        eval(script!("keep", "queue", "take"), &keys, arguments)
    }

    pub(super) fn leave_queue(&self, key: &EntryKey) -> Cmd {
        let keys = [self.queue(&key.name)];
        eval(script!("queue", "leave"), &keys, key.id.to_string())
    }

    /// Sets each key that is free, and answers whether it did. It does not if the grant was revoked,
    /// or if the entry comes with `true` and the lock has a queue.
    pub(super) fn take_free<'a>(
        &self,
        entries: impl Iterator<Item = (&'a Entry, bool)>,
        ttl: Duration,
    ) -> Cmd {
        let (mut keys, mut obstacles, mut labels) = (Vec::new(), Vec::new(), Vec::new());
        for (entry, waits) in entries {
            let EntryKey { name, id } = &entry.key;
            keys.extend([self.lock(name), self.label(name)]);
            let revoked = self.revoked(name, id);
            let queue = if waits {
                self.queue(name)
            } else {
                revoked.clone()
            };
            obstacles.extend([revoked, queue]);
            labels.push(entry.label(ttl).to_string());
        }
        keys.extend(obstacles);
        eval(
            include_str!("lua/take_free.lua"),
            &keys,
            (labels, millis(ttl)),
        )
    }

    /// Answers, for each entry, whether the node has it. One that comes with `true` is set if its
    /// key is free and it was not revoked.
    pub(super) fn renew<'a>(
        &self,
        entries: impl Iterator<Item = (&'a Entry, bool)> + Clone,
        ttl: Duration,
    ) -> Cmd {
        let is_plain = |(entry, may_take): (&Entry, bool)| !may_take && entry.value().is_empty();
        if !self.is_cluster() && entries.clone().all(is_plain) {
            return self.renew_plain(entries.map(|(entry, _)| entry), ttl);
        }
        let (mut keys, mut arguments) = (Vec::new(), Vec::new());
        for (entry, may_take) in entries {
            let (EntryKey { name, id }, value) = (&entry.key, entry.value());
            keys.extend([self.lock(name), self.label(name), self.revoked(name, id)]);
            keys.extend((!value.is_empty()).then(|| self.value(name)));
            let label = entry.label(ttl).to_string();
            arguments.push((id.to_string(), label, value, may_take));
        }
        eval(script!("keep", "renew"), &keys, (arguments, millis(ttl)))
    }

    /// The usual renewal, in less of the server's time.
    fn renew_plain<'a>(&self, entries: impl Iterator<Item = &'a Entry>, ttl: Duration) -> Cmd {
        let (mut keys, mut labels) = (Vec::new(), Vec::new());
        for entry in entries {
            keys.extend([self.lock(&entry.key.name), self.label(&entry.key.name)]);
            labels.push(entry.label(ttl).to_string());
        }
        let arguments = (labels, millis(ttl), DETACHED);
        eval(include_str!("lua/renew_plain.lua"), &keys, arguments)
    }

    /// For a process that did not take the key. Answers whether the node has the entry.
    pub(super) fn renew_detached(&self, key: &EntryKey, ttl: Duration) -> Cmd {
        let arguments = (key.id.to_string(), millis(ttl));
        eval(script!("renew_detached"), &self.keys(&key.name), arguments)
    }

    /// Deletes each key that is its entry's. Answers whether it did.
    pub(super) fn release(&self, entries: &[&EntryKey], may_have_values: bool) -> Cmd {
        let locks = entries.iter().map(|key| self.lock(&key.name));
        let labels = entries.iter().map(|key| self.label(&key.name));
        let values = entries.iter().filter(|_| may_have_values);
        let values = values.map(|key| self.value(&key.name));
        let keys = Vec::from_iter(locks.chain(labels).chain(values));
        let ids: Vec<_> = entries.iter().map(|key| key.id.to_string()).collect();
        eval(
            concat!(
                include_str!("lua/delete.lua"),
                include_str!("lua/release.lua")
            ),
            &keys,
            (self.channel_prefix(), ids),
        )
    }

    /// Like a release, of any tool's key. For the time of `ban`, nothing sets it again with this id.
    pub(super) fn revoke(&self, name: &Name, holder: &str, ban: Option<Duration>) -> Cmd {
        let mut keys = self.keys(name).to_vec();
        keys.extend(ban.map(|_| self.revoked(name, holder)));
        let arguments = (holder, self.channel(name), ban.map(millis));
        eval(script!("delete", "revoke"), &keys, arguments)
    }

    /// Deletes the key if it was taken in this round or before, and tells no one.
    pub(super) fn withdraw(&self, key: &EntryKey, round: u64) -> Cmd {
        let arguments = (key.id.to_string(), round);
        eval(
            script!("delete", "withdraw"),
            &self.keys(&key.name),
            arguments,
        )
    }

    /// Answers, for each lock, nil; or its holder, its milliseconds left, its label and its value.
    pub(super) fn describe(&self, names: &[Name]) -> Cmd {
        let keys: Vec<_> = names.iter().flat_map(|name| self.keys(name)).collect();
        eval(script!("describe"), &keys, None::<&str>)
    }

    /// The key of a record, and its field if it is an item.
    fn record_slot(&self, name: &Name, item: Option<Id>) -> (String, String) {
        match item {
            Some(item) => (self.items(name), item.to_string()),
            None => (self.record(name), String::new()),
        }
    }

    pub(super) fn read_record(&self, name: &Name, item: Option<Id>) -> Cmd {
        match item {
            Some(item) => Cmd::hget(self.items(name), item.to_string()),
            None => Cmd::get(self.record(name)),
        }
    }

    /// Answers each lock's own record, or nil.
    pub(super) fn read_records(&self, names: &[Name]) -> Cmd {
        let keys: Vec<_> = names.iter().map(|name| self.record(name)).collect();
        redis::cmd("MGET").arg(keys).clone()
    }

    /// For a single server. Answers whether it has the entry, whether the record was `previous` or
    /// `content` and so was replaced, and otherwise the stored value.
    pub(super) fn replace_record(
        &self,
        key: &EntryKey,
        item: Option<Id>,
        previous: &str,
        content: &str,
    ) -> Cmd {
        let (record, field) = self.record_slot(&key.name, item);
        let arguments = (key.id.to_string(), field, previous, content);
        let script = script!("record_slot", "replace_record");
        eval(script, &[self.lock(&key.name), record], arguments)
    }

    /// For Redlock. Answers whether the node has the entry. If so it reserves `version`, and stores
    /// any `content` unless it has a later version.
    pub(super) fn put_record(
        &self,
        key: &EntryKey,
        item: Option<Id>,
        version: u64,
        content: Option<&str>,
    ) -> Cmd {
        let (record, field) = self.record_slot(&key.name, item);
        let arguments = (key.id.to_string(), field, version, content);
        let script = script!("record_slot", "record");
        eval(script, &[self.lock(&key.name), record], arguments)
    }

    /// Answers each item's value, or nil.
    pub(super) fn read_items(&self, name: &Name, items: impl Iterator<Item = Id>) -> Cmd {
        let fields: Vec<_> = items.map(|item| item.to_string()).collect();
        eval(
            include_str!("lua/read_items.lua"),
            &[self.items(name)],
            fields,
        )
    }

    /// Stores each tombstone, unless the item has a later version.
    pub(super) fn tombstone_items(&self, name: &Name, items: &[(Id, Stored)]) -> Cmd {
        self.on_items(include_str!("lua/tombstone_items.lua"), name, items)
    }

    /// Deletes each item that has exactly this value.
    pub(super) fn delete_items(&self, name: &Name, items: &[(Id, Stored)]) -> Cmd {
        self.on_items(include_str!("lua/delete_items.lua"), name, items)
    }

    fn on_items(&self, script: &str, name: &Name, items: &[(Id, Stored)]) -> Cmd {
        let pairs = items.iter();
        let pairs = pairs.map(|(id, value)| (id.to_string(), value.to_string()));
        eval(script, &[self.items(name)], Vec::from_iter(pairs))
    }
}
