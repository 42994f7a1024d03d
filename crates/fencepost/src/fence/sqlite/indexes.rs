//! Finds the rows that a REPLACE would delete. SQLite fires no trigger for them.

use rusqlite::Connection;

use super::connection::Outcome;
use super::triggers::{quoted, texts};

/// A unique index, and the condition under which a stored row has the same key as `NEW`.
pub(super) struct Unique {
    pub(super) name: String,
    pub(super) conflicts: String,
    /// The columns that it may depend on.
    columns: Vec<String>,
}

pub(super) struct Keys {
    pub(super) uniques: Vec<Unique>,
    /// The condition under which a stored row is `OLD` itself.
    pub(super) is_old: String,
    /// The condition under which `NEW` may have another key than `OLD`, in any index.
    pub(super) is_changed: String,
}

pub(super) fn keys(db: &Connection, table: &str, columns: &[String]) -> Outcome<Keys> {
    let mut uniques = Vec::new();
    for name in texts(
        db,
        "SELECT name FROM pragma_index_list(?) WHERE \"unique\" ORDER BY name",
        table,
    )? {
        uniques.push(unique(db, name, table, columns)?);
    }
    let has_rowid = texts(db, "SELECT name FROM pragma_table_list(?) WHERE wr", table)?.is_empty();
    // A column may have taken one of the rowid's names.
    let is_free = |alias: &&str| {
        !columns
            .iter()
            .any(|column| column.eq_ignore_ascii_case(alias))
    };
    let identity = match ["_rowid_", "rowid", "oid"]
        .into_iter()
        .find(is_free)
        .filter(|_| has_rowid)
    {
        Some(rowid) => {
            uniques.push(Unique {
                name: "rowid".to_owned(),
                conflicts: format!("{rowid} = NEW.{rowid}"),
                columns: vec![rowid.to_owned()],
            });
            vec![rowid.to_owned()]
        }
        None => texts(db, "SELECT name FROM pragma_table_info(?) WHERE pk", table)?,
    };
    let same = identity
        .iter()
        .map(|column| format!("{0} IS OLD.{0}", quoted(column)));
    let is_old = Vec::from_iter(same.chain(["1".to_owned()])).join(" AND ");
    let indexed = uniques.iter().flat_map(|unique| &unique.columns);
    let changes =
        indexed.map(|column| format!("NEW.{0} IS NOT OLD.{0} COLLATE BINARY", quoted(column)));
    let is_changed = Vec::from_iter(changes.chain(["0".to_owned()])).join(" OR ");
    Ok(Keys {
        uniques,
        is_old,
        is_changed,
    })
}

fn unique(db: &Connection, name: String, table: &str, columns: &[String]) -> Outcome<Unique> {
    // The indexes of constraints have no SQL, and only plain columns.
    let sql = texts(
        db,
        "SELECT sql FROM sqlite_master WHERE type = 'index' AND name = ? AND sql NOT NULL",
        &name,
    )?;
    let (expressions, condition) = sql.first().map(|sql| split(sql)).unwrap_or_default();
    // A column that a trigger names cannot be dropped, so the others are left out.
    let text = String::from_iter(
        expressions
            .iter()
            .chain(&condition)
            .map(|part| format!("{part} ")),
    );
    let mut columns = Vec::from_iter(
        columns
            .iter()
            .filter(|column| may_name(&text, column))
            .cloned(),
    );
    let as_new = columns
        .iter()
        .map(|column| format!(", NEW.{0} AS {0}", quoted(column)));
    let new_row = format!(
        "(SELECT NULL{}) AS {}",
        String::from_iter(as_new),
        quoted(table)
    );
    let mut select =
        db.prepare("SELECT name, coll FROM pragma_index_xinfo(?) WHERE key ORDER BY seqno")?;
    let keys = select.query_map([&name], |row| {
        Ok((row.get::<_, Option<String>>(0)?, row.get::<_, String>(1)?))
    })?;
    let mut terms = Vec::new();
    for (at, key) in keys.enumerate() {
        terms.push(match key? {
            (Some(column), collation) => {
                let term = format!(
                    "{0} = NEW.{0} COLLATE {1}",
                    quoted(&column),
                    quoted(&collation)
                );
                columns.push(column);
                term
            }
            (None, _) => {
                let expression = expressions.get(at).map_or("", String::as_str);
                format!("({expression}) = (SELECT {expression} FROM {new_row})")
            }
        });
    }
    terms.extend(
        condition.map(|partial| format!("({partial}) AND (SELECT {partial} FROM {new_row})")),
    );
    Ok(Unique {
        name,
        conflicts: terms.join(" AND "),
        columns,
    })
}

/// Whether `sql` has each word of `column`, which holds however the name is quoted.
fn may_name(sql: &str, column: &str) -> bool {
    let is_gap = |c: char| !c.is_alphanumeric() && c != '_';
    let has = |word: &str| {
        sql.split(is_gap)
            .any(|other| other.eq_ignore_ascii_case(word))
    };
    column
        .split(is_gap)
        .all(|word| word.is_empty() || has(word))
}

/// The indexed expressions of a CREATE INDEX statement, and what follows its WHERE.
fn split(sql: &str) -> (Vec<String>, Option<String>) {
    let (mut parts, mut depth, mut rest) = (vec![String::new()], 0, sql);
    let mut is_past_list = false;
    while let Some(first) = rest.chars().next() {
        let through = |start: usize, end: &str| {
            rest[start..]
                .find(end)
                .map_or(rest.len(), |at| start + at + end.len())
        };
        let (token, length) = match first {
            '-' if rest.starts_with("--") => (" ", through(2, "\n")),
            '/' if rest.starts_with("/*") => (" ", through(2, "*/")),
            '[' => (&rest[..through(1, "]")], through(1, "]")),
            '\'' | '"' | '`' => (&rest[..through(1, &rest[..1])], through(1, &rest[..1])),
            other => (&rest[..other.len_utf8()], other.len_utf8()),
        };
        rest = &rest[length..];
        depth += i32::from(token == "(") - i32::from(token == ")");
        if !is_past_list && matches!((token, depth), ("(" | ",", 1) | (")", 0)) {
            is_past_list = token == ")";
            parts.push(String::new());
        } else if let Some(part) = parts.last_mut() {
            part.push_str(token);
        }
    }
    let after_list = parts.pop().unwrap_or_default();
    let condition = after_list.trim().get("WHERE".len()..).map(str::to_owned);
    (
        parts
            .iter()
            .skip(1)
            .map(|part| without_order(part).to_owned())
            .collect(),
        condition,
    )
}

fn without_order(expression: &str) -> &str {
    let expression = expression.trim();
    let word = expression
        .trim_end_matches(|c: char| c.is_alphanumeric() || c == '_')
        .len();
    match expression[word..].to_ascii_lowercase().as_str() {
        "asc" | "desc" if word > 0 => expression[..word].trim_end(),
        _ => expression,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_is_split_outside_quotes_comments_and_parentheses() {
        let sql = "CREATE UNIQUE INDEX \"a(b\" ON [t(] /* ( */ (substr(a, 1, 2) DESC, \"x,y\", -- )\n b || ')''')\
                   where (c IN (1, 2))";
        let (expressions, condition) = split(sql);
        assert_eq!(expressions, ["substr(a, 1, 2)", "\"x,y\"", "b || ')'''"]);
        assert_eq!(condition.unwrap().trim(), "(c IN (1, 2))");
        assert_eq!(split("CREATE INDEX i ON t (a)"), (vec!["a".into()], None));
    }
}
