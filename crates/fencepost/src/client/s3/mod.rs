//! Signed requests to one bucket of S3, or of a server that imitates it.

mod credentials;
mod error;
mod url;

use std::fmt;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderName, Method, Request, Response};
use hyper::body::Incoming;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;

use self::credentials::Signer;
pub(crate) use self::error::code;
pub(crate) use self::url::Location;
use super::connection_error;
use super::https::Pool;
use crate::{Error, ErrorKind, Result};

/// All that a signature escapes.
const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');

/// `Display` names the bucket, the path and the endpoint.
pub(crate) struct Bucket {
    pub(crate) location: Location,
    signer: Signer,
    pool: Pool,
}

/// One request. An empty `key` means the bucket itself.
#[derive(Default)]
pub(crate) struct Call<'a> {
    pub(crate) method: Method,
    pub(crate) key: &'a str,
    pub(crate) query: &'a [(&'a str, &'a str)],
    pub(crate) headers: &'a [(HeaderName, &'a str)],
    pub(crate) body: Bytes,
}

impl Bucket {
    /// It reads the URL, the `AWS_*` variables and the shared files, and sends nothing.
    pub(crate) fn new(url: &str) -> Result<Self> {
        let location = Location::parse(url)?;
        Ok(Self {
            signer: Signer::new(&location),
            pool: Pool::new(location.tls()?, None),
            location,
        })
    }

    /// Returns whatever the server replies. [`refusal`](Self::refusal) makes an error of that.
    pub(crate) async fn send(&self, call: Call<'_>) -> Result<Response<Bytes>> {
        let reply = self.pool.send(self.signed(call).await?).await;
        reply.map_err(|error| connection_error(self, &*error))
    }

    /// Like [`send`](Self::send), but returns when the reply begins.
    pub(crate) async fn stream(&self, call: Call<'_>) -> Result<Response<Incoming>> {
        let reply = self.pool.stream(self.signed(call).await?).await;
        reply.map_err(|error| connection_error(self, &*error))
    }

    async fn signed(&self, call: Call<'_>) -> Result<Request<Bytes>> {
        let mut url = self.location.bucket_url();
        if !call.key.is_empty() {
            url += &format!("/{}", utf8_percent_encode(call.key, IN_PATH));
        }
        for (index, (name, value)) in call.query.iter().enumerate() {
            let joint = if index == 0 { '?' } else { '&' };
            url += &format!("{joint}{name}={}", utf8_percent_encode(value, IN_QUERY));
        }
        let mut request = Request::builder().method(call.method).uri(url);
        for (name, value) in call.headers {
            request = request.header(name, *value);
        }
        let request = request.body(call.body).map_err(|error| {
            Error::invalid(format_args!("cannot make a request to {self}: {error}"))
        })?;
        self.signer.sign(request).boxed().await.map_err(|error| {
            let kind = error.kind();
            error.wrap(kind, format_args!("cannot sign in to {self}"))
        })
    }

    /// Reads the XML of a reply that must be a success.
    pub(crate) fn parse<T: DeserializeOwned>(
        &self,
        reply: &Response<Bytes>,
        right: &str,
    ) -> Result<T> {
        if !reply.status().is_success() {
            return Err(self.refusal(reply, right));
        }
        quick_xml::de::from_reader(&reply.body()[..]).map_err(|_| self.not_s3("is not S3's XML"))
    }

    /// The error for a reply that S3 would not give.
    pub(crate) fn not_s3(&self, fault: &str) -> Error {
        Error::new(ErrorKind::Unfit, format_args!("a reply of {self} {fault}"))
            .hint("check that the endpoint is that of the S3 API, and not a console or a CDN")
    }

    pub(crate) fn close_connections(&self) {
        self.pool.clear();
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.location.fmt(f)
    }
}
