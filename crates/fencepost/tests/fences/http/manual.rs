//! The layer as docs/fences/http.md shows it.

use axum::Router;
use axum::body::Body;
use axum::routing::put;
use fencepost::fence::HttpFence;
use tower::ServiceExt;

use crate::grants::{Grant, USUAL};
use crate::http::site::{Answer, request};

async fn ask(app: &Router, lock: &'static str, token: i64, line: &str) -> Answer {
    let request = request(&Grant { lock, ..USUAL }.with(token), line, Body::empty());
    Answer::of(app.clone().oneshot(request).await.unwrap()).await
}

#[tokio::test]
async fn the_example_works_and_nests_beside_another_lock() -> fencepost::Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let state_path = folder.path().join("cert");
    let routes = Router::new().route("/file", put(async || ()));
    let other = routes.clone();
    let other = other.layer(HttpFence::open("key", folder.path().join("key")).await?);

    let fence = HttpFence::open("cert", state_path).await?;
    let app = routes.layer(fence);

    let manual = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/fences/http.md");
    let manual = std::fs::read_to_string(manual).unwrap();
    let example = manual
        .split("```")
        .find_map(|block| block.strip_prefix("rust\n"));
    for line in example.unwrap().lines() {
        assert!(include_str!("manual.rs").contains(line), "{line}");
    }
    let both = Router::new()
        .nest_service("/cert", app)
        .nest_service("/key", other);
    ask(&both, "cert", 34, "POST /cert/.fencepost/enter")
        .await
        .passes();
    ask(&both, "cert", 33, "PUT /cert/file")
        .await
        .fails(412, "is stale");
    ask(&both, "key", 1, "PUT /key/file").await.passes();
    Ok(())
}
