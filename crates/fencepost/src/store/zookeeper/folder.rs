//! What a lock's folder holds: entries in order, their data, and lock-delay markers.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use zookeeper_client::Stat;

use super::Zookeeper;
use super::error::Outcome;
use super::layout::{Entry, parse_marker};
use super::setup::Meta;
use super::tree::Tree;
use crate::Token;
use crate::id::Id;
use crate::store::{NewEntry, Owner, tokens_exhausted};

pub(super) struct Folder {
    pub(super) path: String,
    /// In queue order.
    pub(super) entries: Vec<Entry>,
    pub(super) markers: Vec<Id>,
}

impl Folder {
    pub(super) fn position(&self, id: Id) -> Option<usize> {
        self.entries.iter().position(|entry| entry.id == Some(id))
    }

    pub(super) fn path_of(&self, entry: &Entry) -> String {
        format!("{}/{}", self.path, entry.node)
    }

    /// The markers whose entries ended without a release.
    pub(super) fn lost_entries(&self) -> Vec<Id> {
        let markers = self.markers.iter().copied();
        markers.filter(|&id| self.position(id).is_none()).collect()
    }
}

/// The data of an entry's node, and of its claim.
#[derive(Serialize, Deserialize)]
pub(super) struct Details {
    pub(super) issuer: String,
    pub(super) offset: i64,
    host: String,
    pid: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) value: Option<String>,
    /// Only the claim has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) waited_ms: Option<u64>,
}

impl Details {
    pub(super) fn new(meta: &Meta, entry: &NewEntry) -> Self {
        Self {
            issuer: meta.issuer.to_string(),
            offset: meta.offset,
            host: entry.owner.host.to_string(),
            pid: entry.owner.pid,
            value: entry.value.as_deref().map(String::from),
            waited_ms: None,
        }
    }

    pub(super) fn owner(&self) -> Owner {
        Owner {
            host: self.host.as_str().into(),
            pid: self.pid,
        }
    }
}

/// The time between two readings of the leader's clock, unless it went backwards.
pub(super) fn between(earlier_ms: i64, later_ms: i64) -> Option<Duration> {
    let millis = later_ms.checked_sub(earlier_ms)?.try_into().ok()?;
    Some(Duration::from_millis(millis))
}

impl Zookeeper {
    pub(super) fn token(&self, zxid: i64, offset: i64) -> Outcome<Token> {
        let token = zxid.checked_add(offset).and_then(Token::new);
        token.ok_or_else(|| tokens_exhausted(self).into())
    }
}

impl Tree<'_> {
    pub(super) async fn folder(&self, path: &str) -> Outcome<Folder> {
        self.parse_folder(path, self.children(path).await?).await
    }

    pub(super) async fn parse_folder(&self, path: &str, children: Vec<String>) -> Outcome<Folder> {
        let is_native = self.store.layout.is_native();
        let mut folder = Folder {
            path: path.to_owned(),
            entries: Vec::new(),
            markers: Vec::new(),
        };
        for node in children {
            match Entry::parse(&node) {
                Some(entry) if entry.id.is_some() || !is_native => folder.entries.push(entry),
                // Other tools' folders nest, so this may be the folder of another lock.
                _ if !is_native => {}
                _ => folder.markers.push(parse_marker(&node).ok_or_else(|| {
                    self.damaged(format_args!("{path} has the unknown node {node:?}"))
                })?),
            }
        }
        if folder.entries.iter().all(|entry| entry.suffix.is_some()) {
            folder.entries.sort_by_key(|entry| entry.suffix);
        } else {
            self.sort_by_zxid(&mut folder).await?;
        }
        Ok(folder)
    }

    /// Orders the entries by creation, at the cost of reading each node. This is needed once
    /// suffixes have overflowed.
    async fn sort_by_zxid(&self, folder: &mut Folder) -> Outcome<()> {
        let paths = Vec::from_iter(folder.entries.iter().map(|entry| folder.path_of(entry)));
        let nodes = self.data_of_each(&paths).await?;
        let mut entries = Vec::new();
        for (mut entry, node) in folder.entries.drain(..).zip(nodes) {
            // An entry that has just been deleted loses its id but still blocks, because it may
            // have left a marker that this listing missed.
            entry.id = entry.id.filter(|_| node.is_some());
            entries.push((node.map(|(_, stat)| stat.czxid), entry));
        }
        entries.sort_by_key(|&(zxid, _)| zxid);
        folder.entries = entries.into_iter().map(|(_, entry)| entry).collect();
        Ok(())
    }

    /// Decodes an entry or its claim. They have the same zxid, except for the first entry of a
    /// folder.
    pub(super) fn details(
        &self,
        path: &str,
        data: &[u8],
        stat: &Stat,
    ) -> Outcome<(Details, Token)> {
        let details: Details = self.parse_json(path, data)?;
        let token = self.store.token(stat.czxid, details.offset)?;
        Ok((details, token))
    }

    pub(super) fn parse_json<'a, T: Deserialize<'a>>(
        &self,
        path: &str,
        data: &'a [u8],
    ) -> Outcome<T> {
        serde_json::from_slice(data).map_err(|_| self.damaged(format_args!("{path} is unreadable")))
    }
}
