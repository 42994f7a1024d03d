//! A document as a Lease object.
//!
//! The body is an annotation. The spec has only what `kubectl get leases` shows, and no duration,
//! so no other program takes the object for one of its own that has run out.

use std::collections::HashMap;
use std::time::SystemTime;

use fencepost_core::document::{Content, Document, Key, Times, Version};
use serde::Deserialize;
use serde_json::{Value, json};

pub(super) const MANAGER: &str = "fencepost";
pub(super) const GROUP: &str = "fencepost/group";
const BODY: &str = "fencepost/document";
const LOCK: &str = "fencepost/lock";
const NAME_PREFIX: &str = "fencepost-";

#[derive(Deserialize)]
pub(super) struct Lease {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: String,
    resource_version: String,
    labels: HashMap<String, String>,
    annotations: HashMap<String, String>,
    managed_fields: Vec<Change>,
}

/// The server stamps the last change by each program.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Change {
    manager: String,
    time: String,
}

pub(super) fn name(key: &Key) -> String {
    format!("{NAME_PREFIX}{key}")
}

pub(super) fn time(text: &str) -> Option<SystemTime> {
    text.parse::<jiff::Timestamp>().ok()?.try_into().ok()
}

/// The uid and the resource version. Without the first, an update would create a missing Lease.
pub(super) fn split(version: &Version) -> (&str, &str) {
    version.0.split_once('/').unwrap_or_default()
}

pub(super) fn object(key: &Key, content: Content<'_>, expected: Option<&Version>) -> Value {
    let mut metadata = json!({
        "name": name(key),
        "labels": { "app.kubernetes.io/managed-by": MANAGER, GROUP: key.group() },
        "annotations": { BODY: content.body },
    });
    if let Some(lock) = content.lock {
        metadata["annotations"][LOCK] = lock.into();
    }
    if let Some((uid, version)) = expected.map(split) {
        metadata["uid"] = uid.into();
        metadata["resourceVersion"] = version.into();
    }
    let holder = content.holder.map(|holder| match content.lock {
        Some(lock) => format!("{holder} holds {lock}"),
        None => holder.to_owned(),
    });
    json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": metadata,
        "spec": { "holderIdentity": holder },
    })
}

impl Lease {
    pub(super) fn version(&self) -> Version {
        Version(format!(
            "{}/{}",
            self.metadata.uid, self.metadata.resource_version
        ))
    }

    /// `None` if the Lease is not ours. `now` is the server's clock when it sent it.
    pub(super) fn document(mut self, now: Option<SystemTime>) -> Option<(Key, Document)> {
        let key = Key::parse(self.metadata.name.strip_prefix(NAME_PREFIX)?)?;
        self.metadata
            .labels
            .get(GROUP)
            .filter(|group| *group == key.group())?;
        let changes = self.metadata.managed_fields.iter();
        let ours = changes.filter(|change| change.manager == MANAGER);
        let written = ours.filter_map(|change| time(&change.time)).max();
        let document = Document {
            version: self.version(),
            body: self.metadata.annotations.remove(BODY)?,
            times: written
                .zip(now)
                .map(|(written, read)| Times { written, read }),
        };
        Some((key, document))
    }
}
