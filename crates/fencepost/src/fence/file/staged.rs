//! Content on its way to the target, and the rename that publishes it.

use std::fs::{self, File, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::access::Access;
use super::disk;
use super::epoch::Epoch;
use super::error::OrCannot;
use super::paths::{Paths, TargetKind};
use super::task::Cancellation;
use crate::id::Id;
use crate::sync::fork::PerProcess;
use crate::sync::locked;
use crate::{Error, ErrorKind, Result};

pub(super) const CHUNK_BYTES: usize = 256 * 1024;

/// Deletes what is at the path, if it is still there when this is dropped.
pub(super) struct RemoveOnDrop(pub(super) PathBuf);

impl Drop for RemoveOnDrop {
    fn drop(&mut self) {
        disk::discard(&self.0);
    }
}

/// A file in the mark directory that only its writer can read.
pub(super) struct StagedFile {
    epoch: Arc<Epoch>,
    file: File,
    entry: RemoveOnDrop,
}

impl StagedFile {
    pub(super) fn create(epoch: Arc<Epoch>) -> Result<Self> {
        replaced_file(&epoch.paths)?;
        let path = epoch.entry(&Id::random().to_string());
        let file = disk::create_private_file(&path).or_cannot("write in", &epoch.paths.folder)?;
        Ok(Self {
            epoch,
            file,
            entry: RemoveOnDrop(path),
        })
    }

    pub(super) fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let written = self.file.write_all(bytes);
        written.or_cannot("write in", &self.epoch.paths.folder)
    }

    /// Without a `mode`, a new file gets `source_mode`.
    pub(super) fn publish(
        self,
        mode: Option<u32>,
        source_mode: u32,
        cancellation: &Cancellation,
    ) -> Result<()> {
        let paths = &self.epoch.paths;
        let replaced = replaced_file(paths)?;
        let replaced = replaced.as_ref().map(|old| (&*paths.target, old));
        let parent = &paths.parent;
        Access { parent, mode }
            .apply(&self.file, replaced, source_mode)
            .and_then(|()| self.file.sync_all())
            .or_cannot("write in", &paths.folder)?;
        publish(&self.epoch, &self.entry.0, cancellation)
    }
}

fn replaced_file(paths: &Paths) -> Result<Option<Metadata>> {
    match paths.target_kind()? {
        TargetKind::Missing => Ok(None),
        TargetKind::File(metadata) => Ok(Some(metadata)),
        TargetKind::RealDirectory | TargetKind::Version(_) => Err(Error::invalid(
            "it is a directory, and the content is one file",
        )
        .hint("write a directory to it, or remove it first")),
        TargetKind::Link(_) => Err(became_a_link()),
    }
}

pub(super) fn became_a_link() -> Error {
    Error::invalid("it has become a symlink since this grant entered")
        .hint("enter again, to fence what it points to")
}

/// Passes the content of `source` to `sink`, for as long as the caller waits.
pub(super) fn copy(
    mut source: File,
    path: &Path,
    cancellation: &Cancellation,
    mut sink: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let mut chunk = vec![0; CHUNK_BYTES];
    loop {
        cancellation.check()?;
        match source.read(&mut chunk) {
            Ok(0) => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            read => sink(&chunk[..read.or_cannot("read", path)?])?,
        }
    }
}

/// The fenced step: `entry` has this path only while the mark is this epoch's.
pub(super) fn publish(epoch: &Epoch, entry: &Path, cancellation: &Cancellation) -> Result<()> {
    let Paths { target, parent, .. } = &epoch.paths;
    let renamed = {
        let _guard = locked(publish_lock(epoch));
        cancellation.check()?;
        fs::rename(entry, target)
    };
    let unknown = |cause: Error| {
        cause
            .wrap(ErrorKind::OutcomeUnknown, "the disk failed")
            .hint("the target has the old content or the new, whole; write it again")
    };
    match renamed {
        Ok(()) => disk::sync_directory(parent).map_err(unknown),
        // The one failure after which POSIX lets the target have changed.
        Err(error) if error.raw_os_error() == Some(rustix::io::Errno::IO.raw_os_error()) => {
            Err(error).or_cannot("replace", target).map_err(unknown)
        }
        failed => failed.or_cannot("replace", target),
    }
}

/// Keeps a dropped write from landing after the same grant's next one. It plays no part in
/// fencing, and entering never takes it.
fn publish_lock(epoch: &Epoch) -> &'static Mutex<()> {
    static LOCKS: PerProcess<[Mutex<()>; 64]> = PerProcess::new(|| [const { Mutex::new(()) }; 64]);
    let locks = LOCKS.get();
    let mut hasher = DefaultHasher::new();
    epoch.label.hash(&mut hasher);
    &locks[hasher.finish() as usize % locks.len()]
}
