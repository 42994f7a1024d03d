//! Writes a guard's triggers, and reads guards back from them.

use rusqlite::{Connection, OptionalExtension};

use super::connection::Outcome;
use super::indexes::keys;
use crate::Error;
use crate::fence::TableGuard;
use crate::fence::tables::template::{self, Piece};
use crate::id::{Hex, Id};

/// Starts the part of a trigger that covers one unique index. The index's name follows in hex.
const COVERS: &str = "/* index ";

pub(super) fn guard(db: &Connection, guard: &TableGuard) -> Outcome<()> {
    let table = find_table(db, &guard.table)?;
    let columns = columns(db, &table)?;
    let pieces = template::parse(&guard.template, &table, &columns)?;
    drop_triggers(db, &table)?;

    let (id, keys) = (Id::random(), keys(db, &table, &columns)?);
    let lock = |row: &str| lock_name(&pieces, row);
    let audited = if guard.audit {
        literal(&table)
    } else {
        "NULL".to_owned()
    };
    let check = |name: &str, statement: &str, filter: &str| {
        format!("INSERT INTO fencepost_check SELECT {name}, '{statement}', {audited} {filter};\n")
    };
    let create = |time: &str, statement: &str, body: &str| {
        let (table, guard) = (quoted(&table), guard.to_literal());
        db.execute_batch(&format!(
            "CREATE TRIGGER fencepost_{id}_{time}_{statement} {time} {statement} ON {table} BEGIN\nSELECT {guard};\n{body}END"
        ))
    };
    let is_per_row = template::is_per_row(&pieces);
    let (old, new) = (lock("OLD."), lock("NEW."));
    for statement in ["insert", "update", "delete"] {
        let is_guarded = guard.statements.has(statement);
        // Another trigger can skip those that follow it and keep the change, by IGNORE or FAIL.
        // So only a new key is checked afterwards, when a generated id is known.
        let (mut before, mut after) = match (statement, is_per_row) {
            _ if !is_guarded => Default::default(),
            ("insert", true) => (String::new(), check(&new, statement, "")),
            ("update", true) => (
                check(&old, statement, ""),
                check(&new, statement, &format!("WHERE {new} IS NOT {old}")),
            ),
            _ => (check(&old, statement, ""), String::new()),
        };
        if statement != "delete" && guard.statements.has("delete") && (is_per_row || !is_guarded) {
            // If the change goes through, the rows that were in its way have been deleted.
            // Meanwhile another trigger may update the row, which must leave these notes alone.
            let (may_replace, is_old) = match statement {
                "update" => (&*keys.is_changed, &*keys.is_old),
                _ => ("1", "0"),
            };
            let tag = format!("'{id} {statement}'");
            let noted = format!("FROM fencepost_conflicts WHERE guard = {tag} AND ({may_replace})");
            before += &format!("DELETE {noted};\n");
            before.extend(keys.uniques.iter().map(|unique| {
                format!(
                    "{COVERS}{} */ INSERT INTO fencepost_conflicts SELECT {tag}, {} FROM {} WHERE {} AND NOT ({is_old});\n",
                    Hex(unique.name.as_bytes()),
                    lock(""),
                    quoted(&table),
                    unique.conflicts
                )
            }));
            after += &check("name", "delete", &format!("{noted} GROUP BY name"));
            after += &format!("DELETE {noted};\n");
        }
        for (time, body) in [("before", before), ("after", after)] {
            if !body.is_empty() {
                create(time, statement, &body)?;
            }
        }
    }
    Ok(())
}

pub(super) fn unguard(db: &Connection, table: &str) -> Outcome<()> {
    drop_triggers(db, &find_table(db, table)?)
}

pub(super) fn guards(db: &Connection) -> Outcome<Vec<TableGuard>> {
    let mut guards = Vec::from_iter(triggers(db)?.into_iter().map(|trigger| trigger.guard));
    guards.dedup();
    Ok(guards)
}

