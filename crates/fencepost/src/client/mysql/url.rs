//! MySQL URLs, as frameworks and drivers write them.
//!
//! Each is rewritten into the form that [`Address`] reads, which keeps secrets out of messages.

use std::path::PathBuf;

use crate::address::{Address, Endpoint};
use crate::{Error, Result};

/// In lower case, without `-` and `_`: each option that matters, and its other names.
const OPTIONS: [(&str, &[&str]); 11] = [
    ("user", &["user", "username"]),
    ("password", &["password", "passwd"]),
    ("password_file", &["passwordfile"]),
    ("password_env", &["passwordenv"]),
    (
        "socket",
        &["socket", "unixsocket", "socketpath", "localsocket"],
    ),
    ("ssl_mode", &["sslmode"]),
    ("ssl", &["ssl", "usessl"]),
    ("tls", &["tls"]),
    (
        "cacert",
        &["cacert", "sslca", "sslrootcert", "serversslcert"],
    ),
    ("cert", &["cert", "sslcert"]),
    ("key", &["key", "sslkey"]),
];

/// Options that ask for one of the [`SslMode`]s when they are true.
const SWITCHES: [(&str, SslMode); 7] = [
    ("requiressl", SslMode::Required),
    ("sslaccept", SslMode::VerifyIdentity),
    ("sslcheckhostname", SslMode::VerifyIdentity),
    ("sslverifycert", SslMode::VerifyIdentity),
    ("sslverifyidentity", SslMode::VerifyIdentity),
    ("sslverifyservercert", SslMode::VerifyIdentity),
    ("verifyservercertificate", SslMode::VerifyIdentity),
];

/// Settings of other drivers and their pools, which do not change where or how safely we connect.
const IGNORED: &str = "allowmultiqueries allowpublickeyretrieval autocommit autoreconnect \
    cacheprepstmts characterencoding charset collation connectioncollation connectionlimit \
    connectiontimezone connecttimeout createdatabaseifnotexist encoding interpolateparams loc \
    multiplestatements multistatements parsetime pool pooltimeout prepstmtcachesize \
    prepstmtcachesqllimit readtimeout reconnect rewritebatchedstatements servertimezone \
    serverversion sockettimeout timeout timezone uselegacydatetimecode useserverprepstmts \
    useunicode writetimeout zerodatetimebehavior";

/// The values of the `mysql` client's `--ssl-mode`, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum SslMode {
    Disabled,
    Preferred,
    Required,
    VerifyCa,
    VerifyIdentity,
}

/// There is no `Debug` outside tests, because of the password.
#[cfg_attr(test, derive(Debug, PartialEq))]
pub(super) struct Target {
    pub(super) endpoints: Vec<Endpoint>,
    pub(super) socket: Option<String>,
    pub(super) user: String,
    pub(super) password: Option<String>,
    pub(super) database: String,
    pub(super) ssl_mode: SslMode,
    pub(super) ca: Option<PathBuf>,
    pub(super) cert: Option<PathBuf>,
    pub(super) key: Option<PathBuf>,
}

/// Whether the URL's scheme is one for MySQL or MariaDB.
pub(crate) fn is_url(url: &str) -> bool {
    let scheme = url
        .split("//")
        .next()
        .unwrap_or_default()
        .to_ascii_lowercase();
    let mut words = scheme.trim().split([':', '+', '-']);
    let name = words.find(|word| !matches!(*word, "jdbc" | "r2dbc"));
    matches!(
        name,
        Some("mysql" | "mysql2" | "mysqlgis" | "mariadb" | "trilogy")
    )
}

impl Target {
    pub(super) fn parse(url: &str) -> Result<Self> {
        let (url, asked) = rewrite(url)?;
        let own = ["user", "password", "socket", "ssl_mode", "ssl"];
        let address = Address::parse(&url, 3306, &own)?;
        let either = |name: &str, before_host: &Option<String>| match address.option(name) {
            Some(_) if before_host.is_some() => Err(malformed(&format!("it has two of {name}"))),
            option => Ok(option.map(String::from).or(before_host.clone())),
        };
        let form = "write mysql://USER:PASSWORD@HOST:PORT/DATABASE";
        let user = either("user", &address.user)?;
        let user = user.ok_or_else(|| malformed("it names no user").hint(form))?;
        if address.path.is_empty() || address.path.contains(['/', ';']) {
            return Err(malformed("its path is not the name of a database").hint(form));
        }
        let [ca, cert, key] =
            ["cacert", "cert", "key"].map(|name| address.option(name).map(PathBuf::from));
        if cert.is_some() != key.is_some() {
            return Err(
                malformed("a client certificate needs both ssl-cert and ssl-key")
                    .hint("the server's CA goes in ssl-ca"),
            );
        }
        let socket = address.option("socket").map(String::from);
        if socket.as_ref().is_some_and(|path| !path.starts_with('/')) {
            return Err(malformed("its socket is not an absolute path"));
        }
        Ok(Self {
            user,
            password: either("password", &address.password)?,
            ssl_mode: ssl_mode(&address, asked)?,
            endpoints: address.endpoints,
            database: address.path,
            socket,
            ca,
            cert,
            key,
        })
    }
}

