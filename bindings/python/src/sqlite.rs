//! Keeps the library's copy of SQLite away from files that the program's own copy has open.
//!
//! To close any descriptor of a file drops all of the process's POSIX locks on it. One copy of
//! SQLite allows for that, but two would corrupt the file.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use fencepost::Result;
use fencepost::sqlite_file::{named_by, require_closed};
use fencepost_core::runtime::fork::PerProcess;
use fencepost_core::runtime::locked;

/// The files of the stores that this process has opened, whose descriptors are the library's own.
static STORES: PerProcess<Mutex<HashSet<PathBuf>>> = PerProcess::new(Mutex::default);

/// Held during a call to a fence, so that no other call sees its descriptor.
static FENCE_CALL: PerProcess<tokio::sync::Mutex<()>> = PerProcess::new(Default::default);

/// The file that a `sqlite:` URL names, with links followed.
pub(crate) fn path(url: &str) -> Option<PathBuf> {
    let path = named_by(url)?;
    // A new store's file is not there yet.
    let in_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    let resolved = path.canonicalize().ok().or_else(in_folder);
    Some(resolved.unwrap_or(path))
}

/// Call it before opening a store.
pub(crate) fn claim_for_store(url: &str) -> Result<()> {
    let Some(file) = path(url) else {
        return Ok(());
    };
    let mut stores = locked(STORES.get());
    if !stores.contains(&file) {
        require_closed(&file).map_err(|error| error.hint("give the store a file of its own"))?;
        stores.insert(file);
    }
    Ok(())
}

/// For a store whose file was known only once it was open.
pub(crate) fn note_store(url: &str) {
    locked(STORES.get()).extend(path(url));
}

/// Runs a fence's `work` on `file`, unless the program has that open.
pub(crate) async fn unless_open<T>(
    file: &Path,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let _alone = FENCE_CALL.get().lock().await;
    let hint = "fencepost.sqlite.transaction(connection, grant) enters through your own connection, \
                as those for SQLAlchemy and Django do; for the rest, run the fencepost command";
    require_closed(file).map_err(|error| error.hint(hint))?;
    work.await
}
