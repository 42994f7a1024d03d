//! The scratch resource that a gate keeps in its memory for a drill.

use std::fmt;

use fencepost::fence::Fence;
use fencepost::fence::gate::Gate;
use fencepost::{ErrorKind, Sequencer};
use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::{Error, Result};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Resource {
    /// A gate's URL holds no secret.
    url: String,
    name: String,
}

impl Resource {
    pub(super) fn new(url: &str, name: &str) -> Self {
        let (url, name) = (url.to_owned(), name.to_owned());
        Self { url, name }
    }

    pub(super) async fn reach(&self) -> Result<()> {
        Ok(Gate::new(&self.url)?.probe().await?)
    }

    pub(super) async fn create(&self) -> Result<()> {
        self.call(Method::POST, "", None, "").await.map(drop)
    }

    pub(super) async fn coverage(&self) -> Result<Vec<String>> {
        let gate = Gate::new(&self.url)?;
        let status = gate.request(Method::GET, "mark", None, "").await?;
        let check = match status["checks"] == true {
            true => "and its check with the store",
            false => "which checks with no store",
        };
        let untested = "its real mark, state file and upstream, requests in flight, ways around it";
        Ok(vec![
            format!("Exercised: the gate's fence code, {check}, on a scratch mark"),
            format!("Not exercised: {untested}"),
        ])
    }

    pub(super) async fn enter(&self, sequencer: &Sequencer) -> Result<()> {
        self.call(Method::POST, "/enter", Some(sequencer), "")
            .await
            .map(drop)
    }

    /// With no sequencer, the write goes around the fence.
    pub(super) async fn write(&self, sequencer: Option<&Sequencer>, text: &str) -> Result<()> {
        let action = sequencer.map_or("/unfenced", |_| "/fenced");
        self.call(Method::PUT, action, sequencer, text)
            .await
            .map(drop)
    }

    pub(super) async fn read(&self) -> Result<String> {
        let stored = self.call(Method::GET, "", None, "").await?;
        let missing = || Error::new(ErrorKind::Unfit, format_args!("{self} has no text"));
        stored["text"]
            .as_str()
            .map(String::from)
            .ok_or_else(missing)
    }

    pub(super) async fn remove(&self) -> Result<()> {
        self.call(Method::DELETE, "", None, "").await.map(drop)
    }

    async fn call(
        &self,
        method: Method,
        action: &str,
        sequencer: Option<&Sequencer>,
        body: &str,
    ) -> Result<Value> {
        let (gate, path) = (
            Gate::new(&self.url)?,
            format!("drill/{}{action}", self.name),
        );
        Ok(gate.request(method, &path, sequencer, body).await?)
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "resource {} in the memory of the gate at {}",
            self.name, self.url
        )
    }
}
