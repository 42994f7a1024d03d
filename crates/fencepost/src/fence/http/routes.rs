//! The paths under `/.fencepost/`, which never reach the service.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Limited};
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;

use super::HttpFence;
use super::admission::{Admission, Settings};
use super::body::FencedBody;
use super::error::{Problem, success};
use super::service::sequencer_in;
use crate::id::Id;
use crate::name::Name;
use crate::{Error, Issuer};

const ROOT: &str = "/.fencepost";
/// Of these paths and their JSON. It also tells a client that it has reached a fence.
const PROTOCOL: u32 = 1;
const MAX_BODY_BYTES: usize = 4096;
const BODY_LIMIT: Duration = Duration::from_secs(5);

pub(super) type Answer = Result<Response<FencedBody>, Problem>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reset {
    issuer: String,
    lock: Option<String>,
}

pub(super) fn is_own(path: &str) -> bool {
    let rest = path.strip_prefix(ROOT);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

pub(super) async fn answer(fence: &HttpFence, request: Request<FencedBody>) -> Answer {
    let HttpFence {
        admission,
        settings,
        scratches,
    } = fence;
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let segments: Vec<&str> = uri.path().split('/').skip(2).collect();
    match (segments.as_slice(), method) {
        (["mark"], Method::GET | Method::HEAD) => Ok(show(admission, settings)),
        (["mark"], _) => Err(Problem::wrong_method("GET, HEAD")),
        (["enter"], Method::POST) => enter(admission, settings, request).await,
        (["reset"], Method::POST) => reset(admission, settings, request).await,
        (["enter" | "reset"], _) => Err(Problem::wrong_method("POST")),
        (["drill", name, rest @ ..], _) => scratches.answer(name, rest, settings, request).await,
        _ => Err(Problem::not_found(
            "the fence has no such path; it has mark, enter and reset",
        )),
    }
}

fn show(admission: &Admission, settings: &Settings) -> Response<FencedBody> {
    let mark = admission.mark();
    success(&json!({
        "fencepost": PROTOCOL,
        "lock": admission.name().as_str(),
        "issuer": mark.as_ref().map(|mark| mark.issuer.to_string()),
        // A string, since many readers of JSON round numbers past 2^53.
        "token": mark.and_then(|mark| mark.token()).map(|token| token.to_string()),
        "bound_ms": admission.longest_wait(settings.bound).as_millis(),
        "checks": settings.check.is_some(),
    }))
}

pub(super) async fn enter(
    admission: &Arc<Admission>,
    settings: &Settings,
    request: Request<FencedBody>,
) -> Answer {
    let sequencer = sequencer_in(admission, request.headers())?;
    let entered = admission.enter(&sequencer, settings).await;
    entered.inspect_err(|problem| admission.report(Some(&sequencer), problem))?;
    Ok(show(admission, settings))
}

async fn reset(
    admission: &Arc<Admission>,
    settings: &Settings,
    request: Request<FencedBody>,
) -> Answer {
    let malformed = || {
        let form = r#"send {"issuer": "32 HEX DIGITS"} as application/json"#;
        Problem::malformed(Error::invalid("malformed reset").hint(form))
    };
    // A form on a web page can post the same bytes, but not under this type.
    let media_type = request
        .headers()
        .get(CONTENT_TYPE)
        .map(|value| value.as_bytes());
    if !media_type.is_some_and(|given| given.to_ascii_lowercase().starts_with(b"application/json"))
    {
        return Err(malformed());
    }
    let body = read_small(request.into_body()).await?;
    let Reset { issuer, lock } = serde_json::from_slice(&body).map_err(|_| malformed())?;
    let issuer = Id::parse(&issuer).map(Issuer).ok_or_else(malformed)?;
    if let Some(lock) = lock {
        let given = Name::new(&lock).map_err(Problem::malformed)?;
        if given != *admission.name() {
            return Err(admission.other_lock(&given));
        }
    }
    admission.reset(issuer, settings).await?;
    Ok(show(admission, settings))
}

pub(super) async fn read_small(body: FencedBody) -> Result<Bytes, Problem> {
    let read = timeout(BODY_LIMIT, Limited::new(body, MAX_BODY_BYTES).collect()).await;
    match read.map_err(|_| Problem::unavailable("the body did not arrive in time"))? {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) => Err(match error.downcast::<Error>() {
            Ok(cut_off) => Problem::refusal(*cut_off),
            Err(_) => Problem::malformed(Error::invalid(format_args!(
                "the body must be whole, and have at most {MAX_BODY_BYTES} bytes"
            ))),
        }),
    }
}
