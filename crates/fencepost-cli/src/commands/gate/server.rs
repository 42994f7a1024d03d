//! The gate's connections with its clients.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use fencepost::fence::FencedBody;
use http_body_util::{Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::process::{Resource, getrlimit, setrlimit};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncWriteExt, Interest, copy, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tower::{Service, ServiceExt};

use super::upstream::problem_response;
use super::{monitor, validate};
use crate::failure::{Failure, Result};
use crate::output::say;

/// Above the fence's limit on running requests, so that those cannot keep an entry out.
const MAX_CONNECTIONS: usize = 4096;
pub(super) const MAX_HEAD_BYTES: usize = 64 << 10;
/// For a request's head, and so also for a connection that is idle.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const LINGER: Duration = Duration::from_secs(5);
/// When the gate stops, finished responses get this long to reach their clients.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);
/// A client that has left looks like one that has only closed its sending side, until it is probed.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(15))
    .with_interval(Duration::from_secs(5));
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
        raise_file_limit();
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
                    self.connections.spawn(handle_connection(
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

    /// Takes no more requests, and keeps serving those under way until `requests_end`.
    pub(super) async fn stop<T>(self, requests_end: impl Future<Output = T>) -> T {
        drop(self.listener);
        drop(self.stopping);
        let outcome = requests_end.await;
        drop(timeout(DRAIN_TIMEOUT, self.connections.join_all()).await);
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
fn raise_file_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    let _ = setrlimit(Resource::Nofile, limit);
}

async fn handle_connection(
    mut socket: TcpStream,
    handler: impl Handler,
    stopping: watch::Receiver<()>,
) {
    drop(socket.set_nodelay(true));
    drop(SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE));
    // An HTTP/1.0 client takes an orderly close for the end of the body. A linger of zero makes
    // any close a reset, also if the gate is killed. It is lifted once all responses are complete.
    drop(SockRef::from(&socket).set_linger(Some(Duration::ZERO)));
    if !serve_requests(&mut socket, handler, stopping).await {
        return;
    }
    drop(SockRef::from(&socket).set_linger(None));
    // Closing with part of an upload unread resets the connection, and the refusal would be lost.
    drop(socket.shutdown().await);
    drop(timeout(LINGER, copy(&mut socket, &mut sink())).await);
}

/// Returns false if a response may have stopped short.
async fn serve_requests(
    socket: &mut TcpStream,
    handler: impl Handler,
    mut stopping: watch::Receiver<()>,
) -> bool {
    let cut_off = Arc::new(Notify::new());
    let service = service_fn({
        let cut_off = cut_off.clone();
        move |request| {
            let response = respond(request, handler.clone(), cut_off.clone());
            async { response.await.map(monitor::count) }
        }
    });
    let broken = until_broken(socket);
    let connection = http1::Builder::new()
        .half_close(true)
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_header_size(MAX_HEAD_BYTES)
        .preserve_header_case(true)
        .serve_connection(TokioIo::new(socket), service);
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
        () = broken => false,
    }
}

/// Notifies `cut_off` if the fence later cuts the response short.
async fn respond(
    mut request: Request<Incoming>,
    handler: impl Handler,
    cut_off: Arc<Notify>,
) -> Result<Response<Either<FencedBody, Full<Bytes>>>, Infallible> {
    if let Err(fault) = validate::normalize(&mut request) {
        let detail = format!("the request is malformed: {fault}");
        let mut response = problem_response(StatusCode::BAD_REQUEST, "malformed", detail);
        let close = HeaderValue::from_static("close");
        response.headers_mut().insert(CONNECTION, close);
        return Ok(response.map(Either::Right));
    }
    let response = handler.oneshot(request).await?;
    let is_cut_off = response.body().cut_off();
    tokio::spawn(async move {
        if is_cut_off.await {
            cut_off.notify_one();
        }
    });
    Ok(response.map(Either::Left))
}

/// Ends when the connection is reset or times out. With half-closing allowed, hyper does not watch
/// the socket while it waits for more of a response.
fn until_broken(socket: &TcpStream) -> impl Future<Output = ()> + use<> {
    let copy = SockRef::from(socket).try_clone();
    let watched = copy.and_then(|copy| TcpStream::from_std(copy.into()));
    async move {
        match watched {
            Ok(socket) => drop(socket.ready(Interest::ERROR).await),
            Err(_) => std::future::pending().await,
        }
    }
}
