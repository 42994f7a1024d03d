//! Makes a store's URL mean the same in every directory.

use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

/// In lower case, without `-` and `_`.
const FILE_OPTIONS: [&str; 14] = [
    "cacert",
    "cert",
    "key",
    "passfile",
    "passwordfile",
    "sentinelpasswordfile",
    "serversslcert",
    "sslca",
    "sslcacerts",
    "sslcert",
    "sslcertfile",
    "sslkey",
    "sslkeyfile",
    "sslrootcert",
];
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'-')
    .remove(b'.')
    .remove(b'_');

/// Puts `folder` before each relative path in the options of `url`. All else is kept as typed.
pub(super) fn in_folder(url: &str, folder: &Path) -> String {
    let (Some(start), Some(folder)) = (start_of_options(url), folder.to_str()) else {
        return url.to_owned();
    };
    let folder = utf8_percent_encode(folder.trim_end_matches('/'), ESCAPED);
    let anchor = |pair: &str| match pair.split_once('=') {
        Some((name, value)) if is_relative_path(name, value) => format!("{name}={folder}/{value}"),
        _ => pair.to_owned(),
    };
    let options: Vec<String> = url[start..].split('&').map(anchor).collect();
    format!("{}{}", &url[..start], options.join("&"))
}

/// A Postgres password may hold a bare `?`.
fn start_of_options(url: &str) -> Option<usize> {
    let authority = url.find("//")? + 2;
    let before_path = url[authority..].split('/').next()?;
    let hosts = authority + before_path.rfind('@').unwrap_or(0);
    Some(hosts + url[hosts..].find('?')? + 1)
}

fn is_relative_path(name: &str, value: &str) -> bool {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy();
    let name = decode(name)
        .trim()
        .to_ascii_lowercase()
        .replace(['-', '_'], "");
    let value = decode(value);
    let is_keyword = name == "sslrootcert" && value == "system";
    FILE_OPTIONS.contains(&name.as_str())
        && !(value.is_empty() || value.starts_with('/') || is_keyword)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn only_relative_files_change() {
        let folder = Path::new("/a b&c");
        assert_eq!(
            in_folder(
                "x://me:p?w@h/p?prefix=k&Password-File=../pw&key=%2Fk",
                folder
            ),
            "x://me:p?w@h/p?prefix=k&Password-File=/a%20b%26c/../pw&key=%2Fk"
        );
        for url in [
            "x://me:a&key=b@h",
            "x://h?sslrootcert=system&sslcert=&password=a?key=b",
            "x:key=k",
        ] {
            assert_eq!(in_folder(url, folder), url);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(33), ..Default::default() })]

        #[test]
        fn a_child_in_another_folder_changes_nothing(url in "x://h/\\?(key=|cert=|[&=?/@%é]|a){0,12}") {
            let first = in_folder(&url, Path::new("/one"));
            prop_assert_eq!(in_folder(&first, Path::new("/two")), first);
        }
    }
}