/// Also returns the strongest mode that one of the [`SWITCHES`] asks for.
fn rewrite(url: &str) -> Result<(String, Option<SslMode>)> {
    let Some((_, rest)) = url
        .split_once("://")
        .filter(|(scheme, _)| !scheme.contains('@'))
    else {
        return Err(malformed("it has no // after the scheme"));
    };
    let (start, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (login, place) = start.split_at(start.rfind('@').map_or(0, |at| at + 1));
    let place = match place.strip_prefix("tcp(") {
        Some(go_style) => go_style.replacen(')', "", 1),
        None if place.starts_with('/') => format!("localhost{place}"),
        None => place.to_owned(),
    };
    let (mut options, mut asked) = (Vec::new(), None);
    for pair in query.split('&') {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let name = name.trim().to_ascii_lowercase().replace(['-', '_'], "");
        let known = OPTIONS
            .iter()
            .find(|(_, names)| names.contains(&name.as_str()));
        let switch = SWITCHES.iter().find(|(switch, _)| *switch == name);
        match (known, switch, mode_named(value)) {
            // An @ here may be the end of a password that has a ? in it. Then the URL is refused.
            (Some((name @ ("user" | "password"), _)), ..)
                if place.contains('/') && login.is_empty() =>
            {
                if !value.is_empty() {
                    options.push(format!("{name}={}", value.replace('@', "%40")));
                }
            }
            _ if pair.contains('@') => options.push(pair.to_owned()),
            (Some((name, _)), ..) => options.push(format!("{name}={value}")),
            (_, Some(_), Some(SslMode::Disabled)) => {}
            (_, Some(&(_, mode)), Some(given)) => {
                let mode = if value.contains("invalid") {
                    given
                } else {
                    mode
                };
                asked = Some(stronger(asked, mode));
            }
            _ if IGNORED.split(' ').any(|ignored| ignored == name) => {}
            _ => options.push(pair.to_owned()),
        }
    }
    Ok((
        format!("mysql://{login}{place}?{}", options.join("&")),
        asked,
    ))
}

fn mode_named(value: &str) -> Option<SslMode> {
    let word: String = value.chars().filter(char::is_ascii_alphanumeric).collect();
    Some(match word.to_ascii_lowercase().as_str() {
        "disabled" | "disable" | "false" | "off" | "no" | "0" | "none" => SslMode::Disabled,
        "preferred" | "prefer" => SslMode::Preferred,
        "required"
        | "require"
        | "true"
        | "on"
        | "yes"
        | "1"
        | "trust"
        | "skipverify"
        | "acceptinvalidcerts"
        | "rejectunauthorizedfalse" => SslMode::Required,
        "verifyca" => SslMode::VerifyCa,
        "verifyidentity" | "verifyfull" | "strict" | "rejectunauthorizedtrue" => {
            SslMode::VerifyIdentity
        }
        _ => return None,
    })
}

fn stronger(one: Option<SslMode>, other: SslMode) -> SslMode {
    one.filter(|one| *one > other).unwrap_or(other)
}

/// The strongest mode that any option asks for.
fn ssl_mode(address: &Address, mut asked: Option<SslMode>) -> Result<SslMode> {
    let mut is_off = false;
    for name in ["ssl_mode", "ssl", "tls"] {
        let Some(value) = address.option(name) else {
            continue;
        };
        let mode = mode_named(value).ok_or_else(|| {
            malformed(&format!("option {name} has an unknown value"))
                .hint("ssl-mode takes DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY")
        })?;
        is_off |= mode == SslMode::Disabled;
        // As on the other stores, and in Go's driver, `tls=true` checks the certificate.
        let checks = name == "tls" && mode == SslMode::Required && !value.contains(['-', '_']);
        asked = Some(stronger(
            asked,
            if checks {
                SslMode::VerifyIdentity
            } else {
                mode
            },
        ));
    }
    let has = |name| address.option(name).is_some();
    let mode = match asked {
        Some(SslMode::VerifyCa) if !has("cacert") => {
            return Err(malformed("VERIFY_CA needs the CA's file in ssl-ca"));
        }
        // A CA that was named is never ignored.
        Some(SslMode::Required) if has("cacert") && has("ssl_mode") => SslMode::VerifyCa,
        Some(SslMode::VerifyCa) => SslMode::VerifyCa,
        _ if has("cacert") => SslMode::VerifyIdentity,
        None if has("cert") => SslMode::VerifyIdentity,
        _ if has("cert") => stronger(asked, SslMode::Required),
        _ => asked.unwrap_or(SslMode::Preferred),
    };
    if is_off && mode != SslMode::Disabled {
        return Err(malformed("it asks for TLS and turns it off"));
    }
    Ok(mode)
}

fn malformed(fault: &str) -> Error {
    Error::invalid(format_args!("bad MySQL URL: {fault}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn frameworks_name_the_same_database() {
        let plain = Target::parse("mysql://me:p%40ss@db:3306/app").unwrap();
        for url in [
            "MariaDB://me:p@ss@DB/app/",
            "mysql+pymysql://me:p%40ss@db/app?charset=utf8mb4",
            "mysql2://me:p%40ss@db/app?encoding=utf8mb4&pool=5&reconnect=true",
            "jdbc:mysql://db/app?user=me&password=p@ss&serverTimezone=UTC",
            "jdbc:mariadb:sequential://db:3306/app?user=me&password=p%40ss",
            "mysql://me:p%40ss@tcp(db:3306)/app?parseTime=true",
            "mysql://me:p%40ss@db/app?ssl-mode=PREFERRED&verifyServerCertificate=false",
        ] {
            assert!(is_url(url), "{url}");
            assert_eq!(Target::parse(url).unwrap(), plain, "{url}");
        }
        assert!(!is_url("jdbc:postgresql://db/mysql"));
    }

    #[test]
    fn no_spelling_of_tls_is_weakened() {
        for (options, mode) in [
            ("useSSL=false", SslMode::Disabled),
            ("sslMode=REQUIRED", SslMode::Required),
            ("useSSL=true&requireSSL=true", SslMode::Required),
            ("tls=skip-verify", SslMode::Required),
            ("sslaccept=accept_invalid_certs", SslMode::Required),
            ("ssl_mode=required&ssl_ca=a", SslMode::VerifyCa),
            ("sslmode=verify-ca&ssl-ca=a", SslMode::VerifyCa),
            ("ssl_ca=a", SslMode::VerifyIdentity),
            ("tls=true", SslMode::VerifyIdentity),
            ("sslaccept=strict", SslMode::VerifyIdentity),
            (
                "useSSL=true&verifyServerCertificate=true",
                SslMode::VerifyIdentity,
            ),
            (
                r#"ssl={"rejectUnauthorized":true}"#,
                SslMode::VerifyIdentity,
            ),
        ] {
            let target = Target::parse(&format!("mysql://me@db/app?{options}"));
            assert_eq!(target.unwrap().ssl_mode, mode, "{options}");
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (url, words) in [
            ("mysql:db", "no //"),
            ("mysql://db/app", "no user"),
            ("mysql://me@db", "database"),
            ("mysql://me@db/app?user=you", "two of user"),
            ("mysql://me@db/app?ssl-mode=maybe", "unknown value"),
            ("mysql://me@db/app?ssl-mode=VERIFY_CA", "ssl-ca"),
            ("mysql://me@db/app?useSSL=false&ssl-ca=a", "turns it off"),
            ("mysql://me@db/app?sslcert=a", "both"),
            ("mysql://me@db/app?sslcipher=a", "unknown"),
        ] {
            let error = Target::parse(url).unwrap_err().to_string();
            assert!(error.contains(words), "{url}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(33), ..Default::default() })]

        #[test]
        fn an_unescaped_password_is_never_shown(
            before in "[/?#@:,&=%a1]{0,4}",
            after in "[/?#@:,&=%a1]{0,4}(pool=)?",
            as_option: bool,
        ) {
            let password = format!("{before}hunter2{after}");
            let url = match as_option {
                true => format!("jdbc:mysql://db/app?user=me&password={password}"),
                false => format!("mysql://me:{password}@db/app"),
            };
            let shown = match Target::parse(&url) {
                Ok(target) => format!("{:?} {}", target.endpoints, target.database),
                Err(error) => error.to_string(),
            };
            prop_assert!(!shown.contains("hunter2"), "{shown}");
        }
    }
}
