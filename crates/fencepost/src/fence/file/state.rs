//! Reading the folder beside the target, and creating it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::access::{self, Writers};
use super::disk;
use super::error::OrCannot;
use super::label::{FORMAT, Label};
use super::paths::{MARKS, Paths, VERSIONS};
use crate::fence::Mark;
use crate::id::Id;
use crate::name::Name;
use crate::{Error, ErrorKind, Issuer, Result};

/// A listing that overlaps a rename can show both names, or neither.
const READ_ATTEMPTS: u64 = 30;
const MAX_RECORD_BYTES: u64 = 1024;

pub(super) enum State {
    /// There is no folder: no grant has ever entered.
    Absent,
    Marked(Label, Mark),
    Damaged(Damage),
}

pub(super) struct Damage {
    fault: String,
    /// What stands where the one mark should.
    pub(super) entries: Vec<OsString>,
}

impl Damage {
    pub(super) fn to_error(&self, paths: &Paths) -> Error {
        let (folder, fault) = (paths.folder.display(), &self.fault);
        let cause = format!("the mark in {folder} is damaged: {fault}");
        let mut error = Error::new(ErrorKind::Unfit, cause);
        if self.entries.len() > 1 {
            let marks = paths.marks();
            error = error.hint(format_args!("leave one entry in {}", marks.display()));
        }
        error.hint("stop all holders, then run `fencepost fence reset TARGET LOCK`")
    }
}

/// The mark, if there is one. Damage is an error.
pub(super) fn read(paths: &Paths) -> Result<Option<(Label, Mark)>> {
    match inspect(paths)? {
        State::Absent => Ok(None),
        State::Marked(label, mark) => Ok(Some((label, mark))),
        State::Damaged(damage) => Err(damage.to_error(paths)),
    }
}

/// Reports damage only if it persists, since a concurrent rename can look like damage.
pub(super) fn inspect(paths: &Paths) -> Result<State> {
    for pause in 0..READ_ATTEMPTS {
        match inspect_once(paths)? {
            State::Damaged(_) => std::thread::sleep(Duration::from_millis(pause)),
            sound => return Ok(sound),
        }
    }
    inspect_once(paths)
}

fn inspect_once(paths: &Paths) -> Result<State> {
    match disk::inspect(&paths.folder)? {
        None => return Ok(State::Absent),
        Some(folder) if folder.is_dir() => {}
        Some(_) => {
            let cause = format!("{} is not a directory", paths.folder.display());
            return Err(Error::new(ErrorKind::Unfit, cause)
                .hint("the fence keeps its mark under that name: move what is there"));
        }
    }
    let marks = paths.marks();
    let listed = disk::if_found(disk::list(&marks)).or_cannot("read", &marks)?;
    let entries = listed.unwrap_or_default();
    refuse_newer(&entries)?;
    let fault = match entries.as_slice() {
        [] => "it is missing".to_owned(),
        [only] => match only.to_str().and_then(Label::parse) {
            None => format!("{only:?} is not a mark"),
            Some(label) => match read_mark(paths, label)? {
                Ok(mark) => return Ok(State::Marked(label, mark)),
                Err(fault) => fault.to_owned(),
            },
        },
        several => format!("there are {} of them", several.len()),
    };
    Ok(State::Damaged(Damage { fault, entries }))
}

fn refuse_newer(entries: &[OsString]) -> Result<()> {
    let formats = entries
        .iter()
        .filter_map(|name| Label::format_of(name.to_str()?));
    match formats.max() {
        Some(format) if format > FORMAT => {
            let cause = format!("its mark has format {format}, newer than {FORMAT}");
            Err(Error::new(ErrorKind::Unfit, cause).hint("upgrade Fencepost here"))
        }
        _ => Ok(()),
    }
}

