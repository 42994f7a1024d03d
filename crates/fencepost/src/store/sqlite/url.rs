//! Finds the file that a `sqlite:` URL names.

use std::path::PathBuf;

use crate::{Error, ErrorKind, Result};

/// The absolute path for what follows `sqlite:`. It is taken as typed, with no percent-decoding.
pub(super) fn path(after_scheme: &str) -> Result<String> {
    let given = after_scheme
        .strip_prefix("//")
        .unwrap_or(after_scheme)
        .trim_start();
    if given.is_empty()
        || given
            .trim_start_matches('/')
            .eq_ignore_ascii_case(":memory:")
    {
        return Err(
            Error::invalid("a SQLite store needs a file, which other processes can share")
                .hint("write sqlite:PATH, as in sqlite:/var/lib/fencepost/locks.db"),
        );
    }
    if let Some((_, query)) = given.rsplit_once('?')
        && let Some((option, _)) = query.split_once('=')
        && !option.contains('/')
    {
        return Err(
            Error::invalid(format_args!("unknown option {option:?} in the store URL"))
                .hint("sqlite:PATH takes no options"),
        );
    }
    // A shell does not expand a tilde that follows `sqlite:`.
    let path = match given.strip_prefix("~/") {
        Some(below_home) => home()?.join(below_home.trim_start_matches('/')),
        None => PathBuf::from(given),
    };
    text(std::path::absolute(&path).map_err(|error| {
        Error::new(
            ErrorKind::Io,
            format_args!("cannot find {}: {error}", path.display()),
        )
    })?)
}

pub(super) fn home() -> Result<PathBuf> {
    std::env::home_dir()
        .filter(|home| home.is_absolute())
        .ok_or_else(|| {
            Error::invalid("this user has no home directory to keep a store in")
                .hint("name a store by its full path, as in sqlite:/var/lib/fencepost/locks.db")
        })
}

pub(super) fn text(path: PathBuf) -> Result<String> {
    path.into_os_string().into_string().map_err(|path| {
        Error::invalid(format_args!("the store's path {path:?} is not UTF-8"))
            .hint("name a store in another folder")
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn what_is_no_shared_file_is_refused() {
        for given in [
            "",
            "//",
            ":memory:",
            "//:MEMORY:",
            "///:memory:",
            "locks.db?mode=rwc",
        ] {
            assert_eq!(
                path(given).unwrap_err().kind(),
                ErrorKind::InvalidInput,
                "{given}"
            );
        }
    }

    #[test]
    fn a_tilde_is_the_home_directory() {
        assert_eq!(
            PathBuf::from(path("~/a.db").unwrap()),
            home().unwrap().join("a.db")
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(33), ..Default::default() })]

        #[test]
        fn absolute_paths_are_kept_as_typed(given in "(/[a-zé%#?'][a-z%#?' .]{0,8}){1,4}") {
            prop_assert_eq!(&path(&given).unwrap(), &given);
            prop_assert_eq!(&path(&format!("//{given}")).unwrap(), &given);
        }

        #[test]
        fn a_path_that_was_accepted_reads_back_the_same(given in "[a-z./~?= :]{0,12}") {
            if let Ok(first) = path(&given) {
                prop_assert!(first.starts_with('/'));
                prop_assert_eq!(PathBuf::from(path(&format!("//{first}")).unwrap()), PathBuf::from(first));
            }
        }
    }
}
