//! Connecting to one server, and sending it commands.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Cmd, FromRedisValue, ProtocolVersion, PushInfo, PushKind,
    RedisConnectionInfo, RedisResult, Value, cmd,
};
use tokio::sync::oneshot;

use super::error::{connection_error, handshake_error, is_demotion, is_redirect, server_error};
use super::identity::Identities;
use super::sentinel::Sentinels;
use super::url::{Login, Settings, Topology};
use super::watch::Waiters;
use crate::store::address::Endpoint;
use crate::store::retry::RETRY_LIMIT;
use crate::sync::OwnedTask;
use crate::{Error, ErrorKind, Result};

pub(super) struct Server {
    /// Its position in the URL.
    pub(super) index: usize,
    pub(super) endpoint: Endpoint,
    pub(super) role: Role,
    pub(super) settings: Arc<Settings>,
    pub(super) identities: Arc<Identities>,
    pub(super) waiters: Arc<Waiters>,
}

pub(super) enum Role {
    Data,
    Sentinel,
    /// Whichever server these name as the primary.
    Service(Arc<Sentinels>),
}

/// What is sent for `Hello` and the subscriptions depends on the connection's protocol.
#[derive(Clone)]
pub(super) enum Command {
    Plain(Arc<Cmd>),
    /// For the node of a cluster that the command's slot is moving to.
    Asking(Arc<Cmd>),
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
    pub(super) peer: Option<SocketAddr>,
    driver: OwnedTask,
}

impl OpenConnection {
    pub(super) fn close_when(self, signal: impl Future<Output = ()> + Send + 'static) -> Self {
        let driver = self.driver;
        let driver = OwnedTask::spawn(async move {
            signal.await;
            drop(driver);
        });
        Self { driver, ..self }
    }
}

#[derive(Clone)]
pub(super) struct Session {
    commands: MultiplexedConnection,
    is_resp3: bool,
}

impl Server {
    /// Another data node of the same store.
    pub(super) fn at(&self, endpoint: Endpoint) -> Self {
        Self {
            index: self.index,
            endpoint,
            role: Role::Data,
            settings: self.settings.clone(),
            identities: self.identities.clone(),
            waiters: self.waiters.clone(),
        }
    }

    pub(super) fn location(&self) -> String {
        match (&self.role, &self.settings.socket) {
            (Role::Service(_), _) => "the primary".to_owned(),
            (_, Some(socket)) => socket.clone(),
            (_, None) => self.endpoint.to_string(),
        }
    }

    pub(super) async fn connect(&self) -> Result<OpenConnection> {
        let Role::Service(sentinels) = &self.role else {
            return self.log_in().await;
        };
        sentinels.connect(self).await.map_err(|error| {
            let kind = error.kind();
            error.wrap(kind, self)
        })
    }

    pub(super) async fn log_in(&self) -> Result<OpenConnection> {
        let logins = match (&self.role, &self.settings.topology) {
            (Role::Sentinel, Topology::Sentinel(service)) => &service.logins,
            _ => &self.settings.logins,
        };
        let first = self.connect_as(logins.first.as_ref()).await;
        match (first, &logins.fallback) {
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
                driver: OwnedTask::spawn(async move {
                    driver.await;
                    drop(closing);
                }),
            }
        }))
    }

    /// The outer error means that the connection is of no more use.
    pub(super) async fn call(&self, mut over: Session, command: Command) -> Result<Result<Value>> {
        let is_asking = matches!(command, Command::Asking(_));
        let command = match command {
            Command::Plain(command) | Command::Asking(command) => command,
            Command::Hello => cmd("HELLO").arg(2 + u8::from(over.is_resp3)).clone().into(),
            _ if !over.is_resp3 => {
                let cause = format!("{self} does not speak RESP3");
                return Ok(Err(Error::new(ErrorKind::Unfit, cause)));
            }
            Command::Subscribe(channel) => cmd("SUBSCRIBE").arg(channel).clone().into(),
            Command::Unsubscribe(channel) => cmd("UNSUBSCRIBE").arg(channel).clone().into(),
        };
        let answer = if is_asking {
            let mut both = redis::pipe();
            both.cmd("ASKING").add_command(Cmd::clone(&command));
            // If ASKING is refused, that says more than the redirection that follows from it.
            let answers = over.commands.send_packed_commands(&both, 0, 2).await;
            answers.map(|all| {
                let telling = |first, second| {
                    if matches!(first, Value::Okay) {
                        second
                    } else {
                        first
                    }
                };
                all.into_iter().reduce(telling).unwrap_or(Value::Nil)
            })
        } else {
            over.commands.send_packed_command(&command).await
        };
        match answer {
            Ok(Value::ServerError(reply))
                if is_redirect(&reply) && self.settings.layout.is_cluster() =>
            {
                Ok(Ok(Value::ServerError(reply)))
            }
            // After a failover, the same address may lead to the new primary.
            Ok(Value::ServerError(reply)) if is_demotion(&reply) => Err(server_error(self, &reply)),
            Ok(Value::ServerError(reply)) => Ok(Err(server_error(self, &reply))),
            Ok(value) => Ok(Ok(value)),
            Err(error) => Err(connection_error(self, &error)),
        }
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.role {
            Role::Data => write!(f, "Redis at {}", self.location()),
            Role::Sentinel => write!(f, "Sentinel at {}", self.endpoint),
            Role::Service(_) => self.settings.fmt(f),
        }
    }
}
