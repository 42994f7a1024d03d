//! What the URL of a Redis store says.

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, OnceLock};

use rustls::ClientConfig;
use tokio_rustls::TlsConnector;

use super::dialects::{Scheme, Translated, translate};
use super::layout::{Layout, RESERVED};
use super::sentinel::{self, Service};
use crate::store::address::{Address, Endpoint};
use crate::tls::{self, Identity, Roots, Verify};
use crate::{Error, Result};

const DEFAULT_PORT: u16 = 6379;
pub(super) const DEFAULT_PREFIX: &str = "lock:";
const FEWEST_REDLOCK_NODES: usize = 3;

const OPTIONS: [&str; 7] = [
    "prefix",
    "compat",
    "db",
    "username",
    "password",
    "ssl_cert_reqs",
    "ssl_check_hostname",
];

pub(super) struct Settings {
    pub(super) address: Address,
    /// The path of a Unix socket, which replaces the address's one endpoint.
    pub(super) socket: Option<String>,
    pub(super) topology: Topology,
    pub(super) logins: Logins,
    pub(super) tls: Option<TlsConnector>,
    pub(super) layout: Layout,
}

pub(super) enum Topology {
    /// One server, or a cluster: see [`Layout::in_cluster`].
    Direct,
    Redlock,
    Sentinel(Service),
}

pub(super) struct Logins {
    pub(super) first: Option<Login>,
    /// Tried if `first` is denied.
    pub(super) fallback: Option<Login>,
}

#[derive(Clone)]
pub(super) struct Login {
    pub(super) user: Option<String>,
    pub(super) password: String,
}

impl Settings {
    pub(super) fn parse(url: &str) -> Result<Self> {
        let Translated {
            url,
            scheme,
            has_tls,
        } = translate(url)?;
        let mut address = match scheme {
            Scheme::Sentinel => Address::parse(
                &url,
                sentinel::PORT,
                &[&OPTIONS[..], &sentinel::OPTIONS[..]].concat(),
            )?,
            _ => Address::parse(&url, DEFAULT_PORT, &OPTIONS)?,
        };
        if matches!(scheme, Scheme::Sentinel | Scheme::Cluster) {
            let mut seen = HashSet::new();
            address.endpoints.retain(|it| seen.insert(it.clone()));
        } else {
            check_nodes(&address.endpoints, scheme == Scheme::Redlock)?;
        }
        let socket = (scheme == Scheme::Socket).then(|| std::mem::take(&mut address.path));
        let tls = tls_config(&address, has_tls)?;
        if tls.is_some() && socket.is_some() {
            return Err(Error::invalid("a Unix socket has no TLS").hint("leave out its options"));
        }
        let logins = logins(&address)?;
        Ok(Self {
            socket: socket.map(|path| format!("/{path}")),
            topology: match scheme {
                Scheme::Redlock => Topology::Redlock,
                Scheme::Sentinel => Topology::Sentinel(Service::take(&mut address, &logins)?),
                _ => Topology::Direct,
            },
            logins,
            tls: tls.map(|config| Arc::new(config).into()),
            layout: Layout {
                prefix: prefix(&address)?.to_owned(),
                database: database(&address)?,
                in_cluster: match scheme {
                    Scheme::Tcp => OnceLock::new(),
                    _ => (scheme == Scheme::Cluster).into(),
                },
            },
            address,
        })
    }

    pub(super) fn is_redlock(&self) -> bool {
        matches!(self.topology, Topology::Redlock)
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = &self.address;
        match (&self.topology, &self.socket) {
            (_, Some(path)) => write!(f, "Redis at {path}"),
            (Topology::Redlock, _) => write!(f, "Redlock at {address}"),
            (Topology::Sentinel(Service { name, .. }), _) => {
                write!(f, "Redis service {name:?} of Sentinel at {address}")
            }
            _ if self.layout.is_cluster() => write!(f, "Redis Cluster at {address}"),
            _ => write!(f, "Redis at {address}"),
        }
    }
}

