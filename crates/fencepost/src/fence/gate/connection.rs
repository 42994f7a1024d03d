//! Connections to an `http(s)://` URL, with a time limit and errors that give the way out.

use std::error::Error as StdError;
use std::io;
use std::iter::successors;
use std::time::Duration;

use http::Uri;
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use rustls::CertificateError;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tower::{BoxError, ServiceExt};

use super::Origin;
use crate::tls::{self, Roots, Verify};
use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A request through a gate has no time limit, so only keep-alive finds a host that has gone.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(15);
const KEEPALIVE_EVERY: Duration = Duration::from_secs(5);

/// A connection, with or without TLS.
pub type Stream = MaybeHttpsStream<TokioIo<TcpStream>>;

/// Connects to one [`Origin`].
#[derive(Clone, Debug)]
pub struct Connector {
    uri: Uri,
    inner: HttpsConnector<HttpConnector>,
}

impl Connector {
    /// For `https://`, it reads the system's CAs now.
    pub fn new(origin: &Origin) -> Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEPALIVE_AFTER));
        tcp.set_keepalive_interval(Some(KEEPALIVE_EVERY));
        // Plain HTTP never uses these settings, and must work on a system that has no CAs.
        let verify = match origin.is_tls() {
            true => Verify::Full(Roots::System),
            false => Verify::None,
        };
        let tls = tls::client_config(&verify, None)
            .map_err(|error| error.hint("SSL_CERT_FILE names a PEM file of CAs"))?;
        Ok(Self {
            uri: origin.to_string().parse().map_err(Error::invalid)?,
            inner: (tcp, tls).into(),
        })
    }

    /// Opens a connection, and sends no request.
    pub async fn connect(self) -> io::Result<Stream> {
        let cause = match timeout(CONNECT_TIMEOUT, self.inner.oneshot(self.uri)).await {
            Ok(Ok(stream)) => return Ok(stream),
            Ok(Err(error)) => describe(&error),
            Err(_) => format!("no connection within {CONNECT_TIMEOUT:?}"),
        };
        Err(io::Error::other(cause))
    }
}

/// The error and all its causes, in one line.
pub fn causes(error: &(dyn StdError + 'static)) -> String {
    let chain = successors(Some(error), |&error| error.source());
    Vec::from_iter(chain.map(ToString::to_string)).join(": ")
}

fn describe(error: &BoxError) -> String {
    let error: &(dyn StdError + 'static) = &**error;
    // `io::Error::source` skips the error that it wraps.
    let mut wrapped = successors(Some(error), |&error| {
        let inner = error.downcast_ref::<io::Error>()?.get_ref()?;
        Some(inner as &(dyn StdError + 'static))
    });
    match wrapped.find_map(|error| error.downcast_ref::<rustls::Error>()) {
        Some(tls @ rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
            format!("TLS failed: {tls}; name its CA's file in SSL_CERT_FILE")
        }
        Some(tls @ rustls::Error::InvalidMessage(_)) => {
            format!("TLS failed: {tls}; should the URL start with http://?")
        }
        Some(tls) => format!("TLS failed: {tls}"),
        None => causes(error),
    }
}
