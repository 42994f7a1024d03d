//! URLs of the form `scheme://user:password@host:port,host:port/path?option=value`, for the
//! stores that have no syntax of their own.
//!
//! A slip can put a secret into any part of a URL, and messages show hosts, paths and file names.
//! So a URL is refused, with nothing quoted, if it has an `@` after its hosts, or if a path or an
//! option's value has something like `password=` inside it.

use std::fmt;
use std::net::Ipv6Addr;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use rustls::ClientConfig;

use crate::tls::{self, Identity, Roots, Verify};
use crate::{Error, Result};

const SHARED_OPTIONS: [&str; 6] = [
    "tls",
    "cacert",
    "cert",
    "key",
    "password_file",
    "password_env",
];

const SECRET_WORDS: [&str; 7] = [
    "password", "passwd", "pass", "pwd", "secret", "token", "auth",
];

/// `Display` gives the endpoints only. There is no `Debug`, because of the password.
pub(super) struct Address {
    pub(super) user: Option<String>,
    pub(super) password: Option<String>,
    /// At least one.
    pub(super) endpoints: Vec<Endpoint>,
    /// Decoded, without slashes at either end.
    pub(super) path: String,
    options: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Endpoint {
    /// In lower case; an IPv6 address has no brackets.
    pub(super) host: String,
    pub(super) port: u16,
}

impl Address {
    /// `own_options` are the ones that the store takes beside those for TLS and the password.
    pub(super) fn parse(url: &str, default_port: u16, own_options: &[&str]) -> Result<Self> {
        let (scheme, rest) = url.split_once(':').unwrap_or_default();
        let Some(rest) = rest.strip_prefix("//") else {
            return Err(malformed("it has no // after the scheme")
                .hint(format_args!("write {scheme}://HOST:PORT")));
        };
        let (authority, tail) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        if tail.contains('@') {
            return Err(malformed("it has an @ after the host").hint(
                "in a password, write / as %2F and ? as %3F; in a path or option, write @ as %40",
            ));
        }
        let (credentials, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (path, query) = tail.split_once('?').unwrap_or((tail, ""));
        if path.contains(['&', '=', '#']) {
            return Err(malformed("its path has a stray &, = or #")
                .hint("options follow a ?, as in /PATH?tls=true"));
        }
        let endpoints = hosts
            .split(',')
            .map(|host| Endpoint::parse(host.trim(), default_port));
        let mut address = Self {
            user: Some(decode(user)?).filter(|user| !user.is_empty()),
            password: Some(decode(password)?).filter(|password| !password.is_empty()),
            endpoints: endpoints.collect::<Result<_>>()?,
            path: decode(path.trim_matches('/'))?,
            options: options(query, own_options)?,
        };
        if holds_secret(&format!("?{}", address.path)) {
            return Err(misplaced_secret("its path"));
        }
        address.password = crate::password::resolve(
            address.password.as_deref(),
            address.option("password_file"),
            address.option("password_env"),
        )?;
        Ok(address)
    }

    pub(super) fn option(&self, name: &str) -> Option<&str> {
        let found = self.options.iter().find(|(given, _)| given == name);
        found.map(|(_, value)| value.as_str())
    }

    /// The option's value, if it is one of `choices` in any letter case.
    pub(super) fn choice<'a>(&self, name: &str, choices: &[&'a str]) -> Result<Option<&'a str>> {
        let Some(value) = self.option(name) else {
            return Ok(None);
        };
        match choices
            .iter()
            .find(|choice| choice.eq_ignore_ascii_case(value.trim()))
        {
            Some(choice) => Ok(Some(choice)),
            None => Err(malformed(&format!("option {name} has an unknown value"))
                .hint(format_args!("it takes {}", choices.join(", ")))),
        }
    }

    /// TLS is on with `tls=true`, with a file for it, or `by_scheme`. It always verifies.
    pub(super) fn tls(&self, by_scheme: bool) -> Result<Option<ClientConfig>> {
        let [cacert, cert, key] =
            ["cacert", "cert", "key"].map(|name| self.option(name).map(PathBuf::from));
        let implied = by_scheme || cacert.is_some() || cert.is_some() || key.is_some();
        let stated = self.choice(
            "tls",
            &["true", "false", "on", "off", "yes", "no", "1", "0"],
        )?;
        match stated.map(|value| matches!(value, "true" | "on" | "yes" | "1")) {
            Some(false) if implied => return Err(malformed("it asks for TLS and turns it off")),
            Some(true) => {}
            _ if implied => {}
            _ => return Ok(None),
        }
        let identity = match (cert, key) {
            (Some(cert), Some(key)) => Some(Identity { cert, key }),
            (None, None) => None,
            _ => {
                return Err(malformed(
                    "a client certificate needs both cert=FILE and key=FILE",
                ));
            }
        };
        let verify = Verify::Full(cacert.map_or(Roots::System, Roots::File));
        tls::client_config(&verify, identity.as_ref()).map(Some)
    }
}

