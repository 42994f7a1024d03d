//! The fence's own answers. Errors take the form of RFC 9457.

use http::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};
use serde_json::{Value, json};

use super::body::FencedBody;
use crate::{Error, ErrorKind, Sequencer, telemetry};

/// The codes with which a request is kept out.
pub(super) const REFUSALS: [&str; 6] = [
    "missing",
    "malformed",
    "stale",
    "refused",
    "blocked",
    "unavailable",
];

pub(super) struct Problem {
    status: StatusCode,
    /// Tells the fence's answers from the service's, which may use the same statuses.
    code: &'static str,
    error: Error,
    allowed: Option<&'static str>,
}

impl Problem {
    fn new(status: StatusCode, code: &'static str, error: Error) -> Self {
        let allowed = None;
        Self {
            status,
            code,
            error,
            allowed,
        }
    }

    pub(super) fn missing() -> Self {
        let error = Error::invalid("the request has no header Fencepost-Sequencer")
            .hint("under `fencepost run`, send the value of FENCEPOST_SEQUENCER in it");
        Self::new(StatusCode::PRECONDITION_REQUIRED, "missing", error)
    }

    pub(super) fn malformed(error: Error) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "malformed", error)
    }

    pub(super) fn refusal(error: Error) -> Self {
        let kind = error.kind();
        let code = if kind == ErrorKind::Stale {
            "stale"
        } else {
            "refused"
        };
        let error = error.wrap(kind, "request refused");
        Self::new(StatusCode::PRECONDITION_FAILED, code, error)
    }

    pub(super) fn blocked(error: Error) -> Self {
        let error = error.hint("the mark has moved; try again once the service has finished");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "blocked", error)
    }

    pub(super) fn unavailable(cause: &str) -> Self {
        let error = Error::new(ErrorKind::Unreachable, cause);
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", error)
    }

    pub(super) fn unavailable_for(context: &str, cause: Error) -> Self {
        let error = cause.wrap(ErrorKind::Unreachable, context);
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", error)
    }

    pub(super) fn unanswered() -> Self {
        let error = Error::new(
            ErrorKind::OutcomeUnknown,
            "the service ended without an answer",
        )
        .hint("the request may or may not have taken effect");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "outcome-unknown", error)
    }

    pub(super) fn not_found(cause: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not-found", Error::invalid(cause))
    }

    pub(super) fn wrong_method(allowed: &'static str) -> Self {
        let error = Error::invalid(format_args!("this path takes only {allowed}"));
        Self {
            allowed: Some(allowed),
            ..Self::new(StatusCode::METHOD_NOT_ALLOWED, "wrong-method", error)
        }
    }

    pub(super) fn report(&self, sequencer: Option<&Sequencer>) {
        telemetry::refused("http", self.code, sequencer, &self.error);
    }

    pub(super) fn into_response(self) -> Response<FencedBody> {
        let body = json!({
            "type": format!("urn:fencepost:{}", self.code),
            "title": self.status.canonical_reason(),
            "status": self.status.as_u16(),
            "detail": self.error.to_string(),
        });
        let mut response = answer("application/problem+json", &body);
        *response.status_mut() = self.status;
        let headers = response.headers_mut();
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        if let Some(allowed) = self.allowed {
            headers.insert(ALLOW, HeaderValue::from_static(allowed));
        }
        response
    }
}

pub(super) fn success(body: &Value) -> Response<FencedBody> {
    answer("application/json", body)
}

fn answer(media_type: &'static str, body: &Value) -> Response<FencedBody> {
    let mut response = Response::new(FencedBody::whole(format!("{body}\n")));
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
