//! The database file: opening it, setting it up, and what its errors mean.

use std::fmt;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};

use crate::id::Id;
use crate::store::{damaged, newer_format};
use crate::{Error, ErrorKind, Result, sys};

/// "FENC", in the file's header.
const APPLICATION_ID: i64 = 0x4645_4E43;
const FORMAT: i64 = 1;
const ADDITIONS: &str = include_str!("additions.sql");

/// The [`header`] of a file with nothing in it.
const EMPTY: (i64, i64, i64) = (0, 0, 0);

/// A file's device and inode, if it exists.
type Identity = Option<(u64, u64)>;

/// The store's absolute path.
#[derive(Clone)]
pub(super) struct Location(pub(super) String);

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SQLite store {}", self.0)
    }
}

pub(super) struct OpenFile {
    pub(super) connection: Connection,
    identity: Identity,
    syncs_commits: bool,
}

impl OpenFile {
    pub(super) fn open(location: &Location) -> Result<Self> {
        location.check_folder()?;
        // If this fails, SQLite creates the file, or says why it cannot.
        drop(create_for_folders_users(Path::new(&location.0)));
        let explain = |error| location.explain(error);
        let (mut connection, identity) = connect(location, OpenFlags::SQLITE_OPEN_CREATE)?;
        if header(&connection).map_err(explain)? == EMPTY {
            set_up(&mut connection).map_err(explain)?;
        }
        Self::checked(location, connection, identity)
    }

    /// Creates no store.
    pub(super) fn open_existing(location: &Location) -> Result<Option<Self>> {
        if Path::new(&location.0)
            .try_exists()
            .is_ok_and(|exists| !exists)
        {
            return Ok(None);
        }
        location.check_folder()?;
        let (connection, identity) = connect(location, OpenFlags::empty())?;
        if header(&connection).map_err(|error| location.explain(error))? == EMPTY {
            return Ok(None);
        }
        Self::checked(location, connection, identity).map(Some)
    }

    fn checked(location: &Location, connection: Connection, identity: Identity) -> Result<Self> {
        let explain = |error| location.explain(error);
        match header(&connection).map_err(explain)? {
            (APPLICATION_ID, FORMAT, _) => {}
            (APPLICATION_ID, found, _) if found > FORMAT => {
                return Err(newer_format(location, found, FORMAT));
            }
            _ => return Err(location.not_ours()),
        }
        // A copy made by VACUUM INTO comes without it.
        write_ahead(&connection).map_err(explain)?;
        connection.execute_batch(ADDITIONS).map_err(explain)?;
        Ok(Self {
            connection,
            identity,
            syncs_commits: true,
        })
    }

    /// If the file was deleted or replaced, other processes no longer see what we write.
    pub(super) fn is_still_at(&self, location: &Location) -> bool {
        location.identity() == self.identity
    }

    pub(super) fn sync_commits(&mut self, wanted: bool) -> rusqlite::Result<()> {
        if self.syncs_commits != wanted {
            let level = if wanted { "FULL" } else { "NORMAL" };
            self.connection.pragma_update(None, "synchronous", level)?;
            self.syncs_commits = wanted;
        }
        Ok(())
    }
}

fn connect(location: &Location, flags: OpenFlags) -> Result<(Connection, Identity)> {
    let open = || {
        let flags = flags | OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut connection = Connection::open_with_flags(&location.0, flags)?;
        let identity = location.identity();
        connection.busy_handler(Some(wait_for_writer))?;
        // Without it, a statement with a parameter in LIMIT is compiled again at each use.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        connection.set_prepared_statement_cache_capacity(48);
        connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")?;
        Ok((connection, identity))
    };
    open().map_err(|error| location.explain(error))
}

