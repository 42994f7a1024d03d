//! Picks the fence that a target names.

use std::ffi::OsStr;
use std::net::IpAddr;
use std::path::Path;

use super::Fence;
use crate::{Error, Result};

/// A kind of fence that a URL names.
struct UrlKind {
    /// How its URLs look, for messages.
    form: &'static str,
    matches: fn(&str) -> bool,
    open: fn(&str) -> Result<Box<dyn Fence>>,
}

const URL_KINDS: &[UrlKind] = &[
    #[cfg(feature = "postgres-fence")]
    UrlKind {
        form: "a postgres:// URL",
        matches: crate::libpq::is_url,
        open: super::postgres::open,
    },
    #[cfg(feature = "mysql-fence")]
    UrlKind {
        form: "a mysql:// URL",
        matches: super::mysql::is_url,
        open: super::mysql::open,
    },
    #[cfg(feature = "sqlite-fence")]
    UrlKind {
        form: "sqlite:PATH",
        matches: super::sqlite::is_url,
        open: super::sqlite::open,
    },
    #[cfg(feature = "s3-fence")]
    UrlKind {
        form: "s3://BUCKET/KEY",
        matches: super::s3::is_url,
        open: super::s3::open,
    },
    #[cfg(feature = "gate")]
    UrlKind {
        form: "a gate's http(s):// URL",
        matches: super::gate::is_url,
        open: super::gate::open,
    },
];

/// A target that starts with one of these and a colon, or two slashes, is never a path.
const SCHEMES: [&str; 10] = [
    "file",
    "http",
    "https",
    "jdbc",
    "mariadb",
    "mysql",
    "postgres",
    "postgresql",
    "s3",
    "sqlite",
];

/// The keys that start a connection string of libpq, ODBC or .NET.
const CONNECTION_KEYS: [&str; 14] = [
    "data source",
    "database",
    "dbname",
    "driver",
    "host",
    "hostaddr",
    "port",
    "pwd",
    "server",
    "service",
    "sslmode",
    "uid",
    "user",
    "user id",
];

/// The fence that `target` names. Nothing is connected or created yet.
///
/// | Target | Fence | Cargo feature |
/// |---|---|---|
/// | A path | That file or directory | `file-fence` |
/// | `postgres://…`, also as frameworks spell it | That database's guarded tables | `postgres-fence` |
/// | `mysql://…`, `mariadb://…` | The same | `mysql-fence` |
/// | `sqlite:PATH` | The same | `sqlite-fence` |
/// | `s3://BUCKET/KEY` | That object | `s3-fence` |
/// | `http://…`, `https://…` | The service behind that gate or `HttpFence` | `gate` |
///
/// Anything that looks like a mistyped URL is [`InvalidInput`](crate::ErrorKind::InvalidInput),
/// and the error does not repeat it. Start a path with `./` if it looks like one.
///
/// ```
/// # #[cfg(feature = "file-fence")]
/// assert_eq!(fencepost::fence::open("cert.pem")?.kind(), "file");
/// assert!(fencepost::fence::open("localhost:8080").is_err());
/// # Ok::<(), fencepost::Error>(())
/// ```
pub fn open(target: impl AsRef<OsStr>) -> Result<Box<dyn Fence>> {
    let target = target.as_ref();
    let text = target.to_string_lossy();
    let text = text.trim();
    let kind = URL_KINDS.iter().find(|kind| (kind.matches)(text));
    let cause = match (kind, scheme(text)) {
        (Some(kind), _) if target.to_str().is_some() => return (kind.open)(text),
        (Some(_), _) => "the fence's URL is not UTF-8".to_owned(),
        (None, Some(scheme)) => format!("unknown kind of fence {scheme:?}"),
        _ if text.is_empty() => "the fence TARGET is empty".to_owned(),
        _ if text.starts_with('$') => {
            "the fence TARGET is a variable that no shell expanded".to_owned()
        }
        _ if is_mistyped_url(text) => "the fence TARGET is neither a path nor a URL".to_owned(),
        #[cfg(feature = "file-fence")]
        _ => return Ok(Box::new(super::FileFence::new(target))),
        #[cfg(not(feature = "file-fence"))]
        _ => "a path needs the Cargo feature \"file-fence\"".to_owned(),
    };
    let urls = URL_KINDS.iter().map(|kind| format!(", or {}", kind.form));
    Err(Error::invalid(cause)
        .hint(format_args!("a fence is a path{}", String::from_iter(urls)))
        .hint("start a path with ./ if it looks like something else"))
}

