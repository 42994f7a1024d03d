//! File system calls, with errors that name the path.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, Metadata};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use super::error::OrCannot;
use crate::Result;

/// Turns "not found" into `None`.
pub(super) fn if_found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// What is at `path`, without following a symlink.
pub(super) fn inspect(path: &Path) -> Result<Option<Metadata>> {
    if_found(fs::symlink_metadata(path)).or_cannot("inspect", path)
}

/// Also true for a single file that is bind-mounted. Linux before 5.8 does not tell.
#[cfg(target_os = "linux")]
pub(super) fn is_mount_point(path: &Path) -> bool {
    use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};

    statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty())
        .is_ok_and(|found| found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

#[cfg(not(target_os = "linux"))]
pub(super) fn is_mount_point(_: &Path) -> bool {
    false
}

pub(super) fn list(directory: &Path) -> io::Result<Vec<OsString>> {
    fs::read_dir(directory)?
        .map(|entry| Ok(entry?.file_name()))
        .collect()
}

/// Returns false if `from`, or a directory on either path, is gone.
pub(super) fn rename_if_found(from: &Path, to: &Path) -> Result<bool> {
    let renamed = if_found(fs::rename(from, to)).or_cannot("rename", from)?;
    Ok(renamed.is_some())
}

pub(super) fn create_private_file(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.write(true).create_new(true).mode(0o600).open(path)
}

/// Never creates a parent: a missing mark directory is what stops a stale writer.
pub(super) fn create_private_directory(path: &Path) -> io::Result<File> {
    DirBuilder::new().mode(0o700).create(path)?;
    open_directory(path)
}

fn open_directory(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

pub(super) fn sync_directory(path: &Path) -> Result<()> {
    let synced = open_directory(path).and_then(|directory| directory.sync_all());
    synced.or_cannot("sync", path)
}

/// Deletes a leftover. One that cannot be deleted now, such as another user's, is tried again later.
pub(super) fn discard(path: &Path) {
    if fs::remove_file(path).is_err() {
        let _ = fs::remove_dir_all(path);
    }
}
