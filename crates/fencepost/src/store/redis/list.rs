//! Finding holders, Fencepost's own and other tools', and ending their grants.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::Redis;
use super::acquire::held;
use super::layout::Label;
use super::node::Node;
use super::quorum::{GRACE, Verdict, Votes};
use super::url::DEFAULT_PREFIX;
use crate::id::Id;
use crate::name::Name;
use crate::store::{EntryKey, Listed, Reply, Scope};
use crate::{Mode, Result};

/// Well over the 15 minutes for which Linux retransmits a request.
const LONGEST_DELIVERY: Duration = Duration::from_secs(3600);

const KEYS_PER_SCAN: usize = 5000;
const LOCKS_PER_SCRIPT: usize = 500;

/// The holder, its milliseconds left (negative if it never expires), its label and its value.
type KeyInfo = (String, i64, Option<String>, Option<String>);

/// One node's answer for each lock that was asked for.
type KeyInfos = Vec<Option<KeyInfo>>;

impl Redis {
    pub(super) async fn holders(&self, scope: Scope<'_>) -> Result<Vec<Listed>> {
        let names = match scope {
            Scope::Lock(name) => {
                self.layout().check(name)?;
                vec![name.clone()]
            }
            Scope::Prefix(start) => self.names("", start).await?,
        };
        let mut listed = Vec::new();
        for page in names.chunks(LOCKS_PER_SCRIPT) {
            let parts = self.layout().per_command(page).into_iter();
            let found = try_join_all(parts.map(|names| self.holders_of(names))).await?;
            listed.extend(found.into_iter().flatten());
        }
        Ok(listed)
    }

    async fn holders_of(&self, names: &[Name]) -> Result<Vec<Listed>> {
        let (votes, mut listed) = (self.describe(names).await?, Vec::new());
        for (at, name) in names.iter().enumerate() {
            // A key is listed unless it certainly lacks a majority: silent nodes may have it.
            let holder = candidates(&votes, at).find(|(_, verdict)| *verdict != Verdict::No);
            if let Some((info, _)) = holder.filter(|(info, _)| self.is_lock(info)) {
                listed.push(self.listed(name, info, lease_left(&votes, at, &info.0))?);
            }
        }
        Ok(listed)
    }

    pub(super) async fn read_position(&self, key: &EntryKey) -> Result<Reply> {
        let votes = self.describe(std::slice::from_ref(&key.name)).await?;
        match verdict_on(&votes, 0, &key.id.to_string()) {
            Verdict::Yes => Ok(held()),
            Verdict::No => Ok(Reply::Absent),
            Verdict::Open => Err(self.undecided()),
        }
    }

    pub(super) async fn revoke_key(&self, name: &Name, holder: &str) -> Result<bool> {
        // A revocation must outlast the holder's lease and the requests still on their way.
        let found = self.describe(std::slice::from_ref(name)).await?;
        let is_own = |(seen, _, label, _): &&KeyInfo| seen == holder && label.is_some();
        let own = found.answers().flatten().flatten().filter(is_own);
        let left = own.filter_map(|info| u64::try_from(info.1).ok()).max();
        let ban = left.map(|left| Duration::from_millis(left) + LONGEST_DELIVERY);
        let command = self.layout().revoke(name, holder, ban);
        let votes: Votes<Option<usize>> = self.ask_all(command, |_| false).await?;
        Ok(votes.answers().any(Option::is_some))
    }

    /// Scanning a majority is enough, since it overlaps the majority that has a lock's key.
    pub(super) async fn names(&self, kind: &str, start: &str) -> Result<Vec<Name>> {
        let pattern = self.layout().pattern(kind, start);
        let scans = self
            .nodes
            .iter()
            .map(|node| scan_all(node, &pattern))
            .collect();
        let votes = self.poll(GRACE, scans, |_| true).await;
        self.require_quorum(&votes)?;
        let keys = votes.answers().flatten();
        let names: BTreeSet<_> = keys
            .filter_map(|key| self.layout().name_of(kind, key))
            .collect();
        // The pattern's `*` for a hash tag can match into the name.
        let has_start = |name: &Name| name.as_str().starts_with(start);
        Ok(names.into_iter().filter(has_start).collect())
    }

