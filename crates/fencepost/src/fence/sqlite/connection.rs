//! Opens the user's database file for one call, and explains its errors.

use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension};

use crate::fence::file::blocking;
use crate::fence::tables::stored::{kind_of, require_format};
use crate::{Error, ErrorKind, Result, sqlite_file};

/// How long another connection's open write is waited for.
const BUSY_LIMIT: Duration = Duration::from_secs(5);

pub(super) enum Failure {
    Ours(Error),
    Sqlite(rusqlite::Error),
}

pub(super) type Outcome<T> = Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Ours(error)
    }
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Database(PathBuf);

impl Database {
    pub(super) fn new(url: &str) -> Result<Self> {
        match sqlite_file::typed_in(url).filter(|typed| !sqlite_file::is_private(typed)) {
            Some(typed) => sqlite_file::resolve(typed).map(Self),
            None => Err(Error::invalid("a SQLite fence needs a file").hint("write sqlite:PATH")),
        }
    }

    /// Like [`with`](Self::with), once the fence is known to be there.
    pub(super) async fn with_fence<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        let name = self.to_string();
        let checked = move |db: &mut Connection| {
            require_format(name, format(db)?)?;
            work(db)
        };
        self.with(checked).await
    }

    pub(super) async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        let database = self.clone();
        blocking(move || {
            let outcome = database.open().and_then(|mut db| work(&mut db));
            outcome.map_err(|failure| match failure {
                Failure::Ours(error) => error,
                Failure::Sqlite(error) => database.explain(&error),
            })
        })
        .await
    }

    fn open(&self) -> Outcome<Connection> {
        if !self.0.is_file() {
            let cause = format!("there is no file {}", self.0.display());
            let hint = "name the application's own database; sqlite:app.db is relative, and sqlite:///app.db is not";
            return Err(Error::new(ErrorKind::Io, cause).hint(hint).into());
        }
        let db = Connection::open_with_flags(&self.0, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        db.busy_timeout(BUSY_LIMIT)?;
        Ok(db)
    }

    fn explain(&self, error: &rusqlite::Error) -> Error {
        let text = error.to_string();
        if let Some((code, cause)) = text
            .strip_prefix("fencepost ")
            .and_then(|rest| rest.split_once(": "))
            && let Some(kind) = kind_of(code)
        {
            return Error::new(kind, cause.trim_start_matches("refused: "));
        }
        let kind = match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
                let cause = format!(
                    "{self} is blocked by an open transaction{}",
                    self.describe_blockers()
                );
                return Error::new(ErrorKind::Unreachable, cause)
                    .hint("nothing was changed; SQLite cannot end another's transaction, so resume or kill that process");
            }
            Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) | None => ErrorKind::Unfit,
            Some(_) => ErrorKind::Io,
        };
        Error::new(kind, format_args!("cannot use {self}: {text}"))
    }

    /// From the kernel's list. To ask through a descriptor would drop this process's own locks.
    fn describe_blockers(&self) -> String {
        let inode = |path: &Path| Some(format!(":{}", path.metadata().ok()?.ino()));
        let mut index = self.0.clone().into_os_string();
        index.push("-shm");
        let inodes = Vec::from_iter([&*self.0, Path::new(&index)].into_iter().filter_map(inode));
        let locks = std::fs::read_to_string("/proc/locks").unwrap_or_default();
        let holder = |kind: &str| {
            locks
                .lines()
                .find_map(|line| match Vec::from_iter(line.split_whitespace())[..] {
                    [_, _, _, held, pid, file, ..]
                        if held == kind && inodes.iter().any(|inode| file.ends_with(inode)) =>
                    {
                        Some(pid)
                    }
                    _ => None,
                })
        };
        // Outside WAL mode, a reader blocks a commit too.
        holder("WRITE")
            .or_else(|| holder("READ"))
            .map(|pid| format!(" of process {pid}"))
            .unwrap_or_default()
    }
}

fn format(db: &Connection) -> Outcome<Option<i64>> {
    let is_there = "SELECT 1 FROM sqlite_master WHERE name = 'fencepost_fence'";
    if !db.prepare(is_there)?.exists([])? {
        return Ok(None);
    }
    Ok(db
        .query_row("SELECT format FROM fencepost_fence", [], |row| row.get(0))
        .optional()?)
}

pub(super) fn require_installable(db: &Connection) -> Outcome<()> {
    // Locks are compared by the bytes of their names.
    let encoding: String = db.query_row("PRAGMA encoding", [], |row| row.get(0))?;
    if encoding != "UTF-8" {
        let cause = format!("the fence needs a database in UTF-8, and this one is in {encoding}");
        return Err(Error::new(ErrorKind::Unfit, cause).into());
    }
    match format(db)? {
        None => Ok(()),
        found => Ok(require_format("this database", found)?),
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the SQLite database {}", self.0.display())
    }
}