/// In `redis://WORD@HOST`, redis-cli takes the word for a password, and redis-py for a user.
fn logins(address: &Address) -> Result<Logins> {
    let either = |in_authority: &Option<String>, option| match address.option(option) {
        Some(_) if in_authority.is_some() => {
            Err(Error::invalid(format_args!("the URL has more than one {option}")).hint("keep one"))
        }
        value => Ok(value.map(String::from).or_else(|| in_authority.clone())),
    };
    let login = |user, password| Some(Login { user, password });
    let user = either(&address.user, "username")?;
    let (first, fallback) = match (user, either(&address.password, "password")?) {
        (user, Some(password)) => (login(user, password), None),
        (None, None) => (None, None),
        (user, None) if address.user.is_none() => (login(user, String::new()), None),
        (Some(word), None) => (login(None, word.clone()), login(Some(word), String::new())),
    };
    Ok(Logins { first, fallback })
}

/// Verifies the certificate and its host name, unless redis-py's options say otherwise.
fn tls_config(address: &Address, by_scheme: bool) -> Result<Option<ClientConfig>> {
    let is_true = |name| -> Result<Option<bool>> {
        let words = ["true", "on", "yes", "1", "false", "off", "no", "0"];
        Ok(address
            .choice(name, &words)?
            .map(|word| words[..4].contains(&word)))
    };
    let levels = ["none", "optional", "required"];
    let level = address.choice("ssl_cert_reqs", &levels)?;
    let by_scheme = by_scheme || level.is_some_and(|level| level != "none");
    let [cacert, cert, key] = ["cacert", "cert", "key"].map(|name| address.option(name));
    let is_on = is_true("tls")?.unwrap_or(by_scheme || cacert.or(cert).is_some());
    let verify = match (level, is_true("ssl_check_hostname")?) {
        _ if !is_on || cert.is_some() != key.is_some() => return address.tls(by_scheme),
        (Some("none"), _) => Verify::None,
        (_, Some(false)) => Verify::Ca(cacert.map_or(Roots::System, |ca| Roots::File(ca.into()))),
        _ => return address.tls(by_scheme),
    };
    let identity = cert.zip(key).map(|(cert, key)| Identity {
        cert: cert.into(),
        key: key.into(),
    });
    tls::client_config(&verify, identity.as_ref()).map(Some)
}

fn check_nodes(endpoints: &[Endpoint], redlock: bool) -> Result<()> {
    let count = endpoints.len();
    if !redlock && count > 1 {
        return Err(
            Error::invalid(format_args!("a Redis URL has one host, not {count}")).hint(
                "use redis+cluster:// or redis+sentinel://, or redlock:// for independent nodes",
            ),
        );
    }
    if redlock && count < FEWEST_REDLOCK_NODES {
        return Err(Error::invalid(format_args!(
            "Redlock needs at least three nodes, not {count}"
        ))
        .hint("list three or five independent nodes, or use redis:// with one"));
    }
    match (1..count).find(|&at| endpoints[..at].contains(&endpoints[at])) {
        Some(at) => Err(listed_twice(&endpoints[at])),
        None => Ok(()),
    }
}

pub(super) fn listed_twice(node: impl fmt::Display) -> Error {
    Error::invalid(format_args!("a Redlock node is listed twice: {node}"))
        .hint("it would vote twice; list each server once")
}

fn prefix(address: &Address) -> Result<&str> {
    let compat = address.choice("compat", &["redis-py", "redis_py"])?;
    match address.option("prefix") {
        Some(prefix) if prefix.starts_with(RESERVED) => Err(Error::invalid(format_args!(
            "the prefix starts with {RESERVED}, which is reserved"
        ))
        .hint("choose another prefix")),
        Some(prefix) => Ok(prefix),
        None if compat.is_some() => Ok(""),
        None => Ok(DEFAULT_PREFIX),
    }
}

fn database(address: &Address) -> Result<u32> {
    let form = "write it once, as in redis://HOST:6379/2; for a key prefix, use ?prefix=";
    let number = match (address.path.as_str(), address.option("db")) {
        ("", None) => return Ok(0),
        ("", Some(number)) | (number, None) => number,
        _ => return Err(Error::invalid("the URL gives the database twice").hint(form)),
    };
    // It is not quoted, since a misplaced password could end up here.
    let wrong = |_| Error::invalid("the URL's database is not a number").hint(form);
    number.trim().parse().map_err(wrong)
}

#[cfg(test)]
mod tests;
