//! The password file: lines of `host:port:database:user:password`.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, io};

/// The file's text, or why it is ignored.
pub(crate) fn read(path: &Path) -> Result<String, String> {
    let ignored = |reason: &str| format!("{} was ignored: {reason}", path.display());
    match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        Err(error) => Err(ignored(&error.to_string())),
        Ok(file) if !file.is_file() => Err(ignored("it is not a plain file")),
        Ok(file) if file.permissions().mode() & 0o077 != 0 => {
            Err(ignored("others have access to it; chmod 600 it"))
        }
        Ok(_) => match fs::read(path) {
            Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
            Err(error) => Err(ignored(&error.to_string())),
        },
    }
}

/// The password on the first line that matches `wanted`: host, port, database and user.
pub(crate) fn find(text: &str, wanted: [&str; 4]) -> Option<String> {
    let matching = |mut line: &str| {
        for wanted in wanted {
            line = match (line.strip_prefix("*:"), field(line)) {
                (Some(rest), _) => rest,
                (None, (value, rest)) if value == wanted => rest?,
                _ => return None,
            };
        }
        Some(field(line).0)
    };
    let lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']);
    lines
        .filter(|line| !line.starts_with('#'))
        .find_map(matching)
        .filter(|password| !password.is_empty())
}

/// The text up to the first unescaped colon, and what follows that colon.
fn field(line: &str) -> (String, Option<&str>) {
    let mut value = String::new();
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => return (value, Some(characters.as_str())),
            '\\' => value.push(characters.next().unwrap_or('\\')),
            _ => value.push(character),
        }
    }
    (value, None)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_first_matching_line_wins() {
        let wanted = ["db", "5432", "shop", "snip"];
        for (text, password) in [
            ("db:5432:shop:snip:one\n*:*:*:*:two", Some("one")),
            ("db:5433:shop:snip:one\r\n*:*:*:*:two\r\n", Some("two")),
            (
                "db:5432:shop:snip\n\n#*:*:*:*:one\ndb:*:*:*: two :ignored",
                Some(" two "),
            ),
            ("\u{feff}db:*:*:*:one\r*:*:*:*:two", Some("one")),
            (r"db:*:*:*:ends in \", Some(r"ends in \")),
            ("\\*:*:*:*:one\nd*:*:*:*:two\nDB:*:*:*:three", None),
            ("*:*:*:*:\n*:*:*:*:two", None),
        ] {
            assert_eq!(find(text, wanted).as_deref(), password, "{text}");
        }
    }

    fn escape(text: &str) -> String {
        let special = |c: char| {
            if r":\*#".contains(c) {
                format!("\\{c}")
            } else {
                c.to_string()
            }
        };
        text.chars().map(special).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(33), ..Default::default() })]

        #[test]
        fn a_line_matches_its_own_fields_and_where_it_has_wildcards(
            fields in prop::array::uniform4(r"[a:\\*# é]{1,6}"),
            wild: [bool; 4],
            password in r"[a:\\*# é]{1,12}",
            changed in 0..4usize,
        ) {
            let written = |index: usize| if wild[index] { "*".into() } else { escape(&fields[index]) };
            let line = format!("{}:{}", [0, 1, 2, 3].map(written).join(":"), escape(&password));
            let mut wanted = fields.each_ref().map(String::as_str);
            prop_assert_eq!(find(&line, wanted), Some(password));
            wanted[changed] = "other";
            prop_assert_eq!(find(&line, wanted).is_some(), wild[changed]);
        }
    }
}
