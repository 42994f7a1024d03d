//! `fencepost gate`: a reverse proxy with the HTTP fence in it.

mod headers;
mod monitor;
mod server;
mod upstream;
mod validate;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use fencepost::Store;
use fencepost::fence::HttpFence;
use tower::Layer;

use self::monitor::Monitor;
use self::server::{Server, listen};
use self::upstream::Upstream;
use crate::failure::Result;
use crate::output::{print, say};
use crate::signals::Signals;
use crate::store::StoreFlag;

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Args {
    /// Where to listen: HOST:PORT, or a port on 127.0.0.1; port 0 picks a free one
    #[arg(long, value_name = "ADDR")]
    listen: String,
    /// The service to guard: http://HOST[:PORT] or https://HOST[:PORT]
    #[arg(long, value_name = "URL")]
    upstream: String,
    /// The one lock whose holders may pass
    #[arg(long)]
    lock: String,
    /// The file that keeps the mark
    #[arg(long, value_name = "PATH")]
    state: PathBuf,
    /// How long an older holder's uploads and unread responses may go on once a newer one enters
    /// [default: 3s]
    #[arg(long, value_name = "DURATION", value_parser = crate::duration::parse)]
    bound: Option<Duration>,
    /// Serve /health and Prometheus's /metrics on this address, written as for --listen
    #[arg(long, value_name = "ADDR")]
    monitor: Option<String>,
}

const AFTER_HELP: &str = "\
Clients send $FENCEPOST_SEQUENCER in the header Fencepost-Sequencer.
If a store is named, also in a config file, a new sequencer is checked there first.
A gate never uses the embedded store by default.

A gate is not access control: anyone who reaches it can enter and reset it.";

pub(super) async fn execute(args: Args, store: &StoreFlag) -> Result<()> {
    let upstream = Arc::new(Upstream::new(&args.upstream)?);
    let mut signals = Signals::catch()?;
    let store = match store.chosen()? {
        Some(_) => Some(signals.interrupt(store.open()).await?),
        None => None,
    };
    let outcome = guard(&args, upstream, store.as_ref(), &mut signals).await;
    if let Some(store) = store {
        store.flush().await;
    }
    outcome
}

async fn guard(
    args: &Args,
    upstream: Arc<Upstream>,
    store: Option<&Store>,
    signals: &mut Signals,
) -> Result<()> {
    let start = async {
        let server = Server::bind(&args.listen).await?;
        let monitor = match &args.monitor {
            Some(address) => Some((listen("--monitor", address).await?, monitor::record()?)),
            None => None,
        };
        Ok((server, monitor, open_fence(args, store).await?))
    };
    let (mut server, monitor, fence) = signals.interrupt(start).await?;
    let checks = match store {
        Some(store) => format!("sequencers are checked with {store}"),
        None => "no store checks the sequencers".to_owned(),
    };
    say(format_args!(
        "guarding {upstream} for lock {:?}; {checks}",
        args.lock
    ));
    let mut addresses = format!("listening on http://{}", server.address());
    if let Some(((listener, address), metrics)) = monitor {
        let monitor = Monitor {
            fence: fence.clone(),
            store: store.cloned(),
            upstream: upstream.clone(),
            metrics,
        };
        tokio::spawn(monitor.serve(listener));
        addresses += &format!("\nmonitor on http://{address}");
    }
    print(addresses)?;

    tokio::select! {
        never = server.serve(fence.layer(upstream.into_service())) => match never {},
        _ = signals.next() => {}
    }
    // A second signal does not wait.
    signals
        .interrupt(async { Ok(server.stop(fence.close()).await?) })
        .await
}

async fn open_fence(args: &Args, store: Option<&Store>) -> Result<HttpFence> {
    if let Some(store) = store {
        // A store without tokens is refused now, and not at the first request.
        store.issuer().await?;
    }
    let mut fence = HttpFence::open(&args.lock, &args.state).await?;
    if let Some(bound) = args.bound {
        fence = fence.bound(bound)?;
    }
    let Some(store) = store.cloned() else {
        return Ok(fence);
    };
    Ok(fence.check_with(move |sequencer| {
        let store = store.clone();
        async move { store.is_held(&sequencer).await }
    }))
}