/// Gives a new file to those who may write to its folder, so that whoever comes first, such as
/// root, does not lock the others out. SQLite copies this to its other files.
fn create_for_folders_users(path: &Path) -> std::io::Result<()> {
    const STICKY: u32 = 0o1000;
    let (Some(folder), false) = (path.parent(), path.exists()) else {
        return Ok(());
    };
    let folder = folder.metadata()?;
    let owner = (rustix::process::geteuid().is_root() && folder.uid() != 0).then(|| folder.uid());
    let group_writes = folder.mode() & (STICKY | 0o020) == 0o020;
    if owner.is_none() && !group_writes {
        return Ok(());
    }
    // Made aside, since closing a database's file would drop this process's locks on it.
    let draft = path.with_file_name(format!(".fencepost-{}", Id::random()));
    let prepare = || {
        let file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o644)
            .open(&draft)?;
        fchown(&file, owner, Some(folder.gid()))?;
        let group = if group_writes { 0o060 } else { 0 };
        file.set_permissions(Permissions::from_mode(file.metadata()?.mode() | group))
    };
    prepare()
        .and_then(|()| fs::hard_link(&draft, path))
        .and(fs::remove_file(&draft))
}

/// The application id, the format, and the number of tables and indexes.
fn header(connection: &Connection) -> rusqlite::Result<(i64, i64, i64)> {
    let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                 FROM pragma_application_id, pragma_user_version";
    connection.query_row(query, [], |row| row.try_into())
}

fn write_ahead(connection: &Connection) -> rusqlite::Result<()> {
    connection.pragma_update(None, "journal_mode", "WAL")
}

fn set_up(connection: &mut Connection) -> rusqlite::Result<()> {
    // A grant changes one short row in each of four pages, and all four are written whole.
    connection.pragma_update(None, "page_size", 1024)?;
    write_ahead(connection)?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    if header(&transaction)? == EMPTY {
        transaction.execute_batch(include_str!("schema.sql"))?;
        transaction.execute_batch(ADDITIONS)?;
        transaction.execute(
            "INSERT INTO store VALUES (?, 0, 0)",
            [Id::random().to_string()],
        )?;
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.pragma_update(None, "user_version", FORMAT)?;
    }
    transaction.commit()
}

/// Gives up after about a second. SQLite's own handler sleeps so long that a busy neighbour
/// can starve a renewal.
fn wait_for_writer(attempts: i32) -> bool {
    let pause = Duration::from_micros(50) * attempts.unsigned_abs().saturating_add(1);
    std::thread::sleep(pause.min(Duration::from_millis(2)));
    attempts < 500
}

impl Location {
    fn identity(&self) -> Identity {
        let metadata = std::fs::metadata(&self.0).ok()?;
        Some((metadata.dev(), metadata.ino()))
    }

    /// The kind of network file system that the store is on, if it is on one.
    pub(super) fn network_file_system(&self) -> Option<&'static str> {
        Path::new(&self.0)
            .ancestors()
            .find(|path| path.exists())
            .and_then(sys::network_file_system)
    }

    pub(super) fn check_folder(&self) -> Result<()> {
        let path = Path::new(&self.0);
        let (cause, fix) = match path
            .parent()
            .map(|folder| (folder.display(), folder.metadata()))
        {
            _ if path.is_dir() => ("it is a folder".to_owned(), "name a file in it"),
            Some((folder, Err(error))) => (
                format!("{folder}: {error}"),
                "create the folder, or check the path",
            ),
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Io, format_args!("cannot open {self}: {cause}")).hint(fix))
    }

    fn not_ours(&self) -> Error {
        let cause = format!("{} is not a Fencepost store; it was left as it is", self.0);
        Error::new(ErrorKind::Unfit, cause).hint("name a file of its own, which is then created")
    }

    pub(super) fn explain(&self, error: rusqlite::Error) -> Error {
        let failed = |kind, cause: &str| Error::new(kind, format_args!("{self} {cause}"));
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked | ErrorCode::FileLockingProtocolFailed) => {
                failed(ErrorKind::Unreachable, "is blocked by another process's write")
                    .hint("a process stopped in mid-write stalls all others until it resumes or dies")
            }
            Some(ErrorCode::DiskFull) => failed(ErrorKind::Io, "cannot be written: the disk is full")
                .hint("free some space and try again"),
            Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen | ErrorCode::PermissionDenied) => {
                failed(ErrorKind::Io, "cannot be opened for writing")
                    .hint("the file and its folder must be writable: look for a read-only disk, or missing rights")
            }
            Some(ErrorCode::SystemIoFailure) => failed(ErrorKind::Io, &format!("cannot be used: {error}"))
                .hint("the disk may be full, read-only or failing"),
            Some(ErrorCode::NotADatabase) => self.not_ours(),
            _ => damaged(self, error),
        }
    }
}
