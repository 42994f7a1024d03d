//! What other servers do, and MinIO and SeaweedFS cannot be made to.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use axum::extract::{ConnectInfo, Request};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use fencepost::ErrorKind;

use crate::stores::documents::{lock_once, refused};

#[derive(Clone, Copy, PartialEq)]
enum Quirk {
    Ignores(&'static str),
    /// As AWS answers a write that races another.
    ConflictsEveryThirdWrite,
    Refuses(u16, &'static str),
    /// As MinIO, which closes the connection soon after a 412. Here the next request always comes first.
    FailsConnectionsAfterConflicts,
}

fn error(status: u16, code: &str) -> Response {
    let body = format!("<Error><Code>{code}</Code><Message>No.</Message></Error>");
    let region = [("x-amz-bucket-region", "eu-west-1")];
    (StatusCode::from_u16(status).unwrap(), region, body).into_response()
}

/// Starts a server that keeps objects in memory, and returns the URL of a store on it.
async fn serve(quirk: Quirk) -> String {
    let state = Arc::new((Mutex::new(HashMap::new()), AtomicUsize::new(0)));
    let answer = move |method: Method, uri: Uri, mut headers: HeaderMap, body: String| async move {
        let (mut objects, writes) = (state.0.lock().unwrap(), &state.1);
        let found: Option<(String, String)> = objects.get(uri.path()).cloned();
        match quirk {
            Quirk::Refuses(status, code) => return error(status, code),
            Quirk::Ignores(condition) => drop(headers.remove(condition)),
            Quirk::ConflictsEveryThirdWrite | Quirk::FailsConnectionsAfterConflicts => {}
        }
        if uri.query().is_some_and(|query| query.contains("list-type")) {
            return "<List><IsTruncated>false</IsTruncated></List>".into_response();
        }
        if method != Method::PUT {
            let object = found.map(|(tag, body)| ([("etag", tag)], body).into_response());
            return object.unwrap_or_else(|| error(404, "NoSuchKey"));
        }
        let (number, tag) = (
            writes.fetch_add(1, Ordering::Relaxed),
            found.map(|(tag, _)| tag),
        );
        let expected = headers.get("if-match").map(|tag| tag.to_str().unwrap());
        if quirk == Quirk::ConflictsEveryThirdWrite && number % 3 == 0 {
            return error(409, "ConditionalRequestConflict");
        }
        if (headers.contains_key("if-none-match") && tag.is_some())
            || (expected.is_some() && expected != tag.as_deref())
        {
            return error(412, "PreconditionFailed");
        }
        let tag = format!("\"{number}\"");
        objects.insert(uri.path().to_owned(), (tag.clone(), body));
        [("etag", tag)].into_response()
    };
    let failed = Arc::new(Mutex::new(HashSet::new()));
    let connection = move |ConnectInfo::<SocketAddr>(peer), request: Request, next: Next| {
        let failed = failed.clone();
        async move {
            if failed.lock().unwrap().contains(&peer) {
                return error(400, "ConnectionIsClosed");
            }
            let reply = next.run(request).await;
            if quirk == Quirk::FailsConnectionsAfterConflicts && reply.status() == 412 {
                failed.lock().unwrap().insert(peer);
            }
            reply
        }
    };
    let routes = axum::Router::new()
        .fallback(answer)
        .layer(from_fn(connection));
    let service = routes.into_make_service_with_connect_info::<SocketAddr>();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, service).into_future());
    format!("s3://tester:sesame@locks?endpoint=http://{address}&region=us-east-1")
}

#[tokio::test]
async fn a_server_that_ignores_a_condition_is_refused_every_time() {
    for condition in ["if-match", "if-none-match"] {
        let url = serve(Quirk::Ignores(condition)).await;
        for _ in 0..2 {
            refused(&url, ErrorKind::Unfit, "ignores the conditions").await;
        }
    }
}

#[tokio::test]
async fn a_conflict_is_tried_again() {
    let url = serve(Quirk::ConflictsEveryThirdWrite).await;
    for _ in 0..4 {
        lock_once(&url).await.unwrap();
    }
}

#[tokio::test]
async fn a_connection_is_not_used_again_after_a_conflict() {
    let url = serve(Quirk::FailsConnectionsAfterConflicts).await;
    lock_once(&url).await.unwrap();
}

#[tokio::test]
async fn each_refusal_has_its_own_message() {
    let cases = [
        (503, "SlowDown", ErrorKind::Unreachable, "throttling"),
        (429, "", ErrorKind::Unreachable, "throttling"),
        (
            301,
            "PermanentRedirect",
            ErrorKind::Unfit,
            "AWS_REGION=eu-west-1",
        ),
        (403, "RequestTimeTooSkewed", ErrorKind::Denied, "clock"),
        (403, "AccessDenied", ErrorKind::Denied, "s3:ListBucket"),
        (404, "", ErrorKind::Unfit, "the S3 API"),
    ];
    let check = async |(status, code, kind, words): (u16, &'static str, ErrorKind, &str)| {
        refused(&serve(Quirk::Refuses(status, code)).await, kind, words).await;
    };
    futures_util::future::join_all(cases.map(check)).await;
}
