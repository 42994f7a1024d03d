//! Where an entry stands.
//!
//! Nothing is ever added ahead of an entry. So a waiter that knows its blockers reads only those,
//! and it is first once the nearest one has been released by an exclusive holder.

use super::fault::Outcome;
use super::folder::Details;
use super::layout::Entry;
use super::session::Sent;
use super::tree::{Data, Tree};
use crate::store::{Ahead, EntryKey, Standing, Ticket};

/// An entry that is in its queue.
pub(super) struct Found {
    pub(super) node: String,
    pub(super) standing: Standing,
    pub(super) details: Details,
    pub(super) session: i64,
}

impl Tree<'_> {
    /// Reads the whole queue.
    pub(super) async fn look(&self, key: &EntryKey) -> Outcome<Option<Found>> {
        let layout = &self.store.layout;
        let (path, claim) = (layout.folder(&key.name)?, layout.claim(key.id));
        // The floor is read last, so that it is no older than the queue.
        let (children, [claimed, home]) = self.children_then(&path, [&claim, &layout.home]).await?;
        let folder = self.sort_out(&path, children).await?;
        let Some(position) = folder.position(key.id) else {
            return Ok(None);
        };
        let own = &folder.entries[position];
        // A founder may have been made without the claim, by a late copy of its request.
        let (source, node) = match claimed.filter(|_| own.suffix != Some(0)) {
            Some(claimed) => (claim, Some(claimed)),
            None => (folder.path_of(own), self.data(&folder.path_of(own)).await?),
        };
        let Some(node) = node else { return Ok(None) };
        let Some(mut found) = self.found(own, &source, &node, home)? else {
            return Ok(None);
        };
        if folder.entries.len() > 1 {
            self.store.crowds.note(&key.name, folder.entries.len());
        }
        let ahead = folder.entries[..position].iter().rev();
        let ahead = ahead.filter(|other| own.mode.waits_for(other.mode));
        found.standing.ahead = ahead.take(own.mode.capacity()).map(Entry::ahead).collect();
        let delays = self.delays(&folder).await?;
        found.standing.delay = delays.iter().map(|delay| delay.left).max();
        Ok(Some(found))
    }

    /// Reads the queue only if the entry's last blockers do not settle where it stands.
    pub(super) async fn look_again(&self, key: &EntryKey, sent: &Sent) -> Outcome<Option<Found>> {
        let own = sent.node.as_deref().and_then(Entry::parse);
        let Some(own) = own.filter(|_| !sent.blockers.is_empty()) else {
            return self.look(key).await;
        };
        let layout = &self.store.layout;
        let folder = layout.folder(&key.name)?;
        let path = format!("{folder}/{}", own.node);
        let path_of = |blocker: &Ahead| format!("{folder}/{}", blocker.handle);
        let blockers = sent.blockers.iter().map(path_of);
        let paths = Vec::from_iter(blockers.chain([path.clone(), layout.home.clone()]));
        let mut nodes = self.data_of_each(&paths).await?;
        let (home, Some(node)) = (nodes.pop().flatten(), nodes.pop().flatten()) else {
            return Ok(None);
        };
        let Some(mut found) = self.found(&own, &path, &node, home)? else {
            return Ok(None);
        };
        if nodes.iter().all(Option::is_some) {
            found.standing.ahead = sent.blockers.clone();
        } else if !(sent.is_handed_the_lock && layout.is_native()) {
            return self.look(key).await;
        }
        Ok(Some(found))
    }

    /// An entry with no one ahead, from its own data or its claim's.
    fn found(
        &self,
        own: &Entry,
        path: &str,
        (data, stat): &Data,
        home: Option<Data>,
    ) -> Outcome<Option<Found>> {
        let Some(home) = home else { return Ok(None) };
        let meta = self.take_in_meta(&home)?;
        let (details, token) = self.details(path, data, stat)?;
        // The home node may have been replaced or restored meanwhile.
        let is_current = details.issuer == meta.issuer.to_string() && details.offset <= meta.offset;
        Ok(is_current.then(|| Found {
            node: own.node.clone(),
            standing: Standing {
                mode: own.mode,
                ticket: Some(Ticket {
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