    async fn describe(&self, names: &[Name]) -> Result<Votes<KeyInfos>> {
        let settled = |votes: &_| {
            (0..names.len())
                .all(|at| candidates(votes, at).all(|(_, verdict)| verdict != Verdict::Open))
        };
        self.ask_all(self.layout().describe(names), settled).await
    }

    /// With a custom prefix, locks may lie among the user's data, which `revoke` must not delete.
    fn is_lock(&self, (holder, left, ..): &KeyInfo) -> bool {
        self.layout().prefix == DEFAULT_PREFIX || *left >= 0 || Id::parse(holder).is_some()
    }

    fn listed(
        &self,
        name: &Name,
        (holder, left, label, value): &KeyInfo,
        lease_left: Option<Duration>,
    ) -> Result<Listed> {
        let label = label
            .as_ref()
            .map(|text| Label::parse(text, self))
            .transpose()?;
        let left = Duration::from_millis(u64::try_from(*left).unwrap_or(0));
        Ok(Listed {
            value: value.as_deref().map(Into::into),
            // A label's age starts with the try that got the key.
            waited: Duration::ZERO,
            lease_left,
            name: name.clone(),
            handle: holder.clone(),
            mode: Mode::Exclusive,
            token: None,
            age: label
                .as_ref()
                .map(|label| label.age_at_expiry.saturating_sub(left)),
            delay: None,
            foreign: label.is_none(),
            owner: label.map(|label| label.owner),
        })
    }
}

async fn scan_all(node: &Node, pattern: &str) -> Result<Vec<Vec<u8>>> {
    let Some(cluster) = node.cluster() else {
        return scan(node, pattern).await;
    };
    let primaries = cluster.primaries().await?;
    let found = try_join_all(primaries.iter().map(|node| scan(node, pattern))).await?;
    Ok(found.concat())
}

async fn scan(node: &Node, pattern: &str) -> Result<Vec<Vec<u8>>> {
    let (mut cursor, mut keys) = (0, Vec::new());
    loop {
        let mut command = redis::cmd("SCAN");
        command.arg((cursor, "MATCH", pattern, "COUNT", KEYS_PER_SCAN));
        let (next, found): (u64, Vec<Vec<u8>>) = node.ask(command).await?;
        keys.extend(found);
        if next == 0 {
            return Ok(keys);
        }
        cursor = next;
    }
}

/// Everyone who was seen on lock number `at`, and whether they have a majority.
fn candidates(votes: &Votes<KeyInfos>, at: usize) -> impl Iterator<Item = (&KeyInfo, Verdict)> {
    let infos = votes
        .answers()
        .filter_map(move |locks| locks.get(at)?.as_ref());
    infos.map(move |info| (info, verdict_on(votes, at, &info.0)))
}

/// Until fewer than a majority have the holder's key. `None` if it never expires.
fn lease_left(votes: &Votes<KeyInfos>, at: usize, holder: &str) -> Option<Duration> {
    let infos = votes.answers().filter_map(|locks| locks.get(at)?.as_ref());
    let own = infos.filter(|info| info.0 == holder);
    let mut lefts: Vec<_> = own.filter_map(|info| u64::try_from(info.1).ok()).collect();
    lefts.sort_unstable();
    let left = lefts.get(lefts.len().saturating_sub(votes.majority()))?;
    Some(Duration::from_millis(*left))
}

fn verdict_on(votes: &Votes<KeyInfos>, at: usize, holder: &str) -> Verdict {
    votes.verdict(|locks| matches!(locks.get(at), Some(Some((seen, ..))) if seen == holder))
}
