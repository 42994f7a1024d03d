//! The target object, and the requests that the fence sends about it.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use fencepost_core::backend::{RETRY_LIMIT, Retries};
use http::header::{CONTENT_TYPE, ETAG};
use http::{Method, Response};
use http_body_util::BodyExt;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout};

use crate::client::connection_error;
use crate::client::https::header;
use crate::client::s3::{Bucket, Call, code};
use crate::{Error, ErrorKind, Result, Sequencer, telemetry};

/// Without the second, AWS denies the read of a missing object.
pub(super) const READ_RIGHTS: &str =
    "s3:GetObject on the object and its mark, and s3:ListBucket on the bucket";
pub(super) const WRITE_RIGHTS: &str = "s3:PutObject and s3:GetObject on the object and its mark";

/// The metadata that says which write made the object.
pub(super) const WRITE_ID: &str = "x-amz-meta-fencepost-write";

const REPLY_LIMIT: Duration = Duration::from_secs(6);
/// A server may take this long to join the parts of a large object.
const COMPLETION_LIMIT: Duration = Duration::from_secs(120);
/// A link that is slower counts as down.
const LEAST_BYTES_PER_SECOND: usize = 64 << 10;
const STALL_LIMIT: Duration = Duration::from_secs(30);

pub(in crate::fence) struct Object {
    pub(super) bucket: Bucket,
    pub(super) mark_key: String,
}

/// What a HEAD request tells of an object that exists.
pub(super) struct Head {
    pub(super) etag: String,
    pub(super) write_id: Option<String>,
    pub(super) content_type: Option<String>,
}

impl Object {
    pub(in crate::fence) fn new(url: &str) -> Result<Self> {
        let bucket = Bucket::new(url)?;
        let key = &bucket.location.path;
        let (folder, name) = key.split_at(key.rfind('/').map_or(0, |at| at + 1));
        let is_folder = url
            .split('?')
            .next()
            .is_some_and(|path| path.ends_with('/'));
        if name.is_empty() || is_folder || (name.starts_with('.') && name.ends_with(".fencepost")) {
            return Err(
                Error::invalid("an S3 fence protects one object, and this URL names none")
                    .hint("write s3://BUCKET/KEY"),
            );
        }
        let mark_key = format!("{folder}.{name}.fencepost");
        Ok(Self { bucket, mark_key })
    }

    pub(super) fn key(&self) -> &str {
        &self.bucket.location.path
    }

    /// Repeats `call` while the server is down or busy. Also says whether an earlier attempt may
    /// have taken effect.
    pub(super) async fn send(&self, call: Call<'_>) -> Result<(Response<Bytes>, bool)> {
        let is_completion = call.method == Method::POST && !call.body.is_empty();
        let limit = match is_completion {
            true => COMPLETION_LIMIT,
            false => {
                REPLY_LIMIT + Duration::from_secs((call.body.len() / LEAST_BYTES_PER_SECOND) as u64)
            }
        };
        let (mut retries, mut repeated) = (Retries::new(RETRY_LIMIT), false);
        loop {
            let (method, body) = (call.method.clone(), call.body.clone());
            let cause = match timeout(
                limit,
                self.bucket.send(Call {
                    method,
                    body,
                    ..call
                }),
            )
            .await
            {
                Ok(Ok(reply)) => match self.outage(&reply, is_completion) {
                    None => return Ok((reply, repeated)),
                    outage => outage,
                },
                Ok(Err(error)) if error.is_transient() => Some(error),
                Ok(Err(error)) if repeated => return Err(after_silence(error)),
                Ok(Err(error)) => return Err(error),
                Err(_) => None,
            };
            retries.failed(Instant::now(), cause);
            if retries.is_exhausted() {
                return Err(retries.error(self));
            }
            repeated = true;
            sleep(retries.pause()).await;
        }
    }

    fn outage(&self, reply: &Response<Bytes>, is_completion: bool) -> Option<Error> {
        if !reply.status().is_success() {
            return Some(self.bucket.refusal(reply, WRITE_RIGHTS)).filter(Error::is_transient);
        }
        // A completion sends its status first, and may then fail.
        let code = is_completion.then(|| code(reply))?;
        let is_transient = [
            "InternalError",
            "SlowDown",
            "ServiceUnavailable",
            "ConditionalRequestConflict",
        ];
        let cause = || {
            Error::new(
                ErrorKind::Unreachable,
                format_args!("{self} cannot serve now ({code})"),
            )
        };
        is_transient.contains(&code.as_str()).then(cause)
    }

