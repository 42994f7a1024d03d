//! A fenced service that keeps a journal, and that a test can hold up.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{Path as Segment, State};
use axum::http::{Request, Response, StatusCode};
use axum::routing::any;
use fencepost::Sequencer;
use fencepost::fence::HttpFence;
use futures_util::stream::{self, StreamExt};
use serde_json::Value;
use tempfile::TempDir;
use testkit::eventually;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tower::ServiceExt;

use crate::grants::{LOCK, grant};

/// No test waits this out.
pub(crate) const LONG: Duration = Duration::from_secs(3600);
pub(crate) const SHORT: Duration = Duration::from_millis(50);
/// How long a test waits to see that something does not happen.
pub(crate) const A_WHILE: Duration = Duration::from_millis(300);

pub(crate) struct Site {
    pub(crate) folder: TempDir,
    pub(crate) fence: HttpFence,
    inside: Arc<Inside>,
}

struct Inside {
    journal: Mutex<Vec<String>>,
    go: Semaphore,
}

impl Inside {
    fn note(&self, event: String) {
        self.journal.lock().unwrap().push(event);
    }

    async fn work(&self, name: &str) {
        self.note(format!("{name} begins"));
        self.go.acquire().await.unwrap().forget();
        self.note(format!("{name} ends"));
    }
}

struct NoteOnDrop(Arc<Inside>, String);

impl Drop for NoteOnDrop {
    fn drop(&mut self) {
        self.0.note(format!("{} is dropped", self.1));
    }
}

async fn handle(
    State(inside): State<Arc<Inside>>,
    Segment((kind, name)): Segment<(String, String)>,
    body: Body,
) -> Body {
    match kind.as_str() {
        "quick" => inside.note(name),
        "slow" => inside.work(&name).await,
        "panic" => panic!("the handler panics, as the test asks"),
        "detached" => drop(tokio::spawn(async move {
            inside.work(&name).await;
            drop(body);
        })),
        "upload" => {
            inside.note(format!("{name} begins"));
            let mut chunks = body.into_data_stream();
            while let Some(Ok(_)) = chunks.next().await {}
            // Polls again, like a service that ignores an error.
            let is_whole = chunks.next().await.is_none();
            inside.note(format!(
                "{name} is {}",
                if is_whole { "whole" } else { "broken" }
            ));
        }
        "streamed" => {
            let rest = async move {
                inside.work(&name).await;
                "done"
            };
            return Body::from_stream(
                stream::iter(["working"])
                    .chain(stream::once(rest))
                    .map(Ok::<_, Infallible>),
            );
        }
        "bulky" => {
            let rest = async move {
                inside.work(&name).await;
                Bytes::new()
            };
            let bulk = stream::repeat(Bytes::from_static(&[0; 65536])).take(512);
            return Body::from_stream(bulk.chain(stream::once(rest)).map(Ok::<_, Infallible>));
        }
        "endless" => {
            let note = NoteOnDrop(inside, name);
            return Body::from_stream(stream::repeat_with(move || {
                let _held = &note;
                Ok::<_, Infallible>(Bytes::from_static(&[0; 65536]))
            }));
        }
        other => panic!("no such route: {other}"),
    }
    Body::empty()
}

impl Site {
    pub(crate) async fn new(bound: Duration) -> Self {
        Self::in_folder(TempDir::new().unwrap(), bound).await
    }

    pub(crate) async fn in_folder(folder: TempDir, bound: Duration) -> Self {
        let fence = open(&folder.path().join("state"))
            .await
            .unwrap()
            .bound(bound)
            .unwrap();
        let inside = Arc::new(Inside {
            journal: Mutex::default(),
            go: Semaphore::new(0),
        });
        Self {
            folder,
            fence,
            inside,
        }
    }

    pub(crate) fn state(&self) -> PathBuf {
        self.folder.path().join("state")
    }

    /// Returns the folder once nothing uses its state.
    pub(crate) async fn stop(self) -> TempDir {
        self.fence.close().await.unwrap();
        self.folder
    }

