//! The tower service, which takes one request through the fence.

use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, Request, Response};
use http_body::Body;
use tokio::sync::oneshot;
use tower::{BoxError, Service, ServiceExt};

use super::admission::{Admission, Settings};
use super::body::FencedBody;
use super::error::Problem;
use super::{HttpFence, routes};
use crate::{Error, Sequencer, telemetry};

const HEADER: &str = "fencepost-sequencer";
const MAX_HEADER_BYTES: usize = 1024;
const MAX_LABEL_CHARS: usize = 200;

/// A service behind an [`HttpFence`].
///
/// It is always ready. Each request that is let in runs in a tokio task of its own, on a clone of
/// the inner service, and is not cancelled when its response future is dropped.
///
/// ```
/// # async fn example(fence: fencepost::fence::HttpFence) -> fencepost::Result<()> {
/// use fencepost::fence::FencedService;
/// use tower::Layer;
///
/// let service: FencedService<axum::Router> = fence.layer(axum::Router::new());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct FencedService<S> {
    fence: HttpFence,
    inner: S,
}

impl<S> FencedService<S> {
    pub(super) fn new(fence: HttpFence, inner: S) -> Self {
        Self { fence, inner }
    }
}

impl<S, In, Out> Service<Request<In>> for FencedService<S>
where
    S: Service<Request<FencedBody>, Response = Response<Out>, Error: Send, Future: Send>,
    S: Clone + Send + 'static,
    In: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    Out: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<FencedBody>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Self::Response, S::Error>>;

    // Polling the inner service now would reserve capacity that an older holder may need to finish.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (fence, inner) = (self.fence.clone(), self.inner.clone());
        let request = request.map(FencedBody::new);
        Box::pin(async move {
            if routes::is_own(request.uri().path()) {
                let answer = routes::answer(&fence, request).await;
                return Ok(answer.unwrap_or_else(Problem::into_response));
            }
            let serve = |request| {
                telemetry::http_admitted();
                let response = inner.oneshot(request);
                async { Ok(response.await?.map(FencedBody::new)) }
            };
            let passed = pass(&fence.admission, &fence.settings, request, serve).await;
            passed.unwrap_or_else(|problem| Ok(problem.into_response()))
        })
    }
}

/// Gives `request` to `serve` if and when the fence lets it in.
pub(super) async fn pass<F, E>(
    admission: &Arc<Admission>,
    settings: &Settings,
    request: Request<FencedBody>,
    serve: impl FnOnce(Request<FencedBody>) -> F,
) -> Result<F::Output, Problem>
where
    F: Future<Output = Result<Response<FencedBody>, E>> + Send + 'static,
    E: Send + 'static,
{
    let sequencer = sequencer_in(admission, request.headers())?;
    // Without the query, which may hold a secret: other clients get to see this.
    let label = format!("{} {}", request.method(), request.uri().path());
    let label = label.chars().take(MAX_LABEL_CHARS).collect();
    let in_flight = admission.admit(&sequencer, settings, label).await;
    let in_flight = in_flight.inspect_err(|problem| admission.report(Some(&sequencer), problem))?;

    let only_reads = request.method().is_safe();
    let response = serve(request.map(|body| body.upload(in_flight.clone())));
    let (client, answer) = oneshot::channel();
    tokio::spawn(async move {
        let (head, body) = match response.await {
            Ok(response) => response.into_parts(),
            Err(error) => return drop(client.send(Err(error))),
        };
        let (body, relay) = body.download(in_flight, only_reads);
        drop(client.send(Ok(Response::from_parts(head, body))));
        relay.await;
    });
    answer.await.map_err(|_| Problem::unanswered())
}

pub(super) fn sequencer_in(
    admission: &Admission,
    headers: &HeaderMap,
) -> Result<Sequencer, Problem> {
    read_header(headers).inspect_err(|problem| admission.report(None, problem))
}

fn read_header(headers: &HeaderMap) -> Result<Sequencer, Problem> {
    let mut values = headers.get_all(HEADER).iter();
    let value = values.next().ok_or_else(Problem::missing)?.as_bytes();
    let fault = if value.len() > MAX_HEADER_BYTES {
        format!("has {} bytes; the limit is {MAX_HEADER_BYTES}", value.len())
    } else if values.next().is_some() || value.contains(&b',') {
        "has more than one value".to_owned()
    } else {
        let text = String::from_utf8_lossy(value);
        return text.parse().map_err(Problem::malformed);
    };
    let error = Error::invalid(format_args!("the header Fencepost-Sequencer {fault}"));
    Err(Problem::malformed(error.hint(
        "send one sequencer, as FENCEPOST_SEQUENCER gives it",
    )))
}
