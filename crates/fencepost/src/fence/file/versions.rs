//! The versions of a directory, and the symlink that makes one of them live.
//!
//! A version's link is staged before the version appears, and is used at most once. So a version
//! whose link is neither staged nor at the target can never be live again.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use super::disk;
use super::epoch::{Epoch, TRASH, split_entry};
use super::error::OrCannot;
use super::paths::{Paths, TargetKind};
use super::staged;
use super::task::Cancellation;
use crate::Result;
use crate::id::Id;

/// How many replaced versions stay, for readers that are still in them.
const KEPT: usize = 2;

/// Makes the staged directory `content` the live version.
pub(super) fn publish(epoch: &Epoch, content: &Path, cancellation: &Cancellation) -> Result<()> {
    let paths = &epoch.paths;
    let versions = paths.versions();
    let names = disk::list(&versions).or_cannot("read", &versions)?;
    let newest = names.iter().filter_map(|name| serial(name.to_str()?)).max();
    let name = format!("{}.{}", newest.unwrap_or(0).saturating_add(1), Id::random());

    let link = epoch.entry(&name);
    symlink(paths.link_to(OsStr::new(&name)), &link).or_cannot("write in", &paths.folder)?;
    let published = fs::rename(content, versions.join(&name))
        .or_cannot("write in", &versions)
        .and_then(|()| disk::sync_directory(&versions))
        .and_then(|()| remove_empty_target(epoch, cancellation))
        .and_then(|()| staged::publish(epoch, &link, cancellation));
    if published.is_ok() {
        prune(epoch);
    } else if fs::remove_file(&link).is_ok() {
        discard(paths, &name);
    }
    published
}

/// A rename cannot put a symlink over a directory. Removing one only works while it is empty.
fn remove_empty_target(epoch: &Epoch, cancellation: &Cancellation) -> Result<()> {
    let target = &epoch.paths.target;
    let in_the_way =
        || disk::inspect(target).is_ok_and(|found| found.is_some_and(|it| it.is_dir()));
    if !in_the_way() || !epoch.is_current()? {
        return Ok(());
    }
    cancellation.check()?;
    match fs::remove_dir(target) {
        Err(error) if in_the_way() => Err(error).or_cannot("replace", target),
        _ => Ok(()),
    }
}

/// Deletes old versions. A version is first present, then staged, then live, and this reads in the
/// same order. So one that looks unused can never go live, however long this process is paused.
fn prune(epoch: &Epoch) {
    let paths = &epoch.paths;
    let Ok(present) = disk::list(&paths.versions()) else {
        return;
    };
    let Ok(staged) = disk::list(&epoch.directory) else {
        return;
    };
    let Ok(TargetKind::Version(live)) = paths.target_kind() else {
        return;
    };

    let is_staged = |name| {
        staged
            .iter()
            .any(|entry| split_entry(entry).is_some_and(|(_, id)| id == name))
    };
    let mut dead = Vec::new();
    for name in &present {
        if let Some((TRASH, _)) = split_entry(name) {
            disk::discard(&paths.versions().join(name));
        } else if let Some(text) = name.to_str()
            && let Some(serial) = serial(text)
            && *name != live
            && !is_staged(text)
        {
            dead.push((serial, text));
        }
    }
    dead.sort_unstable();
    for (_, name) in dead.iter().rev().skip(KEPT) {
        discard(paths, name);
    }
}

/// Renames first, so that a reader going by path finds all of a version or none of it.
pub(super) fn discard(paths: &Paths, name: &str) {
    let trash = paths.versions().join(format!("{TRASH}+{name}"));
    if serial(name).is_some() && fs::rename(paths.versions().join(name), &trash).is_ok() {
        disk::discard(&trash);
    }
}

/// A version is named `SERIAL.ID`.
fn serial(name: &str) -> Option<u64> {
    let (serial, id) = name.split_once('.')?;
    Id::parse(id).and(serial.parse().ok())
}
