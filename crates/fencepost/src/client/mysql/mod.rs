//! Connections to the writable one of some MySQL or MariaDB servers.

mod error;
mod tls;
mod url;

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, DriverError, Error as Failure, Opts, OptsBuilder};

#[cfg(feature = "mysql")]
pub(crate) use self::error::DUPLICATE_KEY;
pub(crate) use self::error::{DEADLOCK, code, explain};
pub(crate) use self::url::is_url;
use self::url::{SslMode, Target};
use super::InFlight;
use crate::sync::locked;
use crate::{Error, ErrorKind, Result};

/// True on a primary. A user with SUPER could write to a replica too, so statements check it.
/// Newer versions of MariaDB give a word and not a number.
pub(crate) const WRITABLE: &str =
    "(CONCAT(@@global.read_only) IN ('0', 'OFF') AND NOT @@global.innodb_read_only)";

/// Whatever the server's defaults, a statement commits, reads no dirty row and cuts no value short.
const SESSION: &str = "SET autocommit = 1, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', \
    innodb_lock_wait_timeout = 2, lock_wait_timeout = 3; \
    SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED";

/// How long a host may be silent before the next one is tried as well.
const HEAD_START: Duration = Duration::from_millis(250);
const IDLE_LIMIT: Duration = Duration::from_secs(60);

/// `Display` names the hosts and the database.
pub(crate) struct Database {
    name: String,
    hosts: Vec<Host>,
    may_skip_tls: bool,
    /// The host that last took a connection.
    primary: AtomicUsize,
    /// The most recently used comes last.
    idle: Mutex<Vec<(Conn, Instant)>>,
    answers: AtomicUsize,
}

struct Host {
    name: String,
    options: Opts,
    lacks_tls: AtomicBool,
}

/// A connection that is out of the pool. It is closed unless it is [finished](Self::finish).
pub(crate) struct Session<'a> {
    pub(crate) connection: Conn,
    database: &'a Database,
    in_flight: InFlight<'a, Vec<(Conn, Instant)>>,
}

impl Database {
    /// It reads the URL and the files that it names, and sends nothing.
    pub(crate) fn new(url: &str) -> Result<Self> {
        let target = Target::parse(url)?;
        let options = OptsBuilder::default()
            .user(Some(&target.user))
            .pass(target.password.as_ref())
            .db_name(Some(&target.database))
            .socket(target.socket.as_ref())
            .prefer_socket(false)
            .ssl_opts(tls::options(&target)?)
            .enable_cleartext_plugin(target.ssl_mode >= SslMode::VerifyCa)
            .tcp_keepalive(Some(Duration::from_secs(15)))
            // With these two, the driver spares a query.
            .max_allowed_packet(Some(64 << 20))
            .wait_timeout(Some(28_800));
        let describe = |place: &str| {
            let place = target.socket.as_deref().unwrap_or(place);
            crate::printable(format_args!(
                "MySQL database {} at {place}",
                target.database
            ))
        };
        let places = Vec::from_iter(target.endpoints.iter().map(ToString::to_string));
        let hosts = target.endpoints.iter().map(|endpoint| Host {
            name: describe(&endpoint.to_string()),
            options: (options.clone().ip_or_hostname(&endpoint.host))
                .tcp_port(endpoint.port)
                .into(),
            lacks_tls: AtomicBool::new(false),
        });
        Ok(Self {
            name: describe(&places.join(",")),
            hosts: hosts.collect(),
            may_skip_tls: target.ssl_mode == SslMode::Preferred,
            primary: AtomicUsize::new(0),
            idle: Mutex::default(),
            answers: AtomicUsize::new(0),
        })
    }

