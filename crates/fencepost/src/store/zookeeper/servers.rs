//! Opens sessions on the servers, with TLS and credentials, and finds out why that failed.

use std::io;
use std::io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::FutureExt;
use futures_util::future::join_all;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use zookeeper_client::{self as zk, Client, SessionInfo, TlsCa, TlsIdentity, TlsOptions};

use super::Zookeeper;
use super::connection::Connection;
use super::error::{Failure, Outcome};
use crate::store::address::{Address, Endpoint};
use crate::{Error, ErrorKind, Result, tls};

/// The shortest session to ask for. The driver allows only a part of it for connecting.
pub(super) const SHORTEST_SESSION: Duration = Duration::from_secs(2);

/// The bounds on how long a connection may be silent before the session moves to a new one. The
/// upper is below [`ATTEMPT_LIMIT`](crate::store::ATTEMPT_LIMIT), so that a call's second attempt
/// uses the new connection.
const SHORTEST_SILENCE: Duration = Duration::from_secs(1);
const LONGEST_SILENCE: Duration = Duration::from_secs(3);

const STATUS_LIMIT: Duration = Duration::from_millis(1500);
const STATUS_BYTES: u64 = 4096;

pub(super) struct Servers {
    pub(super) endpoints: Vec<Endpoint>,
    /// `user:password`.
    digest: Option<String>,
    tls: Option<Tls>,
}

/// The driver takes no rustls configuration, and hides why a handshake failed. So the settings
/// exist twice: for the driver, and for our own connection that finds the cause.
struct Tls {
    driver: TlsOptions,
    own: TlsConnector,
}

impl Servers {
    pub(super) fn new(address: &Address) -> Result<Self> {
        let digest = match (&address.user, &address.password) {
            (None, None) => None,
            (Some(user), Some(password)) if !user.contains(':') => {
                Some(format!("{user}:{password}"))
            }
            _ => {
                let cause = "bad store URL: ZooKeeper needs a user with no colon, and a password";
                return Err(Error::invalid(cause).hint("write zk://USER:PASSWORD@HOST:PORT"));
            }
        };
        let tls = match address.tls(false)? {
            Some(config) => Some(Tls {
                driver: driver_tls(address)?,
                own: Arc::new(config).into(),
            }),
            None => None,
        };
        Ok(Self {
            endpoints: address.endpoints.clone(),
            digest,
            tls,
        })
    }

    pub(super) fn has_password(&self) -> bool {
        self.digest.is_some()
    }

    pub(super) fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Opens or resumes a session, trying each endpoint once, in random order.
    async fn open_session(
        &self,
        session_timeout: Duration,
        resumed: Option<&SessionInfo>,
    ) -> Outcome<Connection> {
        require_first_process()?;
        let session_timeout = session_timeout.max(SHORTEST_SESSION);
        let silence = (session_timeout / 3).clamp(SHORTEST_SILENCE, LONGEST_SILENCE);
        let mut connector = Client::connector()
            .with_session_timeout(session_timeout)
            .with_connection_timeout(silence)
            .with_fail_eagerly();
        if let Some(session) = resumed {
            connector = connector.with_session(session.clone());
        }
        if let Some(digest) = &self.digest {
            connector = connector.with_auth("digest", digest.as_bytes());
        }
        if let Some(tls) = &self.tls {
            // The driver has rustls pick the provider, which panics if two are linked.
            drop(rustls::crypto::aws_lc_rs::default_provider().install_default());
            connector = connector.with_tls(tls.driver.clone());
        }
        match Connection::connect(connector, &self.cluster()).await {
            Ok(connection) => Ok(connection),
            Err(error @ (zk::Error::AuthFailed | zk::Error::SessionExpired)) => Err(error.into()),
            Err(_) => Err(self.why_unreachable().await.into()),
        }
    }

    /// A server's answer to `srvr`, the one four-letter command that is allowed by default.
    pub(super) async fn status(&self, endpoint: &Endpoint) -> io::Result<String> {
        let asked = async {
            let socket = TcpStream::connect((endpoint.host.as_str(), endpoint.port)).await?;
            let Some(tls) = &self.tls else {
                return ask_status(socket).await;
            };
            let host = ServerName::try_from(endpoint.host.clone()).map_err(io::Error::other)?;
            ask_status(tls.own.connect(host, socket).await?).await
        };
        let silent = |_| Err(io::Error::other("no answer"));
        timeout(STATUS_LIMIT, asked).await.unwrap_or_else(silent)
    }

    fn cluster(&self) -> String {
        let protocol = if self.has_tls() { "tcp+tls" } else { "tcp" };
        let each = self
            .endpoints
            .iter()
            .map(|each| format!("{protocol}://{each}"));
        Vec::from_iter(each).join(",")
    }

