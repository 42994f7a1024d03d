//! One HTTP/2 connection to one member, with its auth token.

use std::future::{poll_fn, ready};
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use http::uri::PathAndQuery;
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::{Mutex, watch};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_stream::Stream;
use tonic::client::Grpc;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::Channel;
use tonic::{Request, Streaming};
use tonic_prost::ProstCodec;

use super::error::{Failure, Reason, connection_error};
use super::proto::{Authenticate, Call, Pair};
use crate::store::address::Endpoint;
use crate::{Error, ErrorKind, Result};

/// How long to wait for the server's first bytes. etcd sends some at once, but a proxy may not.
const FIRST_BYTES_LIMIT: Duration = Duration::from_millis(500);

/// What a connection needs beside its endpoint.
pub(super) struct Access {
    pub(super) tls: Option<Arc<ClientConfig>>,
    pub(super) login: Option<Authenticate>,
}

pub(super) struct Connection {
    member: String,
    grpc: Grpc<Channel>,
    login: Option<Authenticate>,
    /// Each connection logs in anew, because a restored server hangs on a token issued after its
    /// snapshot.
    auth_token: Mutex<Option<Arc<AuthToken>>>,
    retired: watch::Sender<bool>,
    /// The meta key, if the read that tested the member found it.
    pub(super) probed: Option<Pair>,
}

/// The outcome of a login: an auth token, or none if the server has authentication off.
struct AuthToken(Option<AsciiMetadataValue>);

impl Connection {
    pub(super) async fn open(endpoint: &Endpoint, access: &Access) -> Result<Self> {
        let member = format!("etcd at {endpoint}");
        let channel = connect(endpoint, access)
            .await
            .map_err(|error| connection_error(&member, &error))?;
        Ok(Self {
            member,
            grpc: Grpc::new(channel).max_decoding_message_size(usize::MAX),
            login: access.login.clone(),
            auth_token: Mutex::default(),
            retired: watch::Sender::new(false),
            probed: None,
        })
    }

    /// Logs in as needed. If the call is dropped or the member fails, the connection is retired.
    pub(super) async fn call<C: Call>(&self, request: C) -> Result<C::Answer, Failure> {
        let mut retire = RetireOnDrop(Some(self));
        let answer = self.call_logged_in(request).boxed().await;
        let failed =
            |failure: &Failure| failure.is_unreachable() && failure.reason != Reason::LeaseMissing;
        if !answer.as_ref().is_err_and(failed) {
            retire.0 = None;
        }
        answer
    }

    pub(super) async fn call_anonymously<C: Call>(&self, request: C) -> Result<C::Answer, Failure> {
        self.send(request, &AuthToken(None)).await
    }

    /// The stream keeps the auth token that it starts with.
    pub(super) async fn stream<C: Call>(
        &self,
        requests: impl Stream<Item = C> + Send + 'static,
    ) -> Result<Streaming<C::Answer>, Failure> {
        let requests = with_metadata(requests, &*self.auth_token(None).await?);
        let path = PathAndQuery::from_static(C::PATH);
        match self
            .ready()
            .await?
            .streaming(requests, path, ProstCodec::default())
            .await
        {
            Ok(answers) => Ok(answers.into_inner()),
            Err(status) => Err(Failure::of(&self.member, &status)),
        }
    }

    pub(super) fn is_retired(&self) -> bool {
        *self.retired.borrow()
    }

    pub(super) async fn retired(&self) {
        drop(self.retired.subscribe().wait_for(|&retired| retired).await);
    }

    async fn call_logged_in<C: Call>(&self, request: C) -> Result<C::Answer, Failure> {
        if self.login.is_none() {
            return self.call_anonymously(request).await;
        }
        let auth_token = self.auth_token(None).await?;
        match self.send(request.clone(), &auth_token).await {
            Err(failure) if failure.reason == Reason::LogIn => {
                self.send(request, &*self.auth_token(Some(&auth_token)).await?)
                    .await
            }
            answer => answer,
        }
    }

