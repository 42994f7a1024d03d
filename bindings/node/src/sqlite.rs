//! Keeps this library's copy of SQLite off a file that the program's own copy has open.
//!
//! To close any descriptor of a file drops all of the process's POSIX locks on it. Each copy of
//! SQLite guards against that only among its own connections, so two copies corrupt a database.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{env, fs};

use fencepost::{Error, ErrorKind, Result, Store};
use tokio::sync::{Mutex, MutexGuard};

/// A device and an inode.
type FileId = (u64, u64);

/// The files of stores, which the library keeps open. A call holds this while it has any other file
/// open, so that no one takes its descriptor for the program's.
static STORES: Mutex<Vec<FileId>> = Mutex::const_new(Vec::new());

/// Fails if this process has the file of a SQLite fence open. Keep the result for the whole call.
pub(crate) async fn take_turn(url: &str) -> Result<MutexGuard<'static, Vec<FileId>>> {
    let turn = STORES.lock().await;
    if let Some(file) = file_of(url) {
        require_closed(file).map_err(|error| {
            error
                .hint("to write, pass your own connection: grant.transaction(db, work), or grant.enter(db)")
                .hint("set up or inspect the fence before you open the file, or with `fencepost fence`")
        })?;
    }
    Ok(turn)
}

/// Opens a store of any kind, unless it is a file that the program has open.
pub(crate) async fn open_store(url: &str) -> Result<Store> {
    if path_in(url).is_none() && !url.trim().eq_ignore_ascii_case("embedded") {
        return Store::open(url).await;
    }
    let mut stores = STORES.lock().await;
    if let Some(file) = file_of(url).filter(|file| !stores.contains(file)) {
        require_closed(file).map_err(|error| error.hint("give the store a file of its own"))?;
    }
    let store = Store::open(url).await?;
    let file = file_of(store.url()).filter(|file| !stores.contains(file));
    stores.extend(file);
    Ok(store)
}

fn require_closed(file: FileId) -> Result<()> {
    let mut descriptors = fs::read_dir("/dev/fd").map_err(|error| {
        let cause = format!("cannot list the files that this process has open: {error}");
        Error::new(ErrorKind::Io, cause)
    })?;
    if descriptors.any(|entry| entry.is_ok_and(|entry| id(&entry.path()) == Some(file))) {
        return Err(Error::invalid(
            "this process has that SQLite file open, and a second copy of SQLite in one process can corrupt it",
        ));
    }
    Ok(())
}

/// The path in a `sqlite:` URL, as the library reads it.
fn path_in(url: &str) -> Option<&str> {
    let (scheme, path) = url.trim().split_once(':')?;
    matches!(&*scheme.to_ascii_lowercase(), "sqlite" | "sqlite3")
        .then(|| path.strip_prefix("//").unwrap_or(path).trim_start())
}

fn file_of(url: &str) -> Option<FileId> {
    let path = path_in(url)?;
    match path.strip_prefix("~/").zip(env::home_dir()) {
        Some((below, home)) => id(&home.join(below)),
        None => id(Path::new(path)),
    }
}

fn id(path: &Path) -> Option<FileId> {
    fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}