    async fn why_unreachable(&self) -> Error {
        let cause = async |endpoint| {
            let status = self.status(endpoint).await;
            if was_closed(&status) && closes_at_once(endpoint).await {
                return Error::new(
                    ErrorKind::Unreachable,
                    "the server takes no more connections",
                )
                .hint("raise its maxClientCnxns; if a proxy is in between, check that")
                .server_full();
            }
            why_no_session(status)
        };
        let mut causes = join_all(self.endpoints.iter().map(cause)).await;
        if causes.iter().all(|cause| cause.kind() == ErrorKind::Denied) || causes.len() == 1 {
            return causes.swap_remove(0);
        }
        let each = self.endpoints.iter().zip(&causes).map(|(endpoint, cause)| {
            let cause = cause.to_string();
            format!("{endpoint}: {}", cause.lines().next().unwrap_or_default())
        });
        let error = Error::new(ErrorKind::Unreachable, Vec::from_iter(each).join("; "));
        match causes.iter().any(Error::is_server_full) {
            true => error.server_full(),
            false => error,
        }
    }
}

impl Zookeeper {
    /// Opens or resumes a session. An error names this store.
    pub(super) async fn open_session(
        &self,
        length: Duration,
        resumed: Option<&SessionInfo>,
    ) -> Outcome<Connection> {
        self.servers
            .open_session(length, resumed)
            .boxed()
            .await
            .map_err(|failure| match failure {
                Failure::Other(cause) => {
                    let kind = cause.kind();
                    cause
                        .wrap(kind, format_args!("cannot connect to {self}"))
                        .into()
                }
                failure => failure,
            })
    }
}

/// The driver does its I/O on one thread for the whole process. A forked child lacks that thread,
/// and one of its own would take the parent's events.
fn require_first_process() -> Result<()> {
    static FIRST: OnceLock<u32> = OnceLock::new();
    if *FIRST.get_or_init(std::process::id) == std::process::id() {
        return Ok(());
    }
    let cause = "this process was forked from one that had used ZooKeeper";
    Err(Error::new(ErrorKind::Unfit, cause)
        .hint("open the store only after the fork, or start workers as new programs"))
}

/// Whether the server closed the connection without sending anything.
fn was_closed(answer: &io::Result<impl AsRef<[u8]>>) -> bool {
    match answer {
        Ok(answer) => answer.as_ref().is_empty(),
        Err(error) => matches!(error.kind(), ConnectionReset | BrokenPipe | UnexpectedEof),
    }
}

/// A full server closes a connection before it has read anything. One that expects TLS, or another
/// protocol, waits for the first bytes.
async fn closes_at_once(endpoint: &Endpoint) -> bool {
    let first_bytes = async {
        let mut socket = TcpStream::connect((endpoint.host.as_str(), endpoint.port)).await?;
        let mut bytes = Vec::new();
        socket.read_buf(&mut bytes).await.map(|_| bytes)
    };
    let first_bytes = timeout(STATUS_LIMIT, first_bytes).await;
    first_bytes.is_ok_and(|answer| was_closed(&answer))
}

async fn ask_status(mut stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<String> {
    stream.write_all(b"srvr").await?;
    stream.flush().await?;
    let mut answer = Vec::new();
    // A port that expects TLS hangs up only after a fifth byte.
    match timeout(STATUS_LIMIT / 3, stream.read_buf(&mut answer)).await {
        Ok(read) => read.map(drop)?,
        Err(_) => stream.write_all(b"\n").await?,
    }
    match stream.take(STATUS_BYTES).read_to_end(&mut answer).await {
        Err(error) if answer.is_empty() => Err(error),
        _ => Ok(String::from_utf8_lossy(&answer).into_owned()),
    }
}

fn why_no_session(status: io::Result<String>) -> Error {
    let unreachable = |cause: &str| Error::new(ErrorKind::Unreachable, cause);
    match status {
        Err(error) => tls::explain(&error).unwrap_or_else(|| unreachable(&error.to_string())),
        Ok(status) if status.contains("Mode: read-only") => {
            unreachable("the server is read-only, as it has no quorum")
        }
        Ok(status) if status.contains("not currently serving") => {
            unreachable("the server has no quorum, or is still starting")
        }
        Ok(status) if status.contains("Mode: ") => {
            unreachable("the server gave no session in time")
        }
        Ok(_) => unreachable("the server closed the connection")
            .hint("check the port, and whether it expects TLS"),
    }
}

/// [`Address::tls`] has checked the files by now, with better messages.
fn driver_tls(address: &Address) -> Result<TlsOptions> {
    let read = |path: &str| match std::fs::read(path) {
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
        Err(error) => Err(Error::invalid(format_args!("cannot read {path}: {error}"))),
    };
    // The driver's own messages may quote a key.
    let unusable = |what| Error::invalid(format_args!("the ZooKeeper driver cannot use {what}"));
    let roots = address
        .option("cacert")
        .map_or_else(|| Ok(system_roots()), read)?;
    let roots = TlsCa::from_pem(&roots).map_err(|_| unusable("the CA certificates"))?;
    let mut certs = zk::TlsCerts::builder().with_ca(roots);
    if let (Some(cert), Some(key)) = (address.option("cert"), address.option("key")) {
        let identity = TlsIdentity::from_pem(&read(cert)?, &read(key)?);
        certs = certs.with_identity(identity.map_err(|_| unusable("the client certificate"))?);
    }
    let certs = certs.build().map_err(|_| unusable("the certificates"))?;
    Ok(TlsOptions::new().with_certs(certs))
}

fn system_roots() -> String {
    let as_pem = |der| {
        let body = BASE64_STANDARD.encode(der);
        format!("-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n")
    };
    let found = rustls_native_certs::load_native_certs().certs;
    found.into_iter().map(as_pem).collect()
}
