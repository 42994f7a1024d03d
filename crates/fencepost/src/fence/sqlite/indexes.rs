//! Finds the rows that a REPLACE would delete. SQLite fires no trigger for them.

use rusqlite::Connection;

use super::connection::Outcome;
use super::triggers::{quoted, texts};

/// A unique index, and the condition under which a stored row has the same key as `NEW`.
pub(super) struct Unique {
    pub(super) name: String,
    pub(super) conflicts: String,
}

pub(super) struct Keys {
    pub(super) uniques: Vec<Unique>,
    /// The condition under which a stored row is `OLD` itself.
    pub(super) is_old: String,
}

pub(super) fn keys(db: &Connection, table: &str, columns: &[String]) -> Outcome<Keys> {
    let as_new = columns
        .iter()
        .map(|column| format!("NEW.{0} AS {0}", quoted(column)));
    let new_row = format!(
        "(SELECT {}) AS {}",
        Vec::from_iter(as_new).join(", "),
        quoted(table)
    );
    let mut uniques = Vec::new();
    for name in texts(
        db,
        "SELECT name FROM pragma_index_list(?) WHERE \"unique\" ORDER BY name",
        table,
    )? {
        let conflicts = conflicts(db, &name, &new_row)?;
        uniques.push(Unique { name, conflicts });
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
            let (name, conflicts) = ("rowid".to_owned(), format!("{rowid} = NEW.{rowid}"));
            uniques.push(Unique { name, conflicts });
            vec![rowid.to_owned()]
        }
        None => texts(db, "SELECT name FROM pragma_table_info(?) WHERE pk", table)?,
    };
    let same = identity
        .iter()
        .map(|column| format!("{0} IS OLD.{0}", quoted(column)));
    let is_old = Vec::from_iter(same.chain(["1".to_owned()])).join(" AND ");
    Ok(Keys { uniques, is_old })
}

fn conflicts(db: &Connection, index: &str, new_row: &str) -> Outcome<String> {
    // The indexes of constraints have no SQL, and only plain columns.
    let sql = texts(
        db,
        "SELECT sql FROM sqlite_master WHERE type = 'index' AND name = ? AND sql NOT NULL",
        index,
    )?;
    let (expressions, condition) = sql.first().map(|sql| split(sql)).unwrap_or_default();
    let mut select =
        db.prepare("SELECT name, coll FROM pragma_index_xinfo(?) WHERE key ORDER BY seqno")?;
    let keys = select.query_map([index], |row| {
        Ok((row.get::<_, Option<String>>(0)?, row.get::<_, String>(1)?))
    })?;
    let mut terms = Vec::new();
    for (at, key) in keys.enumerate() {
        terms.push(match key? {
            (Some(column), collation) => format!(
                "{0} = NEW.{0} COLLATE {1}",
                quoted(&column),
                quoted(&collation)
            ),
            (None, _) => {
                let expression = expressions.get(at).map_or("", String::as_str);
                format!("({expression}) = (SELECT {expression} FROM {new_row})")
            }
        });
    }
    terms.extend(
        condition.map(|partial| format!("({partial}) AND (SELECT {partial} FROM {new_row})")),
    );
    Ok(terms.join(" AND "))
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
