//! Keeps this library's copy of SQLite off a file that the program's own copy has open.
//!
//! To close any descriptor of a file drops all of the process's POSIX locks on it. Each copy of
//! SQLite guards against that only among its own connections, so two copies corrupt a database.

use fencepost::sqlite_file::{identity, named_by, require_closed};
use fencepost::{Result, Store};
use tokio::sync::{Mutex, MutexGuard};

/// A device and an inode.
type FileId = (u64, u64);

/// The files of stores, which the library keeps open. A call holds this while it has any other file
/// open, so that no one takes its descriptor for the program's.
static STORES: Mutex<Vec<FileId>> = Mutex::const_new(Vec::new());

/// Fails if this process has the file of a SQLite fence open. Keep the result for the whole call.
pub(crate) async fn take_turn(url: &str) -> Result<MutexGuard<'static, Vec<FileId>>> {
    let turn = STORES.lock().await;
    if let Some(file) = named_by(url) {
        require_closed(&file).map_err(|error| {
            error
                .hint("to write, pass your own connection: grant.transaction(db, work), or grant.enter(db)")
                .hint("set up or inspect the fence before you open the file, or with `fencepost fence`")
        })?;
    }
    Ok(turn)
}

/// Opens a store of any kind, unless it is a file that the program has open.
pub(crate) async fn open_store(url: &str) -> Result<Store> {
    let file = named_by(url);
    if file.is_none() && !url.trim().eq_ignore_ascii_case("embedded") {
        return Store::open(url).await;
    }
    let mut stores = STORES.lock().await;
    if let Some(file) = file
        && identity(&file).is_some_and(|id| !stores.contains(&id))
    {
        require_closed(&file).map_err(|error| error.hint("give the store a file of its own"))?;
    }
    let store = Store::open(url).await?;
    let opened = named_by(store.url()).and_then(|file| identity(&file));
    let new = opened.filter(|id| !stores.contains(id));
    stores.extend(new);
    Ok(store)
}
