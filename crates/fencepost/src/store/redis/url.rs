//! What a Redis or Redlock URL says.

use std::sync::Arc;

use rustls::ClientConfig;
use tokio_rustls::TlsConnector;

use super::dialects::{Scheme, Translated, translate};
use super::layout::{Layout, RESERVED};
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
    pub(super) login: Option<Login>,
    /// Tried if `login` is denied.
    pub(super) other_login: Option<Login>,
    pub(super) tls: Option<TlsConnector>,
    pub(super) layout: Layout,
}

pub(super) struct Login {
    pub(super) user: Option<String>,
    pub(super) password: String,
}

impl Settings {
    pub(super) fn parse(url: &str) -> Result<Self> {
        let Translated { url, scheme } = translate(url)?;
        let mut address = Address::parse(&url, DEFAULT_PORT, &OPTIONS)?;
        check_nodes(&address.endpoints, scheme == Scheme::Redlock)?;
        let socket = (scheme == Scheme::Socket).then(|| std::mem::take(&mut address.path));
        let tls = tls_config(&address, scheme == Scheme::Tls)?;
        if tls.is_some() && socket.is_some() {
            return Err(Error::invalid("a Unix socket has no TLS").hint("leave out its options"));
        }
        let (login, other_login) = logins(&address)?;
        Ok(Self {
            socket: socket.map(|path| format!("/{path}")),
            login,
            other_login,
            tls: tls.map(|config| Arc::new(config).into()),
            layout: Layout {
                prefix: prefix(&address)?.to_owned(),
                database: database(&address)?,
            },
            address,
        })
    }

    pub(super) fn is_redlock(&self) -> bool {
        self.address.endpoints.len() > 1
    }
}

/// In `redis://WORD@HOST`, redis-cli takes the word for a password, and redis-py for a user.
fn logins(address: &Address) -> Result<(Option<Login>, Option<Login>)> {
    let either = |in_authority: &Option<String>, option| match address.option(option) {
        Some(_) if in_authority.is_some() => {
            Err(Error::invalid(format_args!("the URL has more than one {option}")).hint("keep one"))
        }
        value => Ok(value.map(String::from).or_else(|| in_authority.clone())),
    };
    let login = |user, password| Some(Login { user, password });
    let user = either(&address.user, "username")?;
    Ok(match (user, either(&address.password, "password")?) {
        (user, Some(password)) => (login(user, password), None),
        (None, None) => (None, None),
        (user, None) if address.user.is_none() => (login(user, String::new()), None),
        (Some(word), None) => (login(None, word.clone()), login(Some(word), String::new())),
    })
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
            Error::invalid(format_args!("a Redis URL has one host, not {count}"))
                .hint("name the primary; for a majority of independent nodes, use redlock://"),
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

pub(super) fn listed_twice(node: impl std::fmt::Display) -> Error {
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
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn urls_give_the_prefix_and_the_database() {
        for (url, prefix, database) in [
            ("redis://a", "lock:", 0),
            ("redis://a/3/?Prefix=app%2F", "app/", 3),
            ("valkey://a/2?family=0&maxRetriesPerRequest=3", "lock:", 2),
            (
                "redis://a/1?socket_timeout=5&health_check_interval=30",
                "lock:",
                1,
            ),
            ("redis+socket:///run/r.sock?virtual_host=6", "lock:", 6),
            ("redis://a?db=4&compat=Redis-Py", "", 4),
            ("redlock://a,b,a:1/5?compat=redis-py&prefix=x", "x", 5),
        ] {
            let layout = Settings::parse(url).unwrap().layout;
            assert_eq!((&*layout.prefix, layout.database), (prefix, database));
        }
    }

    #[test]
    fn each_spelling_of_a_socket_gives_its_path() {
        for start in [
            "unix://",
            "unix:",
            "redis+unix://me:pw@",
            "redis://",
            "unix://localhost",
        ] {
            let settings = Settings::parse(&format!("{start}/run/a%20b.sock?db=1")).unwrap();
            assert_eq!(settings.socket.as_deref(), Some("/run/a b.sock"), "{start}");
        }
    }

    #[test]
    fn bad_urls_are_explained() {
        for (url, words) in [
            ("redis://a,b,c", "redlock://"),
            ("redlock://a,b", "at least three"),
            ("redlock://a,b,A:6379", "listed twice: a:6379"),
            ("redis://a/locks", "not a number"),
            ("redis://a/-1", "not a number"),
            ("redis://a/1?db=2", "twice"),
            ("redis://a?prefix=_fencepost:x", "reserved"),
            ("redis://a?compat=other", "redis-py"),
            ("redis://a?timeuot=1", "unknown"),
            ("redis:///0", "host is missing"),
            ("unix://run/redis.sock", "unix:///"),
            ("unix:///", "unix:///"),
            ("unix:///r.sock?ssl=true&ssl_cert_reqs=none", "no TLS"),
            ("redis://:a@h?password=b", "more than one password"),
            ("rediss://a?ssl_cert_reqs=maybe", "required"),
            ("rediss://a?ssl_cert_reqs=none&ssl=false", "turns it off"),
        ] {
            let error = Settings::parse(url).map(drop).unwrap_err().to_string();
            assert!(error.contains(words), "{url}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(33), ..Default::default() })]

        #[test]
        fn no_message_shows_the_password(
            scheme in "redis|redlock|unix",
            form in prop::sample::select(vec![
                "me:PW@REST", "PW@REST", ":PW@/REST", "h?password=PWREST", "h/0&password=PW",
                "/r.sock?pass=PWREST", "/r.sock&password=PW", "h:6379,password=PW",
            ]),
            password in "[/?#@:,&=%]{0,2}hunter2[/?#@:,&=%]{0,2}",
            rest in "[a-c0-2:,/?=&]{0,20}",
        ) {
            let url = format!("{scheme}://{}", form.replace("PW", &password).replace("REST", &rest));
            let shown = match super::super::from_url(&url) {
                Ok(store) => store.to_string(),
                Err(error) => error.to_string(),
            };
            prop_assert!(!shown.contains("hunter2"), "{url}: {shown}");
        }
    }
}
