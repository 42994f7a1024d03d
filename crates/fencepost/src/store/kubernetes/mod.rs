//! The Kubernetes store: each document is a Lease object in one namespace.

mod connection;
mod diagnose;
mod kubeconfig;
mod lease;
mod login;
mod url;
mod watch;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fencepost_core::document::{Content, Document, DocumentStore, Key, Page, Properties, Version};
use http::header::DATE;
use http::{Method, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::json;

use self::connection::{Api, is_missing_lease};
use self::lease::{GROUP, Lease, MANAGER};
use super::Backend;
use crate::client::https::date;
use crate::document::backend;
use crate::{Error, ErrorKind, Finding, Result};

/// All annotations together may have 256 KiB.
const SIZE_LIMIT: usize = 250 << 10;
const PAGE: usize = 200;

/// Returns the store, with a URL that names its namespace and context.
pub(super) fn from_url(url: &str) -> Result<(Arc<dyn Backend>, String)> {
    let (context, url) = url::resolve(url)?;
    let leases = format!(
        "/apis/coordination.k8s.io/v1/namespaces/{}/leases",
        context.namespace
    );
    let api = Api::new(context)?;
    Ok((backend(Kubernetes { api, leases }), url))
}

struct Kubernetes {
    api: Api,
    /// The path of the namespace's Leases.
    leases: String,
}

#[derive(Deserialize)]
struct List {
    items: Vec<Lease>,
    metadata: ListMetadata,
}

#[derive(Deserialize)]
struct ListMetadata {
    r#continue: Option<String>,
}

impl Kubernetes {
    fn path(&self, key: &Key) -> String {
        format!("{}/{}", self.leases, lease::name(key))
    }
}

#[async_trait]
impl DocumentStore for Kubernetes {
    fn properties(&self) -> Properties {
        let mut properties = Properties::new(SIZE_LIMIT);
        properties.clock_resolution = Duration::from_secs(1);
        properties.conditional_delete = true;
        properties.watch = true;
        properties.longest_poll = Duration::from_secs(1);
        properties
    }

    async fn get(&self, key: &Key) -> Result<Option<Document>> {
        let reply = self.api.send(Method::GET, &self.path(key), None).await?;
        if is_missing_lease(&reply) {
            return Ok(None);
        }
        let found: Lease = self.api.parse(&reply).await?;
        let (_, document) = found.document(date(reply.headers(), DATE)).ok_or_else(|| {
            let cause = format!(
                "{self} has a Lease {} that is not Fencepost's",
                lease::name(key)
            );
            Error::new(ErrorKind::Unfit, cause).hint("it was left as it is; use another namespace")
        })?;
        Ok(Some(document))
    }

    async fn put(
        &self,
        key: &Key,
        content: Content<'_>,
        expected: Option<&Version>,
    ) -> Result<Option<Version>> {
        let (method, path) = match expected {
            Some(_) => (Method::PUT, self.path(key)),
            None => (Method::POST, self.leases.clone()),
        };
        let path = format!("{path}?fieldManager={MANAGER}");
        let object = lease::object(key, content, expected);
        let reply = self.api.send(method, &path, Some(object)).await?;
        if reply.status() == StatusCode::CONFLICT || is_missing_lease(&reply) {
            return Ok(None);
        }
        Ok(Some(self.api.parse::<Lease>(&reply).await?.version()))
    }

    async fn delete(&self, key: &Key, expected: &Version) -> Result<()> {
        let (uid, version) = lease::split(expected);
        let options = json!({ "preconditions": { "uid": uid, "resourceVersion": version } });
        let reply = self
            .api
            .send(Method::DELETE, &self.path(key), Some(options))
            .await?;
        match reply.status().as_u16() {
            200 | 202 | 404 | 409 => Ok(()),
            _ => Err(self.api.refusal(&reply).await),
        }
    }

    async fn scan(&self, group: &str, cursor: Option<&str>) -> Result<Page> {
        let mut path = format!(
            "{}?limit={PAGE}&labelSelector={GROUP}%3D{group}",
            self.leases
        );
        if let Some(cursor) = cursor {
            path += &format!(
                "&continue={}",
                utf8_percent_encode(cursor, NON_ALPHANUMERIC)
            );
        }
        let reply = self.api.send(Method::GET, &path, None).await?;
        let list: List = self.api.parse(&reply).await?;
        let now = date(reply.headers(), DATE);
        let ours = list.items.into_iter().filter_map(|item| item.document(now));
        // A later page shows the Leases as they were at the first, so those are read again.
        let listed =
            |(key, document): (Key, Document)| (key, Some(document).filter(|_| cursor.is_none()));
        Ok(Page {
            documents: ours.map(listed).collect(),
            next: list.metadata.r#continue.filter(|next| !next.is_empty()),
        })
    }

    async fn watch(&self, key: &Key, seen: &Version) -> Result<()> {
        self.until_changed(key, seen).await
    }

    async fn diagnose(&self) -> Result<Vec<Finding>> {
        diagnose::findings(&self.api).await
    }

    fn forget_connections(&self) {
        self.api.close_connections();
    }
}

impl fmt::Display for Kubernetes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.api.fmt(f)
    }
}
