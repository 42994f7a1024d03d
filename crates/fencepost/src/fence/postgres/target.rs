//! The Postgres fence behind the trait that all fences share.

use std::ffi::OsString;
use std::{env, fmt};

use async_trait::async_trait;

use super::encoding::{SELECT_GUARDS, read_guard};
use super::{Effect, PostgresFence};
use crate::fence::traits::{Sealed, SequencerOnly};
use crate::fence::{Entered, Fence, Mark, TableGuard, Tables, inherited};
use crate::{Issuer, Result, Sequencer};

const PGOPTIONS: &str = "PGOPTIONS";

/// Each call connects anew, so that a holder or waiter takes none of the server's connections.
struct PostgresTarget {
    url: String,
}

pub(in crate::fence) fn open(url: &str) -> Result<Box<dyn Fence>> {
    let url = url.to_owned();
    Ok(Box::new(PostgresTarget { url }))
}

impl PostgresTarget {
    async fn connect(&self) -> Result<PostgresFence> {
        PostgresFence::connect(&self.url).await
    }
}

impl Sealed for PostgresTarget {}

#[async_trait]
impl Fence for PostgresTarget {
    fn kind(&self) -> &'static str {
        "postgres"
    }

    async fn probe(&self) -> Result<()> {
        // Every call first checks that the fence is installed, in a format that this build knows.
        let fence = self.connect().await?;
        fence.call("SELECT 1", Effect::Reads).await.map(drop)
    }

    async fn enter(&self, sequencer: &Sequencer) -> Result<Box<dyn Entered>> {
        self.connect().await?.enter(sequencer).await?;
        Ok(Box::new(SequencerOnly(sequencer.clone())))
    }

    async fn marks(&self) -> Result<Vec<Mark>> {
        self.connect().await?.marks().await
    }

    async fn warnings(&self) -> Result<Vec<String>> {
        self.connect().await?.warnings().await
    }

    async fn reset(&self, issuer: Issuer, lock: Option<&str>) -> Result<()> {
        self.connect().await?.reset(issuer, lock).await
    }

    fn variables(&self, sequencers: &[Sequencer]) -> Vec<(&'static str, OsString)> {
        // The last setting wins, which is why this one lists the sequencers of outer runs too.
        let mut options = env::var_os(PGOPTIONS).unwrap_or_default();
        options.push(if options.is_empty() { "" } else { " " });
        options.push("-c fencepost.sequencer=");
        options.push(inherited::join(sequencers));
        vec![(PGOPTIONS, options)]
    }

    fn tables(&self) -> Result<&dyn Tables> {
        Ok(self)
    }
}

#[async_trait]
impl Tables for PostgresTarget {
    async fn install(&self) -> Result<()> {
        self.connect().await?.install().await
    }

    async fn guard(&self, guard: &TableGuard) -> Result<()> {
        self.connect().await?.guard_as(guard).await
    }

    async fn unguard(&self, table: &str) -> Result<()> {
        self.connect().await?.unguard(table).await
    }

    async fn guards(&self) -> Result<Vec<TableGuard>> {
        let fence = self.connect().await?;
        let rows = fence.call(SELECT_GUARDS, Effect::Reads).await?;
        rows.iter().map(read_guard).collect()
    }

    async fn forget(&self, lock: &str) -> Result<()> {
        self.connect().await?.forget(lock).await
    }
}

// The URL may hold a password.
impl fmt::Debug for PostgresTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresTarget").finish_non_exhaustive()
    }
}
