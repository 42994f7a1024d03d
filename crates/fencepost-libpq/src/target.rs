//! Where and how to connect, once all sources of options are merged.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio_postgres::Config;
use tokio_postgres::config::ChannelBinding;

use crate::connect::Connection;
use crate::environment::Environment;
use crate::options::Options;
use crate::ssl::Ssl;
use crate::{connect, error, service, url};
use fencepost_core::{Error, Result};

const DEFAULT_PORT: u16 = 5432;

/// A Postgres database to connect to. It displays as a URL without secrets.
#[derive(Clone)]
pub struct Target(pub(crate) Arc<Settings>);

impl Target {
    /// Reads `url`, and fills in the rest from a service file and the `PG*` variables.
    pub fn parse(url: &str) -> Result<Self> {
        Self::parse_in(url, &Environment::of_process())
    }

    pub(crate) fn parse_in(url: &str, environment: &Environment) -> Result<Self> {
        let mut options = url::parse(url)?;
        options.fetch_password()?;
        if let Some(name) = options.get("service").or(environment.variable("PGSERVICE")) {
            options.fill_from(service::look_up(name, environment)?);
        }
        options.fill_from(Options::of_variables(environment));
        options.refuse_unsupported()?;
        Ok(Self(Arc::new(Settings::new(&options, environment)?)))
    }

    /// Opens a connection, within 7 s or `connect_timeout`. Dropping the future closes its socket.
    pub fn connect(&self) -> Pin<Box<dyn Future<Output = Result<Connection>> + Send + '_>> {
        // The future is large, and would otherwise be part of every call that may reconnect.
        Box::pin(connect::to_any_host(&self.0))
    }

    /// The name that the server is given for each connection.
    pub fn application_name(&self) -> &str {
        self.0.driver.get_application_name().unwrap_or_default()
    }

    /// Where the URL says that tables are, as in `?schema=`, as a value for `search_path`. It is
    /// not applied to connections, since a pooler would refuse it or hand it on to other clients.
    pub fn search_path(&self) -> Option<&str> {
        self.0.search_path.as_deref()
    }

    /// Turns the failure of a request into an error that names this target. `Unreachable` means
    /// that it is worth trying again.
    pub fn explain(&self, error: &tokio_postgres::Error) -> Error {
        let cause = error::cause(error);
        let kind = cause.kind();
        cause.wrap(kind, self)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Target({self})")
    }
}

pub(crate) struct Settings {
    pub(crate) hosts: Vec<Host>,
    /// The index of the host that last took a connection.
    pub(crate) last_good: AtomicUsize,
    pub(crate) user: String,
    pub(crate) dbname: String,
    search_path: Option<String>,
    pub(crate) passfile: Option<PathBuf>,
    pub(crate) ssl: Ssl,
    pub(crate) session: Session,
    pub(crate) timeout: Option<Duration>,
    /// All that is the same for every host.
    pub(crate) driver: Config,
}

/// `target_session_attrs`
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Session {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

const SESSIONS: &[(&str, Session)] = &[
    ("any", Session::Any),
    ("read-write", Session::ReadWrite),
    ("read-only", Session::ReadOnly),
    ("primary", Session::Primary),
    ("standby", Session::Standby),
    ("prefer-standby", Session::PreferStandby),
];

const BINDINGS: &[(&str, ChannelBinding)] = &[
    ("disable", ChannelBinding::Disable),
    ("prefer", ChannelBinding::Prefer),
    ("require", ChannelBinding::Require),
];

impl Settings {
    fn new(options: &Options, environment: &Environment) -> Result<Self> {
        let user = options
            .get("user")
            .or(environment.user.as_deref())
            .ok_or_else(|| {
                Error::invalid("the Postgres URL names no user, and this account has no name")
                    .hint("write postgres://USER@…, or set PGUSER")
            })?;
        let dbname = options.get("dbname").unwrap_or(user);
        let mut driver = driver_config(options)?;
        driver.user(user).dbname(dbname);
        let passfile = options.get("passfile").map(PathBuf::from);
        Ok(Self {
            hosts: hosts(options)?,
            last_good: AtomicUsize::new(0),
            user: user.to_owned(),
            dbname: dbname.to_owned(),
            search_path: options.get("search_path").map(String::from),
            passfile: passfile.or_else(|| environment.in_home(".pgpass")),
            ssl: Ssl::new(options, environment)?,
            session: options
                .choice("target_session_attrs", SESSIONS)?
                .unwrap_or(Session::Any),
            timeout: positive(options, "connect_timeout")?.map(seconds),
            driver,
        })
    }
}

fn driver_config(options: &Options) -> Result<Config> {
    let mut config = Config::new();
    let name = options
        .get("application_name")
        .or(options.get("fallback_application_name"));
    config.application_name(name.unwrap_or("fencepost"));
    config.keepalives(options.number::<i32>("keepalives")? != Some(0));
    if let Some(password) = options.get("password") {
        config.password(password);
    }
    if let Some(server_options) = options.get("options") {
        config.options(server_options);
    }
    if let Some(binding) = options.choice("channel_binding", BINDINGS)? {
        config.channel_binding(binding);
    }
    if let Some(idle) = positive(options, "keepalives_idle")? {
        config.keepalives_idle(seconds(idle));
    }
    if let Some(interval) = positive(options, "keepalives_interval")? {
        config.keepalives_interval(seconds(interval));
    }
    if let Some(count) = positive(options, "keepalives_count")? {
        config.keepalives_retries(count);
    }
    if let Some(milliseconds) = positive(options, "tcp_user_timeout")? {
        config.tcp_user_timeout(Duration::from_millis(milliseconds.into()));
    }
    Ok(config)
}

/// Zero or less means the default.
fn positive(options: &Options, name: &str) -> Result<Option<u32>> {
    Ok(options
        .number::<i32>(name)?
        .filter(|&number| number > 0)
        .map(i32::unsigned_abs))
}

fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}

