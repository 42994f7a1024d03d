//! A pool of HTTP/1.1 connections, with or without TLS. It repeats no request that was sent.

use std::error::Error as StdError;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::{AsHeaderName, HeaderMap};
use http::{Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{HttpConnector, capture_connection};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;

use super::InFlight;
use crate::sync::locked;

/// Below the time after which S3 and load balancers close an idle connection.
const IDLE_LIMIT: Duration = Duration::from_secs(15);
const KEEPALIVE: Duration = Duration::from_secs(15);
const REPLY_LIMIT: usize = 64 << 20;

pub(crate) type BoxError = Box<dyn StdError + Send + Sync>;
type Connections = Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

#[derive(Debug)]
pub(crate) struct Pool {
    connector: HttpsConnector<HttpConnector>,
    connections: Mutex<Option<Connections>>,
    answers: AtomicUsize,
}

impl Pool {
    /// With a `server_name`, the certificate must be for that and not for the URL's host.
    pub(crate) fn new(tls: ClientConfig, server_name: Option<ServerName<'static>>) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEPALIVE));
        let mut builder = HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_or_http();
        if let Some(name) = server_name {
            builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        Self {
            connector: builder.enable_http1().wrap_connector(tcp),
            connections: Mutex::default(),
            answers: AtomicUsize::new(0),
        }
    }

    /// Sends a request, and reads the whole reply.
    pub(crate) async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, BoxError> {
        let in_flight = InFlight::on(&self.connections, &self.answers);
        let exchange = async {
            let (head, body) = self.stream(request).await?.into_parts();
            let body = Limited::new(body, REPLY_LIMIT).collect().await?;
            Ok::<_, BoxError>(Response::from_parts(head, body.to_bytes()))
        };
        let reply = exchange.await?;
        in_flight.end();
        Ok(reply)
    }

    /// Sends a request, and returns when the reply begins.
    pub(crate) async fn stream(
        &self,
        mut request: Request<Bytes>,
    ) -> Result<Response<Incoming>, BoxError> {
        let start = || {
            Client::builder(TokioExecutor::new())
                .pool_idle_timeout(IDLE_LIMIT)
                .pool_timer(TokioTimer::new())
                .build(self.connector.clone())
        };
        let connections = locked(&self.connections).get_or_insert_with(start).clone();
        let used = capture_connection(&mut request);
        let reply = connections.request(request.map(Full::new)).await?;
        // MinIO closes the connection after this status without saying so, which would fail the
        // next request on it.
        if reply.status() == StatusCode::PRECONDITION_FAILED
            && let Some(connection) = &*used.connection_metadata()
        {
            connection.poison();
        }
        Ok(reply)
    }

    /// Closes the idle connections, and the others when their requests end.
    pub(crate) fn clear(&self) {
        *locked(&self.connections) = None;
    }
}

/// Reads an `http(s)://HOST[:PORT][/PATH]` that has no user, password or query.
pub(crate) fn base_url(text: &str) -> Option<Uri> {
    let uri: Uri = text.trim().parse().ok()?;
    let authority = uri.authority()?;
    let has_sound_port = authority.port_u16().is_some() || authority.host() == authority.as_str();
    let is_plain = !text.contains(['@', '?', '#']) && !authority.host().is_empty();
    (matches!(uri.scheme_str()?, "http" | "https") && has_sound_port && is_plain).then_some(uri)
}

pub(crate) fn header(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// The time in a header such as `Date`.
pub(crate) fn date(headers: &HeaderMap, name: impl AsHeaderName) -> Option<SystemTime> {
    static PARSER: jiff::fmt::rfc2822::DateTimeParser = jiff::fmt::rfc2822::DateTimeParser::new();
    let time = PARSER.parse_timestamp(header(headers, name)?).ok()?;
    time.try_into().ok()
}
