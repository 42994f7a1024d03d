//! Forwards one request. The fence counts it as running until the upstream has finished with it.
//!
//! Each request has a connection of its own. A reused one can be closed just as a request is sent,
//! and then no one knows whether that request arrived.

use std::convert::Infallible;
use std::fmt::{self, Display};
use std::hash::{BuildHasher, RandomState};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use fencepost::fence::FencedBody;
use fencepost::fence::gate::{Connector, Origin, Stream, causes};
use http_body_util::{Either, Full};
use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use hyper::client::conn::http1;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncWriteExt, copy, sink, split};
use tokio::sync::oneshot;
use tower::util::BoxCloneService;

use super::headers::{self, Hop};
use super::server::MAX_HEAD_BYTES;
use crate::failure::{Failure, Result};
use crate::output::say;

type Answer = Response<Either<Download, Full<Bytes>>>;

pub(super) struct Upstream {
    origin: Origin,
    connector: Connector,
    hop: Hop,
}

impl Upstream {
    pub(super) fn new(url: &str) -> Result<Self> {
        let origin = Origin::parse(url, "--upstream")?;
        if !origin.path().is_empty() {
            return Err(Failure::usage("--upstream may not have a path")
                .hint("the gate passes each request's own path on, untouched"));
        }
        let header = |text: &str| HeaderValue::from_str(text).map_err(Failure::usage);
        let hop = Hop {
            host: header(origin.authority())?,
            replaces_host: origin.is_tls(),
            via: header(&format!(
                "1.1 fencepost-{:016x}",
                RandomState::new().hash_one(())
            ))?,
        };
        let connector = Connector::new(&origin)?;
        Ok(Self {
            origin,
            connector,
            hop,
        })
    }

    pub(super) fn into_service(
        self: Arc<Self>,
    ) -> BoxCloneService<Request<FencedBody>, Answer, Infallible> {
        BoxCloneService::new(tower::service_fn(move |request| {
            let upstream = self.clone();
            async move { Ok(upstream.answer(request).await) }
        }))
    }

    /// Connects, and sends nothing.
    pub(super) async fn probe(&self) -> Result<(), String> {
        let connected = self.connector.clone().connect().await;
        connected
            .map(drop)
            .map_err(|cause| format!("cannot reach the upstream {self}: {cause}"))
    }

    async fn answer(&self, request: Request<FencedBody>) -> Answer {
        let (mut head, body) = request.into_parts();
        if head.method == Method::CONNECT {
            return problem(
                StatusCode::NOT_IMPLEMENTED,
                "unsupported",
                "a gate makes no tunnels",
            );
        }
        if self.hop.has_seen(&head.headers) {
            return problem(
                StatusCode::LOOP_DETECTED,
                "loop",
                "--upstream leads back to this gate",
            );
        }
        self.hop.forward(&mut head);
        let stream = match self.connector.clone().connect().await {
            Ok(stream) => stream,
            Err(cause) => {
                let detail = format!("cannot reach the upstream {self}: {cause}; nothing was sent");
                return problem(StatusCode::BAD_GATEWAY, "unreachable", detail);
            }
        };
        match exchange(stream, Request::from_parts(head, body)).await {
            Ok(response) => response.map(Either::Left),
            Err(cause) => {
                let unknown = "the request may or may not have taken effect";
                let detail = format!("no answer from the upstream {self}: {cause}; {unknown}");
                problem(StatusCode::BAD_GATEWAY, "outcome-unknown", detail)
            }
        }
    }
}

impl Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.origin.fmt(f)
    }
}

/// A failure, here or in the response's body, is reported only once the upstream has hung up.
async fn exchange(
    stream: Stream,
    request: Request<FencedBody>,
) -> Result<Response<Download>, String> {
    let handshake = http1::Builder::new()
        .max_header_size(MAX_HEAD_BYTES)
        .preserve_header_case(true)
        .handshake(stream);
    let (mut sender, mut connection) = handshake.await.map_err(|error| causes(&error))?;
    let (mut hanging_up, hung_up) = oneshot::channel::<Infallible>();
    tokio::spawn(async move {
        drop(std::future::poll_fn(|cx| connection.poll_without_shutdown(cx)).await);
        let stream = connection.into_parts().io;
        tokio::select! {
            () = wait_for_hang_up(stream) => {}
            () = hanging_up.closed() => {}
        }
    });
    match sender.send_request(request).await {
        Ok(response) => {
            let (mut head, body) = response.into_parts();
            headers::send_back(&mut head);
            let download = Download {
                body,
                failure: None,
                hung_up: Some(hung_up),
            };
            Ok(Response::from_parts(head, download))
        }
        Err(error) => {
            drop(hung_up.await);
            Err(causes(&error))
        }
    }
}

/// Shows the upstream that the request stops short. It may still have bytes to work through, and
/// its closing of the connection is the only sign that it has finished.
async fn wait_for_hang_up(stream: Stream) {
    let (mut reader, mut writer) = split(TokioIo::new(stream));
    let mut nowhere = sink();
    drop(tokio::join!(
        writer.shutdown(),
        copy(&mut reader, &mut nowhere)
    ));
}

pub(super) struct Download {
    body: Incoming,
    failure: Option<hyper::Error>,
    hung_up: Option<oneshot::Receiver<Infallible>>,
}

impl Body for Download {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if self.failure.is_none() {
            match ready!(Pin::new(&mut self.body).poll_frame(cx)) {
                Some(Err(error)) => self.failure = Some(error),
                frame => return Poll::Ready(frame),
            }
        }
        if let Some(hung_up) = &mut self.hung_up {
            drop(ready!(Pin::new(hung_up).poll(cx)));
            self.hung_up = None;
        }
        Poll::Ready(self.failure.take().map(Err))
    }

    fn is_end_stream(&self) -> bool {
        self.failure.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// Also logs the error, since it means a bad set-up or an unknown outcome.
fn problem(status: StatusCode, code: &str, detail: impl Display) -> Answer {
    say(&detail);
    problem_response(status, code, detail).map(Either::Right)
}

/// An error in the same form as the fence's own.
pub(super) fn problem_response(
    status: StatusCode,
    code: &str,
    detail: impl Display,
) -> Response<Full<Bytes>> {
    let body = serde_json::json!({
        "type": format!("urn:fencepost:{code}"),
        "title": status.canonical_reason(),
        "status": status.as_u16(),
        "detail": detail.to_string(),
    });
    let mut response = Response::new(Full::from(format!("{body}\n")));
    *response.status_mut() = status;
    let media_type = HeaderValue::from_static("application/problem+json");
    response.headers_mut().insert(CONTENT_TYPE, media_type);
    response
}