pub(crate) struct Host {
    /// A host name, an IP address, or the folder of a Unix socket.
    pub(crate) name: String,
    /// `hostaddr`: where to connect, in place of looking up the name.
    pub(crate) address: Option<IpAddr>,
    pub(crate) port: u16,
}

impl Host {
    pub(crate) fn is_socket(&self) -> bool {
        self.address.is_none() && self.name.starts_with('/')
    }

    pub(crate) fn name_in_passfile(&self) -> &str {
        if self.name == default_socket_folder() {
            "localhost"
        } else {
            &self.name
        }
    }
}

/// libpq has one folder compiled in: the first on most Linux systems, else the second. Trying
/// both would let anyone stand in for a stopped server by making a socket in `/tmp`.
fn default_socket_folder() -> &'static str {
    let packaged = "/var/run/postgresql";
    if Path::new(packaged).is_dir() {
        packaged
    } else {
        "/tmp"
    }
}

fn hosts(options: &Options) -> Result<Vec<Host>> {
    let list = |name| -> Vec<&str> {
        options
            .get(name)
            .map_or(Vec::new(), |text| text.split(',').map(str::trim).collect())
    };
    let (names, addresses, ports) = (list("host"), list("hostaddr"), list("port"));
    let count = names.len().max(addresses.len()).max(1);
    if !names.is_empty() && !addresses.is_empty() && names.len() != addresses.len() {
        return Err(options.invalid("hostaddr", "must have one address for each host"));
    }
    if ports.len() > 1 && ports.len() != count {
        return Err(options.invalid("port", "must be one port, or one for each host"));
    }
    let host = |index: usize| {
        let address = entry(&addresses, index)
            .map(str::parse::<IpAddr>)
            .transpose();
        let address = address.map_err(|_| options.invalid("hostaddr", "is not an IP address"))?;
        let port = match entry(&ports, if ports.len() > 1 { index } else { 0 }).map(str::parse) {
            None => DEFAULT_PORT,
            Some(Ok(port @ 1..)) => port,
            Some(_) => return Err(options.invalid("port", "must be a number from 1 to 65535")),
        };
        let name = match (entry(&names, index), address) {
            (Some(name), _) if name.starts_with('@') => {
                return Err(
                    options.invalid("host", "is an abstract socket, which is not supported")
                );
            }
            (Some(name), _) => name.to_owned(),
            (None, Some(address)) => address.to_string(),
            (None, None) => default_socket_folder().to_owned(),
        };
        Ok(Host {
            name,
            address,
            port,
        })
    };
    (0..count).map(host).collect()
}

fn entry<'a>(list: &[&'a str], index: usize) -> Option<&'a str> {
    list.get(index).copied().filter(|text| !text.is_empty())
}

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.parse() {
            Ok(IpAddr::V6(address)) => write!(f, "[{address}]:{}", self.port),
            _ => write!(
                f,
                "{}:{}",
                utf8_percent_encode(&self.name, ESCAPED),
                self.port
            ),
        }
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED.remove(b'/');
        let user = utf8_percent_encode(&self.user, ESCAPED);
        let dbname = utf8_percent_encode(&self.dbname, ESCAPED);
        match &self.hosts[..] {
            [host] if host.is_socket() => {
                let folder = utf8_percent_encode(&host.name, ESCAPED_IN_PATH);
                write!(
                    f,
                    "postgres://{user}@/{dbname}?host={folder}&port={}",
                    host.port
                )
            }
            hosts => {
                let hosts: Vec<_> = hosts.iter().map(Host::to_string).collect();
                write!(f, "postgres://{user}@{}/{dbname}", hosts.join(","))
            }
        }
    }
}
