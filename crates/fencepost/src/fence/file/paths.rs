//! Where a target and its fence are, whatever spelling named them.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::access;
use super::disk;
use super::error::OrCannot;
use crate::id::Id;
use crate::{Error, ErrorKind, Result};

const SUFFIX: &str = ".fencepost";
const MAX_LINKS: usize = 40;
/// Leaves room, within 255 bytes, for the suffix and a draft's id.
const MAX_PLAIN_NAME: usize = 200;

pub(super) const MARKS: &str = "mark";
pub(super) const VERSIONS: &str = "versions";

#[derive(Clone, Debug)]
pub(super) struct Paths {
    /// Absolute, with no symlinks.
    pub(super) parent: PathBuf,
    pub(super) target: PathBuf,
    pub(super) folder: PathBuf,
    pub(super) folder_name: OsString,
}

/// What is at the target.
pub(super) enum TargetKind {
    Missing,
    File(Metadata),
    RealDirectory,
    /// The fence's own symlink, to the version of this name.
    Version(OsString),
    /// Any other symlink.
    Link(PathBuf),
}

impl Paths {
    /// Follows the user's symlinks, so that every way to one file leads to one fence.
    pub(super) fn resolve(path: &Path) -> Result<Self> {
        let mut paths = Self::at(path)?;
        for _ in 0..MAX_LINKS {
            let TargetKind::Link(destination) = paths.target_kind()? else {
                paths.require_local()?;
                paths.refuse_mount_point()?;
                return Ok(paths);
            };
            access::refuse_untrusted(&paths.target, &paths.parent, None)?;
            paths = Self::at(&paths.parent.join(destination))?;
        }
        Err(Error::invalid("its symlinks form a loop"))
    }

    fn at(path: &Path) -> Result<Self> {
        if path.as_os_str().is_empty() {
            return Err(Error::invalid("the path is empty"));
        }
        let path = match path.file_name() {
            Some(_) => path.to_owned(),
            None => fs::canonicalize(path).or_cannot("find", path)?,
        };
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(Error::invalid("the root directory cannot be fenced"));
        };
        let Some(parent) = disk::if_found(fs::canonicalize(parent)).or_cannot("find", parent)?
        else {
            let cause = format!("the directory {} does not exist", parent.display());
            return Err(Error::new(ErrorKind::Io, cause)
                .hint("create it first: the fence keeps its mark there"));
        };
        let target = parent.join(name);
        if target.iter().any(is_folder_name) {
            let cause = format!("{} is part of another fence", target.display());
            return Err(Error::invalid(cause).hint(
                "a fenced directory is written whole: name the directory, not a file in it",
            ));
        }
        let folder_name = folder_name(name);
        Ok(Self {
            folder: parent.join(&folder_name),
            folder_name,
            parent,
            target,
        })
    }

    fn require_local(&self) -> Result<()> {
        match crate::sys::network_file_system(&self.parent) {
            None => Ok(()),
            Some(kind) => Err(
                Error::new(ErrorKind::Unfit, format_args!("it is on {kind}"))
                    .hint("a client there can still use a name that another has renamed")
                    .hint("use a local file system, or the Postgres fence"),
            ),
        }
    }

    /// Otherwise the first write would fail, after the holder had done its work.
    fn refuse_mount_point(&self) -> Result<()> {
        if !disk::is_mount_point(&self.target) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Unfit, "it is a mount point")
            .hint("a write replaces it by a rename, which the kernel refuses for a mount point")
            .hint("mount its parent directory instead, or fence a path inside it"))
    }

    pub(super) fn target_kind(&self) -> Result<TargetKind> {
        let Some(metadata) = disk::inspect(&self.target)? else {
            return Ok(TargetKind::Missing);
        };
        if metadata.is_file() {
            return Ok(TargetKind::File(metadata));
        }
        if metadata.is_dir() {
            return Ok(TargetKind::RealDirectory);
        }
        if !metadata.is_symlink() {
            return Err(Error::invalid("it is a device, pipe or socket")
                .hint("only regular files and directories can be fenced"));
        }
        let destination = fs::read_link(&self.target).or_cannot("read", &self.target)?;
        Ok(match destination.file_name() {
            Some(name) if destination == self.link_to(name) => TargetKind::Version(name.to_owned()),
            _ => TargetKind::Link(destination),
        })
    }

    /// Relative, so that it still works when the parent is moved or mounted elsewhere.
    pub(super) fn link_to(&self, version: &OsStr) -> PathBuf {
        Path::new(&self.folder_name).join(VERSIONS).join(version)
    }

    pub(super) fn marks(&self) -> PathBuf {
        self.folder.join(MARKS)
    }

    pub(super) fn versions(&self) -> PathBuf {
        self.folder.join(VERSIONS)
    }

    pub(super) fn target_owner(&self) -> Result<Option<u32>> {
        Ok(disk::inspect(&self.target)?.map(|target| target.uid()))
    }

    /// A fresh path beside the folder, at which to build it.
    pub(super) fn draft(&self) -> PathBuf {
        let mut name = self.folder_name.clone();
        name.push(format!(".{}", Id::random()));
        self.parent.join(name)
    }

    pub(super) fn is_draft(&self, name: &OsStr) -> bool {
        let rest = name.as_bytes().strip_prefix(self.folder_name.as_bytes());
        let id = rest.and_then(|rest| str::from_utf8(rest).ok()?.strip_prefix('.'));
        id.and_then(Id::parse).is_some()
    }
}

fn folder_name(target: &OsStr) -> OsString {
    let mut name = OsString::from(".");
    if target.len() <= MAX_PLAIN_NAME {
        name.push(target);
    } else {
        name.push(format!("{:032x}", fnv1a(target.as_bytes())));
    }
    name.push(SUFFIX);
    name
}

fn is_folder_name(name: &OsStr) -> bool {
    let stem = name.as_bytes().strip_suffix(SUFFIX.as_bytes());
    matches!(stem, Some([b'.', _, ..]))
}

/// Part of the stored format, which rules out the standard hasher: that may change.
fn fnv1a(bytes: &[u8]) -> u128 {
    const BASIS: u128 = 0x6c62_272e_07bb_0142_62b8_2175_6295_c58d;
    const PRIME: u128 = (1 << 88) + 0x13b;
    bytes.iter().fold(BASIS, |hash, &byte| {
        (hash ^ u128::from(byte)).wrapping_mul(PRIME)
    })
}
