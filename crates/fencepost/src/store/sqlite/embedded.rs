//! The embedded store: one file for each user of a host.
//!
//! Its place depends on the home directory alone. A shell often has `XDG_STATE_HOME` where cron
//! has not, and the two would hold the same lock in two files.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

use super::url::text;
use crate::sqlite_file::home;
use crate::{Error, ErrorKind, Result};

const FILE: &str = "fencepost/locks.db";

/// The path of the store, whether or not it exists. Creates nothing.
pub(super) fn find() -> Result<String> {
    text(match (in_home(), in_state_folder()) {
        (Ok(usual), Some(other)) if other.exists() => existing(usual, other)?,
        (Err(_), Some(other)) => other,
        (usual, _) => usual?,
    })
}

/// The path of the store, in a folder that exists.
pub(super) fn prepare() -> Result<String> {
    let path = PathBuf::from(find()?);
    let others = [in_home().ok(), in_state_folder()].into_iter().flatten();
    let mut others = others.filter(|other| *other != path).peekable();
    let path = match (make_folder(&path), others.peek()) {
        (Ok(()), _) => path.clone(),
        // A service may have a home that is read-only or missing.
        (Err(_), Some(other)) if make_folder(other).is_ok() => return text(other.clone()),
        (Err(error), _) => {
            let cause = format!(
                "cannot create the embedded store {}: {error}",
                path.display()
            );
            return Err(Error::new(ErrorKind::Io, cause).hint("name another store"));
        }
    };
    // Version 0.1 looks in XDG_STATE_HOME, so both places must lead to one file. Whoever cannot
    // write to the other place cannot make a second store there either.
    for other in others.filter(|other| !other.is_symlink() && !other.exists()) {
        drop(make_folder(&other).and_then(|()| link(&path, &other)));
    }
    text(path)
}

fn in_home() -> Result<PathBuf> {
    Ok(home()?.join(".local/state").join(FILE))
}

fn in_state_folder() -> Option<PathBuf> {
    let folder = PathBuf::from(std::env::var_os("XDG_STATE_HOME")?);
    folder.is_absolute().then(|| folder.join(FILE))
}

fn existing(usual: PathBuf, other: PathBuf) -> Result<PathBuf> {
    match fs::canonicalize(&usual) {
        Err(_) => Ok(other),
        Ok(real) if fs::canonicalize(&other).is_ok_and(|other| other == real) => Ok(usual),
        Ok(_) => {
            let (usual, other) = (usual.display(), other.display());
            let cause = format!("this user has two embedded stores: {usual} and {other}");
            Err(Error::new(ErrorKind::Unfit, cause)
                .hint("a lock could be held in each at once")
                .hint("while neither is in use, delete one; `fencepost fence show` tells which your fences belong to"))
        }
    }
}

/// Makes sure that `file` is there or can be created, also behind a symlink whose folder has gone.
fn make_folder(file: &Path) -> io::Result<()> {
    if file.exists() {
        return Ok(());
    }
    let file = fs::read_link(file).map_or(file.to_owned(), |target| {
        file.with_file_name("").join(target)
    });
    let folder = file.parent().unwrap_or(&file);
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    Ok(access(folder, Access::WRITE_OK)?)
}

/// The two paths may be one already, through a symlink further up.
fn link(file: &Path, from: &Path) -> io::Result<()> {
    let folder = |file: &Path| fs::canonicalize(file.parent().unwrap_or(file));
    match folder(file)? == folder(from)? {
        true => Ok(()),
        false => symlink(file, from),
    }
}