pub(super) fn warnings(db: &Connection) -> Outcome<Vec<String>> {
    let (triggers, mut warnings) = (triggers(db)?, Vec::new());
    for of_table in triggers.chunk_by(|a, b| a.guard == b.guard) {
        let (guard, table) = (&of_table[0].guard, &of_table[0].guard.table);
        if let Some(covering) = of_table.iter().find(|trigger| trigger.sql.contains(COVERS)) {
            let uniques = keys(db, table, &columns(db, table)?)?.uniques.into_iter();
            // The name of a constraint's index follows its table's, and no such index is ever added.
            let added = uniques.filter(|unique| !unique.name.starts_with("sqlite_autoindex_"));
            let missed = added.filter(|unique| {
                !covering
                    .sql
                    .contains(&format!("{COVERS}{} ", Hex(unique.name.as_bytes())))
            });
            warnings.extend(missed.map(|unique| {
                format!(
                    "the guard on {table} does not see a REPLACE through the index {}: run `fencepost fence guard` again",
                    unique.name
                )
            }));
        }
        if guard.audit {
            let sql =
                "SELECT sum(changes), statement || ', ' || cause, max(last_at) FROM fencepost_audit
                       WHERE guarded = ? GROUP BY guarded";
            let logged = db.query_row(sql, [table], |row| Ok((row.get(0)?, row.get(1)?)));
            warnings.push(guard.audit_warning(logged.optional()?));
        }
    }
    Ok(warnings)
}

struct Trigger {
    name: String,
    sql: String,
    guard: TableGuard,
}

/// The triggers of all guards, by table.
fn triggers(db: &Connection) -> Outcome<Vec<Trigger>> {
    let mut select = db.prepare(
        "SELECT tbl_name, name, sql FROM sqlite_master WHERE type = 'trigger' AND name GLOB 'fencepost_*' ORDER BY 1",
    )?;
    let rows = select.query_map([], |row| {
        let (table, name, sql): (String, String, String) = row.try_into()?;
        Ok(TableGuard::from_trigger(&table, &sql).map(|guard| Trigger { name, sql, guard }))
    })?;
    Ok(rows
        .filter_map(Result::transpose)
        .collect::<Result<_, _>>()?)
}

fn drop_triggers(db: &Connection, table: &str) -> Outcome<()> {
    for trigger in triggers(db)?
        .iter()
        .filter(|trigger| trigger.guard.table == table)
    {
        db.execute_batch(&format!("DROP TRIGGER {}", quoted(&trigger.name)))?;
    }
    db.execute("DELETE FROM fencepost_audit WHERE guarded = ?", [table])?;
    Ok(())
}

fn find_table(db: &Connection, given: &str) -> Outcome<String> {
    let tables = texts(
        db,
        "SELECT name FROM pragma_table_list WHERE schema = ? AND type = 'table'",
        "main",
    )?;
    let table = template::find_table(given, "main", &tables)?;
    if table.starts_with("sqlite_") {
        return Err(Error::invalid(format_args!("table {table} is not the application's")).into());
    }
    Ok(table)
}

fn columns(db: &Connection, table: &str) -> Outcome<Vec<String>> {
    texts(db, "SELECT name FROM pragma_table_xinfo(?)", table)
}

/// An expression for the lock of a row. It is NULL if a key column is, and compares as bytes.
fn lock_name(pieces: &[Piece], row: &str) -> String {
    let terms = pieces.iter().map(|piece| match piece {
        Piece::Text(text) => format!(" || {}", literal(text)),
        Piece::Column(column) => format!(" || {row}{}", quoted(column)),
    });
    format!("(''{})", String::from_iter(terms))
}

pub(super) fn texts(db: &Connection, sql: &str, argument: &str) -> Outcome<Vec<String>> {
    let mut select = db.prepare(sql)?;
    let rows = select.query_map([argument], |row| row.get(0))?;
    Ok(rows.collect::<Result<_, _>>()?)
}

/// In backquotes, since SQLite takes a name in double quotes for text if there is no such column.
pub(super) fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
