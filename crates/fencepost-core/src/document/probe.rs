//! Finds out whether a server keeps to the conditions of a write. Some ignore them in silence, and
//! some check them without a lock, which only a race shows.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::engine::Shared;
use super::format::marker;
use super::meta::SHORT_PAUSE;
use super::{Key, Version};
use crate::{Error, ErrorKind, Finding, Result, Severity};

const RACERS: usize = 4;
const CHECK: &str = "conditional_writes";
const WAY_OUT: &str = "use a server, or a version of it, that has atomic conditional writes";

/// Leaves the rest of an attempt to the server's own checks.
const DIAGNOSIS_LIMIT: Duration = Duration::from_secs(3);

/// How long the others get once one writer has won. SeaweedFS keeps each loser for 2 s, in turn.
const LOSERS_LIMIT: Duration = Duration::from_millis(700);

impl Shared {
    pub(super) async fn prove_conditions(&self) -> Result<()> {
        let Some(fault) = self.probe().await? else {
            return Ok(());
        };
        let cause = format!("{} ignores the conditions of writes: {fault}", self.store);
        Err(Error::new(ErrorKind::Unfit, cause).hint(WAY_OUT))
    }

    pub(super) async fn diagnose(&self) -> Result<Vec<Finding>> {
        let mut findings = self.store.diagnose().await?;
        if self.properties.probe_conditions {
            findings.push(self.diagnose_conditions().await?);
        }
        Ok(findings)
    }

    async fn diagnose_conditions(&self) -> Result<Finding> {
        let unknown = |why: &str, mend| Finding::problem(CHECK, Severity::Unknown, why, mend);
        if !self.exists().await? {
            let mend = "the first lock tests them, and refuses a server that fails";
            return Ok(unknown("not tested, since that takes writes", mend));
        }
        Ok(match timeout(DIAGNOSIS_LIMIT, self.probe()).await {
            Ok(Ok(None)) => Finding::ok(CHECK, "of writes that raced, one won"),
            Ok(Ok(Some(fault))) => Finding::problem(CHECK, Severity::Unfit, fault, WAY_OUT),
            Ok(Err(error)) => unknown(&error.one_line(), "fix that, and try again"),
            Err(_) => unknown("writes that raced took over 3 s", "try again"),
        })
    }

    /// Returns what the server did wrong, if anything.
    async fn probe(&self) -> Result<Option<&'static str>> {
        let key = Key::probe();
        let mut versions = self.race(&key, None).await?;
        let mut fault = (versions.len() > 1).then_some("two writers created the same document");
        let first = versions[0].clone();
        if fault.is_none() {
            versions = self.race(&key, Some(&first)).await?;
            fault = (versions.len() > 1).then_some("two writers replaced the same version");
        }
        if fault.is_none()
            && let Some(version) = self.put(&key, &marker("probe"), Some(&first)).await?
        {
            versions = vec![version];
            fault = Some("a write replaced a version that was out of date");
        }
        if fault.is_none()
            && let Some(version) = self.put(&key, &marker("probe"), None).await?
        {
            versions = vec![version];
            fault = Some("a write created a document that was there already");
        }
        // The verdict stands without the right to delete.
        drop(self.delete(&key, &versions[0]).await);
        Ok(fault)
    }

    /// Returns the version of each winner, of whom there is at least one.
    async fn race(&self, key: &Key, expected: Option<&Version>) -> Result<Vec<Version>> {
        for round in 0..RACERS {
            let bodies = [(); RACERS].map(|()| marker("probe"));
            let mut writes = FuturesUnordered::new();
            // A server may turn down all that race, so they get fewer.
            for body in &bodies[round..] {
                writes.push(self.put(key, body, expected));
            }
            let (mut winners, mut failure) = (Vec::new(), None);
            let mut deadline = None;
            while let Some(outcome) = match deadline {
                Some(end) => timeout_at(end, writes.next()).await.ok().flatten(),
                None => writes.next().await,
            } {
                match outcome {
                    Ok(version) => winners.extend(version),
                    Err(error) => failure = Some(error),
                }
                if !winners.is_empty() {
                    deadline.get_or_insert_with(|| Instant::now() + LOSERS_LIMIT);
                }
            }
            // A server that limits the writes to one key throttles the losers.
            match failure {
                _ if !winners.is_empty() => return Ok(winners),
                Some(error) if !error.is_transient() || round + 1 == RACERS => return Err(error),
                Some(_) => sleep(self.properties.longest_poll).await,
                None => sleep(SHORT_PAUSE).await,
            }
            // A write whose reply was lost may have won.
            let found = self.get(key).await?.map(|document| document.version);
            if let Some(version) = found.filter(|found| Some(found) != expected) {
                return Ok(vec![version]);
            }
        }
        let cause = format!("{} refuses writes whose conditions hold", self.store);
        Err(Error::new(ErrorKind::Unfit, cause).hint(WAY_OUT))
    }
}