fn read_mark(paths: &Paths, label: Label) -> Result<Result<Mark, &'static str>> {
    let directory = paths.marks().join(label.to_string());
    if disk::inspect(&directory)?.is_some_and(|found| !found.is_dir()) {
        return Ok(Err("it is not a directory"));
    }
    let path = record_path(&paths.folder, label.owner);
    let mut bytes = Vec::new();
    let read =
        File::open(&path).and_then(|file| file.take(MAX_RECORD_BYTES).read_to_end(&mut bytes));
    disk::if_found(read).or_cannot("read", &path)?;
    let mark = parse_record(&bytes).map(|(issuer, name)| Mark {
        name,
        issuer,
        grant: label.grant,
    });
    Ok(mark.ok_or("the record of its lock and issuer is missing or malformed"))
}

fn parse_record(bytes: &[u8]) -> Option<(Issuer, Name)> {
    let lines = str::from_utf8(bytes).ok()?.strip_suffix('\n')?;
    let (issuer, name) = lines.split_once('\n')?;
    Some((Issuer(Id::parse(issuer)?), Name::new(name).ok()?))
}

pub(super) fn record_path(folder: &Path, owner: Id) -> PathBuf {
    folder.join(format!("owner.{owner}"))
}

/// Stores the lock and issuer of `mark` under a new id, and returns the label that refers to it.
pub(super) fn write_record(folder: &Path, mark: &Mark) -> Result<Label> {
    let (owner, grant) = (Id::random(), mark.grant);
    let path = record_path(folder, owner);
    let written = disk::create_private_file(&path).and_then(|mut file| {
        file.write_all(format!("{}\n{}\n", mark.issuer, mark.lock()).as_bytes())?;
        access::set_mode(&file, 0o644)?;
        file.sync_all()
    });
    let durable = written
        .or_cannot("write", &path)
        .and_then(|()| disk::sync_directory(folder));
    durable.inspect_err(|_| disk::discard(&path))?;
    Ok(Label { owner, grant })
}

/// Creates the folder, complete, in one rename. Returns `None` if another process was first.
pub(super) fn create(paths: &Paths, mark: &Mark) -> Result<Option<Label>> {
    let writers = Writers::of(&paths.parent, paths.target_owner()?)?;
    let draft = paths.draft();
    let build = || {
        writers.create_directory(&draft)?;
        writers.create_directory(&draft.join(VERSIONS))?;
        let label = write_record(&draft, mark)?;
        build_marks(&writers, &draft.join(MARKS), label)?;
        disk::sync_directory(&draft)?;
        // A rename never replaces a directory that has entries, and a folder always has some.
        fs::rename(&draft, &paths.folder).or_cannot("create", &paths.folder)?;
        Ok(label)
    };
    match build() {
        Ok(label) => {
            discard_drafts(paths);
            Ok(Some(label))
        }
        Err(error) => {
            disk::discard(&draft);
            // The winner deletes other drafts, so any step can have failed for that reason.
            disk::inspect(&paths.folder)?.map(|_| None).ok_or(error)
        }
    }
}

/// Puts a mark into a folder that has lost its own. Returns false if one has appeared.
pub(super) fn restore(paths: &Paths, label: Label) -> Result<bool> {
    let writers = Writers::of(&paths.parent, paths.target_owner()?)?;
    if disk::inspect(&paths.versions())?.is_none() {
        writers.create_directory(&paths.versions())?;
    }
    let (draft, marks) = (paths.draft(), paths.marks());
    let restored =
        build_marks(&writers, &draft, label).and_then(|()| match fs::rename(&draft, &marks) {
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => Ok(false),
            renamed => renamed.map(|()| true).or_cannot("create", &marks),
        });
    disk::discard(&draft);
    restored
}

fn build_marks(writers: &Writers, marks: &Path, label: Label) -> Result<()> {
    writers.create_directory(marks)?;
    writers.create_directory(&marks.join(label.to_string()))?;
    disk::sync_directory(marks)
}

/// Once the folder exists no draft can replace it, so all of them can go.
fn discard_drafts(paths: &Paths) {
    let entries = fs::read_dir(&paths.parent).into_iter().flatten().flatten();
    for draft in entries.filter(|entry| paths.is_draft(&entry.file_name())) {
        disk::discard(&draft.path());
    }
}
