//! Lists a source directory, which may be a Kubernetes secret, config map or projected volume.
//!
//! Such a volume keeps its files in a hidden snapshot directory. The symlink `..data` points to
//! that, and each visible name is a symlink through `..data`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::disk;
use super::error::OrCannot;
use crate::{Error, ErrorKind, Result};

const DATA_LINK: &str = "..data";

pub(super) struct Listing {
    /// Where to read each name from. All of a volume's files come from one snapshot.
    pub(super) entries: BTreeMap<OsString, PathBuf>,
    directory: PathBuf,
    snapshot: Option<PathBuf>,
}

impl Listing {
    pub(super) fn of(directory: PathBuf) -> Result<Self> {
        let mut entries = list(&directory)?;
        let snapshot = snapshot_of(&directory);
        if let Some(snapshot) = &snapshot {
            entries.retain(|name, path| {
                let is_link_to_data = fs::read_link(path).is_ok_and(|to| to.starts_with(DATA_LINK));
                !name.as_bytes().starts_with(b"..") && !is_link_to_data
            });
            entries.extend(list(snapshot)?);
        }
        Ok(Self {
            entries,
            directory,
            snapshot,
        })
    }

    /// The directory whose mode the copy takes. A volume's own root is writable by everyone.
    pub(super) fn source_of_mode(&self) -> &Path {
        self.snapshot.as_ref().unwrap_or(&self.directory)
    }

    /// Call it after copying. The kubelet deletes a snapshot that it has replaced, so a copy of
    /// that one may lack files.
    pub(super) fn require_unchanged(&self) -> Result<()> {
        if self.snapshot == snapshot_of(&self.directory) {
            return Ok(());
        }
        let volume = self.directory.display();
        let cause = format!("the volume {volume} was updated during the copy; write it again");
        Err(Error::new(ErrorKind::Io, cause))
    }
}

fn snapshot_of(directory: &Path) -> Option<PathBuf> {
    let snapshot = directory.join(fs::read_link(directory.join(DATA_LINK)).ok()?);
    snapshot.is_dir().then_some(snapshot)
}

fn list(directory: &Path) -> Result<BTreeMap<OsString, PathBuf>> {
    let names = disk::list(directory).or_cannot("read", directory)?;
    let entry = |name: OsString| (name.clone(), directory.join(name));
    Ok(names.into_iter().map(entry).collect())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_volume_that_is_updated_during_the_copy_is_an_error() {
        let volume = tempfile::tempdir().unwrap();
        let update = |snapshot: &str| {
            let link = volume.path().join("..data_tmp");
            fs::create_dir(volume.path().join(snapshot)).unwrap();
            symlink(snapshot, &link).unwrap();
            fs::rename(link, volume.path().join(DATA_LINK)).unwrap();
        };
        update("..1");
        let listing = Listing::of(volume.path().to_owned()).unwrap();
        listing.require_unchanged().unwrap();
        update("..2");
        let error = listing.require_unchanged().unwrap_err();
        assert!(error.to_string().contains("was updated"), "{error}");
    }
}
