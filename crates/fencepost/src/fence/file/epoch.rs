//! Moving the mark, and shutting out the grants that came before.

use std::ffi::OsStr;
use std::path::PathBuf;

use super::disk;
use super::error::OrCannot;
use super::label::Label;
use super::paths::Paths;
use super::state::{self, State};
use super::{access, versions};
use crate::fence::{Mark, rule};
use crate::id::Id;
use crate::name::Name;
use crate::{Error, ErrorKind, Issuer, Result, Sequencer};

/// An attempt fails only because another process moved the mark.
const ATTEMPTS: usize = 1000;

/// Takes the place of a label in the name of an entry that can no longer be published.
pub(super) const TRASH: &str = "trash";

/// The time for which the mark directory has one name.
#[derive(Debug)]
pub(super) struct Epoch {
    pub(super) paths: Paths,
    pub(super) label: Label,
    /// Always used by full path. An open handle would follow it through a rename.
    pub(super) directory: PathBuf,
}

impl Epoch {
    pub(super) fn enter(paths: &Paths, sequencer: &Sequencer) -> Result<Self> {
        let mine = Mark::of(sequencer);
        Self::begin(paths, || {
            let found = state::read(paths)?;
            rule::may_enter(found.as_ref().map(|(_, mark)| mark), sequencer)?;
            let Some((old, _)) = found else {
                return state::create(paths, &mine);
            };
            let new = Label {
                grant: mine.grant,
                ..old
            };
            let moved = new == old || swap(paths, old.to_string().as_ref(), new)?;
            Ok(moved.then_some(new))
        })
    }

    pub(super) fn resume(paths: &Paths, sequencer: &Sequencer) -> Result<Self> {
        Self::begin(paths, || {
            let (label, mark) = state::read(paths)?.unzip();
            rule::may_write(mark.as_ref(), sequencer)?;
            Ok(label)
        })
    }

    pub(super) fn reset(paths: &Paths, issuer: Issuer, lock: Option<&Name>) -> Result<()> {
        let label = Self::retry(paths, || try_reset(paths, issuer, lock))?;
        // If the mark has moved on, whoever moved it completes the takeover.
        let completed = Self::new(paths, label).complete_takeover();
        completed
            .map(drop)
            .map_err(|cause| cause.wrap(ErrorKind::OutcomeUnknown, "the mark moved"))
    }

    fn new(paths: &Paths, label: Label) -> Self {
        Self {
            directory: paths.marks().join(label.to_string()),
            paths: paths.clone(),
            label,
        }
    }

    /// Completes the takeover even if the mark was already this grant's, since the process that
    /// moved it may have died halfway.
    fn begin(paths: &Paths, claim: impl Fn() -> Result<Option<Label>>) -> Result<Self> {
        Self::retry(paths, || {
            let Some(label) = claim()? else {
                return Ok(None);
            };
            let epoch = Self::new(paths, label);
            Ok(epoch.complete_takeover()?.then_some(epoch))
        })
    }

    fn retry<T>(paths: &Paths, attempt: impl Fn() -> Result<Option<T>>) -> Result<T> {
        for _ in 0..ATTEMPTS {
            access::refuse_untrusted(&paths.folder, &paths.parent, paths.target_owner()?)?;
            if let Some(done) = attempt()? {
                return Ok(done);
            }
        }
        let cause = format!("other processes moved the mark {ATTEMPTS} times in a row");
        Err(Error::new(ErrorKind::Unreachable, cause))
    }

    /// Ends older grants' writes and makes the mark durable. Returns false if it has moved on.
    fn complete_takeover(&self) -> Result<bool> {
        self.revoke_staged()?;
        for directory in [&self.paths.marks(), &self.paths.folder, &self.paths.parent] {
            disk::sync_directory(directory)?;
        }
        self.empty_trash();
        self.is_current()
    }

