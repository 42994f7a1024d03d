//! Connecting to one server, and making sure that it can hold locks.

use std::collections::HashMap;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::join4;
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Cmd, FromRedisValue, ProtocolVersion, PushInfo, PushKind,
    RedisConnectionInfo, RedisResult, Value, cmd,
};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::oneshot;

use super::error::{
    NO_CLUSTER, connection_error, failed, handshake_error, is_demotion, server_error,
};
use super::identity::{Identities, Identity};
use super::url::{Login, Settings};
use super::watch::Waiters;
use crate::store::address::Endpoint;
use crate::store::retry::RETRY_LIMIT;
use crate::sync::OwnedTask;
use crate::{Error, ErrorKind, Result};

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub(super) struct Server {
    /// Its position in the URL.
    pub(super) index: usize,
    pub(super) endpoint: Endpoint,
    pub(super) settings: Arc<Settings>,
    pub(super) identities: Arc<Identities>,
    pub(super) waiters: Arc<Waiters>,
}

/// All but `Plain` depend on the protocol that the connection speaks.
#[derive(Clone)]
pub(super) enum Command {
    Plain(Arc<Cmd>),
    /// Tells the server's mode and role. Unlike INFO, ROLE and PING, it is open to every user.
    Hello,
    Subscribe(String),
    Unsubscribe(String),
}

impl From<Cmd> for Command {
    fn from(command: Cmd) -> Self {
        Self::Plain(Arc::new(command))
    }
}

/// Dropping it closes the socket.
pub(super) struct OpenConnection {
    pub(super) session: Session,
    /// Fails when the server has closed its end.
    pub(super) open: oneshot::Receiver<()>,
    peer: Option<SocketAddr>,
    _driver: OwnedTask,
}

#[derive(Clone)]
pub(super) struct Session {
    commands: MultiplexedConnection,
    is_resp3: bool,
}

impl Server {
    pub(super) fn location(&self) -> String {
        let socket = self.settings.socket.clone();
        socket.unwrap_or_else(|| self.endpoint.to_string())
    }

    pub(super) async fn connect(&self) -> Result<OpenConnection> {
        let first = self.connect_as(self.settings.login.as_ref()).await;
        match (first, &self.settings.other_login) {
            (Err(error), Some(other)) if error.kind() == ErrorKind::Denied => {
                let second = self.connect_as(Some(other)).await;
                second.map_err(|next| {
                    if next.kind() == error.kind() {
                        error
                    } else {
                        next
                    }
                })
            }
            (first, _) => first,
        }
    }

    async fn connect_as(&self, login: Option<&Login>) -> Result<OpenConnection> {
        let connection = match self.handshake(login, true).await? {
            // Some proxies speak only RESP2. Waiters then poll.
            Err(error) if error.code() == Some("NOPROTO") => self.handshake(login, false).await?,
            outcome => outcome,
        };
        let in_clear = self.settings.tls.is_none() && self.settings.socket.is_none();
        let connection = connection.map_err(|error| handshake_error(self, error, in_clear))?;
        self.check(&connection, login).await?;
        Ok(connection)
    }

    /// The outer error is the socket's, and the inner one the driver's.
    async fn handshake(
        &self,
        login: Option<&Login>,
        is_resp3: bool,
    ) -> Result<RedisResult<OpenConnection>> {
        let (stream, peer) = self.open_socket().await?;
        let mut info = RedisConnectionInfo::default().set_skip_set_lib_name();
        let mut config = AsyncConnectionConfig::new().set_response_timeout(Some(RETRY_LIMIT));
        if is_resp3 {
            info = info.set_protocol(ProtocolVersion::RESP3);
            if let Some(Login { user, password }) = login {
                let user = user.as_deref().unwrap_or("default");
                info = info.set_username(user).set_password(password);
            }
            let waiters = self.waiters.clone();
            config = config.set_push_sender(move |push: PushInfo| {
                if let (PushKind::Message, [channel, ..]) = (push.kind, &push.data[..]) {
                    waiters.released(&String::from_redis_value_ref(channel).unwrap_or_default());
                }
                Ok::<(), ()>(())
            });
        }
        let opened = MultiplexedConnection::new_with_config(&info, stream, config).await;
        Ok(opened.map(|(commands, driver)| {
            let (closing, open) = oneshot::channel();
            OpenConnection {
                session: Session { commands, is_resp3 },
                open,
                peer,
                _driver: OwnedTask::spawn(async move {
                    driver.await;
                    drop(closing);
                }),
            }
        }))
    }

