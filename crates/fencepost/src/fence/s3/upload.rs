//! Multipart uploads. An upload shows nothing until it is completed, and it completes only once.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, IF_MATCH, IF_NONE_MATCH};
use http::{HeaderName, Method};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::object::{Head, Object, WRITE_ID, WRITE_RIGHTS};
use crate::client::s3::{Call, code};
use crate::id::Id;
use crate::{Error, ErrorKind, Result};

/// S3's own limit.
const MOST_PARTS: usize = 10_000;

pub(super) type Content<'a> = &'a mut (dyn AsyncRead + Send + Unpin);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Upload {
    /// The server's.
    id: String,
    /// Ours, which the object carries in its metadata.
    pub(super) write_id: String,
    /// The ETag of each part.
    parts: Vec<String>,
    /// The ETag of the object that it replaces, as of the commit.
    pub(super) replaces: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Begun {
    upload_id: String,
}

/// Parts grow, so that small objects take little memory and 10,000 parts hold 490 GiB.
pub(super) fn part_size(index: usize) -> usize {
    (8 << 20) << (index / 1000).min(3)
}

pub(super) async fn read_part(content: Content<'_>, index: usize) -> Result<Bytes> {
    let mut part = Vec::with_capacity(part_size(index));
    let read = content
        .take(part_size(index) as u64)
        .read_to_end(&mut part)
        .await;
    read.map_err(|error| {
        Error::new(
            ErrorKind::Io,
            format_args!("cannot read the content: {error}"),
        )
        .hint("nothing was written")
    })?;
    Ok(part.into())
}

impl Object {
    pub(super) async fn begin(&self, content_type: &str) -> Result<Upload> {
        let write_id = Id::random().to_string();
        let headers = &[
            (HeaderName::from_static(WRITE_ID), &*write_id),
            (CONTENT_TYPE, content_type),
        ];
        let call = Call {
            method: Method::POST,
            key: self.key(),
            query: &[("uploads", "")],
            headers,
            ..Call::default()
        };
        let Begun { upload_id } = self.bucket.parse(&self.send(call).await?.0, WRITE_RIGHTS)?;
        Ok(Upload {
            id: upload_id,
            write_id,
            parts: Vec::new(),
            replaces: None,
        })
    }

    /// Sends `first`, and then all that `rest` yields. It reads each part while it sends the one before.
    pub(super) async fn send_parts(
        &self,
        upload: &mut Upload,
        first: Bytes,
        rest: Content<'_>,
    ) -> Result<()> {
        let mut body = first;
        loop {
            let (index, number) = (upload.parts.len(), (upload.parts.len() + 1).to_string());
            if index == MOST_PARTS {
                return Err(Error::invalid("the content is larger than 490 GiB")
                    .hint("nothing was written"));
            }
            let is_last = body.len() < part_size(index);
            let query = &[("partNumber", &*number), ("uploadId", &*upload.id)];
            let call = Call {
                method: Method::PUT,
                key: self.key(),
                query,
                body,
                ..Call::default()
            };
            let next = async {
                match is_last {
                    true => Ok(Bytes::new()),
                    false => read_part(&mut *rest, index + 1).await,
                }
            };
            let (reply, next) = tokio::try_join!(self.require(call, WRITE_RIGHTS), next)?;
            upload.parts.push(self.etag(&reply)?);
            if next.is_empty() {
                return Ok(());
            }
            body = next;
        }
    }

    /// Completes a committed upload, unless it is the object already. Returns whether it is the object
    /// now, and that object. If it is not, it was replaced since, or it is dead and never lands.
    pub(super) async fn finish(&self, upload: &Upload) -> Result<(bool, Option<Head>)> {
        let is_ours = |head: &Option<Head>| {
            head.as_ref()
                .is_some_and(|head| head.write_id.as_ref() == Some(&upload.write_id))
        };
        let head = self.head().await?;
        if is_ours(&head) {
            return Ok((true, head));
        }
        let completion = self.complete(upload).await?;
        let head = self.head().await?;
        if completion == Completion::Overtaken && !is_ours(&head) {
            // It cannot be completing, as its condition is false. That could come true again.
            self.abort(upload).await?;
        }
        Ok((completion == Completion::Done || is_ours(&head), head))
    }

    pub(super) async fn complete(&self, upload: &Upload) -> Result<Completion> {
        let parts = (1..).zip(&upload.parts).map(|(number, etag)| {
            let etag = quick_xml::escape::escape(etag);
            format!("<Part><PartNumber>{number}</PartNumber><ETag>{etag}</ETag></Part>")
        });
        let body = format!(
            "<CompleteMultipartUpload>{}</CompleteMultipartUpload>",
            String::from_iter(parts)
        );
        let call = Call {
            method: Method::POST,
            key: self.key(),
            query: &[("uploadId", &upload.id)],
            headers: &[upload
                .replaces
                .as_deref()
                .map_or((IF_NONE_MATCH, "*"), |etag| (IF_MATCH, etag))],
            body: body.into(),
        };
        let (reply, _) = self.send(call).await?;
        match code(&reply).as_str() {
            // A connection that breaks after the status leaves an empty body.
            "" if reply.status() == 200 && reply.body().windows(5).any(|tag| tag == b"ETag>") => {
                Ok(Completion::Done)
            }
            "NoSuchUpload" | "InvalidPart" => Ok(Completion::Gone),
            "PreconditionFailed" | "NoSuchKey" => Ok(Completion::Overtaken),
            _ => Err(self.bucket.refusal(&reply, WRITE_RIGHTS)),
        }
    }

    /// Only for an upload that no one can be completing. Some servers lose the object otherwise.
    pub(super) async fn abort(&self, upload: &Upload) -> Result<()> {
        let call = Call {
            method: Method::DELETE,
            key: self.key(),
            query: &[("uploadId", &upload.id)],
            ..Call::default()
        };
        let (reply, _) = self.send(call).await?;
        match reply.status().is_success() || reply.status() == 404 {
            true => Ok(()),
            false => Err(self
                .bucket
                .refusal(&reply, "s3:AbortMultipartUpload on the object")),
        }
    }
}

#[derive(PartialEq)]
pub(super) enum Completion {
    Done,
    /// Someone has completed it, or the server has ended it.
    Gone,
    /// The object is no longer the one that it was to replace.
    Overtaken,
}
