//! The store that a user or a host has named for all commands and programs.

use std::collections::BTreeMap;
use std::env::{self, VarError};
use std::io;
use std::path::Path;

use crate::{Error, ErrorKind, Result};

const VARIABLE: &str = "FENCEPOST_STORE";
const HOST_FILE: &str = "/etc/fencepost/config.toml";
/// `XDG_CONFIG_HOME` plays no part, since cron would not have it.
const USER_FILE: &str = ".config/fencepost/config.toml";

pub(crate) fn store_url() -> Result<Option<String>> {
    match env::var(VARIABLE) {
        Ok(url) => return not_empty(url, VARIABLE).map(Some),
        Err(VarError::NotUnicode(_)) => {
            return Err(Error::invalid(format_args!("{VARIABLE} is not UTF-8")));
        }
        Err(VarError::NotPresent) => {}
    }
    // A home that this user cannot enter is someone else's, as after `su` without a login.
    let home = env::home_dir().filter(|home| home.is_absolute() && home.join(".").exists());
    let files = home.map(|home| home.join(USER_FILE)).into_iter();
    let mut urls = files.chain([HOST_FILE.into()]).map(|file| read(&file));
    urls.find_map(Result::transpose).transpose()
}

fn read(file: &Path) -> Result<Option<String>> {
    match std::fs::read_to_string(file) {
        Ok(text) => parse(&text, file),
        Err(error) if is_absent(file, &error) => Ok(None),
        Err(error) => {
            let cause = format!("cannot read {}: {error}", file.display());
            Err(Error::new(ErrorKind::Io, cause).hint("it may name the store, so no other is used"))
        }
    }
}

/// A symlink that leads nowhere is a file that cannot be read.
fn is_absent(file: &Path, error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
    ) && !file.is_symlink()
}

// No message has any of the file's text, which may hold a password.
fn parse(text: &str, file: &Path) -> Result<Option<String>> {
    let invalid = |offset: usize, fault: &str| {
        let line = text
            .bytes()
            .take(offset)
            .filter(|&byte| byte == b'\n')
            .count()
            + 1;
        Error::invalid(format_args!("{}, line {line}: {fault}", file.display()))
            .hint(r#"the file takes one setting: store = "URL""#)
    };
    let settings: BTreeMap<String, toml::Spanned<String>> =
        toml::from_str(text).map_err(|error| {
            invalid(
                error.span().map_or(0, |span| span.start),
                "this is not a TOML setting with a quoted value",
            )
        })?;
    let mut url = None;
    for (key, value) in settings {
        let at = value.span().start;
        if !key.eq_ignore_ascii_case("store") {
            return Err(invalid(at, "unknown setting"));
        }
        if is_relative_sqlite_path(value.get_ref()) {
            return Err(invalid(
                at,
                "a SQLite store needs its full path here, or each folder would have its own",
            ));
        }
        if url.replace(value.into_inner()).is_some() {
            return Err(invalid(at, "the store is named twice"));
        }
    }
    let source = format!("the store in {}", file.display());
    url.map(|url| not_empty(url, &source)).transpose()
}

fn is_relative_sqlite_path(url: &str) -> bool {
    crate::sqlite_file::typed_in(url)
        .is_some_and(|path| !path.starts_with('/') && !path.starts_with("~/"))
}

/// An empty URL is most likely a variable that was never filled in. With a store each, all hosts
/// would hold.
fn not_empty(url: String, source: &str) -> Result<String> {
    if url.trim().is_empty() {
        return Err(Error::invalid(format_args!("{source} is empty"))
            .hint("give it a store's URL, or `embedded` for this user's own file"));
    }
    Ok(url)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn parsed(text: &str) -> Result<Option<String>> {
        parse(text, Path::new("/c.toml"))
    }

    #[test]
    fn a_file_as_people_save_it_is_read() {
        for text in [
            "store = \"etcd://h\"",
            "\u{feff}# ours\r\n\r\n  Store='etcd://h'  # the cluster\r\n",
        ] {
            assert_eq!(
                parsed(text).unwrap().as_deref(),
                Some("etcd://h"),
                "{text:?}"
            );
        }
        assert_eq!(parsed("# nothing yet\n").unwrap(), None);
    }

    #[test]
    fn a_slip_is_named_and_never_means_no_store() {
        for (text, words) in [
            ("\nstor = \"etcd://h\"", "line 2: unknown setting"),
            ("store = etcd://h", "quoted value"),
            ("[fencepost]\nstore = \"etcd://h\"", "line 1"),
            ("store = \"\"", "is empty"),
            ("store = \"sqlite:jobs.db\"", "full path"),
            ("store = \"etcd://a\"\nSTORE = \"etcd://b\"", "twice"),
        ] {
            let error = parsed(text).unwrap_err().to_string();
            assert!(error.contains(words), "{text:?}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(33), ..Default::default() })]

        #[test]
        fn no_error_shows_a_password(before in "(store|[ ='\"\\[\n:/]|x){0,6}", after in "[ ='\"\\]\n@1]{0,5}") {
            if let Err(error) = parsed(&format!("{before}hunter2{after}")) {
                prop_assert!(!error.to_string().contains("hunter2"));
            }
        }
    }
}