    /// The outer error means that the connection is of no more use.
    pub(super) async fn call(&self, mut over: Session, command: Command) -> Result<Result<Value>> {
        let command = match command {
            Command::Plain(command) => command,
            Command::Hello => cmd("HELLO").arg(2 + u8::from(over.is_resp3)).clone().into(),
            _ if !over.is_resp3 => {
                let cause = format!("{self} does not speak RESP3");
                return Ok(Err(Error::new(ErrorKind::Unfit, cause)));
            }
            Command::Subscribe(channel) => cmd("SUBSCRIBE").arg(channel).clone().into(),
            Command::Unsubscribe(channel) => cmd("UNSUBSCRIBE").arg(channel).clone().into(),
        };
        match over.commands.send_packed_command(&command).await {
            // After a failover, the same address may lead to the new primary.
            Ok(Value::ServerError(reply)) if is_demotion(&reply) => Err(server_error(self, &reply)),
            Ok(Value::ServerError(reply)) => Ok(Err(server_error(self, &reply))),
            Ok(value) => Ok(Ok(value)),
            Err(error) => Err(connection_error(self, &error)),
        }
    }

    async fn open_socket(&self) -> Result<(Box<dyn Stream>, Option<SocketAddr>)> {
        let cannot =
            |error: std::io::Error| failed(format_args!("cannot connect to {self}"), &error);
        if let Some(path) = &self.settings.socket {
            return match UnixStream::connect(path).await {
                Ok(socket) => Ok((Box::new(socket), None)),
                Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                    let cause = format!("this user may not connect to {self}");
                    Err(Error::new(ErrorKind::Denied, cause)
                        .hint("check the socket's group, and unixsocketperm"))
                }
                Err(error) => Err(cannot(error)),
            };
        }
        let Endpoint { host, port } = &self.endpoint;
        let socket = TcpStream::connect((host.as_str(), *port))
            .await
            .map_err(cannot)?;
        socket.set_nodelay(true).map_err(cannot)?;
        let peer = Some(socket.peer_addr().map_err(cannot)?);
        let Some(tls) = &self.settings.tls else {
            return Ok((Box::new(socket), peer));
        };
        let name = ServerName::try_from(host.clone()).map_err(|_| {
            Error::invalid(format_args!("no certificate can be for the host {host}"))
        })?;
        let stream = tls.connect(name, socket).await.map_err(cannot)?;
        Ok((Box::new(stream), peer))
    }

    /// Selects the database, and checks that this is a primary that no other node leads to.
    async fn check(&self, connection: &OpenConnection, login: Option<&Login>) -> Result<()> {
        let send = |command: Option<Command>| async move {
            match command {
                Some(command) => self.call(connection.session.clone(), command).await?,
                None => Ok(Value::Nil),
            }
        };
        let database = self.settings.layout.database;
        // RESP2 has not logged in yet. RESP3 has, but HELLO accepts any password if none is set.
        let auth = login.map(|it| cmd("AUTH").arg(&it.user).arg(&it.password).clone().into());
        let select = (database != 0).then(|| cmd("SELECT").arg(database).clone().into());
        let info = (self.settings.is_redlock()).then(|| cmd("INFO").arg("server").clone().into());
        let (auth, hello, select, info) = join4(
            send(auth),
            send(Some(Command::Hello)),
            send(select),
            send(info),
        )
        .await;
        self.check_role(auth.and(hello)?)?;
        select?;
        let info = match info {
            Err(error) if error.kind() == ErrorKind::Unreachable => return Err(error),
            info => String::from_redis_value(info.unwrap_or(Value::Nil)).ok(),
        };
        let identity = Identity {
            peer: connection.peer,
            run_id: info.and_then(|info| fields(&info).remove("run_id")),
        };
        self.identities.insert(&self.endpoint, identity);
        self.identities.check(&self.endpoint)
    }

    fn check_role(&self, hello: Value) -> Result<()> {
        let hello = HashMap::<String, Value>::from_redis_value(hello).unwrap_or_default();
        let field = |name| String::from_redis_value_ref(hello.get(name)?).ok();
        let is = |kind, what| Error::new(kind, format_args!("{self} is {what}"));
        match (field("mode").as_deref(), field("role").as_deref()) {
            (Some("cluster"), _) => Err(is(ErrorKind::Unfit, "part of a cluster").hint(NO_CLUSTER)),
            (Some("sentinel"), _) => Err(is(ErrorKind::Unfit, "a Sentinel, which stores no keys")
                .hint("name the primary, by an address that follows it through a failover")),
            (_, Some("replica")) => Err(is(ErrorKind::Unreachable, "a replica")
                .hint("locks need a primary; unless a failover is under way, change the URL")),
            _ => Ok(()),
        }
    }
}

/// The `name:value` lines of an answer to INFO.
pub(super) fn fields(info: &str) -> HashMap<String, String> {
    let pairs = info.lines().filter_map(|line| line.split_once(':'));
    pairs
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Redis at {}", self.location())
    }
}