fn scheme(text: &str) -> Option<&str> {
    let (scheme, _) = text.split_once("://")?;
    is_word(scheme, "+-").then_some(scheme)
}

/// Taken for a path, it would fence nothing, and errors about it would show its password.
fn is_mistyped_url(text: &str) -> bool {
    let lower = text.to_ascii_lowercase();
    let has_password = lower.contains("password=") || (text.contains(':') && text.contains('@'));
    if ["/", "./", "../"]
        .iter()
        .any(|start| text.starts_with(start))
    {
        // A URL that was joined to a directory.
        return text.contains("://") && has_password;
    }
    let before = |separator| lower.split_once(separator).map(|(start, _)| start.trim());
    let has_scheme = before(":/").is_some_and(|start| is_word(start, "+-"))
        || [before(":"), before("//")]
            .iter()
            .flatten()
            .any(|start| SCHEMES.contains(start));
    let has_keys = before("=").is_some_and(|key| CONNECTION_KEYS.contains(&key))
        || ["host=", "dbname=", "pwd="]
            .iter()
            .any(|key| lower.contains(key));
    // `report:2024` may be either, so what is on disk decides.
    let is_address = is_address(text) && !is_in_use_as_path(text);
    has_password || has_scheme || has_keys || is_address || text.contains("://")
}

/// `HOST:PORT`, alone or before a path.
fn is_address(text: &str) -> bool {
    let authority = text.split('/').next().unwrap_or(text);
    authority.rsplit_once(':').is_some_and(|(host, port)| {
        let is_host =
            is_word(host, "._-@") || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        is_host && port.parse::<u16>().is_ok_and(|port| port >= 80)
    })
}

fn is_in_use_as_path(text: &str) -> bool {
    let first = text.split('/').next().unwrap_or(text);
    Path::new(first).exists() || Path::new(&format!(".{first}.fencepost")).exists()
}

fn is_word(text: &str, punctuation: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || punctuation.contains(c);
    !text.is_empty() && text.chars().all(is_allowed)
}

#[cfg(all(
    test,
    feature = "file-fence",
    feature = "postgres-fence",
    feature = "gate"
))]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn urls_and_paths_are_told_apart() {
        for (target, kind) in [
            (" PostgreSQL://h/db", "postgres"),
            ("postgresql+psycopg://h/db", "postgres"),
            ("jdbc:postgresql://h/db", "postgres"),
            #[cfg(feature = "mysql-fence")]
            ("mysql://u@h/db", "mysql"),
            #[cfg(feature = "sqlite-fence")]
            ("sqlite:x.db", "sqlite"),
            ("HTTPS://h", "http"),
            ("cert.pem", "file"),
            ("cert:go.pem", "file"),
            ("a/b:/c", "file"),
            ("./ftp://x", "file"),
            ("./gate:8080", "file"),
            ("backup-12:30", "file"),
            ("getty@tty1.service", "file"),
            ("date=2026/part", "file"),
        ] {
            assert_eq!(open(target).unwrap().kind(), kind, "{target}");
        }
    }

    #[test]
    fn mistyped_targets_are_no_paths_and_keep_their_secrets() {
        for target in [
            "",
            " ",
            "$DATABASE_URL",
            "${DATABASE_URL}",
            "ftp://x",
            "sqlite//x.db",
            "redis:/x",
            "s3:bucket",
            "http//gate",
            "postgres//h/db",
            "127.0.0.1:8080",
            "[::1]:8080",
            "localhost:8080/",
            "gate.example:8080",
            "snip@db:5432/snip",
            "service=prod",
            "host=h dbname=d",
            "Server=h;Uid=u;Pwd=hunter2",
            "'postgres://u:hunter2@h/db'",
            "DATABASE_URL=postgres://u:hunter2@h/db",
            "/srv/postgres://u:hunter2@h/db",
            "./postgres://h/db?password=hunter2",
            "jdbc:oracle://h/db?password=hunter2",
        ] {
            let error = open(target).unwrap_err().to_string();
            assert!(!error.contains("hunter2"), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(33), ..Default::default() })]

        #[test]
        fn a_password_is_never_shown(start in "(postgres|http|[a-z]{1,8})[a-z:/ ]{0,6}") {
            let opened = open(format!("{start}user:hunter2@host/db"));
            prop_assert!(!opened.as_ref().is_ok_and(|fence| fence.kind() == "file"));
            let shown = format!("{opened:?}");
            prop_assert!(!shown.contains("hunter2"));
        }

        #[test]
        fn an_absolute_path_is_a_file(path in "/[^@=]{0,20}") {
            prop_assert_eq!(open(path).unwrap().kind(), "file");
        }
    }
}
