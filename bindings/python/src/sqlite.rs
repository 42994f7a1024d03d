//! Keeps the library's copy of SQLite away from files that the program's own copy has open.
//!
//! To close any descriptor of a file drops all of the process's POSIX locks on it. One copy of
//! SQLite allows for that, but two would corrupt the file.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use fencepost::{Error, ErrorKind, Result};
use fencepost_core::runtime::fork::PerProcess;
use fencepost_core::runtime::locked;

/// The files of the stores that this process has opened, whose descriptors are the library's own.
static STORES: PerProcess<Mutex<HashSet<PathBuf>>> = PerProcess::new(Mutex::default);

/// Held during a call to a fence, so that no other call sees its descriptor.
static FENCE_CALL: PerProcess<tokio::sync::Mutex<()>> = PerProcess::new(Default::default);

/// The file that a `sqlite:` URL names.
pub(crate) fn path(url: &str) -> Option<PathBuf> {
    let (scheme, rest) = url.trim().split_once(':')?;
    if !matches!(&*scheme.to_ascii_lowercase(), "sqlite" | "sqlite3") {
        return None;
    }
    let given = rest.strip_prefix("//").unwrap_or(rest).trim_start();
    let in_home = given.strip_prefix("~/").zip(std::env::home_dir());
    let path = in_home.map_or_else(|| given.into(), |(below, home)| home.join(below));
    let path = std::path::absolute(path).ok()?;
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
        require_closed(&file, "give the store a file of its own")?;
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
    require_closed(file, hint)?;
    work.await
}

fn require_closed(file: &Path, hint: &str) -> Result<()> {
    let identity = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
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
        let cause = format!(
            "this process has {file} open, and Fencepost's own copy of SQLite would break its locks"
        );
        return Err(Error::invalid(cause).hint(hint));
    }
    Ok(())
}
