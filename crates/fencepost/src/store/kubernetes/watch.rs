//! Waiting for one Lease to change.

use fencepost_core::document::{Key, Version};
use http::Response;
use http_body_util::BodyExt;
use serde::Deserialize;

use super::Kubernetes;
use super::lease::{self, Lease};
use crate::client::connection_error;
use crate::{Error, ErrorKind, Result};

/// After this the server ends a watch, so that a connection that has died is replaced.
const SECONDS: u32 = 60;

#[derive(Deserialize)]
struct Event {
    r#type: String,
    object: Lease,
}

impl Kubernetes {
    pub(super) async fn until_changed(&self, key: &Key, seen: &Version) -> Result<()> {
        let path = format!(
            "{}?watch=true&timeoutSeconds={SECONDS}&fieldSelector=metadata.name%3D{}",
            self.leases,
            lease::name(key)
        );
        let (_, version) = lease::split(seen);
        let since_seen = format!("{path}&resourceVersion={version}");
        // If the server's history does not go back that far, the second starts at the present.
        if self.follow(&since_seen, seen).await? || self.follow(&path, seen).await? {
            return Ok(());
        }
        let cause = format!("{self} ended a watch with an error");
        Err(Error::new(ErrorKind::Unreachable, cause))
    }

    /// Returns at a change or at the end of the watch, and false if that was an error.
    async fn follow(&self, path: &str, seen: &Version) -> Result<bool> {
        let (head, mut body) = self.api.stream(path).await?.into_parts();
        let mut unread = Vec::new();
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| connection_error(self, &error))?;
            unread.extend_from_slice(&frame.into_data().unwrap_or_default());
            while head.status.is_success()
                && let Some(end) = unread.iter().position(|&byte| byte == b'\n')
            {
                match serde_json::from_slice::<Event>(&unread[..end]) {
                    Ok(event) if event.r#type == "ERROR" => return Ok(false),
                    Ok(event) if event.r#type == "ADDED" && event.object.version() == *seen => {}
                    Ok(_) => return Ok(true),
                    Err(_) => return Ok(false),
                }
                unread.drain(..=end);
            }
        }
        match head.status.is_success() {
            true => Ok(true),
            false => Err(self
                .api
                .refusal(&Response::from_parts(head, unread.into()))
                .await),
        }
    }
}
