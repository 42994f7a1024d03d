//! Writing values into SQL, and reading marks from rows.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tokio_postgres::SimpleQueryRow;

use crate::fence::{Mark, TableGuard};
use crate::id::Id;
use crate::name::Name;
use crate::{Error, ErrorKind, Issuer, Result};

/// A simple query has no parameters. Base64 means the same under all settings, and cannot
/// end its quotes.
fn sql_bytes(text: &str) -> String {
    format!("pg_catalog.decode('{}', 'base64')", STANDARD.encode(text))
}

pub(super) fn sql_name(lock: &str) -> Result<String> {
    Name::new(lock).map(|name| sql_bytes(name.as_str()))
}

pub(super) fn sql_text(text: &str) -> Result<String> {
    if text.contains('\0') {
        return Err(Error::invalid(format_args!("{text:?} has a NUL character")));
    }
    let bytes = sql_bytes(text);
    // convert_from's result would otherwise carry the collation of its second argument.
    Ok(format!(
        "pg_catalog.convert_from({bytes}, 'UTF8') COLLATE pg_catalog.\"default\""
    ))
}

/// Selects the rows that [`read_mark`] reads.
pub(super) const SELECT_MARKS: &str = "SELECT pg_catalog.encode(name, 'base64'), issuer, token, \
    grant_id, fencepost._text(name) FROM fencepost._marks ORDER BY name";

pub(super) fn read_mark(row: &SimpleQueryRow) -> Result<Mark> {
    parse_mark(row).ok_or_else(|| damaged(row))
}

fn parse_mark(row: &SimpleQueryRow) -> Option<Mark> {
    let field = |index: usize| row.try_get(index).ok().flatten();
    let name = STANDARD.decode(field(0)?.replace('\n', "")).ok()?;
    Some(Mark {
        name: Name::new(str::from_utf8(&name).ok()?).ok()?,
        issuer: Issuer(Id::parse(field(1)?)?),
        grant: match (field(2), field(3)) {
            (None, None) => None,
            (token, grant) => Some((token?.parse().ok()?, Id::parse(grant?)?)),
        },
    })
}

fn damaged(row: &SimpleQueryRow) -> Error {
    let lock = row.try_get(4).ok().flatten().unwrap_or_default();
    let cause = format!("the mark of lock {lock:?} is damaged");
    Error::new(ErrorKind::Unfit, cause)
        .hint("stop the holders of this lock, then replace the mark with `fencepost fence reset`")
}

/// Selects the rows that [`read_guard`] reads. A fence of format 1 lacks the last two columns.
pub(super) const SELECT_GUARDS: &str = "SELECT guarded::text, template, \
    pg_catalog.to_json(guards) ->> 'statements', pg_catalog.to_json(guards) ->> 'audit' \
    FROM fencepost.guards ORDER BY 1";

pub(super) fn read_guard(row: &SimpleQueryRow) -> Result<TableGuard> {
    let field = |index: usize| row.try_get(index).ok().flatten();
    let guard = TableGuard::new(field(0).unwrap_or_default(), field(1).unwrap_or_default());
    let statements = field(2).map_or(Ok(guard.statements), str::parse)?;
    Ok(guard.on(statements).audit(field(3) == Some("true")))
}

/// A statement that tells the fence which store `issuer` is, if this process knows.
pub(super) fn send_store_name(issuer: Issuer) -> String {
    let statement = |name| {
        let name = STANDARD.encode(name);
        format!("SET LOCAL fencepost._store = '{issuer}:{name}';")
    };
    issuer.store_name().map(statement).unwrap_or_default()
}
