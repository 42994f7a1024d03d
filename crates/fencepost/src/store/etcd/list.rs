//! `list` and `revoke`.

use std::collections::HashSet;
use std::time::Duration;

use super::proto::{Compare, Op, Pair, Range, Txn};
use super::{BATCH_LIMIT, Etcd};
use crate::name::Name;
use crate::store::{Listed, Scope};
use crate::{Mode, Result};

const PAGE: i64 = 2000;

/// etcd counts all remaining keys for each page, so a long range is read in larger pages.
const MOST_PAGES: i64 = 32;

/// Names one entry. The create revision is part of it, because a later entry may reuse the key.
pub(super) fn handle(last_of_key: &str, created: i64) -> String {
    format!("{last_of_key}@{created}")
}

pub(super) fn parse_handle(handle: &str) -> Option<(&str, i64)> {
    let (last_of_key, created) = handle.rsplit_once('@')?;
    Some((last_of_key, created.parse().ok()?))
}

impl Etcd {
    pub(super) async fn listing(&self, scope: Scope<'_>) -> Result<Vec<Listed>> {
        self.read_meta().await?;
        let mut entries = self.entries(scope).await?;
        entries.sort_by_key(|pair| pair.created);
        let mut listing = Vec::new();
        if !self.layout.etcdctl {
            let markers = self
                .scan(Range::over(self.layout.markers(scope)), |_| true)
                .await?;
            listing = self.delays(markers, entries.iter()).await?;
        }
        let mut handles: HashSet<_> = listing.iter().map(|lost| lost.handle.clone()).collect();
        // Each lease costs a request. Observers list one lock often, and want only its leader.
        let timed = match scope {
            Scope::Lock(_) => 1,
            Scope::Prefix(_) => entries.len(),
        };
        let leases = entries.iter().take(timed).map(|pair| pair.lease).collect();
        let time_left = self.time_left(leases).await?;
        for pair in &entries {
            let listed = Listed {
                lease_left: time_left.get(&pair.lease).copied(),
                ..self.describe(pair)?
            };
            if !handles.remove(&listed.handle) {
                listing.push(listed);
            }
        }
        // The key range can include other locks: those with a shorter name, and with
        // `compat=etcdctl` those nested under this one.
        listing.retain(|listed| match scope {
            Scope::Lock(name) => listed.name == *name,
            Scope::Prefix(prefix) => listed.name.as_str().starts_with(prefix),
        });
        Ok(listing)
    }

    pub(super) async fn revoke_entry(&self, name: &Name, handle: &str) -> Result<bool> {
        let Some((last, created)) = parse_handle(handle) else {
            return Ok(false);
        };
        let key = self.layout.in_queue(name, last);
        let same = Compare::created_at(key.clone(), created);
        let answer = self
            .cluster
            .call(Txn::when(vec![same], vec![Op::delete(key.clone())]))
            .await?;
        if let Some(entry) = self.layout.entry_in(&key).filter(|_| !self.layout.etcdctl) {
            self.delay_left(&entry).await?;
        }
        Ok(answer.succeeded)
    }

    async fn entries(&self, scope: Scope<'_>) -> Result<Vec<Pair>> {
        let range = Range::over(self.layout.queues(scope));
        if !self.layout.etcdctl {
            return self.scan(range, |_| true).await;
        }
        // The span may hold any amount of other data, so this lists names first. Only the names
        // count: a keys-only range may leave out any other field, as etcd 3.7 does with the lease.
        let names = Range {
            keys_only: true,
            ..range
        };
        let candidates = self.scan(names, |pair| self.layout.may_be_entry(&pair.key));
        let mut entries = Vec::new();
        for chunk in candidates.await?.chunks(BATCH_LIMIT) {
            let gets = chunk.iter().map(|pair| Op::get(pair.key.clone())).collect();
            let mut outcomes = self
                .cluster
                .call(Txn::when(Vec::new(), gets))
                .await?
                .into_outcomes();
            for _ in chunk {
                let pairs = self.expected(outcomes.pairs())?;
                entries.extend(pairs.into_iter().filter(|pair| self.is_entry(pair)));
            }
        }
        Ok(entries)
    }

    /// Reads a range page by page, all at one revision.
    pub(super) async fn scan(
        &self,
        mut range: Range,
        wanted: impl Fn(&Pair) -> bool,
    ) -> Result<Vec<Pair>> {
        range.limit = PAGE;
        let mut pairs = Vec::new();
        loop {
            let page = self.cluster.call(range.clone()).await?;
            let last = page.pairs.last().filter(|_| page.more);
            let next = last.map(|last| [&last.key[..], &[0]].concat());
            pairs.extend(page.pairs.into_iter().filter(&wanted));
            let Some(next) = next else { return Ok(pairs) };
            range.key = next;
            if range.revision == 0 {
                range.revision = page.header.revision;
                range.limit = PAGE.max(page.count / MOST_PAGES);
            }
        }
    }

    fn describe(&self, pair: &Pair) -> Result<Listed> {
        let (name, last) = self
            .layout
            .split(&pair.key)
            .ok_or_else(|| self.unreadable(&pair.key))?;
        let handle = handle(last, pair.created);
        if !self.layout.is_foreign_entry(pair) {
            return self.listed(name, handle, self.decode(pair)?, pair.created);
        }
        Ok(Listed {
            name,
            handle,
            mode: Mode::Exclusive,
            token: None,
            owner: None,
            value: None,
            age: None,
            waited: Duration::ZERO,
            lease_left: None,
            delay: None,
            foreign: true,
        })
    }
}
