//! What each fence costs, against the same write without it.

pub(super) mod file;
pub(super) mod http;
pub(super) mod postgres;
pub(super) mod s3;
pub(super) mod tables;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fencepost::fence::Fence;
use fencepost::{Sequencer, Store};

use super::timings::{Case, timed};
use crate::servers::{Kind, Servers};

/// A source of ever newer sequencers. No fence here asks whether they are still held.
#[derive(Clone)]
struct Grants(Store);

impl Grants {
    async fn open(servers: &Servers) -> Result<Self> {
        Ok(Self(
            Store::open(&servers.site(Kind::Sqlite, None).url).await?,
        ))
    }

    async fn next(&self, lock: &str) -> Result<Sequencer> {
        let guard = self.0.lock(lock).acquire().await?;
        let sequencer = guard.sequencer().clone();
        guard.release().await?;
        Ok(sequencer)
    }

    fn entry_case(self, name: &str, fence: Box<dyn Fence>) -> Case {
        let enter = async |state: Arc<(Self, Box<dyn Fence>)>| {
            let (grants, fence) = &*state;
            grants
                .time(|grant| async move { Ok(fence.enter(&grant).await?) })
                .await
        };
        Case::self_timed(name, (self, fence), enter)
    }

    /// Times `enter` with a new grant of the lock `entered`.
    async fn time<T, F>(&self, enter: impl FnOnce(Sequencer) -> F) -> Result<Duration>
    where
        F: Future<Output = Result<T>>,
    {
        timed(enter(self.next("entered").await?)).await
    }
}
