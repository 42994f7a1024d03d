//! Small resources in memory, each behind a fence of its own, for `fencepost drill`.
//!
//! They let a drill try this process's fence code and check without touching the mark or the service.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::{Method, Request};
use serde_json::json;
use tokio::time::Instant;

use super::admission::{Admission, Settings};
use super::body::FencedBody;
use super::error::{Problem, success};
use super::routes::{Answer, enter, read_small};
use super::service::pass;
use super::state::Saved;
use crate::name::Name;
use crate::sync::locked;

const MAX_SCRATCHES: usize = 16;
/// After this long without a request, one that a killed drill left behind makes room for others.
const MAX_IDLE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Scratches(Mutex<HashMap<String, Arc<Scratch>>>);

struct Scratch {
    admission: Arc<Admission>,
    text: Mutex<String>,
    last_used: Mutex<Instant>,
}

impl Scratches {
    /// `name` is also the name of the scratch fence's lock.
    pub(super) async fn answer(
        &self,
        name: &str,
        rest: &[&str],
        settings: &Settings,
        request: Request<FencedBody>,
    ) -> Answer {
        match (rest, request.method().clone()) {
            ([], Method::POST) => {
                self.create(name)?;
                Ok(success(&json!({})))
            }
            ([], Method::GET) => Ok(success(&json!({ "text": *locked(&self.find(name)?.text) }))),
            ([], Method::DELETE) => {
                locked(&self.0).remove(name);
                Ok(success(&json!({})))
            }
            (["enter"], Method::POST) => {
                enter(&self.find(name)?.admission, settings, request).await
            }
            (["unfenced"], Method::PUT) => self.find(name)?.store(request).await,
            (["fenced"], Method::PUT) => {
                let scratch = self.find(name)?;
                let admission = scratch.admission.clone();
                pass(&admission, settings, request, |request| {
                    scratch.store(request)
                })
                .await?
            }
            _ => Err(Problem::not_found("a drill has no such request")),
        }
    }

    fn create(&self, name: &str) -> Result<(), Problem> {
        let lock = Name::new(name).map_err(Problem::malformed)?;
        let mut scratches = locked(&self.0);
        scratches.retain(|_, scratch| locked(&scratch.last_used).elapsed() < MAX_IDLE);
        if scratches.len() >= MAX_SCRATCHES {
            let cause = format!("{MAX_SCRATCHES} drills are running here, which is the limit");
            return Err(Problem::unavailable(&cause));
        }
        scratches.entry(name.to_owned()).or_insert_with(|| {
            Arc::new(Scratch {
                admission: Arc::new(Admission::new(lock, None, Saved::default())),
                text: Mutex::default(),
                last_used: Mutex::new(Instant::now()),
            })
        });
        Ok(())
    }

    fn find(&self, name: &str) -> Result<Arc<Scratch>, Problem> {
        let found = locked(&self.0).get(name).cloned();
        let found = found.inspect(|scratch| *locked(&scratch.last_used) = Instant::now());
        found.ok_or_else(|| Problem::not_found("the drill's scratch resource is gone"))
    }
}

impl Scratch {
    async fn store(self: Arc<Self>, request: Request<FencedBody>) -> Answer {
        let bytes = read_small(request.into_body()).await?;
        *locked(&self.text) = String::from_utf8_lossy(&bytes).into_owned();
        Ok(success(&json!({})))
    }
}
