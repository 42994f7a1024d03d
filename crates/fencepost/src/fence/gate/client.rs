//! Requests to the paths that an HTTP fence answers itself.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::header::CONTENT_TYPE;
use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper_util::client::legacy::{self, Client};
use hyper_util::rt::TokioExecutor;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::timeout;
use tower::{BoxError, service_fn};

use super::{Connector, Origin, causes};
use crate::{Error, ErrorKind, Result, Sequencer};

const MAX_ANSWER_BYTES: usize = 64 << 10;
/// It leaves a command the time to exit within 10 s.
pub(super) const TIMEOUT: Duration = Duration::from_secs(9);

/// An HTTP fence, by its URL.
#[derive(Clone, Debug)]
pub struct Gate(Origin);

/// The body of an error, as in RFC 9457.
#[derive(Deserialize)]
struct Problem {
    r#type: String,
    detail: String,
}

impl Gate {
    /// Reads the URL, and does not connect.
    pub fn new(url: &str) -> Result<Self> {
        Origin::parse(url, "the gate's URL").map(Self)
    }

    /// Sends one request to `/.fencepost/PATH`, and returns the JSON of a successful answer.
    pub async fn request(
        &self,
        method: Method,
        path: &str,
        sequencer: Option<&Sequencer>,
        body: &str,
    ) -> Result<Value> {
        self.request_within(TIMEOUT, method, path, sequencer, body)
            .await
    }

    pub(super) async fn request_within(
        &self,
        limit: Duration,
        method: Method,
        path: &str,
        sequencer: Option<&Sequencer>,
        body: &str,
    ) -> Result<Value> {
        let mut request = Request::builder()
            .method(&method)
            .uri(format!("{}/.fencepost/{path}", self.0))
            .header(CONTENT_TYPE, "application/json");
        if let Some(sequencer) = sequencer {
            request = request.header("fencepost-sequencer", sequencer.to_string());
        }
        let request = request.body(Full::from(body.to_owned()));
        let exchange = exchange(Connector::new(&self.0)?, request.map_err(Error::invalid)?);
        let (status, body) = match timeout(limit, exchange).await {
            Ok(answer) => answer.map_err(|error| self.transport_error(&method, &*error))?,
            Err(_) => return Err(self.no_answer(&method, format_args!("{limit:?} have passed"))),
        };
        if !status.is_success() {
            return Err(self.status_error(&method, path, status, &body));
        }
        serde_json::from_slice(&body).map_err(|_| self.not_a_gate("its answer is not JSON"))
    }

    pub(super) fn not_a_gate(&self, reason: impl fmt::Display) -> Error {
        let cause = format!("{} is not a gate: {reason}", self.0);
        Error::new(ErrorKind::Unfit, cause)
            .hint("give the URL that `fencepost gate` listens on, not its upstream's or a file's")
    }

    fn transport_error(&self, method: &Method, error: &(dyn std::error::Error + 'static)) -> Error {
        // The client's own wrapper adds nothing to its cause.
        let wrapper = error.downcast_ref::<legacy::Error>();
        let cause = wrapper.and(error.source()).unwrap_or(error);
        if wrapper.is_some_and(legacy::Error::is_connect) {
            Error::new(
                ErrorKind::Unreachable,
                format!("cannot reach {self}: {cause}"),
            )
        } else if cause.downcast_ref().is_some_and(hyper::Error::is_parse) {
            self.not_a_gate("it does not speak HTTP")
        } else {
            self.no_answer(method, causes(cause))
        }
    }

    fn no_answer(&self, method: &Method, cause: impl fmt::Display) -> Error {
        let cause = format!("no answer from {self}: {cause}");
        if method.is_safe() {
            return Error::new(ErrorKind::Unreachable, cause);
        }
        Error::new(ErrorKind::OutcomeUnknown, cause)
            .hint("the request may or may not have taken effect")
    }

    fn status_error(&self, method: &Method, path: &str, status: StatusCode, body: &[u8]) -> Error {
        let problem = serde_json::from_slice::<Problem>(body).ok();
        let own = problem
            .as_ref()
            .and_then(|it| Some((it.r#type.strip_prefix("urn:fencepost:")?, &it.detail)));
        let (kind, verdict, detail) = match (own, status.as_u16()) {
            (Some(("stale", detail)), _) => (ErrorKind::Stale, "refused", detail),
            (Some(("refused", detail)), _) => (ErrorKind::Refused, "refused", detail),
            (Some(("malformed", detail)), _) => (ErrorKind::InvalidInput, "refused", detail),
            (Some(("missing", _)), _) => return self.not_a_gate("it is a path behind one"),
            (Some((_, detail)), _) => (ErrorKind::Unreachable, "failed", detail),
            // A proxy in front of a gate gives these when the gate is down.
            (None, 502..=504) => return self.no_answer(method, format_args!("status {status}")),
            (None, _) => {
                let prefix = self.0.path();
                return self
                    .not_a_gate(format!("{prefix}/.fencepost/{path} gives status {status}"));
            }
        };
        let mut lines = detail.trim_start_matches("request refused: ").lines();
        let cause = format!(
            "request to {self} {verdict}: {}",
            lines.next().unwrap_or_default()
        );
        lines
            .map(str::trim)
            .fold(Error::new(kind, cause), Error::hint)
    }
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the gate at {}", self.0)
    }
}

/// Uses a new connection, so that a failure to connect always means that nothing was sent.
async fn exchange(
    connector: Connector,
    request: Request<Full<Bytes>>,
) -> Result<(StatusCode, Bytes), BoxError> {
    let connect = service_fn(move |_: http::Uri| connector.clone().connect().boxed());
    let client = Client::builder(TokioExecutor::new())
        .pool_max_idle_per_host(0)
        .build(connect);
    let (head, body) = client.request(request).await?.into_parts();
    match Limited::new(body, MAX_ANSWER_BYTES).collect().await {
        Ok(body) => Ok((head.status, body.to_bytes())),
        // No gate's answer is so long. An empty body makes the caller say that it is not a gate.
        Err(error) if error.is::<LengthLimitError>() => Ok((head.status, Bytes::new())),
        Err(error) => Err(error),
    }
}