impl Endpoint {
    fn parse(text: &str, default_port: u16) -> Result<Self> {
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => {
                (host, port.parse().ok().filter(|&port| port > 0))
            }
            _ => (text, Some(default_port)),
        };
        let is_name = |host: &&str| {
            !host.is_empty()
                && host
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        };
        let host = match host
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
        {
            Some(ip) => ip.parse::<Ipv6Addr>().ok().map(|ip| ip.to_string()),
            None => Some(host).filter(is_name).map(str::to_ascii_lowercase),
        };
        let form = "write hosts as NAME:PORT, 127.0.0.1:PORT or [::1]:PORT, with commas between";
        match (host, port) {
            (Some(host), Some(port)) => Ok(Self { host, port }),
            (None, _) => Err(malformed("a host is missing or has a stray character").hint(form)),
            (_, None) => Err(malformed("a port is not a number from 1 to 65535").hint(form)),
        }
    }
}

fn options(query: &str, own: &[&str]) -> Result<Vec<(String, String)>> {
    let known: Vec<&str> = own.iter().copied().chain(SHARED_OPTIONS).collect();
    let mut options: Vec<(String, String)> = Vec::new();
    for (number, pair) in (1..).zip(query.split('&').filter(|pair| !pair.is_empty())) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let name = name.trim().to_ascii_lowercase().replace('-', "_");
        let is_known = known.contains(&name.as_str());
        let fault = if !is_known {
            "is unknown"
        } else if value.is_empty() {
            "has no value"
        } else if options.iter().any(|(given, _)| *given == name) {
            "is given twice"
        } else {
            let value = decode(value)?;
            if !name.ends_with("password") && holds_secret(&value) {
                return Err(misplaced_secret(&format!("option {name}")));
            }
            options.push((name, value));
            continue;
        };
        // Anything else may be a password, or the rest of one that has an `&` in it.
        let is_name = name.chars().all(|c| c.is_ascii_lowercase() || c == '_')
            && !value.trim_matches('=').is_empty()
            && !options.iter().any(|(given, _)| given.ends_with("password"));
        let option = match is_known || is_name {
            true => format!("{name:?}"),
            false => format!("number {number}"),
        };
        return Err(
            malformed(&format!("option {option} {fault}")).hint(format_args!(
                "this store takes {}, each as NAME=VALUE",
                known.join(", ")
            )),
        );
    }
    Ok(options)
}

/// Whether `text` looks as if a secret ran into it, as in `ca.pem;password=…`.
fn holds_secret(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    let packed: String = text.split_whitespace().collect();
    let assigns = |word| packed.contains(&format!("{word}="));
    let mut later_parts = text.split(['?', '&', ';', ',', '#', ' ']).skip(1);
    SECRET_WORDS.iter().any(assigns)
        || later_parts.any(|part| part.starts_with("password:"))
        || text.contains("-----begin")
}

fn misplaced_secret(part: &str) -> Error {
    malformed(&format!("{part} seems to have a password or key in it")).hint(
        "options follow one ?, with & between them; give a password as USER:PASSWORD@HOST or password_file=FILE, and a key as key=FILE",
    )
}

fn decode(text: &str) -> Result<String> {
    match percent_decode_str(text).decode_utf8() {
        Ok(decoded) => Ok(decoded.into_owned()),
        Err(_) => Err(malformed("a percent-escape is not UTF-8").hint("write % itself as %25")),
    }
}

