//! Rewrites the URLs of other Redis clients into the form that `Address` reads.

use super::sentinel;
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scheme {
    Tcp,
    Socket,
    Redlock,
    Sentinel,
    Cluster,
}

/// Other clients' names for our options, without case, `_` or `-`.
const ALIASES: [(&str, &str); 17] = [
    ("ssl", "tls"),
    ("sslcacerts", "cacert"),
    ("sslcertfile", "cert"),
    ("sslkeyfile", "key"),
    ("sslcertreqs", "ssl_cert_reqs"),
    ("database", "db"),
    ("virtualhost", "db"),
    ("user", "username"),
    ("pass", "password"),
    ("password", "password"),
    ("servicename", "service"),
    ("mastername", "service"),
    ("sentinelmasterid", "service"),
    ("sentineluser", "sentinel_username"),
    ("sentinelusername", "sentinel_username"),
    ("sentinelpass", "sentinel_password"),
    ("sentinelpassword", "sentinel_password"),
];

/// Options that only tune redis-py, Celery, Django, ioredis or go-redis, spelled as above.
const IGNORED: &str = "clientclass clientname commandtimeout connectionname connecttimeout \
    decoderesponses dialtimeout enableofflinequeue enablereadycheck encoding encodingerrors family \
    healthcheckinterval keepalive lazyconnect maxconnections maxretries maxretriesperrequest \
    minidleconns poolsize pooltimeout protocol readtimeout retryonerror retryontimeout \
    socketconnecttimeout socketkeepalive sockettimeout timeout writetimeout";

const KNOWN: &str = "prefix compat db tls cacert cert key passwordfile passwordenv username \
    sslcheckhostname skipverify service sentinelpasswordfile sentinelpasswordenv";

/// The scheme, and whether it asks for TLS.
fn scheme(name: &str) -> Option<(Scheme, bool)> {
    let (family, kind) = match name {
        "unix" => ("redis", "unix"),
        "redlock" => return Some((Scheme::Redlock, false)),
        "sentinel" => ("redis", "sentinel"),
        "rediscluster" => ("redis", "cluster"),
        _ => name.split_once(['+', '-']).unwrap_or((name, "")),
    };
    let has_tls = match family {
        "redis" | "valkey" => false,
        "rediss" | "valkeys" => true,
        _ => return None,
    };
    match kind {
        "" => Some((Scheme::Tcp, has_tls)),
        "ssl" | "tls" => Some((Scheme::Tcp, true)),
        "unix" | "socket" => Some((Scheme::Socket, has_tls)),
        "sentinel" => Some((Scheme::Sentinel, has_tls)),
        "cluster" => Some((Scheme::Cluster, has_tls)),
        _ => None,
    }
}

/// Whether a URL with this scheme, in lower case, names any kind of Redis store.
pub(in crate::store) fn is_scheme(name: &str) -> bool {
    scheme(name).is_some()
}

pub(super) struct Translated {
    /// A socket's path follows a stand-in host.
    pub(super) url: String,
    pub(super) scheme: Scheme,
    pub(super) has_tls: bool,
}

pub(super) fn translate(url: &str) -> Result<Translated> {
    let (name, rest) = url.split_once(':').unwrap_or_default();
    let (mut scheme, has_tls) = scheme(name).unwrap_or((Scheme::Tcp, false));
    let rest = &*match scheme {
        Scheme::Sentinel => sentinel::from_other_clients(name, rest)?,
        _ => rest.to_owned(),
    };
    let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
    // As in .NET's `HOST,password=…`. With an `@` in it, its end would be shown as the host.
    if location.to_ascii_lowercase().contains("password=") {
        return Err(
            Error::invalid("bad store URL: password= is not among its options")
                .hint("write redis://:PASSWORD@HOST, or put a ? before the first option"),
        );
    }
    // This `?` is part of a password, or the `@` is. `Address` refuses both without quoting them.
    let options = match query.contains('@') {
        true => query.to_owned(),
        false => options(query)?,
    };
    let socket = socket_location(location);
    if scheme == Scheme::Tcp && !has_tls && socket.is_some() && location.ends_with(".sock") {
        scheme = Scheme::Socket;
    }
    let location = match scheme {
        Scheme::Socket => socket.ok_or_else(|| {
            Error::invalid("bad store URL: it has no absolute path of a socket")
                .hint("write unix:///PATH, with three slashes, or unix://:PASSWORD@/PATH")
        })?,
        _ => location.to_owned(),
    };
    Ok(Translated {
        url: format!("{name}:{location}?{options}"),
        scheme,
        has_tls,
    })
}

/// Turns `/PATH` or `//[LOGIN@][localhost]/PATH` into `//LOGIN@localhost/PATH`.
fn socket_location(location: &str) -> Option<String> {
    let (authority, path) = location
        .strip_prefix("//")
        .unwrap_or(location)
        .split_once('/')?;
    let (login, host) = authority.rsplit_once('@').unwrap_or(("", authority));
    let is_local = matches!(host, "" | "localhost") && !path.is_empty();
    is_local.then(|| format!("//{login}@localhost/{path}"))
}

fn options(query: &str) -> Result<String> {
    let (mut kept, mut follows_password) = (Vec::new(), false);
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let plain = name.trim().to_ascii_lowercase().replace(['_', '-'], "");
        let is_in = |list: &str, name: &str| list.split(' ').any(|known| known == name);
        let alias = ALIASES.iter().find(|(alias, _)| *alias == plain);
        let lower = value.to_ascii_lowercase();
        match (alias.map(|(_, ours)| *ours), plain.as_str(), lower.as_str()) {
            _ if is_in(IGNORED, plain.trim_start_matches("sentinel")) => {}
            (Some(ours @ "ssl_cert_reqs"), _, level) => {
                let level = level.trim_start_matches("ssl.").trim_start_matches("cert_");
                kept.push(format!("{ours}={level}"));
            }
            (Some(ours), ..) => {
                follows_password |= ours.ends_with("password");
                kept.push(format!("{ours}={value}"));
            }
            (_, "skipverify", "true") => kept.push("ssl_cert_reqs=none".to_owned()),
            (_, "skipverify", "false") => {}
            // It may be the rest of the password, so `Address` must not quote it.
            _ if follows_password && !is_in(KNOWN, &plain) => {
                let cause = "bad store URL: an option after the password is unknown";
                return Err(Error::invalid(cause).hint("in a password, write & as %26"));
            }
            _ => kept.push(pair.to_owned()),
        }
    }
    Ok(kept.join("&"))
}
