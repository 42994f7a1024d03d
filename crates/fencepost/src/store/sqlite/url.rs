//! Finds the file that a `sqlite:` URL names.

use std::path::PathBuf;

use crate::sqlite_file::{is_private, resolve, typed_after_scheme};
use crate::{Error, Result};

/// The absolute path for what follows `sqlite:`.
pub(super) fn path(after_scheme: &str) -> Result<String> {
    let given = typed_after_scheme(after_scheme);
    if is_private(given) {
        return Err(
            Error::invalid("a SQLite store needs a file, which other processes can share")
                .hint("write sqlite:PATH, as in sqlite:/var/lib/fencepost/locks.db"),
        );
    }
    text(resolve(given)?)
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
    use crate::ErrorKind;
    use crate::sqlite_file::home;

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