fn malformed(fault: &str) -> Error {
    Error::invalid(format_args!("bad store URL: {fault}"))
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let endpoints: Vec<String> = self.endpoints.iter().map(Endpoint::to_string).collect();
        f.write_str(&endpoints.join(","))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self { host, port } => write!(f, "{host}:{port}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn parse(url: &str) -> Result<Address> {
        Address::parse(url, 2379, &["compat"])
    }

    #[test]
    fn what_people_type_is_read() {
        let address = parse("x://me:p@ss@One, two:7,[0:0::1]/a/b/?COMPAT=Etcdctl&").unwrap();
        assert_eq!(address.to_string(), "one:2379,two:7,[::1]:2379");
        assert_eq!(
            address.choice("compat", &["etcdctl"]).unwrap(),
            Some("etcdctl")
        );
        assert!(address.tls(false).unwrap().is_none());
        assert_eq!(
            (address.password.unwrap(), address.path),
            ("p@ss".into(), "a/b".into())
        );
    }

    #[test]
    fn mistakes_are_named() {
        for (url, words) in [
            ("x:host", "no //"),
            ("x://", "host is missing"),
            ("x://a,", "host is missing"),
            ("x://::1", "stray character"),
            ("x://a:65536", "port"),
            ("x://a/&tls=true", "options follow"),
            ("x://a?ttl=3", "\"ttl\" is unknown"),
            ("x://a?tls", "no value"),
            ("x://a?tls=1&TLS=0", "twice"),
            ("x://a?tls=maybe", "unknown value"),
            ("x://a?tls=1&oops", "option number 2 is unknown"),
            (
                "x://a?cacert=ca.pem?password=1",
                "cacert seems to have a password",
            ),
            ("x://a?key=-----BEGIN%20PRIVATE", "password or key"),
            ("x://a?tls=off&cacert=ca.pem", "turns it off"),
            ("x://a?cert=c.pem", "both"),
        ] {
            let error = parse(url)
                .and_then(|address| address.tls(false))
                .unwrap_err();
            assert!(error.to_string().contains(words), "{url}: {error}");
        }
    }

    #[test]
    fn a_password_file_may_end_in_a_newline() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "\u{feff}open sesame\r\n").unwrap();
        let address = parse(&format!("x://me@a?password_file={}", file.path().display()));
        assert_eq!(address.unwrap().password.unwrap(), "open sesame");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(33), ..Default::default() })]

        #[test]
        fn an_escaped_password_reads_back(password in ".+") {
            let url = format!("x://me:{}@a", utf8_percent_encode(&password, NON_ALPHANUMERIC));
            prop_assert_eq!(parse(&url).unwrap().password, Some(password));
        }

        #[test]
        fn an_unescaped_password_is_never_shown(before in "[/?#@:,&=%a1]{0,4}", after in "[/?#@:,&=%a1]{0,4}") {
            let shown = all_that_is_shown(&format!("x://me:{before}hunter2{after}@a/"));
            prop_assert!(!shown.contains("hunter2"), "{shown}");
        }

        #[test]
        fn a_password_option_is_never_shown_however_it_is_joined_on(
            start in "x://(me@)?a(:1)?(/|/db)?(\\?(tls=true|compat=etcdctl|cacert=ca.pem|password_file=/))?",
            joint in "[?&;,#/ ]{0,2}|%3F|%26|&amp;",
            name in "password|PASSWORD|pass|pwd|sslpassword|token",
            sign in "=|%3D| = |==",
            secret in "[a&=?]{0,2}hunter2[a&=?]{0,2}",
        ) {
            let shown = all_that_is_shown(&format!("{start}{joint}{name}{sign}{secret}"));
            prop_assert!(!shown.contains("hunter2"), "{shown}");
        }

        #[test]
        fn a_bare_password_among_the_options_is_never_shown(
            before in "(tls=|compat=|tls=true&|password:|cacert=ca.pem;password:)?",
            secret in "huntertwo={0,2}|huntertwo[0-9]=a",
        ) {
            let shown = all_that_is_shown(&format!("x://me@a?{before}{secret}"));
            prop_assert!(!shown.contains("huntertwo"), "{shown}");
        }
    }

    /// What a store's name or a message about its URL can say.
    fn all_that_is_shown(url: &str) -> String {
        let shown = parse(url).and_then(|address| {
            address.choice("compat", &["etcdctl"])?;
            address.tls(false)?;
            Ok(format!("{address} {}", address.path))
        });
        shown.unwrap_or_else(|error| error.to_string())
    }
}
