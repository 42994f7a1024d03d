//! The gate's connections with its clients.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use fencepost::fence::FencedBody;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, getrlimit, setrlimit};
use socket2::SockRef;
use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tower::{Service, ServiceExt};

use crate::failure::{Failure, Result};
use crate::output::say;

/// Above the fence's limit on running requests, so that those cannot keep an entry out.
const MAX_CONNECTIONS: usize = 4096;
pub(super) const MAX_HEAD_BYTES: usize = 64 << 10;
/// For a request's head, and so also for a connection that is idle.
const HEAD_LIMIT: Duration = Duration::from_secs(10);
const LINGER: Duration = Duration::from_secs(5);
/// For answers that are complete when the gate stops to reach their clients.
const FAREWELL: Duration = Duration::from_secs(1);
pub(super) const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

pub(super) trait Handler:
    Service<Request<Incoming>, Response = Response<FencedBody>, Error = Infallible, Future: Send>
    + Clone
    + Send
    + 'static
{
}

impl<S> Handler for S where
    S: Service<
            Request<Incoming>,
            Response = Response<FencedBody>,
            Error = Infallible,
            Future: Send,
        > + Clone
        + Send
        + 'static
{
}

pub(super) struct Server {
    listener: TcpListener,
    address: SocketAddr,
    connections: JoinSet<()>,
    stopping: watch::Sender<()>,
}

impl Server {
    pub(super) async fn bind(given: &str) -> Result<Self> {
        let (listener, address) = listen("--listen", given).await?;
        allow_more_files();
        Ok(Self {
            address,
            listener,
            connections: JoinSet::new(),
            stopping: watch::Sender::new(()),
        })
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }

    pub(super) async fn serve(&mut self, handler: impl Handler) -> Infallible {
        loop {
            let accepted = tokio::select! {
                accepted = self.listener.accept(), if self.connections.len() < MAX_CONNECTIONS => accepted,
                Some(_) = self.connections.join_next() => continue,
            };
            match accepted {
                Ok((socket, _)) => {
                    self.connections.spawn(attend(
                        socket,
                        handler.clone(),
                        self.stopping.subscribe(),
                    ));
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    say(format_args!("cannot accept a connection: {error}"));
                    sleep(PAUSE_AFTER_ERROR).await;
                }
            }
        }
    }

    /// Takes no more requests, and keeps serving those under way until `they_end`.
    pub(super) async fn stop<T>(self, they_end: impl Future<Output = T>) -> T {
        drop(self.listener);
        drop(self.stopping);
        let outcome = they_end.await;
        drop(timeout(FAREWELL, self.connections.join_all()).await);
        outcome
    }
}

/// `given` is the value of `flag`.
pub(super) async fn listen(flag: &str, given: &str) -> Result<(TcpListener, SocketAddr)> {
    let given = given.trim();
    let given = given
        .strip_prefix("http://")
        .map_or(given, |rest| rest.trim_end_matches('/'));
    let bound = match given.trim_start_matches(':').parse::<u16>() {
        Ok(port) => TcpListener::bind(("127.0.0.1", port)).await,
        Err(_) => TcpListener::bind(given).await,
    };
    let failed = |error: io::Error| match error.kind() {
        io::ErrorKind::InvalidInput => Failure::usage(format_args!("{flag} is not an address"))
            .hint("write it as HOST:PORT, such as 127.0.0.1:8080 or [::1]:8080"),
        _ => Failure::io(format_args!("cannot listen on {given}"), error),
    };
    let listener = bound.map_err(failed)?;
    let address = listener.local_addr().map_err(failed)?;
    Ok((listener, address))
}

/// The usual soft limit of 1024 is less than the connections take. Failing to raise it is harmless.
fn allow_more_files() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    let _ = setrlimit(Resource::Nofile, limit);
}

async fn attend(mut socket: TcpStream, handler: impl Handler, stopping: watch::Receiver<()>) {
    drop(socket.set_nodelay(true));
    // To an HTTP/1.0 client an orderly close is the end of the body. So every close is a reset,
    // even the kernel's when the gate is killed, until no response is known to be unfinished.
    drop(SockRef::from(&socket).set_linger(Some(Duration::ZERO)));
    if !converse(&mut socket, handler, stopping).await {
        return;
    }
    drop(SockRef::from(&socket).set_linger(None));
    // Closing with part of an upload unread resets the connection, and the refusal would be lost.
    drop(socket.shutdown().await);
    drop(timeout(LINGER, copy(&mut socket, &mut sink())).await);
}

/// Returns false if a response may have stopped short.
async fn converse(
    socket: &mut TcpStream,
    handler: impl Handler,
    mut stopping: watch::Receiver<()>,
) -> bool {
    let cut_off = Arc::new(Notify::new());
    let alarm = cut_off.clone();
    let handler = handler.map_response(move |response: Response<FencedBody>| {
        let is_cut_off = response.body().cut_off();
        tokio::spawn(async move {
            if is_cut_off.await {
                alarm.notify_one();
            }
        });
        super::monitor::count(response)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_LIMIT)
        .max_header_size(MAX_HEAD_BYTES)
        .preserve_header_case(true)
        .serve_connection(TokioIo::new(socket), TowerToHyperService::new(handler));
    let mut connection = pin!(connection);
    let served = async {
        tokio::select! {
            outcome = &mut connection => outcome,
            _ = stopping.changed() => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        }
    };
    tokio::select! {
        // A bad or late head comes between responses, and hyper has told the client what it could.
        outcome = served => outcome.err().is_none_or(|error| error.is_parse() || error.is_timeout()),
        () = cut_off.notified() => false,
    }
}