    /// Renames what older grants staged to trash. Their publishing rename may already have
    /// resolved the old mark directory, and then only the loss of its source stops it. Deleting
    /// instead could empty a directory just as it goes live.
    ///
    /// The listing can show a newer grant's entries. By then our path is gone, so they are safe.
    fn revoke_staged(&self) -> Result<()> {
        let listed = disk::if_found(disk::list(&self.directory));
        let own = self.label.to_string();
        for name in listed
            .or_cannot("read", &self.directory)?
            .unwrap_or_default()
        {
            let id = match split_entry(&name) {
                Some((label, _)) if label == own || label == TRASH => continue,
                Some((_, id)) => id.to_owned(),
                None => Id::random().to_string(),
            };
            // Within one directory, a rename needs no rights on another user's entry.
            let trash = self.directory.join(format!("{TRASH}+{id}"));
            disk::rename_if_found(&self.directory.join(name), &trash)?;
        }
        Ok(())
    }

    fn empty_trash(&self) {
        for name in disk::list(&self.directory).unwrap_or_default() {
            if let Some((TRASH, id)) = split_entry(&name) {
                // If this was the link to a version, that version was never published.
                versions::discard(&self.paths, id);
                disk::discard(&self.directory.join(&name));
            }
        }
    }

    /// Where this epoch stages `id`: directly in the mark directory, or revoking would miss it.
    pub(super) fn entry(&self, id: &str) -> PathBuf {
        self.directory.join(format!("{}+{id}", self.label))
    }

    pub(super) fn is_current(&self) -> Result<bool> {
        Ok(disk::inspect(&self.directory)?.is_some())
    }

    /// Fails with the rule's refusal if this epoch is over.
    pub(super) fn check(&self, sequencer: &Sequencer) -> Result<()> {
        if self.is_current()? {
            return Ok(());
        }
        let mark = state::read(&self.paths)?.map(|(_, mark)| mark);
        rule::may_write(mark.as_ref(), sequencer)?;
        let cause = "the fence was reset after this handle entered";
        Err(Error::new(ErrorKind::Refused, cause).hint("enter again, then read again"))
    }
}

/// The label and id in the name of an entry of the mark directory.
pub(super) fn split_entry(name: &OsStr) -> Option<(&str, &str)> {
    name.to_str()?.split_once('+')
}

/// Compare and swap: false if the mark is no longer `old`.
fn swap(paths: &Paths, old: &OsStr, new: Label) -> Result<bool> {
    let marks = paths.marks();
    disk::rename_if_found(&marks.join(old), &marks.join(new.to_string()))
}

fn try_reset(paths: &Paths, issuer: Issuer, lock: Option<&Name>) -> Result<Option<Label>> {
    let mark = |name: &Name| Mark {
        name: name.clone(),
        issuer,
        grant: None,
    };
    match (state::inspect(paths)?, lock) {
        (State::Absent, Some(lock)) => state::create(paths, &mark(lock)),
        (State::Absent, None) => Err(Error::invalid("it has no mark to take the lock from")
            .hint("check the path, or name the lock: `fencepost fence reset TARGET LOCK`")),
        (State::Marked(old, old_mark), _) => {
            let mark = mark(lock.unwrap_or(&old_mark.name));
            let new = change_owner(paths, &mark, |new| {
                swap(paths, old.to_string().as_ref(), new)
            })?;
            // After a crash the old label could come back, unless the new one is on disk.
            if new.is_some() && disk::sync_directory(&paths.marks()).is_ok() {
                disk::discard(&state::record_path(&paths.folder, old.owner));
            }
            Ok(new)
        }
        (State::Damaged(damage), Some(lock)) if damage.entries.len() <= 1 => {
            change_owner(paths, &mark(lock), |new| {
                repair(paths, damage.entries.first(), new)
            })
        }
        (State::Damaged(damage), _) => Err(damage.to_error(paths)),
    }
}

fn repair(paths: &Paths, remnant: Option<impl AsRef<OsStr>>, new: Label) -> Result<bool> {
    if let Some(name) = remnant {
        let path = paths.marks().join(name.as_ref());
        if disk::inspect(&path)?.is_none_or(|found| found.is_dir()) {
            return swap(paths, name.as_ref(), new);
        }
        disk::if_found(std::fs::remove_file(&path)).or_cannot("remove", &path)?;
    }
    state::restore(paths, new)
}

fn change_owner(
    paths: &Paths,
    mark: &Mark,
    install: impl FnOnce(Label) -> Result<bool>,
) -> Result<Option<Label>> {
    let new = state::write_record(&paths.folder, mark)?;
    if install(new)? {
        return Ok(Some(new));
    }
    disk::discard(&state::record_path(&paths.folder, new.owner));
    Ok(None)
}
