//! The client's side of the HTTP fence: a gate, or a service behind `HttpFence`, reached by URL.
//!
//! The public items here are shared with the `fencepost` command, and are not part of the API.

mod client;
mod connection;
mod url;

use std::time::Duration;

use async_trait::async_trait;
use http::Method;
use serde::Deserialize;
use serde_json::json;

pub use self::client::Gate;
use self::client::TIMEOUT;
pub use self::connection::{Connector, Stream, causes};
pub use self::url::Origin;
use super::traits::{Sealed, SequencerOnly};
use super::{Entered, Fence, Mark};
use crate::id::Id;
use crate::name::Name;
use crate::{Error, ErrorKind, Issuer, Result, Sequencer};

const PROTOCOL: u32 = 1;
/// What a fence may take for an entry beyond its bound, and a second for the network.
const BEYOND_THE_BOUND: Duration = Duration::from_secs(6);

pub(super) fn is_url(text: &str) -> bool {
    let scheme = text
        .split_once(':')
        .map(|(scheme, _)| scheme.to_ascii_lowercase());
    matches!(scheme.as_deref(), Some("http" | "https"))
}

pub(super) fn open(url: &str) -> Result<Box<dyn Fence>> {
    Ok(Box::new(Gate::new(url)?))
}

/// The answer to `GET /.fencepost/mark`.
#[derive(Deserialize)]
struct Status {
    lock: String,
    /// `None` if there is no mark.
    issuer: Option<String>,
    token: Option<String>,
    bound_ms: u32,
}

impl Status {
    fn mark(&self, issuer: &str) -> Option<Mark> {
        let grant = match &self.token {
            // A gate does not tell the grant's id.
            Some(token) => Some((token.parse().ok()?, Id::from_bytes([0; 16]))),
            None => None,
        };
        Some(Mark {
            name: Name::new(&self.lock).ok()?,
            issuer: Issuer(Id::parse(issuer)?),
            grant,
        })
    }
}

impl Gate {
    /// Every change asks this first, so that nothing is posted to a server that is not a gate.
    async fn status(&self) -> Result<Status> {
        let answer = self.request(Method::GET, "mark", None, "").await?;
        match answer["fencepost"].as_u64() {
            Some(protocol) if protocol > PROTOCOL.into() => {
                let cause = format!("{self} speaks protocol {protocol}, newer than {PROTOCOL}");
                Err(Error::new(ErrorKind::Unfit, cause).hint("upgrade Fencepost here"))
            }
            protocol => {
                let status = protocol.and_then(|_| Status::deserialize(answer).ok());
                status.ok_or_else(|| self.not_a_gate("its answer is not a gate's"))
            }
        }
    }
}

impl Sealed for Gate {}

#[async_trait]
impl Fence for Gate {
    fn kind(&self) -> &'static str {
        "http"
    }

    async fn probe(&self) -> Result<()> {
        self.status().await.map(drop)
    }

    async fn enter(&self, sequencer: &Sequencer) -> Result<Box<dyn Entered>> {
        let bound = Duration::from_millis(self.status().await?.bound_ms.into());
        let limit = TIMEOUT.max(bound + BEYOND_THE_BOUND);
        self.request_within(limit, Method::POST, "enter", Some(sequencer), "")
            .await?;
        Ok(Box::new(SequencerOnly(sequencer.clone())))
    }

    async fn marks(&self) -> Result<Vec<Mark>> {
        let status = self.status().await?;
        let malformed = || self.not_a_gate("its mark is malformed");
        let mark = |issuer: &String| status.mark(issuer).ok_or_else(malformed);
        status.issuer.iter().map(mark).collect()
    }

    async fn reset(&self, issuer: Issuer, lock: Option<&str>) -> Result<()> {
        self.status().await?;
        let body = json!({ "issuer": issuer.to_string(), "lock": lock }).to_string();
        self.request(Method::POST, "reset", None, &body)
            .await
            .map(drop)
    }

    /// A gate has its lock before it has a mark.
    async fn find_owner<'a>(&self, sequencers: &'a [Sequencer]) -> Result<Option<&'a Sequencer>> {
        let Status { lock, issuer, .. } = self.status().await?;
        Ok(sequencers.iter().rfind(|held| {
            held.lock() == lock
                && issuer
                    .as_ref()
                    .is_none_or(|own| *own == held.issuer().to_string())
        }))
    }
}
