//! Owners and permissions.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use super::disk;
use super::error::OrCannot;
use crate::{Error, ErrorKind, Result, sys};

/// For new files with no source to take a mode from. They may be private keys.
pub(super) const PRIVATE: u32 = 0o600;

const STICKY: u32 = 0o1000;
const SET_GROUP: u32 = 0o2000;
const SET_USER: u32 = 0o4000;

/// Decides the owner and permissions of what one write publishes.
#[derive(Clone, Copy)]
pub(super) struct Access<'a> {
    /// The directory that holds the target.
    pub(super) parent: &'a Path,
    /// The mode that the caller asked for, which overrides all others.
    pub(super) mode: Option<u32>,
}

impl Access<'_> {
    /// Gives `file` the access of the file or directory that it replaces, or else `source_mode`.
    pub(super) fn apply(
        self,
        file: &File,
        replaced: Option<(&Path, &Metadata)>,
        source_mode: u32,
    ) -> io::Result<()> {
        let own = file.metadata()?;
        let fresh = |mode: u32| (mode & 0o777) | (own.mode() & SET_GROUP);
        let inherited = replaced.map(|(path, old)| inherit(file, path, old));
        let mode = match (self.mode, inherited.transpose()?) {
            // Whoever may read the files must be able to search their directories.
            (Some(mode), _) if own.is_dir() => fresh(mode | ((mode & 0o444) >> 2)),
            (Some(mode), _) => fresh(mode),
            (None, Some(inherited)) => inherited,
            (None, None) => fresh(source_mode),
        };
        // A version must stay movable and deletable.
        set_mode(file, if own.is_dir() { mode | 0o700 } else { mode })?;
        if replaced.is_none() {
            give_to_owner_of(self.parent, file);
        }
        Ok(())
    }
}

/// Hands a file that root has just created to the owner of `directory`, so that a service can
/// still use its own directory after root has run in it.
pub(in crate::fence) fn give_to_owner_of(directory: &Path, file: &File) {
    if rustix::process::geteuid().is_root()
        && let Ok(directory) = fs::metadata(directory)
    {
        // Root in a container may lack the right. The file then stays root's.
        let _ = fchown(file, Some(directory.uid()), None);
    }
}

/// Copies the owner, group and ACL of `old` where allowed, and returns the mode that fits them.
fn inherit(file: &File, path: &Path, old: &Metadata) -> io::Result<u32> {
    let mut mode = old.mode() & 0o7777;
    let same_group = fchown(file, None, Some(old.gid())).is_ok();
    if !same_group {
        // The group's rights would go to another group.
        mode &= !(SET_GROUP | 0o070) | ((mode & 0o007) << 3);
    }
    if fchown(file, Some(old.uid()), None).is_err() {
        mode &= !SET_USER;
    }
    if same_group {
        // With an ACL the mode's group bits are only a mask, so the mode alone could widen access.
        sys::copy_acl(path, file)?;
    }
    Ok(mode)
}

pub(super) fn set_mode(file: &File, mode: u32) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(mode))
}

/// Who may write the fence's own directories: whoever may replace the target.
pub(super) struct Writers<'a> {
    parent: &'a Path,
    /// In a sticky directory, only the target's owner may replace it.
    is_sticky: bool,
    user: u32,
    group: u32,
    mode: u32,
}

impl<'a> Writers<'a> {
    pub(super) fn of(path: &'a Path, target_owner: Option<u32>) -> Result<Self> {
        let parent = fs::metadata(path).or_cannot("inspect", path)?;
        let is_sticky = parent.mode() & STICKY != 0;
        let (user, mode) = match is_sticky {
            false => (None, parent.mode()),
            true => (target_owner, parent.mode() & SET_GROUP),
        };
        Ok(Self {
            parent: path,
            is_sticky,
            user: user.unwrap_or(parent.uid()),
            group: parent.gid(),
            // All may read and search: the parent already decides who gets this far.
            mode: 0o755 | (mode & (SET_GROUP | 0o022)),
        })
    }

    pub(super) fn create_directory(&self, path: &Path) -> Result<()> {
        let created = disk::create_private_directory(path).and_then(|directory| {
            let same_group = fchown(&directory, None, Some(self.group)).is_ok();
            if same_group && !self.is_sticky {
                // An ACL may be what lets a service write in the parent.
                sys::copy_acl(self.parent, &directory)?;
            }
            let open_to_all = self.mode & 0o002 != 0;
            let withheld = if same_group || open_to_all { 0 } else { 0o020 };
            set_mode(&directory, self.mode & !withheld)?;
            // Only root may give it away.
            let _ = fchown(&directory, Some(self.user), None);
            directory.sync_all()
        });
        created.or_cannot("create", path)
    }
}

/// In a directory like /tmp, anyone could have put `path` there to redirect or read our writes.
pub(super) fn refuse_untrusted(path: &Path, parent: &Path, also_trust: Option<u32>) -> Result<()> {
    let parent = fs::metadata(parent).or_cannot("inspect", parent)?;
    let is_public = parent.mode() & (STICKY | 0o002) == STICKY | 0o002;
    let Some(owner) = disk::inspect(path)?.map(|found| found.uid()) else {
        return Ok(());
    };
    let trusted = [0, parent.uid(), rustix::process::geteuid().as_raw()];
    if !is_public || trusted.contains(&owner) || also_trust == Some(owner) {
        return Ok(());
    }
    let cause = format!(
        "{} belongs to user {owner}, in a directory that all may write",
        path.display()
    );
    Err(Error::new(ErrorKind::Denied, cause).hint("run as that user, or use another directory"))
}
