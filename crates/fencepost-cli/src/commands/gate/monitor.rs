//! The gate's health and metrics, on an address of their own: whoever may watch a gate need not
//! be able to enter or reset it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use fencepost::Store;
use fencepost::fence::HttpFence;
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{interval, sleep, timeout};

use super::server::PAUSE_AFTER_ERROR;
use super::upstream::Upstream;
use crate::failure::{Failure, Result};

const RESPONSES: &str = "fencepost_gate_responses_total";
const READY: &str = "fencepost_gate_ready";
const FENCE_READY: &str = "fencepost_gate_fence_ready";
const MAX_CONNECTIONS: usize = 64;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(15);
/// As long as the fence gives the store to confirm a grant.
const STORE_TIMEOUT: Duration = Duration::from_secs(3);
/// `/metrics` also serves as a liveness probe, so it must not wait long for a store or an upstream.
const SCRAPE_WAIT: Duration = Duration::from_millis(500);
/// Without it, a histogram that no one scrapes keeps every sample.
const UPKEEP_EVERY: Duration = Duration::from_secs(5);

pub(super) struct Monitor {
    pub(super) fence: HttpFence,
    pub(super) store: Option<Store>,
    pub(super) upstream: Arc<Upstream>,
    pub(super) metrics: PrometheusHandle,
}

/// Counts an answer of the gate's, its own or the upstream's.
pub(super) fn count<B>(response: Response<B>) -> Response<B> {
    metrics::counter!(RESPONSES, "code" => response.status().as_str().to_owned()).increment(1);
    response
}

/// Starts to record this process's metrics. Call it before the fence describes its own.
pub(super) fn record() -> Result<PrometheusHandle> {
    let metrics = PrometheusBuilder::new()
        .install_recorder()
        .map_err(|error| Failure::io("cannot record metrics", std::io::Error::other(error)))?;
    metrics::describe_counter!(RESPONSES, "Responses to the gate's clients, by status code");
    metrics::describe_gauge!(READY, "1 if /health gives 200, else 0");
    metrics::describe_gauge!(
        FENCE_READY,
        "0 while the fence holds newer grants back, else 1"
    );
    metrics::gauge!(READY).set(0);
    Ok(metrics)
}

impl Monitor {
    pub(super) async fn serve(self, listener: TcpListener) {
        let (monitor, mut connections) = (Arc::new(self), JoinSet::new());
        let mut upkeep = interval(UPKEEP_EVERY);
        loop {
            tokio::select! {
                accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok((socket, _)) => drop(connections.spawn(monitor.clone().handle_connection(socket))),
                    Err(_) => sleep(PAUSE_AFTER_ERROR).await,
                },
                Some(_) = connections.join_next() => {}
                _ = upkeep.tick() => monitor.metrics.run_upkeep(),
            }
        }
    }

    async fn handle_connection(self: Arc<Self>, socket: TcpStream) {
        let service = service_fn(|request| {
            let monitor = self.clone();
            async move { Ok::<_, Infallible>(monitor.answer(request).await) }
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .serve_connection(TokioIo::new(socket), service);
        drop(timeout(CONNECTION_TIMEOUT, connection).await);
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
        let (status, text) = match request.uri().path() {
            "/health" | "/metrics" if !is_read => {
                (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".to_owned())
            }
            "/health" => match self.failed_checks().await.join("\n") {
                none if none.is_empty() => (StatusCode::OK, "ready\n".to_owned()),
                failed_checks => (
                    StatusCode::SERVICE_UNAVAILABLE,
                    format!("not ready\n{failed_checks}\n"),
                ),
            },
            "/metrics" => {
                // A check that takes longer goes on, and sets the gauge for the next scrape.
                let monitor = self.clone();
                let check = tokio::spawn(async move { monitor.failed_checks().await });
                drop(timeout(SCRAPE_WAIT, check).await);
                metrics::gauge!(FENCE_READY).set(u8::from(self.fence.check_ready().is_ok()));
                (StatusCode::OK, self.metrics.render())
            }
            _ => (
                StatusCode::NOT_FOUND,
                "there are /health and /metrics\n".to_owned(),
            ),
        };
        let mut response = Response::new(Full::from(text));
        *response.status_mut() = status;
        let plain_text = HeaderValue::from_static(match request.uri().path() {
            "/metrics" => "text/plain; version=0.0.4; charset=utf-8",
            _ => "text/plain; charset=utf-8",
        });
        response.headers_mut().insert(CONTENT_TYPE, plain_text);
        response
            .headers_mut()
            .insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        response
    }

    /// The reasons why a new holder's request would not reach the upstream now. Also sets [`READY`].
    async fn failed_checks(&self) -> Vec<String> {
        let (store, upstream) = tokio::join!(self.check_store(), self.upstream.probe());
        let fence = self
            .fence
            .check_ready()
            .err()
            .map(|error| error.to_string());
        let failed_checks = Vec::from_iter([fence, store, upstream.err()].into_iter().flatten());
        metrics::gauge!(READY).set(u8::from(failed_checks.is_empty()));
        failed_checks
    }

    async fn check_store(&self) -> Option<String> {
        let store = self.store.as_ref()?;
        match timeout(STORE_TIMEOUT, store.issuer()).await {
            Ok(answer) => answer.err().map(|error| error.to_string()),
            Err(_) => Some(format!("{store} did not answer within {STORE_TIMEOUT:?}")),
        }
    }
}
