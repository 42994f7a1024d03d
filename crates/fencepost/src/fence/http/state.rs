//! The file that keeps the mark across restarts.
//!
//! It is replaced by a rename, so the lock that keeps a second process out is on a file beside it.
//! That file also records that the first one has existed: a mark that has vanished is an error.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::MAX_BOUND;
use crate::fence::Mark;
use crate::fence::file::{OrCannot, give_to_owner_of};
use crate::id::Id;
use crate::name::Name;
use crate::{Error, ErrorKind, Issuer, Result};

const FORMAT: u32 = 1;
const NAME_IN_A_DIRECTORY: &str = "fence.json";
const MAX_BYTES: u64 = 4096;
const NOTE: &[u8] = b"The state beside this file has existed.\n";
/// A process that was killed a moment ago may still hold the lock file.
const LOCK_ATTEMPTS: u32 = 40;
const LOCK_RETRY_DELAY: Duration = Duration::from_millis(25);

#[derive(Debug, Default, PartialEq)]
pub(super) struct Saved {
    pub(super) mark: Option<Mark>,
    /// No older holder's request was running when this was saved.
    pub(super) alone: bool,
    /// How long requests may go on after the process has ended. Zero if it has left none.
    pub(super) bound: Duration,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Record {
    format: u32,
    lock: String,
    /// `none`, `ISSUER` after a reset, or `ISSUER.TOKEN.GRANT`.
    mark: String,
    alone: bool,
    bound_ms: u64,
}

pub(super) struct StateFile {
    path: PathBuf,
    lock_file: File,
}

impl StateFile {
    pub(super) fn open(given: &Path, name: &Name) -> Result<(Self, Saved)> {
        let path = resolve(given).or_cannot("use the state", given)?;
        refuse_unrelated(&path)?;
        let file = Self {
            lock_file: lock_file(&path)?,
            path,
        };
        let lock_path = beside(&file.path, "lock");
        let has_existed = file
            .lock_file
            .metadata()
            .or_cannot("use", &lock_path)?
            .len()
            > 0;
        let saved = match read(&file.path)? {
            Some(bytes) => decode(&bytes, name, &file.path)?,
            None if has_existed => return Err(damaged(&file.path, "it has vanished")),
            None => Saved::default(),
        };
        // This finds a read-only disk now, and syncs a rename that a crash may have left unsynced.
        file.save(name, &saved)?;
        if !has_existed {
            let noted = (&file.lock_file).write_all(NOTE);
            noted
                .and_then(|()| file.lock_file.sync_all())
                .or_cannot("use", &lock_path)?;
        }
        Ok((file, saved))
    }

    pub(super) fn save(&self, name: &Name, saved: &Saved) -> Result<()> {
        let draft = beside(&self.path, "new");
        let replace = || {
            // A crash may have left one.
            drop(fs::remove_file(&draft));
            let mut file = create_new(&draft)?;
            file.write_all(&encode(name, saved)?)?;
            file.sync_all()?;
            fs::rename(&draft, &self.path)?;
            File::open(self.path.parent().unwrap_or(&self.path))?.sync_all()
        };
        replace().or_cannot("write", &self.path)
    }
}

impl Drop for StateFile {
    // Closing is not enough while a child between fork and exec shares the descriptor.
    fn drop(&mut self) {
        drop(self.lock_file.unlock());
    }
}

/// Absolute and free of symlinks, so that every spelling of a path meets the same lock.
fn resolve(given: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(given)?;
    if path.is_dir() || given.as_os_str().as_encoded_bytes().ends_with(b"/") {
        path.push(NAME_IN_A_DIRECTORY);
    }
    match (fs::symlink_metadata(&path), path.parent(), path.file_name()) {
        (Err(_), Some(parent), Some(name)) => Ok(parent.canonicalize()?.join(name)),
        _ if fs::metadata(&path)?.is_file() => path.canonicalize(),
        _ => Err(io::Error::other("it is not a regular file")),
    }
}

fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|open| open.take(MAX_BYTES).read_to_end(&mut bytes)) {
        Ok(_) => Ok(Some(bytes)),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(cause).or_cannot("read", path),
    }
}

/// Refuses a path that holds someone else's file, before a lock file is created beside it or an
/// error advises deleting it. Only the note in the lock file tells that from a damaged state.
fn refuse_unrelated(state: &Path) -> Result<()> {
    let lock = beside(state, "lock");
    let note = read(&lock)?.unwrap_or_default();
    let is_no_record = |bytes: Vec<u8>| serde_json::from_slice::<Record>(&bytes).is_err();
    let unrelated = if !NOTE.starts_with(&note) {
        &lock
    } else if note.is_empty() && read(state)?.is_some_and(is_no_record) {
        state
    } else {
        return Ok(());
    };
    let cause = format!(
        "{} exists and is not an HTTP fence's file",
        unrelated.display()
    );
    Err(Error::new(ErrorKind::Unfit, cause)
        .hint("give the state a path that nothing else uses; nothing was changed"))
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.extend([".".as_ref(), std::ffi::OsStr::new(suffix)]);
    name.into()
}

fn create_new(path: &Path) -> io::Result<File> {
    let file = File::options().append(true).create_new(true).open(path)?;
    give_to_owner_of(path.parent().unwrap_or(path), &file);
    Ok(file)
}