    /// An idle connection, or else a new one.
    pub(crate) async fn session(&self) -> Result<Session<'_>> {
        let idle = {
            let mut idle = locked(&self.idle);
            idle.retain(|(_, since)| since.elapsed() < IDLE_LIMIT);
            idle.pop()
        };
        let connection = match idle {
            Some((connection, _)) => connection,
            None => self.connect().await?,
        };
        Ok(Session {
            connection,
            database: self,
            in_flight: InFlight::on(&self.idle, &self.answers),
        })
    }

    /// The error for a statement that found [`WRITABLE`] false. The next looks for the primary.
    pub(crate) fn demoted(&self) -> Error {
        self.forget_connections();
        error::read_only(self)
    }

    /// Says goodbye, so that the server logs no aborted connections.
    pub(crate) async fn close_idle(&self) {
        let idle = std::mem::take(&mut *locked(&self.idle));
        join_all(idle.into_iter().map(|(idle, _)| idle.disconnect())).await;
    }

    pub(crate) fn forget_connections(&self) {
        locked(&self.idle).clear();
    }

    /// A new connection to the primary, outside the pool.
    pub(crate) async fn connect(&self) -> Result<Conn> {
        let first = self.primary.load(Relaxed);
        let attempt = |turn: usize| async move {
            let index = (first + turn) % self.hosts.len();
            if turn > 0 {
                tokio::time::sleep(HEAD_START * turn as u32).await;
            }
            (index, self.connect_to(&self.hosts[index]).boxed().await)
        };
        let mut attempts = FuturesUnordered::from_iter((0..self.hosts.len()).map(attempt));
        let mut errors = Vec::new();
        while let Some((index, outcome)) = attempts.next().await {
            match outcome {
                Ok(connection) => {
                    self.primary.store(index, Relaxed);
                    return Ok(connection);
                }
                Err(error) => errors.push(error),
            }
        }
        // Wrong credentials matter more than a host that is down.
        errors.sort_by_key(|error| (error.is_transient(), !error.is_server_full()));
        let join = |all: Error, next: Error| all.hint(next.one_line());
        let all = errors.into_iter().reduce(join);
        Err(all.unwrap_or_else(|| Error::invalid("the MySQL URL has no host")))
    }

    async fn connect_to(&self, host: &Host) -> Result<Conn> {
        let explain = |failure: Failure| explain(&host.name, &failure);
        let mut connection = loop {
            let lacks_tls = host.lacks_tls.load(Relaxed);
            let options = match lacks_tls {
                true => OptsBuilder::from_opts(host.options.clone())
                    .ssl_opts(None)
                    .into(),
                false => host.options.clone(),
            };
            // The driver panics at MariaDB's ed25519 and parsec logins.
            match AssertUnwindSafe(Conn::new(options)).catch_unwind().await {
                Ok(Ok(connection)) => break connection,
                Ok(Err(Failure::Driver(DriverError::NoClientSslFlagFromServer)))
                    if self.may_skip_tls && !lacks_tls =>
                {
                    host.lacks_tls.store(true, Relaxed);
                }
                Ok(Err(failure)) => {
                    // The server may come back with TLS.
                    host.lacks_tls.store(false, Relaxed);
                    return Err(explain(failure));
                }
                Err(_) => return Err(error::unknown_login(&host.name)),
            }
        };
        connection.query_drop(SESSION).await.map_err(explain)?;
        let query = format!("SELECT {WRITABLE}, @@log_bin AND @@binlog_format = 'STATEMENT'");
        match connection.query_first(query).await.map_err(explain)? {
            Some((true, false)) => Ok(connection),
            Some((true, true)) => Err(Error::new(
                ErrorKind::Unfit,
                format_args!(
                    "{} logs statements, which its replicas would not repeat faithfully",
                    host.name
                ),
            )
            .hint("set binlog_format to ROW or MIXED")),
            _ => Err(error::read_only(&host.name)),
        }
    }
}

impl Session<'_> {
    /// Puts the connection back, if the `outcome` of its statements shows that it is sound.
    pub(crate) fn finish<T>(self, outcome: Result<T, Failure>) -> Result<T> {
        self.in_flight.end();
        let database = self.database;
        let is_blocked = matches!(outcome.as_ref().err().and_then(code), Some(1205 | DEADLOCK));
        let outcome = outcome.map_err(|failure| explain(database, &failure));
        match &outcome {
            Err(error) if error.is_transient() && !is_blocked => database.forget_connections(),
            _ => locked(&database.idle).push((self.connection, Instant::now())),
        }
        outcome
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
