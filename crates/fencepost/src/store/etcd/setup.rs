//! The meta key: format, issuer, and the numbers that `advance` raises.

use std::sync::Arc;

use super::Etcd;
use super::proto::{Compare, Op, Pair, Range, Txn};
use crate::id::Id;
use crate::store::meta::{decode, encode};
use crate::sync::locked;
use crate::{Issuer, Result, Token};

pub(super) struct Meta {
    pub(super) issuer: Issuer,
    pub(super) offset: i64,
    pub(super) floor: i64,
    /// A condition that the key is still as it was read. It compares the value, because a restored
    /// server reuses revisions.
    pub(super) unchanged: Compare,
}

impl Etcd {
    /// The meta key as last read. A transaction that relies on it must include [`Meta::unchanged`].
    pub(super) async fn cached_meta(&self) -> Result<Arc<Meta>> {
        let cached = locked(&self.meta).clone();
        match cached {
            Some(meta) => Ok(meta),
            None => Ok(self.read_meta().await?.0),
        }
    }

    /// Connects and reads the meta key. The first call reuses the read that tested the member.
    pub(super) async fn load_meta(&self) -> Result<()> {
        let connection = self.cluster.connection().await?;
        let is_first = locked(&self.meta).is_none();
        match connection.probed.clone().filter(|_| is_first) {
            Some(pair) => *locked(&self.meta) = Some(Arc::new(self.parse_meta(pair)?)),
            None => drop(self.read_meta().await?),
        }
        Ok(())
    }

    /// Reads the key, and also returns the store's revision.
    pub(super) async fn find_meta(&self) -> Result<Option<(Arc<Meta>, i64)>> {
        let mut found = self.cluster.call(Range::one(self.layout.meta())).await?;
        let Some(pair) = found.pairs.pop() else {
            return Ok(None);
        };
        let meta = Arc::new(self.parse_meta(pair)?);
        *locked(&self.meta) = Some(meta.clone());
        Ok(Some((meta, found.header.revision)))
    }

    /// Like [`find_meta`](Self::find_meta), but creates the key if there is none.
    pub(super) async fn read_meta(&self) -> Result<(Arc<Meta>, i64)> {
        loop {
            if let Some(found) = self.find_meta().await? {
                return Ok(found);
            }
            let absent = Compare::absent(self.layout.meta());
            self.write_meta(absent, Issuer(Id::random()), 0, 0).await?;
        }
    }

    pub(super) async fn raise_tokens(&self, above: Token) -> Result<()> {
        loop {
            let (meta, revision) = self.read_meta().await?;
            let offset = meta.offset.max(above.get().saturating_sub(revision));
            let floor = meta.floor.max(above.get());
            if (offset, floor) == (meta.offset, meta.floor) {
                return Ok(());
            }
            self.write_meta(meta.unchanged.clone(), meta.issuer, offset, floor)
                .await?;
        }
    }

    /// Writes the key if `condition` holds. Another client may win, so callers read it again.
    async fn write_meta(
        &self,
        condition: Compare,
        issuer: Issuer,
        offset: i64,
        floor: i64,
    ) -> Result<()> {
        let put = Op::put(self.layout.meta(), encode(issuer, offset, floor), 0);
        self.cluster
            .call(Txn::when(vec![condition], vec![put]))
            .await?;
        Ok(())
    }

    fn parse_meta(&self, pair: Pair) -> Result<Meta> {
        let (issuer, offset, floor) =
            decode(self, &pair.value)?.ok_or_else(|| self.unreadable(&pair.key))?;
        Ok(Meta {
            issuer,
            offset,
            floor,
            unchanged: Compare::holds(pair.key, pair.value),
        })
    }
}
