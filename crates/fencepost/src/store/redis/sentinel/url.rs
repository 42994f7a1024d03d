//! The parts of a URL that only Sentinel has, and how Celery and Spring write them.

use crate::store::address::Address;
use crate::store::redis::url::{Login, Logins};
use crate::{Error, Result};

pub(in crate::store::redis) const PORT: u16 = 26379;

pub(in crate::store::redis) const OPTIONS: [&str; 5] = [
    "service",
    "sentinel_username",
    "sentinel_password",
    "sentinel_password_file",
    "sentinel_password_env",
];

const FORM: &str = "write redis+sentinel://HOST:PORT,HOST:PORT/SERVICE[/DATABASE]";

pub(in crate::store::redis) struct Service {
    pub(in crate::store::redis) name: String,
    /// For the Sentinels.
    pub(in crate::store::redis) logins: Logins,
}

impl Service {
    /// Takes the service out of the path, and leaves the database there.
    pub(in crate::store::redis) fn take(address: &mut Address, of_nodes: &Logins) -> Result<Self> {
        let path = std::mem::take(&mut address.path);
        let (in_path, database) = match path.split_once('/') {
            Some(both) => both,
            None if path.bytes().all(|byte| byte.is_ascii_digit()) => ("", &*path),
            None => (&*path, ""),
        };
        database.clone_into(&mut address.path);
        let name = match (in_path.trim(), address.option("service").map(str::trim)) {
            ("", None) => {
                return Err(Error::invalid("the URL names no Sentinel service")
                    .hint(FORM)
                    .hint("or add ?master_name=SERVICE, as in Celery's transport options"));
            }
            ("", Some(name)) => name,
            (name, option) if option.is_none_or(|option| option == name) => name,
            _ => return Err(Error::invalid("the URL names two Sentinel services").hint(FORM)),
        };
        let password = crate::password::resolve(
            address.option("sentinel_password"),
            address.option("sentinel_password_file"),
            address.option("sentinel_password_env"),
        )?;
        let logins = match (address.option("sentinel_username"), password) {
            // Sentinels mostly have no password, or that of the data nodes.
            (None, None) => Logins {
                first: None,
                fallback: of_nodes.first.clone(),
            },
            (user, password) => Logins {
                first: Some(Login {
                    user: user.map(String::from),
                    password: password.unwrap_or_default(),
                }),
                fallback: None,
            },
        };
        Ok(Self {
            name: name.to_owned(),
            logins,
        })
    }
}

/// Rewrites what follows `scheme:` from Celery's `URL;URL;URL` and Spring's `URL#SERVICE`.
pub(in crate::store::redis) fn from_other_clients(scheme: &str, rest: &str) -> Result<String> {
    let rest = join_urls(scheme, rest)?;
    Ok(match rest.rsplit_once('#') {
        Some((url, service)) => match url.split_once('?') {
            // The `#` may be part of a password.
            _ if service.contains('@') => rest.clone(),
            Some((_, options)) if options.to_ascii_lowercase().contains("pass") => rest.clone(),
            Some(_) => format!("{url}&service={service}"),
            None => format!("{url}?service={service}"),
        },
        None => rest.clone(),
    })
}

fn join_urls(scheme: &str, rest: &str) -> Result<String> {
    let separator = format!(";{scheme}://");
    let list = rest.replace(&format!("; {scheme}://"), &separator);
    let Some(list) = list.strip_prefix("//") else {
        return Ok(rest.to_owned());
    };
    let (mut hosts, mut shared) = (Vec::new(), ["", "", ""]);
    for url in list.split(&separator) {
        let (location, options) = url
            .split_once('?')
            .unwrap_or((url.trim_end_matches(';'), ""));
        let (authority, path) = location.split_once('/').unwrap_or((location, ""));
        // `Address` refuses this without quoting it.
        if path.contains('@') || options.contains('@') {
            return Ok(rest.to_owned());
        }
        let (login, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        hosts.push(host);
        for (known, own) in shared.iter_mut().zip([login, path, options]) {
            if known.is_empty() {
                *known = own;
            } else if !own.is_empty() && own != *known {
                let cause = "bad store URL: its Sentinels differ in login, database or options";
                return Err(Error::invalid(cause).hint(FORM));
            }
        }
    }
    let [login, path, options] = shared;
    let mark = if options.is_empty() { "" } else { "?" };
    Ok(format!(
        "//{login}@{}/{path}{mark}{options}",
        hosts.join(",")
    ))
}

#[cfg(test)]
mod tests {
    use crate::store::redis::url::{Settings, Topology};

    #[test]
    fn each_spelling_gives_the_same_sentinels_service_database_and_password() {
        for url in [
            "redis+sentinel://:p%40w@a,b:7/My-Cache/2",
            "redis+sentinel://:p@w@A:26379, b:7,a/My-Cache/2/?sentinel_socket_timeout=1",
            "valkey+sentinel://a,b:7/My-Cache?db=2&password=p%40w",
            "redis+sentinel://:p%40w@a,b:7?service_name=My-Cache&db=2",
            "sentinel://:p%40w@a:26379/2;sentinel://:p%40w@b:7/2?master_name=My-Cache",
            "sentinel://:p%40w@a/2?master_name=My-Cache; sentinel://b:7",
            "redis-sentinel://p%40w@a,b:7/2#My-Cache",
            "redis-sentinel://p%40w@a,b:7?database=2&timeout=5s#My-Cache",
            "redis-sentinel://p%40w@a,b:7/2?sentinelMasterId=My-Cache",
        ] {
            let settings = Settings::parse(url).unwrap_or_else(|error| panic!("{url}: {error}"));
            let shown = r#"Redis service "My-Cache" of Sentinel at a:26379,b:7"#;
            assert_eq!(settings.to_string(), shown, "{url}");
            assert_eq!(settings.layout.database, 2, "{url}");
            assert_eq!(settings.logins.first.unwrap().password, "p@w", "{url}");
        }
    }

    #[test]
    fn the_sentinels_have_a_login_of_their_own() {
        let url = "redis+sentinel://app:one@a/s?sentinelUsername=me&sentinel_password=t#o";
        let Topology::Sentinel(service) = Settings::parse(url).unwrap().topology else {
            panic!("no Sentinel");
        };
        let login = service.logins.first.unwrap();
        assert_eq!(
            (login.user.unwrap(), login.password),
            ("me".into(), "t#o".into())
        );
        assert!(service.logins.fallback.is_none());
    }

    #[test]
    fn what_is_missing_or_ambiguous_is_named() {
        for (url, words) in [
            ("redis+sentinel://a", "no Sentinel service"),
            ("sentinel://a/0;sentinel://b/0;", "master_name"),
            ("sentinel://a/0;sentinel://b/1?master_name=s", "differ"),
            (
                "redis+sentinel://a/one?service=two",
                "two Sentinel services",
            ),
            ("redis+sentinel://a/s/x", "not a number"),
            ("redis://a?sentinel_password=x", "unknown"),
        ] {
            let error = Settings::parse(url).map(drop).unwrap_err().to_string();
            assert!(error.contains(words), "{url}: {error}");
        }
    }
}
