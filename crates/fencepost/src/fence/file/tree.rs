//! Staging a directory of files.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use super::access::{self, Access};
use super::disk;
use super::epoch::Epoch;
use super::error::OrCannot;
use super::listing::Listing;
use super::paths::{Paths, TargetKind};
use super::staged::{self, RemoveOnDrop};
use super::task::Cancellation;
use super::versions;
use crate::id::Id;
use crate::{Error, Result};

/// Each level holds a descriptor and a stack frame.
const MAX_DEPTH: usize = 64;

/// Where the content of a file or directory comes from.
pub(super) enum Source {
    Bytes(Vec<u8>),
    Entries(BTreeMap<OsString, Source>),
    File(PathBuf, u32),
    Directory(PathBuf),
}

impl Source {
    /// A directory with these files, by relative path.
    pub(super) fn of_files(files: impl Iterator<Item = (PathBuf, Vec<u8>)>) -> Result<Self> {
        let mut root = Self::Entries(BTreeMap::new());
        for (path, bytes) in files {
            root.insert(&path, bytes)
                .map_err(|fault| Error::invalid(format_args!("the name {path:?} {fault}")))?;
        }
        Ok(root)
    }

    fn insert(&mut self, path: &Path, bytes: Vec<u8>) -> Result<(), &'static str> {
        const TAKEN: &str = "collides with an earlier one";
        let names = path.components().filter(|part| *part != Component::CurDir);
        let names = names.map(|part| match part {
            Component::Normal(name) => Ok(name.to_owned()),
            _ => Err("leads out of the directory"),
        });
        let mut names = names.collect::<Result<Vec<_>, _>>()?;
        let file_name = names.pop().ok_or("is empty")?;
        if names.len() > MAX_DEPTH {
            return Err("is nested too deeply");
        }
        let mut entries = self.entries().ok_or(TAKEN)?;
        for name in names {
            let directory = entries
                .entry(name)
                .or_insert(Self::Entries(BTreeMap::new()));
            entries = directory.entries().ok_or(TAKEN)?;
        }
        match entries.insert(file_name, Self::Bytes(bytes)) {
            None => Ok(()),
            Some(_) => Err(TAKEN),
        }
    }

    fn entries(&mut self) -> Option<&mut BTreeMap<OsString, Self>> {
        match self {
            Self::Entries(entries) => Some(entries),
            _ => None,
        }
    }

    /// The directory at `path`, resolved once in case it is itself published behind a symlink.
    pub(super) fn of_directory(path: &Path, paths: &Paths) -> Result<Self> {
        let path = fs::canonicalize(path).or_cannot("read", path)?;
        if paths.marks().starts_with(&path) {
            let cause = format!("it is inside its source, {}", path.display());
            return Err(Error::invalid(cause).hint("give the source a directory of its own"));
        }
        Self::on_disk(path)
    }

    /// A symlink to a file is copied as its content, since the link could change after publishing.
    fn on_disk(path: PathBuf) -> Result<Self> {
        let metadata = fs::metadata(&path).or_cannot("read", &path)?;
        if metadata.is_file() {
            Ok(Self::File(path, metadata.mode()))
        } else if metadata.is_dir() && !path.is_symlink() {
            Ok(Self::Directory(path))
        } else {
            Err(
                Error::invalid(format_args!("{} cannot be copied", path.display()))
                    .hint("a source directory may hold files, directories and symlinks to files"),
            )
        }
    }
}

/// Replaces the target with the directory `source`, in one step.
pub(super) fn publish(
    epoch: &Epoch,
    source: Source,
    mode: Option<u32>,
    cancellation: &Cancellation,
) -> Result<()> {
    let paths = &epoch.paths;
    let replaced = replaced_directory(paths)?;
    let entry = RemoveOnDrop(epoch.entry(&Id::random().to_string()));
    let access = Access {
        parent: &paths.parent,
        mode,
    };
    Builder {
        paths,
        access,
        cancellation,
    }
    .build(source, &entry.0, replaced.as_deref(), 0)?;
    replaced_directory(paths)?;
    versions::publish(epoch, &entry.0, cancellation)
}

fn replaced_directory(paths: &Paths) -> Result<Option<PathBuf>> {
    let target = &paths.target;
    match paths.target_kind()? {
        TargetKind::Missing => Ok(None),
        TargetKind::Version(name) => Ok(Some(paths.versions().join(name))),
        TargetKind::RealDirectory => {
            // Another write may be replacing it right now.
            let entries = disk::if_found(disk::list(target)).or_cannot("read", target)?;
            if entries.is_none_or(|names| names.is_empty()) || target.is_symlink() {
                return Ok(Some(target.clone()));
            }
            Err(
                Error::invalid("it is a directory with files that no fence published")
                    .hint("only a symlink can be replaced in one step; nothing was changed")
                    .hint(
                        "to keep them: `mv DIR DIR.old`, then `fencepost write DIR --from DIR.old`",
                    ),
            )
        }
        TargetKind::File(_) => Err(
            Error::invalid("it is a file, and the content is a directory")
                .hint("write one file to it, or remove it first"),
        ),
        TargetKind::Link(_) => Err(staged::became_a_link()),
    }
}

struct Builder<'a> {
    paths: &'a Paths,
    access: Access<'a>,
    cancellation: &'a Cancellation,
}

impl Builder<'_> {
    /// A directory stays private until all that is in it has its final access.
    fn build(&self, source: Source, path: &Path, old: Option<&Path>, depth: usize) -> Result<()> {
        self.cancellation.check()?;
        let is_directory = matches!(source, Source::Entries(_) | Source::Directory(..));
        if is_directory && depth > MAX_DEPTH {
            let cause = format!("the source is more than {MAX_DEPTH} directories deep");
            return Err(Error::invalid(cause));
        }
        let mut handle = self.stored(match is_directory {
            true => disk::create_private_directory(path),
            false => disk::create_private_file(path),
        })?;
        let build_child = |name: OsString, child| {
            let old = old.map(|old| old.join(&name));
            self.build(child, &path.join(name), old.as_deref(), depth + 1)
        };
        let mode = match source {
            Source::Bytes(bytes) => {
                self.stored(handle.write_all(&bytes).map(|()| access::PRIVATE))?
            }
            Source::File(from, mode) => {
                let file = File::open(&from).or_cannot("read", &from)?;
                staged::copy(file, &from, self.cancellation, |chunk| {
                    self.stored(handle.write_all(chunk))
                })?;
                mode
            }
            Source::Entries(entries) => {
                entries
                    .into_iter()
                    .try_for_each(|(name, child)| build_child(name, child))?;
                0o755
            }
            Source::Directory(from) => {
                let listing = Listing::of(from)?;
                let from = listing.source_of_mode();
                let mode = fs::metadata(from).or_cannot("read", from)?.mode();
                let built = listing.entries.iter().try_for_each(|(name, path)| {
                    build_child(name.clone(), Source::on_disk(path.clone())?)
                });
                listing.require_unchanged().and(built)?;
                mode
            }
        };
        let metadata = old.and_then(|old| fs::symlink_metadata(old).ok());
        let metadata = metadata.filter(|old| {
            if is_directory {
                old.is_dir()
            } else {
                old.is_file()
            }
        });
        self.stored(self.access.apply(&handle, old.zip(metadata.as_ref()), mode))?;
        self.stored(handle.sync_all())
    }

    fn stored<T>(&self, outcome: std::io::Result<T>) -> Result<T> {
        outcome.or_cannot("write in", &self.paths.folder)
    }
}
