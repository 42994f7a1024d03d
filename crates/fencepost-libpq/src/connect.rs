//! Trying each host, each of its addresses and each kind of encryption, within one time limit.

use std::future::poll_fn;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio::task::{self, AbortHandle};
use tokio::time::{Instant, timeout};
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::{AsyncMessage, Client, Config, NoTls, Notification, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::target::{Host, Session, Settings};
use crate::{error, passfile};
use fencepost_core::{Error, ErrorKind, Result, tls};

const DEFAULT_LIMIT: Duration = Duration::from_secs(7);

/// An open connection. Dropping it closes the socket, even with a request unanswered.
#[derive(Debug)]
pub struct Connection {
    /// Sends the requests.
    pub client: Client,
    /// Ends when the connection does.
    pub notifications: mpsc::UnboundedReceiver<Notification>,
    driver: Driver,
}

/// The task that owns the socket.
#[derive(Debug)]
struct Driver(Option<AbortHandle>);

impl Drop for Driver {
    fn drop(&mut self) {
        self.0.iter().for_each(AbortHandle::abort);
    }
}

impl Connection {
    /// Hands the client over. The socket then closes once the client is dropped and its requests are answered.
    pub fn into_client(mut self) -> Client {
        self.driver.0 = None;
        self.client
    }

    fn spawn<S, T>((client, mut socket): (Client, tokio_postgres::Connection<S, T>)) -> Self
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
        T: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let (sender, notifications) = mpsc::unbounded_channel();
        let driver = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| socket.poll_message(context)).await {
                if let AsyncMessage::Notification(notification) = message {
                    // Not every user of a connection listens.
                    let _ = sender.send(notification);
                }
            }
        });
        Self {
            client,
            notifications,
            driver: Driver(Some(driver.abort_handle())),
        }
    }
}

pub(crate) async fn to_any_host(settings: &Arc<Settings>) -> Result<Connection> {
    let limit = settings.timeout.unwrap_or(DEFAULT_LIMIT);
    let deadline = Instant::now() + limit;
    let outcome = async {
        let owned = Arc::clone(settings);
        match timeout(limit, task::spawn_blocking(move || Connector::load(owned))).await {
            Ok(Ok(connector)) => connector?.any_host(deadline).await,
            _ => Err(unreachable(
                "reading the password and TLS files did not finish",
            )),
        }
    };
    outcome.await.map_err(|error| {
        let kind = error.kind();
        error.wrap(kind, format!("cannot connect to {settings}"))
    })
}

/// Connects with the settings, and with what the password file and the TLS files hold now.
struct Connector {
    settings: Arc<Settings>,
    tls: Option<MakeRustlsConnect>,
    passfile: Result<String, String>,
}

impl Connector {
    fn load(settings: Arc<Settings>) -> Result<Self> {
        let uses_tcp = !settings.hosts.iter().all(Host::is_socket);
        let tls = if uses_tcp { settings.ssl.load()? } else { None };
        let passfile = match (&settings.passfile, settings.driver.get_password()) {
            (Some(path), None) => passfile::read(path),
            _ => Ok(String::new()),
        };
        Ok(Self {
            settings,
            tls: tls.map(MakeRustlsConnect::new),
            passfile,
        })
    }

    async fn any_host(&self, deadline: Instant) -> Result<Connection> {
        let Settings {
            hosts,
            last_good,
            session,
            ..
        } = &*self.settings;
        let passes = match session {
            Session::PreferStandby => vec![Session::Standby, Session::Any],
            &session => vec![session],
        };
        // Starting where the last connection went spares each new one the wait for a dead host.
        let first = last_good.load(Ordering::Relaxed);
        let attempts = passes.len() * hosts.len();
        let mut failures = Vec::new();
        for number in 0..attempts {
            let index = (first + number) % hosts.len();
            let (host, limit) = (&hosts[index], share(deadline, attempts - number));
            let attempt = self.one_host(host, passes[number / hosts.len()], Instant::now() + limit);
            match within(limit, attempt).await {
                Ok(connection) => {
                    last_good.store(index, Ordering::Relaxed);
                    return Ok(connection);
                }
                Err(error) if attempts == 1 => return Err(error),
                Err(error) => match error.kind() {
                    ErrorKind::Unreachable => failures.push((host, error)),
                    kind => return Err(error.wrap(kind, host)),
                },
            }
        }
        let mut summary = unreachable("no host took the connection");
        if failures.iter().any(|(_, error)| error.is_server_full()) {
            summary = summary.server_full();
        }
        Err(failures.iter().fold(summary, |summary, (host, error)| {
            let text = error.to_string();
            summary.hint(format!(
                "{host}: {}",
                text.lines().next().unwrap_or_default()
            ))
        }))
    }

    async fn one_host(
        &self,
        host: &Host,
        session: Session,
        deadline: Instant,
    ) -> Result<Connection> {
        let config = self.config_for(host);
        let connection = if host.is_socket() {
            // As in libpq, a Unix socket never carries TLS.
            let opened = self.open(config, SslMode::Disable).await;
            opened.map_err(|error| self.explain(&error))?
        } else {
            self.any_address(&config, &addresses(host).await?, deadline)
                .await?
        };
        check_session(&connection.client, session).await?;
        Ok(connection)
    }

