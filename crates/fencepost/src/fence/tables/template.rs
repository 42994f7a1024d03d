//! Lock templates and table names, for fences whose triggers the client writes.

use crate::name::Name;
use crate::{Error, Result};

const FORM: &str =
    "a template names columns in braces, as in cert:{domain}; {{ and }} are literal braces";
const MAX_BYTES: usize = 1024;
/// The fence writes to these, after `fencepost_`, so a guard on one would stop all guarded writes.
const OWN_TABLES: [&str; 6] = [
    "fence",
    "marks",
    "audit",
    "writers",
    "presented",
    "conflicts",
];

#[derive(Debug, PartialEq)]
pub(in crate::fence) enum Piece {
    Text(String),
    Column(String),
}

/// Splits `template`, and gives each column the spelling that it has in `columns`.
pub(in crate::fence) fn parse(
    template: &str,
    table: &str,
    columns: &[String],
) -> Result<Vec<Piece>> {
    if template.len() > MAX_BYTES {
        let cause = format!("the template is longer than {MAX_BYTES} bytes");
        return Err(Error::invalid(cause));
    }
    let mut pieces = split(template)?;
    let mut shortest_name = String::new();
    for piece in &mut pieces {
        match piece {
            Piece::Text(text) => shortest_name.push_str(text),
            Piece::Column(column) => {
                let missing =
                    || Error::invalid(format_args!("table {table} has no column {column:?}"));
                *column = find(column, columns).ok_or_else(|| missing().hint(FORM))?;
                shortest_name.push('x');
            }
        }
    }
    let name = Name::new(&shortest_name);
    name.map_err(|error| {
        error.wrap(
            crate::ErrorKind::InvalidInput,
            "the template cannot make a lock name",
        )
    })?;
    Ok(pieces)
}

pub(in crate::fence) fn is_per_row(pieces: &[Piece]) -> bool {
    pieces.iter().any(|piece| matches!(piece, Piece::Column(_)))
}

fn split(mut rest: &str) -> Result<Vec<Piece>> {
    let unmatched = || Error::invalid("the template has an unmatched brace").hint(FORM);
    let mut pieces = Vec::new();
    while !rest.is_empty() {
        let (piece, length) = match rest.as_bytes() {
            [b'{', b'{', ..] | [b'}', b'}', ..] => (Piece::Text(rest[..1].to_owned()), 2),
            [b'}', ..] => return Err(unmatched()),
            [b'{', after @ ..] => {
                // In quotes, a column's name may have braces.
                let end = match after.first() {
                    Some(b'"') => rest[2..].find("\"}").map(|at| at + 3),
                    _ => rest.find('}').filter(|&end| !rest[1..end].contains('{')),
                };
                let end = end.ok_or_else(unmatched)?;
                (Piece::Column(rest[1..end].to_owned()), end + 1)
            }
            _ => {
                let end = rest.find(['{', '}']).unwrap_or(rest.len());
                (Piece::Text(rest[..end].to_owned()), end)
            }
        };
        pieces.push(piece);
        rest = &rest[length..];
    }
    Ok(pieces)
}

/// The one of `names` that `given` means: as it stands, without its quotes, or in another letter case.
pub(in crate::fence) fn find(given: &str, names: &[String]) -> Option<String> {
    let trimmed = given.trim();
    let unquoted = ["\"\"", "``", "[]"].iter().find_map(|quotes| {
        let (open, close) = quotes.split_at(1);
        let inner = trimmed.strip_prefix(open)?.strip_suffix(close)?;
        Some(inner.replace(&close.repeat(2), close))
    });
    let bare = unquoted.as_deref().unwrap_or(trimmed);
    let exact = |wanted: &str| names.iter().find(|name| *name == wanted);
    let mut alike = names
        .iter()
        .filter(|name| name.to_lowercase() == bare.to_lowercase());
    let only_alike = alike.next().filter(|_| alike.next().is_none());
    exact(given).or(exact(bare)).or(only_alike).cloned()
}

/// Like [`find`], for a table that may be written with its `schema` in front.
pub(in crate::fence) fn find_table(given: &str, schema: &str, tables: &[String]) -> Result<String> {
    let without_schema = || {
        let (first, table) = given.split_once('.')?;
        find(first, &[schema.to_owned()]).and(find(table, tables))
    };
    let table = find(given, tables).or_else(without_schema).ok_or_else(|| {
        Error::invalid(format_args!(
            "there is no table {given} in database {schema}"
        ))
        .hint("to guard a view, guard the tables under it")
    })?;
    let own = table.strip_prefix("fencepost_");
    if own.is_some_and(|own| OWN_TABLES.contains(&own)) {
        let cause = format!("table {table} is the fence's own");
        return Err(Error::invalid(cause));
    }
    Ok(table)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn columns_are_found_however_they_are_spelt() {
        let columns = ["Domain", "a}b"].map(String::from);
        let pieces = parse("{{x}}:{ domain }/{\"a}b\"}", "t", &columns).unwrap();
        let shown = pieces.iter().map(|piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Column(column) => format!("<{column}>"),
        });
        assert_eq!(String::from_iter(shown), "{x}:<Domain>/<a}b>");
        for bad in [
            "",
            "{",
            "a}",
            "{other}",
            "{}",
            "{a{Domain}",
            "a\n{Domain}",
            "{\"}",
        ] {
            assert!(parse(bad, "t", &columns).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_name_that_fits_two_tables_is_not_guessed() {
        let tables = ["certs", "Certs"].map(String::from);
        assert_eq!(find_table("app.`Certs`", "app", &tables).unwrap(), "Certs");
        assert!(find_table("CERTS", "app", &tables).is_err());
        assert!(find_table("other.certs", "app", &tables).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(33), ..Default::default() })]

        #[test]
        fn text_with_doubled_braces_stays_text(text in "[{}\"éa]{0,8}") {
            // Any text is split or refused, without a panic.
            drop(split(&text));
            let pieces = split(&text.replace('{', "{{").replace('}', "}}")).unwrap();
            let joined = pieces.into_iter().map(|piece| match piece {
                Piece::Text(text) => text,
                Piece::Column(column) => panic!("{column}"),
            });
            prop_assert_eq!(String::from_iter(joined), text);
        }
    }
}
