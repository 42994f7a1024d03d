//! The S3 store: each document is an object, replaced with `If-Match`.

mod diagnose;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use fencepost_core::document::{
    Content, Document, DocumentStore, Key, Page, Properties, TOMBSTONE_SIZE, Times, Version,
};
use http::header::{CONTENT_TYPE, DATE, ETAG, IF_MATCH, IF_NONE_MATCH, LAST_MODIFIED};
use http::{Method, Response};
use serde::Deserialize;

use super::{Backend, damaged};
use crate::client::https::{date, header};
use crate::client::s3::{Bucket, Call, code};
use crate::document::backend;
use crate::{Error, ErrorKind, Finding, Result};

/// Without the second, AWS denies the read of a missing object.
const READ_RIGHTS: &str = "s3:GetObject on the prefix, and s3:ListBucket on the bucket";

/// Returns the store, with a URL that names its endpoint and region.
pub(super) fn from_url(url: &str) -> Result<(Arc<dyn Backend>, String)> {
    let bucket = Bucket::new(url)?;
    let url = bucket.location.full_url.clone();
    // A folder of its own, so that no other object is ever taken for a document.
    let folder = match bucket.location.path.as_str() {
        "" => "fencepost/".to_owned(),
        path => format!("{path}/fencepost/"),
    };
    Ok((backend(S3 { bucket, folder }), url))
}

struct S3 {
    bucket: Bucket,
    folder: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listing {
    #[serde(default)]
    contents: Vec<Listed>,
    is_truncated: bool,
    next_continuation_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listed {
    key: String,
    size: usize,
}

impl S3 {
    async fn send(&self, key: &Key, call: Call<'_>) -> Result<Response<Bytes>> {
        let key = format!("{}{key}", self.folder);
        self.bucket.send(Call { key: &key, ..call }).await
    }

    /// Behind an endpoint that has the bucket in it, objects work and listings do not. Without this
    /// check that would be a second store, whose locks exclude none of the first.
    async fn require_listing(&self) -> Result<()> {
        self.scan("meta", None).await.map(drop)
    }

    fn version(&self, reply: &Response<Bytes>) -> Result<Version> {
        let tag = header(reply.headers(), ETAG).ok_or_else(|| self.bucket.not_s3("has no ETag"))?;
        Ok(Version(tag.to_owned()))
    }
}

#[async_trait]
impl DocumentStore for S3 {
    fn properties(&self) -> Properties {
        let mut properties = Properties::new(1 << 20);
        properties.clock_resolution = Duration::from_secs(1);
        properties.probe_conditions = true;
        // Each read is billed.
        properties.shortest_poll = Duration::from_millis(25);
        properties.longest_poll = Duration::from_secs(1);
        properties
    }

    async fn get(&self, key: &Key) -> Result<Option<Document>> {
        let reply = self.send(key, Call::default()).await?;
        match reply.status().as_u16() {
            200 => {}
            404 if code(&reply) == "NoSuchKey" => return Ok(None),
            _ => return Err(self.bucket.refusal(&reply, READ_RIGHTS)),
        }
        let body = String::from_utf8(reply.body().to_vec());
        let times = date(reply.headers(), LAST_MODIFIED).zip(date(reply.headers(), DATE));
        Ok(Some(Document {
            version: self.version(&reply)?,
            body: body.map_err(|_| damaged(self, format_args!("{key} is not text")))?,
            times: times.map(|(written, read)| Times { written, read }),
        }))
    }

    async fn put(
        &self,
        key: &Key,
        content: Content<'_>,
        expected: Option<&Version>,
    ) -> Result<Option<Version>> {
        if expected.is_none() && key.group() == "meta" {
            self.require_listing().await?;
        }
        let condition = expected.map_or((IF_NONE_MATCH, "*"), |tag| (IF_MATCH, tag.0.as_str()));
        let headers = [condition, (CONTENT_TYPE, "application/json")];
        let call = Call {
            method: Method::PUT,
            headers: &headers,
            body: Bytes::copy_from_slice(content.body.as_bytes()),
            ..Call::default()
        };
        let reply = self.send(key, call).await?;
        match reply.status().as_u16() {
            200 => self.version(&reply).map(Some),
            409 | 412 => Ok(None),
            404 if code(&reply) == "NoSuchKey" => Ok(None),
            _ => Err(self
                .bucket
                .refusal(&reply, "s3:PutObject and s3:GetObject on the prefix")),
        }
    }

    /// Without a condition, which too many servers ignore.
    async fn delete(&self, key: &Key, _: &Version) -> Result<()> {
        let call = Call {
            method: Method::DELETE,
            ..Call::default()
        };
        let reply = self.send(key, call).await?;
        match reply.status().is_success() || code(&reply) == "NoSuchKey" {
            true => Ok(()),
            false => Err(self.bucket.refusal(&reply, "s3:DeleteObject on the prefix")),
        }
    }

    async fn scan(&self, group: &str, cursor: Option<&str>) -> Result<Page> {
        let prefix = format!("{}{group}-", self.folder);
        let mut query = vec![("list-type", "2"), ("prefix", prefix.as_str())];
        query.extend(cursor.map(|cursor| ("continuation-token", cursor)));
        let call = Call {
            query: &query,
            ..Call::default()
        };
        let reply = self.bucket.send(call).await?;
        if reply.status() == 404 && code(&reply) == "NoSuchKey" {
            let cause =
                format!("{self} cannot be listed: the server takes the bucket for an object");
            return Err(Error::new(ErrorKind::Unfit, cause)
                .hint("leave the bucket's name out of the endpoint"));
        }
        let listing: Listing = self.bucket.parse(&reply, "s3:ListBucket on the bucket")?;
        let next = listing
            .next_continuation_token
            .filter(|_| listing.is_truncated);
        if listing.is_truncated && next.is_none() {
            return Err(self.bucket.not_s3("does not say where its list goes on"));
        }
        let key = |listed: &Listed| Key::parse(listed.key.strip_prefix(&self.folder)?);
        let keys = listing
            .contents
            .iter()
            .filter(|listed| listed.size > TOMBSTONE_SIZE)
            .filter_map(key);
        Ok(Page {
            documents: keys.map(|key| (key, None)).collect(),
            next,
        })
    }

    async fn diagnose(&self) -> Result<Vec<Finding>> {
        self.require_listing().await?;
        Ok(vec![self.versioning().await?, self.lifecycle().await?])
    }

    fn forget_connections(&self) {
        self.bucket.close_connections();
    }
}

impl fmt::Display for S3 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.bucket.fmt(f)
    }
}