    /// A folder with the state as a kill would leave it now.
    pub(crate) fn as_if_killed(&self) -> TempDir {
        let folder = TempDir::new().unwrap();
        std::fs::copy(self.state(), folder.path().join("state")).unwrap();
        folder
    }

    pub(crate) fn app(&self) -> Router {
        let routes = Router::new().route("/{kind}/{name}", any(handle));
        routes
            .with_state(self.inside.clone())
            .layer(self.fence.clone())
    }

    pub(crate) async fn send(&self, request: Request<Body>) -> Answer {
        Answer::of(self.app().oneshot(request).await.unwrap()).await
    }

    /// `line` is a method and a path.
    pub(crate) async fn ask(&self, token: i64, line: &str) -> Answer {
        self.send(request(&grant(token), line, Body::empty())).await
    }

    pub(crate) fn start(&self, token: i64, line: &str) -> JoinHandle<Response<Body>> {
        self.start_with(token, line, Body::empty())
    }

    pub(crate) fn start_with(
        &self,
        token: i64,
        line: &str,
        body: Body,
    ) -> JoinHandle<Response<Body>> {
        let response = self.app().oneshot(request(&grant(token), line, body));
        tokio::spawn(async { response.await.unwrap() })
    }

    /// Starts a request, and returns once it has moved the mark and has been kept waiting.
    pub(crate) async fn start_waiting(&self, token: i64, line: &str) -> JoinHandle<Response<Body>> {
        let waiting = self.start(token, line);
        eventually("the mark moves", || async { self.token() == Some(token) }).await;
        tokio::time::sleep(A_WHILE).await;
        assert!(!waiting.is_finished(), "{:?}", self.journal());
        waiting
    }

    pub(crate) fn token(&self) -> Option<i64> {
        Some(self.fence.mark()?.token()?.get())
    }

    /// Lets one request that is held up go on.
    pub(crate) fn release(&self) {
        self.inside.go.add_permits(1);
    }

    pub(crate) fn journal(&self) -> Vec<String> {
        self.inside.journal.lock().unwrap().clone()
    }

    pub(crate) async fn sees(&self, event: &str) {
        eventually(event, || async {
            self.journal().iter().any(|seen| seen == event)
        })
        .await;
    }
}

pub(crate) async fn open(state: &Path) -> fencepost::Result<HttpFence> {
    HttpFence::open(LOCK, state).await
}

pub(crate) fn request(grant: &Sequencer, line: &str, body: Body) -> Request<Body> {
    let (method, path) = line.split_once(' ').unwrap();
    let request = Request::builder().method(method).uri(path);
    request
        .header("Fencepost-Sequencer", grant.to_string())
        .body(body)
        .unwrap()
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: StatusCode,
    media_type: Option<String>,
    pub(crate) json: Value,
}

impl Answer {
    pub(crate) async fn of(response: Response<Body>) -> Self {
        let (head, body) = response.into_parts();
        let body = to_bytes(body, usize::MAX).await.unwrap();
        Self {
            status: head.status,
            media_type: head
                .headers
                .get("content-type")
                .map(|it| it.to_str().unwrap().to_owned()),
            json: serde_json::from_slice(&body).unwrap_or_default(),
        }
    }

    #[track_caller]
    pub(crate) fn passes(self) -> Value {
        assert_eq!(self.status, 200, "{self:?}");
        self.json
    }

    #[track_caller]
    pub(crate) fn fails(self, status: u16, words: &str) -> String {
        assert_eq!(self.status, status, "{self:?}");
        assert_eq!(self.json["status"], status);
        assert_eq!(self.media_type.as_deref(), Some("application/problem+json"));
        let detail = self.json["detail"].as_str().unwrap();
        assert!(detail.contains(words), "no {words:?} in: {detail}");
        detail.to_owned()
    }
}

pub(crate) async fn answer(started: JoinHandle<Response<Body>>) -> Answer {
    Answer::of(started.await.unwrap()).await
}
