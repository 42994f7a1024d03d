//! What a hand-over costs in a long queue, against a short one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bench::exclusion::Exclusion;
use bench::stats::Spread;
use bench::table::Table;
use fencepost::Store;
use futures_util::future::try_join_all;
use testkit::unique;
use tokio::time::{sleep, timeout};

use crate::locks::{Client, System, TTL};
use crate::options::Options;
use crate::rounds;
use crate::servers::{Kind, Servers};

/// Waiters are dealt out to these in turn, so that neighbours in the queue have different ones.
const CLIENTS: usize = 20;
const MOST_ROUNDS: u32 = 3;
const TIME_LIMIT: Duration = Duration::from_secs(120);

pub(super) async fn run(options: &Options, servers: &Servers) -> Result<Table> {
    let columns = ["Store", "100 waiters, ms", "1,000 waiters, ms", "Ratio"];
    let mut table = Table::new("One hand-over in a long queue", &columns);
    for &kind in options.stores.iter().filter(|kind| kind.takes_crowds()) {
        let site = servers.site(kind, None);
        let observer = Store::open(&site.url).await?;
        let mut clients = Vec::new();
        for _ in 0..CLIENTS {
            clients.push(System::Fencepost.connect(&site, TTL).await?);
        }
        let rounds = options.rounds.min(MOST_ROUNDS);
        let costs = rounds::shuffled(&mut [100, 1000], rounds, async |&mut waiters| {
            let observer = (kind != Kind::Redis).then_some(&observer);
            let cost = timeout(TIME_LIMIT, hand_over(&clients, observer, waiters)).await;
            cost.context("the queue is stuck")?
        })
        .await
        .with_context(|| format!("waiters on {kind}"))?;
        let ratio = Spread::of_ratios(&costs[1], &costs[0]);
        let [short, long] = [0, 1].map(|size| Spread::of(costs[size].clone()));
        table.push(&[&kind, &short, &long, &ratio]);
        for client in clients {
            client.close().await;
        }
        observer.flush().await;
    }
    Ok(table)
}

/// Lets a queue form and drain, and returns the milliseconds for each waiter. There is no
/// `observer` where the store has no queue to look at.
async fn hand_over(
    clients: &[Box<dyn Client>],
    observer: Option<&Store>,
    waiters: usize,
) -> Result<f64> {
    let (lock, exclusion) = (unique("lock"), Arc::new(Exclusion::default()));
    let mut first = clients[0].contender(&lock).await?;
    exclusion.enter(first.acquire().await?)?;
    let mut waiting = Vec::new();
    for client in clients.iter().cycle().take(waiters) {
        let (mut waiter, exclusion) = (client.contender(&lock).await?, Arc::clone(&exclusion));
        waiting.push(tokio::spawn(async move {
            exclusion.enter(waiter.acquire().await?)?;
            tokio::task::yield_now().await;
            exclusion.leave();
            waiter.release().await
        }));
        // Else one batch would carry all of a client's waiters, and they would stand together.
        if waiting.len() % clients.len() == 0 {
            sleep(Duration::from_millis(5)).await;
        }
    }
    while let Some(store) = observer
        && store.list(&lock).await?.len() <= waiters
    {
        sleep(Duration::from_millis(20)).await;
    }
    sleep(Duration::from_millis(100)).await;

    let start = Instant::now();
    exclusion.leave();
    first.release().await?;
    try_join_all(waiting)
        .await?
        .into_iter()
        .collect::<Result<()>>()?;
    Ok(start.elapsed().as_secs_f64() * 1e3 / waiters as f64)
}
