//! The time from a holder's SIGKILL to the next grant.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bench::exclusion::Exclusion;
use bench::stats::Spread;
use bench::table::Table;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use testkit::unique;
use tokio::time::{sleep, timeout};

use crate::child::{self, Child, Role};
use crate::locks::System;
use crate::options::Options;
use crate::servers::{Kind, Servers, Site};

/// The shortest lease that etcd gives.
const TTL: Duration = Duration::from_secs(2);

/// Who holds the lock, and is killed.
#[derive(Clone, Copy)]
enum Victim {
    /// A program that uses this lock's library.
    Program(System),
    /// `fencepost run`, whose supervisor survives.
    Run,
}

impl Victim {
    fn name(self) -> &'static str {
        match self {
            Self::Program(system) => system.name(),
            Self::Run => "`fencepost run`",
        }
    }

    fn successor(self) -> System {
        match self {
            Self::Program(system) => system,
            Self::Run => System::Fencepost,
        }
    }

    /// The process prints its token, or `null`, once it holds.
    fn start(self, site: &Site, lock: String) -> Result<Child> {
        if let Self::Program(system) = self {
            let site = site.clone();
            return Child::playing(&Role::Doomed(Doomed { system, site, lock }));
        }
        let mut run = tokio::process::Command::from(child::fencepost()?);
        run.args(["run", "--store", &site.url, &lock]);
        run.arg("--ttl").arg(format!("{}ms", TTL.as_millis()));
        if site.kind == Kind::Redis {
            run.args(["--for", "efficiency"]);
        }
        let script = "echo ${FENCEPOST_TOKEN:-null}; exec sleep 600";
        Child::start(run.args(["--", "sh", "-c", script]))
    }
}

/// A process that holds a lock until it is killed.
#[derive(Serialize, Deserialize)]
pub(crate) struct Doomed {
    system: System,
    site: Site,
    lock: String,
}

impl Doomed {
    pub(crate) async fn play(self) -> Result<()> {
        let client = self.system.connect(&self.site, TTL).await?;
        let mut holder = client.contender(&self.lock).await?;
        child::report(holder.acquire().await?).await
    }
}

pub(super) async fn run(options: &Options, servers: &Servers) -> Result<Table> {
    let mut entrants = Vec::new();
    for &kind in &options.stores {
        let systems = System::on(kind).iter().filter(|&&system| match system {
            System::Fencepost => true,
            System::Floor | System::Curator => false,
            _ => !options.alone,
        });
        let programs = systems.map(|&system| Victim::Program(system));
        let victims = [Victim::Run].into_iter().chain(programs);
        entrants.extend(victims.map(|victim| (victim, servers.site(kind, None))));
    }
    // All at once, since they do little but wait.
    let times = try_join_all(entrants.iter().map(async |(victim, site)| {
        let mut times = Vec::new();
        for _ in 0..options.rounds {
            let time = succession(*victim, site).await;
            let time = time.with_context(|| format!("{} on {}", victim.name(), site.kind))?;
            times.push(time.as_secs_f64() * 1e3);
        }
        anyhow::Ok(Spread::of(times))
    }));
    let title = "From a holder's death to the next grant, with a lease of 2 s";
    let mut table = Table::new(title, &["Store", "Lock", "Time, ms"]);
    for ((victim, site), times) in entrants.iter().zip(times.await?) {
        table.push(&[&site.kind, &victim.name(), &times]);
    }
    Ok(table)
}

async fn succession(victim: Victim, site: &Site) -> Result<Duration> {
    let (lock, exclusion) = (unique("lock"), Exclusion::default());
    let client = victim.successor().connect(site, TTL).await?;
    let mut heir = client.contender(&lock).await?;
    let mut holder = victim.start(site, lock)?;
    exclusion.enter(holder.answer().await?)?;

    let inherit = async {
        let token = timeout(TTL * 15, heir.acquire())
            .await
            .context("the lock was never passed on")??;
        exclusion.enter(token).map(|()| Instant::now())
    };
    let kill = async {
        // At any point between two renewals, but before a lease that is never renewed has ended.
        sleep(TTL / 8 + (TTL / 4).mul_f64(fastrand::f64())).await;
        exclusion.leave();
        let killed = Instant::now();
        drop(holder);
        Ok(killed)
    };
    let (granted, killed) = tokio::try_join!(inherit, kill)?;
    ensure!(granted >= killed, "two holders overlapped");
    heir.release().await?;
    client.close().await;
    Ok(granted - killed)
}
