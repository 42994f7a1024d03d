//! A service with standbys. Start it on any number of hosts: the leader keeps an index of a folder
//! up to date, and every replica knows where the leader is.

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result};
use clap::Parser;
use fencepost::fence::{self, Entered, Fence};
use fencepost::{Election, ErrorKind, Store};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

/// Between two versions of the index, and after a failure.
const PAUSE: Duration = Duration::from_secs(1);

/// Keeps an index of a folder, while this replica leads
#[derive(Parser)]
struct Settings {
    /// What this replica tells the others, such as HOST:PORT
    #[arg(long, env)]
    address: String,
    /// The folder to index
    #[arg(long, env)]
    pages: PathBuf,
    /// The file to write, which all replicas share
    #[arg(long, env)]
    index: PathBuf,
    /// Where the election is held, such as postgres://HOST/DATABASE
    #[arg(long, env = "FENCEPOST_STORE", hide_env_values = true)]
    store: String,
    /// How long a leader that died or is paused stays in office
    #[arg(long, env, default_value_t = 30)]
    lease_seconds: u64,
}

#[tokio::main]
async fn main() -> Result<()> {
    let settings = Settings::parse();
    let fence = fence::open(&settings.index)?;
    fence.probe().await?;
    let store = Store::open(&settings.store).await?;
    let lease = Duration::from_secs(settings.lease_seconds);
    let election = store.election("indexer").ttl(lease);

    let mut terminate = signal(SignalKind::terminate())?;
    let outcome = tokio::select! {
        error = serve(&election, &*fence, &settings) => Err(error),
        never = follow(&election) => match never {},
        _ = terminate.recv() => Ok(()),
        _ = tokio::signal::ctrl_c() => Ok(()),
    };
    // The term was dropped with `serve`. This sends its release, so a standby takes over at once.
    store.flush().await;
    outcome
}

/// Campaigns again after each term. It returns a failure that another try would only repeat.
async fn serve(election: &Election, fence: &dyn Fence, settings: &Settings) -> anyhow::Error {
    use ErrorKind::{Lost, OutcomeUnknown, Stale, Unreachable};
    loop {
        let Err(error) = lead(election, fence, settings).await;
        match error.downcast_ref().map(fencepost::Error::kind) {
            Some(Lost | Stale | Unreachable | OutcomeUnknown) => eprintln!("standing by: {error}"),
            _ => return error,
        }
        sleep(PAUSE).await;
    }
}

async fn lead(election: &Election, fence: &dyn Fence, settings: &Settings) -> Result<Infallible> {
    let term = election.campaign(&settings.address).await?;
    // From here on the fence refuses all earlier leaders, so enter before reading anything.
    let index = term.while_held(fence.enter(term.sequencer())).await??;
    println!("leading with token {}", term.token());
    term.while_held(keep_index(&*index, settings)).await?
}

async fn keep_index(index: &dyn Entered, settings: &Settings) -> Result<Infallible> {
    loop {
        // Off the runtime's threads, which also renew the lease.
        let folder = settings.pages.clone();
        let pages = tokio::task::spawn_blocking(|| list(folder)).await?;
        let pages = pages.context("cannot read PAGES")?;
        let content = json!({ "by": settings.address, "pages": pages }).to_string();
        index.write(content.as_bytes()).await?;
        sleep(PAUSE).await;
    }
}

fn list(folder: PathBuf) -> io::Result<Vec<String>> {
    let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
    let names = fs::read_dir(folder)?.map(|entry| entry.map(name));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}

/// A real service would send its clients to this address.
async fn follow(election: &Election) -> Infallible {
    let mut observer = election.observe();
    loop {
        match observer.next().await {
            Ok(Some(leader)) => {
                println!("the leader is {:?}", leader.value().unwrap_or_default());
            }
            Ok(None) => println!("no one leads"),
            Err(error) => {
                eprintln!("the leader is not known: {error}");
                sleep(PAUSE).await;
            }
        }
    }
}