fn lock_file(state: &Path) -> Result<File> {
    let path = beside(state, "lock");
    let opened = create_new(&path).or_else(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => File::options().append(true).open(&path),
        _ => Err(error),
    });
    let file = opened.or_cannot("open", &path)?;
    for _ in 0..LOCK_ATTEMPTS {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_RETRY_DELAY),
            Err(TryLockError::Error(cause)) => return Err(cause).or_cannot("lock", &path),
        }
    }
    let cause = format!("another fence is using the state {}", state.display());
    Err(Error::new(ErrorKind::Busy, cause)
        .hint("stop that one first: two fences for one service would each let a holder in"))
}

fn encode(name: &Name, saved: &Saved) -> io::Result<Vec<u8>> {
    let mark = match saved.mark.as_ref().map(|mark| (mark.issuer, mark.grant)) {
        None => "none".to_owned(),
        Some((issuer, None)) => issuer.to_string(),
        Some((issuer, Some((token, grant)))) => format!("{issuer}.{token}.{grant}"),
    };
    let mut bytes = serde_json::to_vec(&Record {
        format: FORMAT,
        lock: name.as_str().to_owned(),
        mark,
        alone: saved.alone,
        bound_ms: saved.bound.as_millis().try_into().unwrap_or(u64::MAX),
    })?;
    bytes.push(b'\n');
    Ok(bytes)
}

fn decode(bytes: &[u8], name: &Name, path: &Path) -> Result<Saved> {
    let unfit = |fault| {
        Error::new(
            ErrorKind::Unfit,
            format!("the state {} {fault}", path.display()),
        )
    };
    let json: serde_json::Value = serde_json::from_slice(bytes).unwrap_or_default();
    if let Some(format) = json["format"]
        .as_u64()
        .filter(|&format| format > FORMAT.into())
    {
        let fault = format!("has format {format}, newer than {FORMAT}");
        return Err(unfit(fault).hint("upgrade Fencepost here"));
    }
    let record = Record::deserialize(json)
        .ok()
        .filter(|record| record.format == FORMAT);
    let Record {
        lock,
        mark,
        alone,
        bound_ms,
        ..
    } = record.ok_or_else(|| damaged(path, "it is not an HTTP fence's record"))?;
    if lock != name.as_str() {
        return Err(unfit(format!("belongs to lock {lock:?}, not {name}"))
            .hint("check the name, or give this lock a state of its own"));
    }
    let mark = match mark.as_str() {
        "none" => None,
        text => Some(read_mark(text, name).ok_or_else(|| damaged(path, "its mark is malformed"))?),
    };
    let bound = Duration::from_millis(bound_ms);
    if bound > MAX_BOUND {
        return Err(damaged(path, "its bound is too long"));
    }
    Ok(Saved { mark, alone, bound })
}

fn read_mark(text: &str, name: &Name) -> Option<Mark> {
    let (issuer, grant) = match *text.split('.').collect::<Vec<_>>() {
        [issuer] => (issuer, None),
        [issuer, token, grant] => (issuer, Some((token.parse().ok()?, Id::parse(grant)?))),
        _ => return None,
    };
    let (name, issuer) = (name.clone(), Issuer(Id::parse(issuer)?));
    Some(Mark {
        name,
        issuer,
        grant,
    })
}

fn damaged(path: &Path, fault: &str) -> Error {
    let (state, lock) = (path.display(), beside(path, "lock"));
    Error::new(
        ErrorKind::Unfit,
        format!("the state {state} is damaged: {fault}"),
    )
    .hint(format_args!(
        "to start with no mark, stop all holders, then delete it and {}",
        lock.display()
    ))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::Token;

    fn saved(name: &Name, token: Option<i64>, alone: bool) -> Saved {
        let mark = Some(Mark {
            name: name.clone(),
            issuer: Issuer(Id::random()),
            grant: token.map(|token| (Token::new(token).unwrap(), Id::random())),
        });
        let bound = Duration::from_millis(2500);
        Saved { mark, alone, bound }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(33), ..Default::default() })]

        #[test]
        fn what_is_saved_is_read_back(lock in "\\PC{1,100}", token in prop::option::of(1..=i64::MAX), alone: bool) {
            let name = Name::new(&lock).unwrap();
            let saved = saved(&name, token, alone);
            let bytes = encode(&name, &saved).unwrap();
            prop_assert_eq!(decode(&bytes, &name, Path::new("state")).unwrap(), saved);
        }

        #[test]
        fn damage_never_reads_as_no_mark(at: prop::sample::Index, byte: u8, truncates: bool) {
            let name = Name::new("cert").unwrap();
            let mut bytes = encode(&name, &saved(&name, Some(33), true)).unwrap();
            let at = at.index(bytes.len());
            bytes[at] = byte;
            if truncates {
                bytes.truncate(at);
            }
            match decode(&bytes, &name, Path::new("state")) {
                Ok(saved) => prop_assert!(saved.mark.is_some_and(|mark| mark.grant.is_some())),
                Err(error) => prop_assert_eq!(error.kind(), ErrorKind::Unfit),
            }
        }
    }
}
