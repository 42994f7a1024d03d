//! The suite on the HTTP fence, around an axum router.

use std::cell::RefCell;
use std::sync::{Arc, Mutex};
use std::{fmt, fs};

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::Request;
use axum::routing::put;
use fencepost::fence::{HttpFence, Mark};
use fencepost::{ErrorKind, Issuer, Sequencer};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::oneshot;
use tower::{Layer, ServiceExt};

use crate::grants::{Fault, LOCK};
use crate::suite::Resource;

suite!(where writes enter, Service);

struct Service {
    folder: TempDir,
    /// `None` while the service is down. The next request starts it.
    fence: RefCell<Option<HttpFence>>,
    number: Arc<Mutex<Option<i64>>>,
}

#[derive(Debug)]
struct Failure(ErrorKind, String);

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.1)
    }
}

impl Fault for Failure {
    fn kind(&self) -> ErrorKind {
        self.0
    }
}

impl Service {
    async fn fence(&self) -> Result<HttpFence, Failure> {
        if let Some(fence) = self.fence.borrow().clone() {
            return Ok(fence);
        }
        let opened = HttpFence::open(LOCK, self.folder.path().join("state")).await;
        let fence = opened.map_err(|error| Failure(error.kind(), error.to_string()))?;
        self.fence.replace(Some(fence.clone()));
        Ok(fence)
    }

    async fn send(&self, request: Request<Body>) -> Result<(), Failure> {
        send(self.fence().await?, self.number.clone(), request).await
    }
}

async fn send(
    fence: HttpFence,
    number: Arc<Mutex<Option<i64>>>,
    request: Request<Body>,
) -> Result<(), Failure> {
    let store = async move |text: String| *number.lock().unwrap() = Some(text.parse().unwrap());
    let service = fence.layer(Router::new().route("/number", put(store)));
    let (head, body) = service.oneshot(request).await.unwrap().into_parts();
    if head.status.is_success() {
        return Ok(());
    }
    let body = to_bytes(Body::new(body), usize::MAX).await.unwrap();
    let problem: Value = serde_json::from_slice(&body).unwrap_or_default();
    let kind = match (head.status.as_u16(), problem["type"].as_str()) {
        (412, Some("urn:fencepost:stale")) => ErrorKind::Stale,
        (412, Some("urn:fencepost:refused")) => ErrorKind::Refused,
        _ => return Err(Failure(ErrorKind::Io, format!("{head:?} {body:?}"))),
    };
    Err(Failure(
        kind,
        problem["detail"].as_str().unwrap().to_owned(),
    ))
}

fn request(method: &str, path: &str, grant: &Sequencer, body: Body) -> Request<Body> {
    let request = Request::builder().method(method).uri(path);
    request
        .header("Fencepost-Sequencer", grant.to_string())
        .body(body)
        .unwrap()
}

impl Resource for Service {
    type Error = Failure;

    const WRITES_ENTER: bool = true;

    async fn create() -> Self {
        let service = Self {
            folder: TempDir::new().unwrap(),
            fence: RefCell::default(),
            number: Arc::default(),
        };
        service.fence().await.unwrap();
        service
    }

    async fn enter(&self, grant: &Sequencer) -> Result<(), Failure> {
        self.send(request("POST", "/.fencepost/enter", grant, Body::empty()))
            .await
    }

    async fn write(&self, grant: &Sequencer, number: i64) -> Result<(), Failure> {
        self.send(request("PUT", "/number", grant, number.to_string().into()))
            .await
    }

    async fn start_write(&self, grant: &Sequencer, number: i64) -> impl Future<Output = bool> {
        let ((reading, is_read), (resume, resumed)) = (oneshot::channel(), oneshot::channel());
        let body = Body::from_stream(futures_util::stream::once(async move {
            reading.send(()).unwrap();
            resumed.await.map(|()| number.to_string())
        }));
        let (fence, stored) = (self.fence().await.unwrap(), self.number.clone());
        let writing = tokio::spawn(send(fence, stored, request("PUT", "/number", grant, body)));
        is_read.await.unwrap();
        async move {
            // The body is gone if it was cut off.
            let _ = resume.send(());
            writing.await.unwrap().is_ok()
        }
    }

    async fn read(&self) -> Option<i64> {
        *self.number.lock().unwrap()
    }

    async fn mark(&self) -> Result<Option<Mark>, Failure> {
        Ok(self.fence().await?.mark())
    }

    /// A fence with a damaged state does not start, so this first does what its error advises.
    async fn reset(&self, issuer: Issuer, lock: Option<&str>) -> Result<(), Failure> {
        if self.fence().await.is_err() {
            for name in ["state", "state.lock"] {
                fs::remove_file(self.folder.path().join(name)).unwrap();
            }
        }
        let order = json!({ "issuer": issuer.to_string(), "lock": lock }).to_string();
        let request = Request::post("/.fencepost/reset").header("Content-Type", "application/json");
        self.send(request.body(order.into()).unwrap()).await
    }

    async fn damage_mark(&self) {
        self.fence.take().unwrap().close().await.unwrap();
        fs::write(self.folder.path().join("state"), "").unwrap();
    }

    async fn delete(&self) {
        *self.number.lock().unwrap() = None;
    }
}
