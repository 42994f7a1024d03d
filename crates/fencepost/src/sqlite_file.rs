//! The file that a `sqlite:` URL names. The store, the fence and the Python and Node packages must
//! agree on it, since two copies of SQLite in one process corrupt a file that both have open.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::{Error, ErrorKind, Result};

/// The path as typed. The scheme may be a framework's, as in `jdbc:sqlite:` or `sqlite+DRIVER:`.
pub(crate) fn typed_in(url: &str) -> Option<&str> {
    let (scheme, rest) = url.trim().split_once(':')?;
    let (scheme, rest) = match scheme.split_once('+') {
        _ if scheme.eq_ignore_ascii_case("jdbc") => rest.split_once(':')?,
        Some((scheme, driver)) if driver.chars().all(char::is_alphanumeric) => (scheme, rest),
        _ => (scheme, rest),
    };
    matches!(&*scheme.to_ascii_lowercase(), "sqlite" | "sqlite3").then(|| typed_after_scheme(rest))
}

/// The same, from what follows the scheme's colon.
pub(crate) fn typed_after_scheme(rest: &str) -> &str {
    rest.strip_prefix("//").unwrap_or(rest).trim_start()
}

/// Whether a typed path asks for a database that other processes cannot share.
pub(crate) fn is_private(typed: &str) -> bool {
    let name = typed.trim_start_matches('/');
    typed.is_empty() || name.eq_ignore_ascii_case(":memory:")
}

/// The absolute path for a typed one. There is no percent-decoding.
pub(crate) fn resolve(typed: &str) -> Result<PathBuf> {
    require_plain(typed)?;
    // A shell does not expand a tilde that follows `sqlite:`.
    let path = match typed.strip_prefix("~/") {
        Some(below_home) => home()?.join(below_home.trim_start_matches('/')),
        None => PathBuf::from(typed),
    };
    std::path::absolute(&path).map_err(|error| {
        let cause = format!("cannot find {}: {error}", path.display());
        Error::new(ErrorKind::Io, cause)
    })
}

/// Other drivers' additions would be taken for part of a file's name, and may hold a secret.
fn require_plain(typed: &str) -> Result<()> {
    let mut queries = typed.split('?').skip(1);
    let option = queries.find_map(|query| {
        query
            .split_once('=')
            .filter(|(name, _)| !name.contains('/'))
    });
    let login = typed
        .split('/')
        .next()
        .and_then(|first| first.split_once('@'));
    let cause = match (option, login) {
        (_, Some((login, _))) if login.contains(':') => "a SQLite URL takes no password".into(),
        (Some((option, _)), _) => {
            format!("unknown option {option:?} in the SQLite URL")
        }
        _ if typed.starts_with("file:") => "a SQLite URL takes no file: before its path".into(),
        _ => return Ok(()),
    };
    Err(Error::invalid(cause).hint("write sqlite:PATH, which takes no options"))
}

pub(crate) fn home() -> Result<PathBuf> {
    let home = std::env::home_dir().filter(|home| home.is_absolute());
    home.ok_or_else(|| {
        Error::invalid("this user has no home directory")
            .hint("name the file by its full path, as in sqlite:/var/lib/fencepost/locks.db")
    })
}

/// The file's absolute path, or `None` if the URL names none.
pub fn named_by(url: &str) -> Option<PathBuf> {
    resolve(typed_in(url)?).ok()
}

/// The device and the inode, if the file exists.
pub fn identity(file: &Path) -> Option<(u64, u64)> {
    fs::metadata(file).ok().map(|it| (it.dev(), it.ino()))
}

/// Fails if this process has the file open.
pub fn require_closed(file: &Path) -> Result<()> {
    let Some(wanted) = identity(file) else {
        return Ok(());
    };
    let file = file.display();
    let descriptors = fs::read_dir("/dev/fd").map_err(|error| {
        let cause = format!("cannot tell whether this process has {file} open: /dev/fd: {error}");
        Error::new(ErrorKind::Io, cause)
    })?;
    let mut open = descriptors.flatten().map(|entry| identity(&entry.path()));
    if open.any(|other| other == Some(wanted)) {
        return Err(Error::invalid(format_args!(
            "this process has {file} open, and a second copy of SQLite in one process can corrupt it"
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_names_the_same_file() {
        for url in [
            "sqlite:/srv/app.db",
            " SQLite3:///srv/app.db\n",
            "sqlite+pysqlite:////srv/app.db",
            "JDBC:sqlite:/srv/app.db",
        ] {
            assert_eq!(named_by(url), Some("/srv/app.db".into()), "{url}");
        }
        assert_eq!(named_by("sqlite:~//a.db"), named_by("sqlite:~/a.db"));
        for url in ["app.db", "jdbc:mysql://db/app", "sqlite+a/b:c", "sqlite:"] {
            assert_eq!(named_by(url), None, "{url}");
        }
    }

    #[test]
    fn what_other_drivers_add_is_refused_and_not_shown() {
        for url in [
            "sqlite+pysqlcipher://:hunter2@/app.db",
            "sqlite+libsql://db.example?authToken=hunter2",
            "sqlite:app.db?key=hunter2?x",
            "sqlite:/srv/why?/app.db?key=hunter2",
            "sqlite:file::memory:",
            "jdbc:sqlite:file:app.db",
        ] {
            let error = resolve(typed_in(url).unwrap()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput, "{url}");
            assert!(!error.to_string().contains("hunter2"), "{error}");
        }
        assert!(resolve("./file:me@work.db").is_ok());
    }
}
