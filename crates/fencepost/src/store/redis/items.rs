//! Listing and deleting a lock's item records, which are the fields of one hash.

use std::collections::HashMap;

use super::Redis;
use super::node::Node;
use super::quorum::{GRACE, Votes};
use super::records::Stored;
use crate::Result;
use crate::id::Id;
use crate::name::Name;
use crate::store::damaged;

const ITEMS_PER_SCAN: usize = 1000;

impl Redis {
    pub(super) async fn list_items(&self, name: &Name) -> Result<Vec<(Id, String)>> {
        let scans = self.nodes.iter().map(|node| self.scan_items(node, name));
        let votes = self.poll(GRACE, scans.collect(), |_| true).await;
        self.require_quorum(&votes)?;
        let mut latest = HashMap::<Id, Stored>::new();
        for (id, copy) in votes.0.into_iter().flatten().flatten().flatten() {
            let known = latest.entry(id).or_default();
            if copy.rank() > known.rank() {
                *known = copy;
            }
        }
        let items = latest.into_iter();
        Ok(items
            .filter_map(|(id, copy)| Some((id, copy.text?)))
            .collect())
    }

    async fn scan_items(&self, node: &Node, name: &Name) -> Result<Vec<(Id, Stored)>> {
        let (mut cursor, mut items) = (0, Vec::new());
        loop {
            let mut command = redis::cmd("HSCAN");
            command.arg((self.layout().items(name), cursor, "COUNT", ITEMS_PER_SCAN));
            let (next, page): (u64, Vec<(String, String)>) = node.ask(command).await?;
            for (field, value) in page {
                let id = Id::parse(&field)
                    .ok_or_else(|| damaged(self, format_args!("lock {name} has a stray item")))?;
                items.push((id, self.parse(name, Some(&value))?));
            }
            if next == 0 {
                return Ok(items);
            }
            cursor = next;
        }
    }

    /// On Redlock, a node that missed a deletion would bring the item back. So it first becomes a
    /// tombstone, which is removed only if every node has it.
    pub(super) async fn remove_items(&self, name: &Name, items: &[(Id, String)]) -> Result<()> {
        let mut copies = self.unchanged_items(name, items).await?;
        if copies.is_empty() {
            return Ok(());
        }
        if self.settings.is_redlock() {
            copies.iter_mut().for_each(|(_, copy)| copy.text = None);
            let command = self.layout().tombstone_items(name, &copies);
            let votes: Votes<()> = self.ask_all(command, |_| false).await?;
            if votes.answers().count() < self.nodes.len() {
                return Ok(());
            }
        }
        let command = self.layout().delete_items(name, &copies);
        let deleted = self.ask_all::<()>(command, |_| false);
        deleted.await.map(drop)
    }

    /// The latest copy of each item that still has the given text. A tombstone counts too, since
    /// an earlier attempt may have left it on too few nodes.
    async fn unchanged_items(
        &self,
        name: &Name,
        items: &[(Id, String)],
    ) -> Result<Vec<(Id, Stored)>> {
        let command = self.layout().read_items(name, items.iter().map(|i| i.0));
        let votes: Votes<Vec<Option<String>>> = self.ask_all(command, |_| true).await?;
        let mut unchanged = Vec::new();
        for (at, (id, text)) in items.iter().enumerate() {
            let values = votes.answers().filter_map(|all| all.get(at)?.as_deref());
            let copies: Result<Vec<_>> = values.map(|v| self.parse(name, Some(v))).collect();
            let latest = copies?.into_iter().max_by_key(Stored::rank);
            let latest = latest.filter(|copy| copy.text.as_ref().is_none_or(|now| now == text));
            unchanged.extend(latest.map(|copy| (*id, copy)));
        }
        Ok(unchanged)
    }
}
