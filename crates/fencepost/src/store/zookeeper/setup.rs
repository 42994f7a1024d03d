//! Sets a store up, and keeps its home node: the format, the issuer, and the offset that is added
//! to each zxid.

use std::sync::atomic::Ordering;

use zookeeper_client::{CreateMode, Permission};

use super::error::Outcome;
use super::tree::{Commit, Data, MOST_CONFLICTS, Op, Tree};
use crate::id::Id;
use crate::store::meta::{decode, encode};
use crate::sync::locked;
use crate::{Issuer, Token};

#[derive(Clone, Copy)]
pub(super) struct Meta {
    pub(super) issuer: Issuer,
    pub(super) offset: i64,
    pub(super) floor: i64,
    /// The node's own version, which each `Add` checks.
    pub(super) version: i32,
    /// Every later entry's zxid is higher.
    zxid: i64,
}

impl Meta {
    fn encode(&self) -> Vec<u8> {
        encode(self.issuer, self.offset, self.floor)
    }
}

/// An operator may have made the home node, to set its ACL.
fn is_blank((bytes, stat): &Data) -> bool {
    bytes.is_empty() && stat.num_children == 0
}

impl Tree<'_> {
    /// Sets the store up if it is new. If it is open to all clients, new nodes will be too: closed
    /// ones would shut the other clients out for good.
    pub(super) async fn open_store(&self) -> Outcome<()> {
        self.meta().await?;
        if self.store.is_private.load(Ordering::Relaxed) && self.is_open().await? {
            self.store.is_private.store(false, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Whether any client may change the store.
    pub(super) async fn is_open(&self) -> Outcome<bool> {
        let (acls, _) = self.client.get_acl(&self.store.layout.home).await?;
        Ok(acls
            .iter()
            .any(|acl| acl.scheme() == "world" && acl.permission() != Permission::READ))
    }

    /// Reads the home node, and creates it first if need be.
    pub(super) async fn meta(&self) -> Outcome<Meta> {
        let home = &self.store.layout.home;
        for _ in 0..MOST_CONFLICTS {
            let data = self.data(home).await?;
            match data {
                Some(data) if !is_blank(&data) => return self.parse_and_cache_meta(&data),
                blank => self.set_up(blank.map(|(_, stat)| stat.version)).await?,
            }
        }
        Err(self.contended(home))
    }

    /// Reads the home node, if the store has been set up.
    pub(super) async fn find_meta(&self) -> Outcome<Option<Meta>> {
        // A server that lags could miss a store that has just been set up.
        let mut data = self.data(&self.store.layout.home).await?;
        if data.as_ref().is_none_or(is_blank) {
            self.barrier().await?;
            data = self.data(&self.store.layout.home).await?;
        }
        let data = data.filter(|data| !is_blank(data));
        data.map(|data| self.parse_and_cache_meta(&data))
            .transpose()
    }

    pub(super) async fn cached_meta(&self) -> Outcome<Meta> {
        let cached = *locked(&self.store.meta);
        match cached {
            Some(meta) => Ok(meta),
            None => self.meta().await,
        }
    }

    /// The conditions under which `meta` is still true.
    pub(super) fn unchanged<'a>(&'a self, meta: &Meta, seal: &'a str) -> [Op<'a>; 2] {
        let home = &self.store.layout.home;
        [Op::Version(home, meta.version), Op::Exists(seal)]
    }

    /// Reads the home node again, after a transaction has found this seal missing.
    pub(super) async fn meta_after(&self, seal: &str) -> Outcome<Meta> {
        match self.meta().await? {
            meta if self.store.layout.seal(&meta) != seal => Ok(meta),
            _ => Err(self.damaged(format_args!("{seal} is missing"))),
        }
    }

    pub(super) fn parse_and_cache_meta(&self, (bytes, stat): &Data) -> Outcome<Meta> {
        let home = &self.store.layout.home;
        let unreadable = || self.damaged(format_args!("{home} is unreadable"));
        let (issuer, offset, floor) = decode(self.store, bytes)?.ok_or_else(unreadable)?;
        let meta = Meta {
            issuer,
            offset,
            floor,
            version: stat.version,
            zxid: stat.mzxid,
        };
        *locked(&self.store.meta) = Some(meta);
        Ok(meta)
    }

    pub(super) async fn advance(&self, above: Token) -> Outcome<()> {
        let home = &self.store.layout.home;
        for _ in 0..MOST_CONFLICTS {
            let meta = self.meta().await?;
            let raised = Meta {
                offset: meta.offset.max(above.get() - meta.zxid),
                floor: meta.floor.max(above.get()),
                ..meta
            };
            let data = raised.encode();
            let [old_seal, seal] = [meta, raised].map(|meta| self.store.layout.seal(&meta));
            let ops = [
                Op::Version(home, meta.version),
                Op::Set(home, &data),
                Op::Delete(&old_seal),
                Op::Create(&seal, &[], CreateMode::Persistent),
            ];
            match self.commit(&ops).await? {
                Commit::Done => return Ok(()),
                Commit::Missing(2) => drop(self.meta_after(&old_seal).await?),
                _ => {}
            }
        }
        Err(self.contended(home))
    }

    /// Creates the store's nodes. If another client does so first, this changes nothing.
    async fn set_up(&self, blank_version: Option<i32>) -> Outcome<()> {
        let (layout, mode) = (&self.store.layout, CreateMode::Persistent);
        let (home, claims, clock) = (&layout.home, layout.claims(), layout.clock());
        let meta = Meta {
            issuer: Issuer(Id::random()),
            offset: 0,
            floor: 0,
            version: 0,
            zxid: 0,
        };
        let (data, seal) = (meta.encode(), layout.seal(&meta));
        let mut ops = match blank_version {
            Some(version) => vec![Op::Version(home, version), Op::Set(home, &data)],
            None => {
                self.create_parents(home, mode).await?;
                vec![Op::Create(home, &data, mode)]
            }
        };
        ops.extend([&claims, &clock, &seal].map(|path| Op::Create(path, &[], mode)));
        self.commit(&ops).await.map(drop)
    }
}
