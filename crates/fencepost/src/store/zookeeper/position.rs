//! Finds an entry's position in its queue.
//!
//! Entries are only ever added at the end. So a waiter that knows its blockers reads only those. It
//! is first in the queue once an exclusive holder just ahead of it has released.

use super::error::Outcome;
use super::folder::Details;
use super::layout::Entry;
use super::session::EntryState;
use super::tree::{Data, Tree};
use crate::store::{Ahead, EntryKey, IssuedToken, Position};

/// An entry that is in its queue.
pub(super) struct FoundEntry {
    pub(super) node: String,
    pub(super) position: Position,
    pub(super) details: Details,
    pub(super) session: i64,
}

impl Tree<'_> {
    /// Reads the whole queue.
    pub(super) async fn read_queue(&self, key: &EntryKey) -> Outcome<Option<FoundEntry>> {
        let layout = &self.store.layout;
        let (path, claim) = (layout.folder(&key.name)?, layout.claim(key.id));
        // The floor is read last, so that it is no older than the queue.
        let (children, [claimed, home]) = self.children_then(&path, [&claim, &layout.home]).await?;
        let folder = self.parse_folder(&path, children).await?;
        let Some(position) = folder.position(key.id) else {
            return Ok(None);
        };
        let own = &folder.entries[position];
        // A late copy of a request can create a folder's first entry again without its claim, so
        // that entry is read itself.
        let (source, node) = match claimed.filter(|_| own.suffix != Some(0)) {
            Some(claimed) => (claim, Some(claimed)),
            None => (folder.path_of(own), self.data(&folder.path_of(own)).await?),
        };
        let Some(node) = node else { return Ok(None) };
        let Some(mut found) = self.found(own, &source, &node, home)? else {
            return Ok(None);
        };
        if folder.entries.len() > 1 {
            self.store
                .queue_lengths
                .note(&key.name, folder.entries.len());
        }
        let ahead = folder.entries[..position].iter().rev();
        let ahead = ahead.filter(|other| own.mode.waits_for(other.mode));
        found.position.ahead = ahead.take(own.mode.capacity()).map(Entry::ahead).collect();
        let delays = self.delays(&folder).await?;
        found.position.delay = delays.iter().map(|delay| delay.left).max();
        Ok(Some(found))
    }

    /// Reads the entry and its known blockers, and the whole queue only if those do not decide its
    /// position.
    pub(super) async fn read_position(
        &self,
        key: &EntryKey,
        state: &EntryState,
    ) -> Outcome<Option<FoundEntry>> {
        let own = state.node.as_deref().and_then(Entry::parse);
        let Some(own) = own.filter(|_| !state.blockers.is_empty()) else {
            return self.read_queue(key).await;
        };
        let layout = &self.store.layout;
        let folder = layout.folder(&key.name)?;
        let path = format!("{folder}/{}", own.node);
        let path_of = |blocker: &Ahead| format!("{folder}/{}", blocker.handle);
        let blockers = state.blockers.iter().map(path_of);
        let paths = Vec::from_iter(blockers.chain([path.clone(), layout.home.clone()]));
        let mut nodes = self.data_of_each(&paths).await?;
        let (home, Some(node)) = (nodes.pop().flatten(), nodes.pop().flatten()) else {
            return Ok(None);
        };
        let Some(mut found) = self.found(&own, &path, &node, home)? else {
            return Ok(None);
        };
        if nodes.iter().all(Option::is_some) {
            found.position.ahead = state.blockers.clone();
        } else if !(state.is_handed_the_lock && layout.is_native()) {
            return self.read_queue(key).await;
        }
        Ok(Some(found))
    }

    /// Decodes an entry from its own node or its claim. The caller fills in who is ahead.
    fn found(
        &self,
        own: &Entry,
        path: &str,
        (data, stat): &Data,
        home: Option<Data>,
    ) -> Outcome<Option<FoundEntry>> {
        let Some(home) = home else { return Ok(None) };
        let meta = self.parse_and_cache_meta(&home)?;
        let (details, token) = self.details(path, data, stat)?;
        // The home node may have been replaced or restored meanwhile.
        let is_current = details.issuer == meta.issuer.to_string() && details.offset <= meta.offset;
        Ok(is_current.then(|| FoundEntry {
            node: own.node.clone(),
            position: Position {
                mode: own.mode,
                issued: Some(IssuedToken {
                    issuer: meta.issuer,
                    token,
                    floor: meta.floor,
                }),
                ahead: Vec::new(),
                delay: None,
            },
            details,
            session: stat.ephemeral_owner,
        }))
    }
}
