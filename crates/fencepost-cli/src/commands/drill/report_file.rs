//! Where the report goes.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use tempfile::NamedTempFile;

use crate::failure::{Failure, Result};
use crate::usage::may_hold_a_secret;

const EXAMPLE: &str = "give --report a file in a folder that you can write to, such as drill.html";

pub(super) struct ReportFile {
    /// Past any symbolic link, which is to stay one.
    path: PathBuf,
}

impl ReportFile {
    /// Fails if the report could not be saved there. It leaves nothing behind.
    pub(super) fn check(given: &Path) -> Result<Self> {
        let bytes = given.as_os_str().as_bytes();
        let is_unknown = !folder_of(given).is_dir();
        if bytes == b"-" || (is_unknown && may_hold_a_secret(&given.to_string_lossy())) {
            let cause = "the report can only go to a file, not to stdout or a URL";
            return Err(Failure::usage(cause).hint(EXAMPLE));
        }
        let is_special = fs::metadata(given).is_ok_and(|found| !found.is_file());
        if is_special || bytes.ends_with(b"/") || bytes.ends_with(b"/.") {
            let cause = format!("{} is not a regular file", given.display());
            return Err(Failure::usage(cause).hint(EXAMPLE));
        }
        let is_page =
            |end: &OsStr| end.eq_ignore_ascii_case("html") || end.eq_ignore_ascii_case("htm");
        // A typing mistake could name the store, or the fenced file.
        if !given.extension().is_some_and(is_page) && is_other_data(given) {
            let cause = format!(
                "{} exists and is no report; it was left as it is",
                given.display()
            );
            return Err(Failure::usage(cause).hint(EXAMPLE));
        }
        Self::probe(given).map_err(|error| cannot_write(given, error).hint(EXAMPLE))
    }

    fn probe(given: &Path) -> io::Result<Self> {
        let path = match fs::symlink_metadata(given) {
            Ok(_) => {
                access(given, Access::WRITE_OK)?;
                fs::canonicalize(given)?
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => given.to_owned(),
            Err(error) => return Err(error),
        };
        // Its error is plainer than the draft's, which names the draft.
        access(folder_of(&path), Access::WRITE_OK)?;
        let file = Self { path };
        file.draft()?.write_all(b"\n")?;
        Ok(file)
    }

    /// Replaces the file in one step, or leaves it as it was.
    pub(super) fn save(&self, page: &str) -> Result<()> {
        let replace = || -> io::Result<()> {
            let mut draft = self.draft()?;
            if let Ok(old) = fs::metadata(&self.path) {
                draft.as_file().set_permissions(old.permissions())?;
            }
            draft.write_all(page.as_bytes())?;
            draft.as_file().sync_all()?;
            draft.persist(&self.path)?;
            Ok(())
        };
        replace().map_err(|error| cannot_write(&self.path, error))
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    fn draft(&self) -> io::Result<NamedTempFile> {
        tempfile::Builder::new()
            .prefix(".fencepost-report-")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder_of(&self.path))
    }
}

fn folder_of(path: &Path) -> &Path {
    let parent = path.parent().filter(|it| !it.as_os_str().is_empty());
    parent.unwrap_or(Path::new("."))
}

fn is_other_data(path: &Path) -> bool {
    const PAGE_START: &[u8] = b"<!doctype html>";
    let mut start = Vec::new();
    let read = fs::File::open(path)
        .and_then(|file| file.take(PAGE_START.len() as u64).read_to_end(&mut start));
    read.is_ok_and(|length| length > 0) && start != PAGE_START
}

fn cannot_write(path: &Path, error: io::Error) -> Failure {
    let context = format!("cannot write the report to {}", path.display());
    Failure::io(context, error)
}
