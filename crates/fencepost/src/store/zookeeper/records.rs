//! Records, which outlive a lock's entries: one for the lock, and one for each item.
//!
//! A transaction can compare a node's version but not its data. So a conditional write reads the
//! node, compares the text here, and commits on condition that the version is the same.

use futures_util::future::try_join;
use zookeeper_client::CreateMode;

use super::error::Outcome;
use super::session::EntryState;
use super::tree::{Commit, MOST_CONFLICTS, Op, Tree};
use crate::id::Id;
use crate::name::Name;
use crate::store::{EntryKey, Reply};

impl Tree<'_> {
    pub(super) async fn read_record(
        &self,
        name: &Name,
        item: Option<Id>,
    ) -> Outcome<Option<String>> {
        let path = self.store.layout.record(name, item)?;
        let ((), node) = try_join(self.barrier(), self.data(&path)).await?;
        node.map(|(data, _)| self.text(&path, data)).transpose()
    }

    pub(super) async fn write_record(
        &self,
        key: &EntryKey,
        mut state: EntryState,
        item: Option<Id>,
        previous: Option<&str>,
        record: Option<&str>,
    ) -> Outcome<Reply> {
        let layout = &self.store.layout;
        let (folder, path) = (layout.folder(&key.name)?, layout.record(&key.name, item)?);
        let counter = layout.item_deletions(&key.name)?;
        if state.node.is_none() {
            state = self.find(&folder, key).await?;
        }
        let Some(entry) = state.node.map(|node| format!("{folder}/{node}")) else {
            return Ok(Reply::Absent);
        };
        // Until this session has committed something, its server may show an old record.
        let mut is_caught_up = false;
        for _ in 0..MOST_CONFLICTS {
            let (stored, version) = match self.data(&path).await? {
                Some((data, stat)) => (Some(self.text(&path, data)?), Some(stat.version)),
                None => (None, None),
            };
            let writes = stored.as_deref() == previous && previous != record;
            let mut ops = vec![Op::Exists(&entry)];
            if writes {
                ops.extend(version.map(|version| Op::Version(&path, version)));
                ops.push(match (record.map(str::as_bytes), version) {
                    (Some(data), Some(_)) => Op::Set(&path, data),
                    (Some(data), None) => Op::Create(&path, data, CreateMode::Persistent),
                    (None, _) => Op::Delete(&path),
                });
                ops.extend((item.is_some() && record.is_none()).then_some(Op::Set(&counter, &[])));
            }
            match self.commit(&ops).await? {
                Commit::Missing(0) => return Ok(Reply::Absent),
                Commit::Done if writes => return Ok(Reply::Done),
                Commit::Done if is_caught_up && stored.as_deref() == record => {
                    return Ok(Reply::Done);
                }
                Commit::Done if is_caught_up => return Ok(Reply::Record(stored)),
                Commit::Missing(_) if version.is_none() && item.is_some() => {
                    let items = layout.items(&key.name)?;
                    self.create_parents(&items, CreateMode::Persistent).await?;
                    // The servers remove these two levels once they are empty.
                    self.create_parents(&path, CreateMode::Container).await?;
                }
                Commit::Missing(_) if version.is_none() => {
                    self.create_parents(&path, CreateMode::Persistent).await?;
                }
                _ => {}
            }
            is_caught_up = true;
        }
        Err(self.contended(&path))
    }

    /// With `compat`, a name is stored without its first slash, and gets one if `prefix` has one.
    pub(super) async fn records(&self, prefix: &str) -> Outcome<Vec<(Name, String)>> {
        let layout = &self.store.layout;
        let has_slash = !layout.is_native() && prefix.starts_with('/');
        let (slash, prefix) = prefix.split_at(usize::from(has_slash));
        self.barrier().await?;
        let (names, paths) = self.names_below(&layout.records(), prefix).await?;
        let nodes = self.data_of_each(&paths).await?;
        let mut records = Vec::new();
        for ((name, path), node) in names.into_iter().zip(&paths).zip(nodes) {
            if let Some((data, _)) = node
                && let Ok(name) = Name::new(&format!("{slash}{}", name.as_str()))
            {
                records.push((name, self.text(path, data)?));
            }
        }
        Ok(records)
    }

    /// Lists one bucket at a time, so that no reply outgrows `jute.maxbuffer`.
    pub(super) async fn items(&self, name: &Name) -> Outcome<Vec<(Id, String)>> {
        let top = self.store.layout.items(name)?;
        let ((), buckets) = try_join(self.barrier(), self.children(&top)).await?;
        let mut items = Vec::new();
        for bucket in buckets {
            let bucket = format!("{top}/{bucket}");
            let nodes = self.children(&bucket).await?;
            let paths = Vec::from_iter(nodes.iter().map(|node| format!("{bucket}/{node}")));
            let found = self.data_of_each(&paths).await?;
            for ((node, path), found) in nodes.iter().zip(&paths).zip(found) {
                let unknown =
                    || self.damaged(format_args!("{bucket} has the unknown node {node:?}"));
                let id = Id::parse(node).ok_or_else(unknown)?;
                if let Some((data, _)) = found {
                    items.push((id, self.text(path, data)?));
                }
            }
        }
        Ok(items)
    }

    /// An item that is deleted and written again can have its old version. So each deletion raises
    /// the version of a counter node, and this one commits only if the counter has not moved.
    pub(super) async fn delete_items(&self, name: &Name, items: &[(Id, String)]) -> Outcome<()> {
        let layout = &self.store.layout;
        let counter = layout.item_deletions(name)?;
        let mut paths = vec![counter.clone()];
        for (id, _) in items {
            paths.push(layout.record(name, Some(*id))?);
        }
        for _ in 0..MOST_CONFLICTS {
            let ((), nodes) = try_join(self.barrier(), self.data_of_each(&paths)).await?;
            let Some(Some((_, deletions))) = nodes.first() else {
                return Ok(());
            };
            let mut ops = Vec::new();
            for (((_, text), path), node) in items.iter().zip(&paths[1..]).zip(&nodes[1..]) {
                if let Some((_, stat)) = node.as_ref().filter(|(data, _)| data == text.as_bytes()) {
                    ops.extend([Op::Version(path, stat.version), Op::Delete(path)]);
                }
            }
            if ops.is_empty() {
                return Ok(());
            }
            ops.extend([
                Op::Version(&counter, deletions.version),
                Op::Set(&counter, &[]),
            ]);
            if self.commit(&ops).await? == Commit::Done {
                return Ok(());
            }
        }
        Err(self.contended(&counter))
    }

    fn text(&self, path: &str, data: Vec<u8>) -> Outcome<String> {
        String::from_utf8(data).map_err(|_| self.damaged(format_args!("{path} is not text")))
    }
}
