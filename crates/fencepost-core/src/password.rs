//! Passwords that a URL only points to, so that they stay off command lines.

use std::env::{self, VarError};
use std::fs::File;
use std::io::ErrorKind::{InvalidFilename, NotADirectory, NotFound};
use std::io::Read;

use crate::{Error, Result};

const MAX_FILE_BYTES: u64 = 64 << 10;

/// The password, from the one place that has it: the URL itself, the file that `password_file`
/// names, or the variable that `password_env` names.
pub fn resolve(
    in_url: Option<&str>,
    file: Option<&str>,
    variable: Option<&str>,
) -> Result<Option<String>> {
    match (in_url, file, variable) {
        (password, None, None) => Ok(password.map(String::from)),
        (None, Some(path), None) => from_file(path).map(Some),
        (None, None, Some(name)) => from_variable(name).map(Some),
        _ => Err(Error::invalid("the URL has more than one password")
            .hint("keep one of USER:PASSWORD@, password_file and password_env")),
    }
}

fn from_file(path: &str) -> Result<String> {
    let bad =
        |fault: &str| Error::invalid(format_args!("cannot use password_file {path}: {fault}"));
    let form = "it must hold the password alone, on one line, in UTF-8";
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| match error.kind() {
            // After a slip like `password_file=$SECRET`, the path is the password.
            NotFound | NotADirectory | InvalidFilename => {
                Error::invalid("the file that password_file names does not exist")
                    .hint("give its path; a relative one starts at the working directory")
            }
            _ => bad(&error.to_string()),
        })?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(bad("it is over 64 KiB").hint(form));
    }
    let text = str::from_utf8(&bytes)
        .ok()
        .filter(|text| !text.contains('\0'))
        .ok_or_else(|| bad("it is not UTF-8 text").hint(form))?;
    let mut lines = text
        .trim_start_matches('\u{feff}')
        .split(['\r', '\n'])
        .filter(|line| !line.trim().is_empty());
    match (lines.next(), lines.next()) {
        // Most likely a slip, but trimming would change a password that does have such a space.
        (Some(password), None) if password.trim() != password => {
            Err(bad("its line starts or ends with a space")
                .hint("remove that; if it is part of the password, use password_env"))
        }
        (Some(password), None) => Ok(password.to_owned()),
        (None, _) => Err(bad("it is empty").hint(form)),
        (Some(_), Some(_)) => Err(bad("it has several lines").hint(form)),
    }
}

/// The name is not quoted: after a slip like `password_env=$SECRET`, it is the password.
fn from_variable(name: &str) -> Result<String> {
    let fault = match env::var(name.trim()) {
        Ok(password) if !password.is_empty() => return Ok(password),
        Ok(_) => "is empty",
        Err(VarError::NotPresent) => "is not set",
        Err(VarError::NotUnicode(_)) => "is not UTF-8",
    };
    Err(
        Error::invalid(format_args!("the variable that password_env names {fault}"))
            .hint("export it, and give its name without a $, as in password_env=LOCK_PASSWORD"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(content: &[u8]) -> Result<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, content).unwrap();
        from_file(file.path().to_str().unwrap())
    }

    #[test]
    fn line_ends_are_no_part_of_a_password() {
        for text in ["a b", "\u{feff}a b\r\n", "\na b\n \n", "a b\r"] {
            assert_eq!(read(text.as_bytes()).unwrap(), "a b", "{text:?}");
        }
    }

    #[test]
    fn mistakes_are_named_and_the_password_is_not() {
        for (outcome, words) in [
            (read(b"\n"), "empty"),
            (read(b"hunter2 \n"), "ends with a space"),
            (read(b"# locks\nhunter2\n"), "several lines"),
            (read(b"hunter2\xe9"), "not UTF-8"),
            (read(b"h\0u\0n\0"), "not UTF-8"),
            (from_file("/dev/zero"), "64 KiB"),
            (from_file("hunter2"), "does not exist"),
            (from_variable("hunter2"), "not set"),
            (from_variable("hunter2=\0"), "not set"),
        ] {
            let error = outcome.unwrap_err().to_string();
            assert!(
                error.contains(words) && !error.contains("hunter2"),
                "{error}"
            );
        }
        assert!(resolve(Some("a"), None, Some("PATH")).is_err());
    }
}
