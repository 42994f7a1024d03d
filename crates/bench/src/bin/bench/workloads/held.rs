//! Very many locks held by one process.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bench::stats::{count, figure};
use bench::table::Table;
use fencepost::{ErrorKind, Lock, Purpose, Store};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use testkit::Proxy;

use crate::child::{self, Child, Role};
use crate::options::Options;
use crate::servers::{Kind, Servers, Site};

const SIZES: [usize; 2] = [10_000, 100_000];
const TASKS: usize = 250;
const RENEWALS: u32 = 5;
/// How many of the locks a rival tries to take.
const PROBES: usize = 20;

/// Short, to keep the run short.
const TTL: Duration = Duration::from_secs(6);

fn name(number: usize) -> String {
    format!("held:{number:06}")
}

/// A process that takes `locks` locks, and reports before each further step.
#[derive(Serialize, Deserialize)]
pub(crate) struct Hoarder {
    site: Site,
    locks: usize,
}

#[derive(Serialize, Deserialize)]
struct Outcome {
    bytes: usize,
    refused: usize,
    lost: usize,
    releasing: Duration,
}

impl Hoarder {
    pub(crate) async fn play(self) -> Result<()> {
        match self.site.kind {
            Kind::Redis => self.hoard(Lock::for_efficiency).await,
            _ => self.hoard(|lock| lock).await,
        }
    }

    async fn hoard<P: Purpose>(self, purpose: fn(Lock) -> Lock<P>) -> Result<()> {
        let store = Store::open(&self.site.url).await?;
        let lock = Arc::new(move |name: &str| purpose(store.lock(name).ttl(TTL)));
        lock("warm-up").acquire().await?.release().await?;
        let (before, start) = (resident_bytes()?, Instant::now());
        let taking = (0..TASKS).map(|first| {
            let lock = Arc::clone(&lock);
            tokio::spawn(async move {
                let mut guards = Vec::with_capacity(self.locks.div_ceil(TASKS));
                for number in (first..self.locks).step_by(TASKS) {
                    match lock(&name(number)).acquire().await {
                        // Redis renews key by key, and refuses locks that it could not keep.
                        Err(error) if error.to_string().contains("can barely renew") => {}
                        acquired => guards.push(acquired?),
                    }
                }
                anyhow::Ok(guards)
            })
        });
        let shares: Result<Vec<_>> = try_join_all(taking).await?.into_iter().collect();
        let shares = shares?;
        child::report(start.elapsed()).await?;

        let (bytes, start) = (resident_bytes()?.saturating_sub(before), Instant::now());
        let refused = self.locks - shares.iter().map(Vec::len).sum::<usize>();
        let releasing = shares.into_iter().map(|guards| {
            tokio::spawn(async move {
                let mut lost = 0;
                for guard in guards {
                    match guard.release().await {
                        Err(error) if error.kind() == ErrorKind::Lost => lost += 1,
                        outcome => outcome?,
                    }
                }
                anyhow::Ok(lost)
            })
        });
        let lost = try_join_all(releasing)
            .await?
            .into_iter()
            .sum::<Result<_>>()?;
        let releasing = start.elapsed();
        child::report(Outcome {
            bytes,
            refused,
            lost,
            releasing,
        })
        .await
    }
}

fn resident_bytes() -> Result<usize> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    let kibibytes: usize = line
        .context("no VmRSS")?
        .trim_end_matches("kB")
        .trim()
        .parse()?;
    Ok(kibibytes * 1024)
}

pub(super) async fn run(options: &Options, servers: &Servers) -> Result<Table> {
    let columns = [
        "Store",
        "Locks",
        "Acquire, µs each",
        "Release, µs each",
        "KiB each",
        "Bytes sent to renew each",
        "Refused",
        "Lost",
    ];
    let mut table = Table::new("Many locks held by one process", &columns);
    for &kind in options.stores.iter().filter(|kind| kind.takes_crowds()) {
        for locks in SIZES {
            let measured = measure(servers, kind, locks).await;
            let (taking, traffic, outcome) =
                measured.with_context(|| format!("{locks} locks on {kind}"))?;
            let each = |time: Duration| figure(time.as_secs_f64() * 1e6 / locks as f64);
            let kibibytes = outcome.bytes as f64 / 1024.0 / locks as f64;
            let traffic = traffic.map(|bytes| bytes / f64::from(RENEWALS) / locks as f64);
            table.push(&[
                &kind,
                &count(locks),
                &each(taking),
                &each(outcome.releasing),
                &figure(kibibytes),
                &traffic.map(figure).unwrap_or_default(),
                &count(outcome.refused),
                &count(outcome.lost),
            ]);
        }
    }
    Ok(table)
}

/// The time to take the locks, and the bytes that were sent to keep them.
async fn measure(
    servers: &Servers,
    kind: Kind,
    locks: usize,
) -> Result<(Duration, Option<f64>, Outcome)> {
    let proxy = servers.port(kind).map(Proxy::to);
    let site = servers.site(kind, proxy.as_ref());
    let url = site.url.clone();
    let mut hoarder = Child::playing(&Role::Hoarder(Hoarder { site, locks }))?;
    let taking = hoarder.answer().await?;

    let sent = || proxy.as_ref().map(Proxy::bytes_sent);
    let before = sent();
    // There are four renewals to a lease, so this outlasts one.
    tokio::time::sleep(TTL / 4 * RENEWALS).await;
    let traffic = sent()
        .zip(before)
        .map(|(after, before)| (after - before) as f64);

    let free = free_locks(&url, locks).await?;
    let outcome: Outcome = hoarder.ask("release").await?;
    ensure!(
        free <= outcome.lost + outcome.refused,
        "a rival took a lock whose holder was not told"
    );
    Ok((taking, traffic, outcome))
}

async fn free_locks(url: &str, locks: usize) -> Result<usize> {
    let (rival, mut free) = (Store::open(url).await?, 0);
    for number in (0..locks).step_by(locks / PROBES) {
        match rival
            .lock(&name(number))
            .for_efficiency()
            .try_acquire()
            .await
        {
            Ok(_) => free += 1,
            Err(error) if error.kind() == ErrorKind::Busy => {}
            Err(error) => return Err(error.into()),
        }
    }
    rival.flush().await;
    Ok(free)
}