    /// Like [`send`](Self::send), for a call that must succeed.
    pub(super) async fn require(&self, call: Call<'_>, rights: &str) -> Result<Response<Bytes>> {
        let (reply, _) = self.send(call).await?;
        match reply.status().is_success() {
            true => Ok(reply),
            false => Err(self.bucket.refusal(&reply, rights)),
        }
    }

    pub(super) fn etag(&self, reply: &Response<Bytes>) -> Result<String> {
        let etag = header(reply.headers(), ETAG).map(str::to_owned);
        etag.ok_or_else(|| self.bucket.not_s3("has no ETag"))
    }

    pub(super) async fn head(&self) -> Result<Option<Head>> {
        let (method, key) = (Method::HEAD, self.key());
        let (reply, _) = self
            .send(Call {
                method,
                key,
                ..Call::default()
            })
            .await?;
        match reply.status().as_u16() {
            200 => Ok(Some(Head {
                etag: self.etag(&reply)?,
                write_id: header(reply.headers(), WRITE_ID).map(str::to_owned),
                content_type: header(reply.headers(), CONTENT_TYPE).map(str::to_owned),
            })),
            404 => Ok(None),
            _ => Err(self.bucket.refusal(&reply, READ_RIGHTS)),
        }
    }

    /// Says whether the object exists.
    pub(in crate::fence) async fn download(
        &self,
        output: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<bool> {
        let begin = || async {
            let reply = self
                .bucket
                .stream(Call {
                    key: self.key(),
                    ..Call::default()
                })
                .await?;
            let (head, body) = reply.into_parts();
            if head.status == 200 {
                return Ok(Some(body));
            }
            let body = http_body_util::Limited::new(body, 1 << 20).collect().await;
            let reply =
                Response::from_parts(head, body.map(|body| body.to_bytes()).unwrap_or_default());
            match code(&reply).as_str() {
                "NoSuchKey" => Ok(None),
                _ => Err(self.bucket.refusal(&reply, READ_RIGHTS)),
            }
        };
        let Some(mut body) = fencepost_core::backend::with_retries(self, begin).await? else {
            return Ok(false);
        };
        let cut_short = |error: Error| error.hint("only a part of the content was read");
        let stalled = |_| cut_short(fencepost_core::backend::no_answer(self, STALL_LIMIT));
        while let Some(frame) = timeout(STALL_LIMIT, body.frame()).await.map_err(stalled)? {
            let frame = frame.map_err(|error| cut_short(connection_error(self, &error)))?;
            let data = frame.into_data().unwrap_or_default();
            output
                .write_all(&data)
                .await
                .map_err(crate::fence::cannot_copy)?;
        }
        output.flush().await.map_err(crate::fence::cannot_copy)?;
        Ok(true)
    }

    /// Replaces the object with no check at all.
    pub(in crate::fence) async fn put_unfenced(&self, body: Bytes) -> Result<()> {
        let (method, key) = (Method::PUT, self.key());
        self.require(
            Call {
                method,
                key,
                body,
                ..Call::default()
            },
            WRITE_RIGHTS,
        )
        .await
        .map(drop)
    }

    pub(in crate::fence) async fn delete_with_mark(&self) -> Result<()> {
        self.delete(self.key()).await?;
        self.delete(&self.mark_key).await
    }

    pub(super) async fn delete(&self, key: &str) -> Result<()> {
        let call = Call {
            method: Method::DELETE,
            key,
            ..Call::default()
        };
        self.require(call, "s3:DeleteObject").await.map(drop)
    }

    pub(super) fn refused(&self, error: Error, action: &str, sequencer: &Sequencer) -> Error {
        let kind = error.kind();
        let error = error.wrap(kind, format_args!("{action} {self} refused"));
        telemetry::fence_failed("s3", sequencer, &error);
        error
    }

    /// A change that the server never answered may still have been made.
    pub(super) fn unconfirmed(&self, error: Error, change: &str) -> Error {
        match error.kind() {
            ErrorKind::Unreachable => error.wrap(
                ErrorKind::OutcomeUnknown,
                format_args!("{change} {self} was not confirmed"),
            ),
            _ => error,
        }
    }
}

/// The refusal of a repeated request does not say what became of its first attempt.
pub(super) fn after_silence(refusal: Error) -> Error {
    refusal.wrap(
        ErrorKind::Unreachable,
        "a request got no answer, and its repeat failed",
    )
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.bucket.fmt(f)
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