    /// Returns the auth token, logging in if there is none or it was `refused`. Concurrent calls
    /// share one login, since each costs the server a bcrypt hash.
    async fn auth_token(
        &self,
        refused: Option<&Arc<AuthToken>>,
    ) -> Result<Arc<AuthToken>, Failure> {
        let mut current = self.auth_token.lock().await;
        current
            .take_if(|auth_token| refused.is_some_and(|refused| Arc::ptr_eq(auth_token, refused)));
        match &*current {
            Some(auth_token) => Ok(auth_token.clone()),
            None => Ok(current
                .insert(Arc::new(self.log_in().boxed().await?))
                .clone()),
        }
    }

    async fn log_in(&self) -> Result<AuthToken, Failure> {
        let Some(login) = self.login.clone() else {
            return Ok(AuthToken(None));
        };
        let token = match self.call_anonymously(login).await {
            Err(failure) if failure.reason == Reason::AuthIsOff => return Ok(AuthToken(None)),
            answer => answer?.token,
        };
        let mut token = AsciiMetadataValue::try_from(token).map_err(|_| {
            let cause = format!("{} gave an auth token that is not text", self.member);
            Error::new(ErrorKind::Unfit, cause)
        })?;
        token.set_sensitive(true);
        Ok(AuthToken(Some(token)))
    }

    async fn send<C: Call>(
        &self,
        request: C,
        auth_token: &AuthToken,
    ) -> Result<C::Answer, Failure> {
        let (request, path) = (
            with_metadata(request, auth_token),
            PathAndQuery::from_static(C::PATH),
        );
        match self
            .ready()
            .await?
            .unary(request, path, ProstCodec::default())
            .boxed()
            .await
        {
            Ok(answer) => Ok(answer.into_inner()),
            Err(status) => Err(Failure::of(&self.member, &status)),
        }
    }

    async fn ready(&self) -> Result<Grpc<Channel>> {
        let mut grpc = self.grpc.clone();
        grpc.ready()
            .await
            .map_err(|error| connection_error(&self.member, &error))?;
        Ok(grpc)
    }
}

/// Retires the connection when dropped, unless it has been taken out.
struct RetireOnDrop<'a>(Option<&'a Connection>);

impl Drop for RetireOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(connection) = self.0 {
            connection.retired.send_replace(true);
        }
    }
}

fn with_metadata<T>(content: T, auth_token: &AuthToken) -> Request<T> {
    let mut request = Request::new(content);
    let metadata = request.metadata_mut();
    // A member that is cut off then refuses calls and ends streams, rather than leave them hanging.
    metadata.insert("hasleader", AsciiMetadataValue::from_static("true"));
    if let Some(token) = &auth_token.0 {
        metadata.insert("token", token.clone());
    }
    request
}

async fn connect(endpoint: &Endpoint, access: &Access) -> io::Result<Channel> {
    let socket = TcpStream::connect((endpoint.host.as_str(), endpoint.port)).await?;
    socket.set_nodelay(true)?;
    match &access.tls {
        None => channel(format!("http://{endpoint}"), socket).await,
        Some(tls) => {
            let stream = encrypt(socket, &endpoint.host, tls.clone()).await?;
            channel(format!("https://{endpoint}"), stream).await
        }
    }
}

async fn encrypt(
    socket: TcpStream,
    host: &str,
    tls: Arc<ClientConfig>,
) -> io::Result<TlsStream<TcpStream>> {
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    let mut stream = TlsConnector::from(tls).connect(name, socket).await?;
    // TLS 1.3 refuses a client certificate after the handshake, and HTTP/2 would lose the reason.
    let peek = poll_fn(|context| Pin::new(&mut stream).poll_fill_buf(context).map_ok(drop));
    tokio::time::timeout(FIRST_BYTES_LIMIT, peek)
        .await
        .unwrap_or(Ok(()))?;
    Ok(stream)
}

/// A channel that never reconnects by itself, since the next member may be the better choice.
async fn channel<S>(origin: String, stream: S) -> io::Result<Channel>
where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    let mut stream = Some(TokioIo::new(stream));
    let once = tower::service_fn(move |_| {
        ready(
            stream
                .take()
                .ok_or_else(|| io::Error::other("the connection was closed")),
        )
    });
    tonic::transport::Endpoint::from_static("http://etcd")
        .origin(origin.parse().map_err(io::Error::other)?)
        .connect_with_connector(once)
        .await
        .map_err(io::Error::other)
}
