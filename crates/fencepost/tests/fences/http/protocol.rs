//! The header, and the paths that the fence answers itself.

use axum::body::Body;
use axum::http::{HeaderValue, Request};
use fencepost::ErrorKind;
use serde_json::json;

use crate::grants::{Grant, LOCK, USUAL, fails, grant};
use crate::http::site::{LONG, Site, answer, request};

fn with_values(values: &[&[u8]]) -> Request<Body> {
    let mut request = Request::get("/quick/a");
    for value in values {
        request = request.header(
            "fencepost-sequencer",
            HeaderValue::from_bytes(value).unwrap(),
        );
    }
    request.body(Body::empty()).unwrap()
}

fn reset(media_type: &str, body: String) -> Request<Body> {
    let request = Request::post("/.fencepost/reset").header("content-type", media_type);
    request.body(body.into()).unwrap()
}

#[tokio::test]
async fn bad_headers_have_statuses_of_their_own_and_reach_nothing() {
    let site = Site::new(LONG).await;
    site.send(with_values(&[]))
        .await
        .fails(428, "Fencepost-Sequencer");
    let good = grant(33).to_string();
    let (listed, padded) = (format!("{good},{good}"), format!("{good:1025}"));
    let cases: [(&[&[u8]], _); 7] = [
        (&[b""], "it is empty"),
        (&[b"33"], "bare token"),
        (&[b"\xff"], "malformed"),
        (&[b"fp2.x"], "upgrade"),
        (&[good.as_bytes(), good.as_bytes()], "more than one"),
        (&[listed.as_bytes()], "more than one"),
        (&[padded.as_bytes()], "the limit is 1024"),
    ];
    for (values, words) in cases {
        site.send(with_values(values)).await.fails(400, words);
    }
    assert_eq!((site.journal().len(), site.fence.mark()), (0, None));
}

#[tokio::test]
async fn any_request_with_a_newer_sequencer_enters() {
    let site = Site::new(LONG).await;
    site.ask(33, "PUT /quick/a").await.passes();
    site.ask(34, "GET /quick/b").await.passes();
    site.ask(33, "GET /quick/c")
        .await
        .fails(412, "token 34 entered");
    assert_eq!(site.journal(), ["a", "b"]);
}

#[tokio::test]
async fn another_lock_is_refused_before_there_is_a_mark() {
    let site = Site::new(LONG).await;
    let other = Grant {
        lock: "other",
        ..USUAL
    }
    .with(33);
    site.send(request(&other, "PUT /quick/a", Body::empty()))
        .await
        .fails(412, LOCK);
    assert_eq!(site.fence.mark(), None);
}

#[tokio::test]
async fn reading_the_fence_never_moves_the_mark() {
    let site = Site::new(LONG).await;
    site.ask(i64::MAX - 1, "POST /.fencepost/enter")
        .await
        .passes();
    let shown = site.ask(i64::MAX, "GET /.fencepost/mark").await.passes();
    assert_eq!(
        (&shown["lock"], &shown["token"]),
        (&json!(LOCK), &json!("9223372036854775806"))
    );
    for line in [
        "GET /.fencepost/enter",
        "GET /.fencepost/reset",
        "PUT /.fencepost/mark",
    ] {
        site.ask(i64::MAX, line).await.fails(405, "takes only");
    }
    for line in ["GET /.fencepost", "POST /.fencepost/other"] {
        site.ask(i64::MAX, line).await.fails(404, "no such path");
    }
    assert_eq!(site.token(), Some(i64::MAX - 1));
}

#[tokio::test]
async fn a_bad_reset_changes_nothing() {
    let site = Site::new(LONG).await;
    site.ask(33, "POST /.fencepost/enter").await.passes();
    let (issuer, json) = (grant(33).issuer().to_string(), "application/json");
    for (media_type, body, status, words) in [
        (
            "text/plain",
            json!({ "issuer": issuer }),
            400,
            "application/json",
        ),
        (json, json!({ "issuer": "1" }), 400, "malformed"),
        (
            json,
            json!({ "issuer": issuer, "token": 1 }),
            400,
            "malformed",
        ),
        (
            json,
            json!({ "issuer": "0".repeat(5000) }),
            400,
            "4096 bytes",
        ),
        (
            json,
            json!({ "issuer": issuer, "lock": "other" }),
            412,
            LOCK,
        ),
    ] {
        site.send(reset(media_type, body.to_string()))
            .await
            .fails(status, words);
    }
    assert_eq!(site.token(), Some(33));
}

#[tokio::test]
async fn after_a_reset_a_lower_token_still_waits_for_running_requests() {
    let site = Site::new(LONG).await;
    let _old = site.start(33, "PUT /slow/a");
    site.sees("a begins").await;
    let order = json!({ "issuer": grant(33).issuer().to_string() });
    site.send(reset("application/json", order.to_string()))
        .await
        .passes();
    let new = site.start_waiting(1, "PUT /quick/b").await;
    site.release();
    answer(new).await.passes();
    assert_eq!(site.journal(), ["a begins", "a ends", "b"]);
}

#[tokio::test]
async fn scratch_resources_are_fenced_apart_and_limited() {
    let site = Site::new(LONG).await;
    let put = |token, text: &'static str| {
        let holder = Grant {
            lock: "d0",
            ..USUAL
        }
        .with(token);
        site.send(request(
            &holder,
            "PUT /.fencepost/drill/d0/fenced",
            text.into(),
        ))
    };
    put(34, "new").await.fails(404, "is gone");
    for number in 0..16 {
        site.ask(1, &format!("POST /.fencepost/drill/d{number}"))
            .await
            .passes();
    }
    site.ask(1, "POST /.fencepost/drill/more")
        .await
        .fails(503, "limit");
    put(34, "new").await.passes();
    put(33, "old").await.fails(412, "is stale");
    assert_eq!(
        site.ask(1, "GET /.fencepost/drill/d0").await.passes()["text"],
        "new"
    );
    site.ask(1, "DELETE /.fencepost/drill/d0").await.passes();
    site.ask(1, "POST /.fencepost/drill/more").await.passes();
    assert_eq!((site.journal().len(), site.fence.mark()), (0, None));
}

#[tokio::test]
async fn a_bound_past_the_limit_is_refused() {
    let fence = Site::new(LONG).await.fence;
    fails(fence.bound(LONG * 2), ErrorKind::InvalidInput, "one hour");
}
