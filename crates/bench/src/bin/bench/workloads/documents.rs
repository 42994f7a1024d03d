//! What the stores on the document engine pay in round trips and requests.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use bench::stats::figure;
use bench::table::Table;
use fencepost::Store;
use testkit::Proxy;
use tokio::time::sleep;

use super::timings::{self, Case, timed};
use crate::options::Options;
use crate::servers::{Kind, Servers};

/// Long enough for a waiter to have started its watch.
const WAIT: Duration = Duration::from_millis(50);
const CYCLES: u32 = 50;

pub(super) async fn hand_over(options: &Options, servers: &Servers) -> Result<Table> {
    let mut cases = Vec::new();
    for &kind in options.stores.iter().filter(|kind| kind.has_documents()) {
        let url = servers.site(kind, None).url;
        let stores = [Store::open(&url).await?, Store::open(&url).await?];
        let name = format!("{kind}: one conditional write, which is a release with no waiter");
        let write = async |store: Arc<Store>| {
            let guard = store.lock("alone").acquire().await?;
            timed(async { Ok(guard.release().await?) }).await
        };
        cases.push(Case::self_timed(name, stores[0].clone(), write).baseline());
        let name = format!("{kind}: from the start of a release to the next grant");
        cases.push(Case::self_timed(name, stores, pass_on).compared());
    }
    timings::run("A hand-over after a wait of 50 ms", options, cases).await
}

async fn pass_on(stores: Arc<[Store; 2]>) -> Result<Duration> {
    let [first, second] = &*stores;
    let (guard, next) = (first.lock("passed").acquire().await?, second.lock("passed"));
    let release = async {
        while first.list("passed").await?.len() < 2 {}
        sleep(WAIT).await;
        let began = Instant::now();
        guard.release().await.map(|()| began)
    };
    let inherit = async { next.acquire().await.map(|guard| (guard, Instant::now())) };
    let (began, (guard, granted)) = tokio::try_join!(release, inherit)?;
    guard.release().await?;
    Ok(granted - began)
}

pub(super) async fn requests(options: &Options, servers: &Servers) -> Result<Table> {
    let columns = ["Lock", "GETs", "PUTs"];
    let mut table = Table::new(
        "S3's requests to acquire and release on an open store",
        &columns,
    );
    if !options.stores.contains(&Kind::S3) {
        return Ok(table);
    }
    let proxy = Proxy::to(servers.port(Kind::S3).unwrap_or(0));
    let store = Store::open(&servers.site(Kind::S3, Some(&proxy)).url).await?;
    store.lock("0").acquire().await?.release().await?;
    for (label, step) in [
        ("Fencepost, the same lock", 0),
        ("Fencepost, a new lock", 1),
    ] {
        proxy.take_requests();
        for cycle in 1..=CYCLES {
            let lock = store.lock(&(cycle * step).to_string());
            lock.acquire().await?.release().await?;
        }
        let sent = proxy.take_requests();
        let each = |start| figure(sent.matches(start).count() as f64 / f64::from(CYCLES));
        table.push(&[&label, &each("GET /"), &each("PUT /")]);
    }
    store.flush().await;
    Ok(table)
}