    async fn any_address(
        &self,
        config: &Config,
        addresses: &[IpAddr],
        deadline: Instant,
    ) -> Result<Connection> {
        let mut outcome = Err(unreachable("the host name has no address"));
        for (index, &address) in addresses.iter().enumerate() {
            let mut config = config.clone();
            config.hostaddr(address);
            outcome = within(
                share(deadline, addresses.len() - index),
                self.negotiate(config),
            )
            .await;
            // The next address would hide that this one's server is there, and full.
            if !outcome.as_ref().is_err_and(|error| {
                error.kind() == ErrorKind::Unreachable && !error.is_server_full()
            }) {
                break;
            }
        }
        outcome
    }

    /// `allow` and `prefer` try the other way where libpq would: if a certificate is not trusted,
    /// or if `pg_hba.conf` turns the first way down.
    async fn negotiate(&self, config: Config) -> Result<Connection> {
        let is_turned_down = |error: &tokio_postgres::Error| {
            error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
                || tls::is_distrust(error)
                || error::lacks_tls(error)
        };
        let (mode, fallback) = self.settings.ssl.attempts();
        let outcome = match (self.open(config.clone(), mode).await, fallback) {
            (Err(first), Some(mode)) if is_turned_down(&first) => {
                let second = self.open(config, mode).await;
                second.map_err(|second| {
                    if is_turned_down(&second) {
                        first
                    } else {
                        second
                    }
                })
            }
            (outcome, _) => outcome,
        };
        outcome.map_err(|error| self.explain(&error))
    }

    async fn open(
        &self,
        mut config: Config,
        mode: SslMode,
    ) -> Result<Connection, tokio_postgres::Error> {
        config.ssl_mode(mode);
        match &self.tls {
            Some(tls) => config.connect(tls.clone()).await.map(Connection::spawn),
            None => config.connect(NoTls).await.map(Connection::spawn),
        }
    }

    fn config_for(&self, host: &Host) -> Config {
        let Settings {
            driver,
            dbname,
            user,
            ..
        } = &*self.settings;
        let mut config = driver.clone();
        config.host(&host.name).port(host.port);
        let wanted = [
            host.name_in_passfile(),
            &host.port.to_string(),
            dbname,
            user,
        ];
        if let Some(password) = self
            .passfile
            .as_ref()
            .ok()
            .and_then(|text| passfile::find(text, wanted))
        {
            config.password(password);
        }
        config
    }

    fn explain(&self, error: &tokio_postgres::Error) -> Error {
        let cause = error::cause(error);
        match &self.passfile {
            Err(ignored) if error::lacks_password(error) => cause.hint(ignored),
            _ if tls::explain(error).is_some() && !self.settings.ssl.is_required() => {
                cause.hint("the server offers TLS; to connect without it, say sslmode=disable")
            }
            _ if cause.kind() == ErrorKind::Unreachable && error.code().is_none() => {
                cause.hint("check that Postgres is running, and the URL's host and port")
            }
            _ => cause,
        }
    }
}

async fn addresses(host: &Host) -> Result<Vec<IpAddr>> {
    if let Some(address) = host.address {
        return Ok(vec![address]);
    }
    match tokio::net::lookup_host((host.name.as_str(), host.port)).await {
        Ok(found) => Ok(found.map(|address| address.ip()).collect()),
        Err(error) => Err(unreachable(&format!(
            "the host name was not found: {error}"
        ))),
    }
}

async fn check_session(client: &Client, wanted: Session) -> Result<()> {
    const READ_ONLY: &str = "SELECT current_setting('transaction_read_only')::boolean";
    const STANDBY: &str = "SELECT pg_catalog.pg_is_in_recovery()";
    let (question, expected, otherwise) = match wanted {
        Session::Any | Session::PreferStandby => return Ok(()),
        Session::ReadWrite => (READ_ONLY, "f", "is read-only"),
        Session::ReadOnly => (READ_ONLY, "t", "is not read-only"),
        Session::Primary => (STANDBY, "f", "is a standby"),
        Session::Standby => (STANDBY, "t", "is not a standby"),
    };
    let reply = client
        .simple_query(question)
        .await
        .map_err(|error| error::cause(&error))?;
    let fits = reply.iter().any(|message| {
        matches!(message, SimpleQueryMessage::Row(row) if row.try_get(0).ok() == Some(Some(expected)))
    });
    if fits {
        return Ok(());
    }
    Err(unreachable(&format!(
        "the server {otherwise}, which target_session_attrs rules out"
    )))
}

/// The time for the next of `left` candidates. The last gets all that remains; the others are
/// held to the default, since callers have limits of their own that a long timeout would exceed.
fn share(deadline: Instant, left: usize) -> Duration {
    let remaining = deadline.saturating_duration_since(Instant::now());
    match left {
        1 => remaining,
        _ => remaining.min(DEFAULT_LIMIT).div_f64(left as f64),
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(limit, work).await.unwrap_or_else(|_| {
        Err(unreachable(&format!(
            "no answer within {:.1} s",
            limit.as_secs_f64()
        )))
    })
}

fn unreachable(message: &str) -> Error {
    Error::new(ErrorKind::Unreachable, message)
}
