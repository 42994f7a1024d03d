//! Writes a guard's triggers, and reads guards back from them.

use super::connection::{Session, bytes};
use crate::fence::tables::template::{self, Piece};
use crate::fence::{Statements, TableGuard};
use crate::id::Id;
use crate::{Error, ErrorKind, Result};

/// The types whose text does not depend on a session's settings.
const KEY_TYPES: [&str; 16] = [
    "char",
    "varchar",
    "tinytext",
    "text",
    "mediumtext",
    "longtext",
    "enum",
    "tinyint",
    "smallint",
    "mediumint",
    "int",
    "bigint",
    "decimal",
    "uuid",
    "inet4",
    "inet6",
];

/// A guard that has been checked against its table.
pub(super) struct Plan {
    guard: TableGuard,
    pieces: Vec<Piece>,
}

pub(super) async fn plan(session: &mut Session<'_>, guard: &TableGuard) -> Result<Plan> {
    let table = find_table(session, &guard.table).await?;
    let sql = format!(
        "SELECT column_name, data_type FROM information_schema.columns WHERE {}",
        is("table", &table)
    );
    let columns: Vec<(String, String)> = session.rows(&sql).await?;
    let names = Vec::from_iter(columns.iter().map(|(name, _)| name.clone()));
    let pieces = template::parse(&guard.template, &table, &names)?;
    let is_unfit_key = |(name, kind): &&(String, String)| {
        pieces.contains(&Piece::Column(name.clone())) && !KEY_TYPES.contains(&kind.as_str())
    };
    if let Some((name, kind)) = columns.iter().find(is_unfit_key) {
        let cause = format!("column {name} cannot name a lock: it has type {kind}");
        return Err(Error::invalid(cause).hint("use a text, integer, decimal or enum column"));
    }
    if let Some((cause, fix)) = escapes(session, &table, guard.statements).await?.pop() {
        let cause = format!("table {table} cannot be guarded: {cause}");
        return Err(Error::new(ErrorKind::Unfit, cause).hint(fix));
    }
    let guard = TableGuard {
        table,
        ..guard.clone()
    };
    Ok(Plan { guard, pieces })
}

impl Plan {
    /// DDL commits one statement at a time. The old triggers go last, so that no write is unchecked meanwhile.
    pub(super) async fn create(&self, session: &mut Session<'_>) -> Result<()> {
        let Self { guard, .. } = self;
        let (earlier, id) = (triggers(session).await?, Id::random());
        let audited = if guard.audit {
            bytes(&guard.table)
        } else {
            "NULL".to_owned()
        };
        let (old, new) = (self.lock_name("OLD"), self.lock_name("NEW"));
        let is_per_row = template::is_per_row(&self.pieces);
        for statement in guard.statements.names() {
            let check = |name| format!("CALL fencepost_check({name}, '{statement}', {audited});");
            // Inside a function or trigger that handles the error, a change that is made stays made.
            // So only a new key is checked afterwards, when it is generated and no trigger can alter it.
            let checks = match (statement, is_per_row) {
                ("insert", true) => vec![("after", check(&new))],
                ("update", true) => {
                    let moved = format!("IF NOT ({new} <=> {old}) THEN {} END IF;", check(&new));
                    vec![("after", moved), ("before", check(&old))]
                }
                _ => vec![("before", check(&old))],
            };
            for (time, check) in checks {
                let create = format!(
                    "CREATE TRIGGER fencepost_{id}_{time}_{statement} {time} {statement} ON {} FOR EACH ROW \
                     BEGIN IF FALSE THEN DO {}; END IF; {check} END",
                    quoted(&guard.table),
                    guard.to_literal()
                );
                session.run(&create).await.map_err(half_done)?;
            }
        }
        drop_triggers(session, &earlier, &guard.table).await
    }

    /// An expression for the lock of a row, in UTF-8. It is NULL if a key column is.
    fn lock_name(&self, row: &str) -> String {
        let terms = self.pieces.iter().map(|piece| match piece {
            Piece::Text(text) => bytes(text),
            Piece::Column(column) => format!(
                "CAST(CONVERT({row}.{} USING utf8mb4) AS BINARY)",
                quoted(column)
            ),
        });
        format!("CONCAT({})", Vec::from_iter(terms).join(", "))
    }
}

fn half_done(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Unreachable => {
            error.hint("the table's triggers may be half changed: run this again")
        }
        _ => error,
    }
}

pub(super) async fn unguard(session: &mut Session<'_>, table: &str) -> Result<()> {
    let (table, triggers) = (find_table(session, table).await?, triggers(session).await?);
    // Triggers are listed only to a user who may drop them, so their absence alone proves nothing.
    if !triggers.iter().any(|(_, guard)| guard.table == table) {
        let name = format!("fencepost_{}", Id::random());
        let create = format!(
            "CREATE TRIGGER {name} AFTER DELETE ON {} FOR EACH ROW BEGIN END",
            quoted(&table)
        );
        return session.run(&format!("{create}; DROP TRIGGER {name}")).await;
    }
    drop_triggers(session, &triggers, &table).await
}

pub(super) async fn guards(session: &mut Session<'_>) -> Result<Vec<TableGuard>> {
    let mut guards = Vec::from_iter(triggers(session).await?.into_iter().map(|(_, guard)| guard));
    guards.dedup();
    Ok(guards)
}

pub(super) async fn warnings(session: &mut Session<'_>) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for of_guard in triggers(session).await?.chunk_by(|a, b| a.1 == b.1) {
        let (guard, table) = (&of_guard[0].1, &of_guard[0].1.table);
        let has = |ending: &str| of_guard.iter().any(|(name, _)| name.ends_with(ending));
        // Of a guard's two triggers on UPDATE, this one is made last.
        let is_whole = |statement| match statement {
            "update" => has("before_update"),
            other => has(other),
        };
        if !guard.statements.names().all(is_whole) {
            warnings.push(format!(
                "table {table} lacks some of its triggers: run `fencepost fence guard` again"
            ));
        }
        for (cause, fix) in escapes(session, table, guard.statements).await? {
            warnings.push(format!(
                "writes get past the guard on {table}: {cause}; {fix}"
            ));
        }
        if guard.audit {
            let sql = format!(
                "SELECT CAST(SUM(changes) OVER () AS SIGNED), CONCAT(statement, ' by ', last_user, ', ', last_cause) \
                 FROM fencepost_audit WHERE guarded = {} ORDER BY last_at DESC LIMIT 1",
                bytes(table)
            );
            warnings.push(guard.audit_warning(session.rows(&sql).await?.pop()));
        }
    }
    Ok(warnings)
}

/// The ways in which guarded statements would get past the triggers, each with its fix.
async fn escapes(
    session: &mut Session<'_>,
    table: &str,
    on: Statements,
) -> Result<Vec<(String, String)>> {
    let mut escapes = Vec::new();
    let sql = format!(
        "SELECT engine FROM information_schema.tables WHERE {} AND engine <> 'InnoDB'",
        is("table", table)
    );
    for engine in session.rows::<String>(&sql).await? {
        escapes.push((
            format!("its engine {engine} cannot undo a refused write"),
            "change it to InnoDB".to_owned(),
        ));
    }
    let sql = format!(
        "SELECT constraint_name, delete_rule, update_rule FROM information_schema.referential_constraints WHERE {}",
        is("constraint", table)
    );
    for (key, on_delete, on_update) in session.rows::<(String, String, String)>(&sql).await? {
        for (event, rule) in [("DELETE", on_delete), ("UPDATE", on_update)] {
            let effect = match (event, rule.as_str()) {
                (_, "RESTRICT" | "NO ACTION") => continue,
                ("DELETE", "CASCADE") => "delete",
                _ => "update",
            };
            if on.has(effect) {
                escapes.push((
                    format!("foreign key {key} has ON {event} {rule}, which fires no trigger"),
                    format!("make it RESTRICT, or leave {effect} out of --on"),
                ));
            }
        }
    }
    Ok(escapes)
}

/// The name of each trigger of a guard, by table.
async fn triggers(session: &mut Session<'_>) -> Result<Vec<(String, TableGuard)>> {
    let sql = "SELECT event_object_table, trigger_name, action_statement FROM information_schema.triggers \
        WHERE trigger_schema = DATABASE() AND trigger_name LIKE 'fencepost%' ORDER BY 1, 2";
    let mut triggers = Vec::new();
    for (table, name, body) in session
        .rows::<(String, String, Option<String>)>(sql)
        .await?
    {
        // MariaDB names a trigger to any writer, but keeps its text back.
        let body = body.ok_or_else(|| {
            let cause = format!("this user may not read the triggers of table {table}");
            Error::new(ErrorKind::Denied, cause).hint("that takes the TRIGGER privilege")
        })?;
        triggers.extend(TableGuard::from_trigger(&table, &body).map(|guard| (name, guard)));
    }
    Ok(triggers)
}

async fn drop_triggers(
    session: &mut Session<'_>,
    triggers: &[(String, TableGuard)],
    table: &str,
) -> Result<()> {
    for (name, _) in triggers.iter().filter(|(_, guard)| guard.table == table) {
        let drop = format!("DROP TRIGGER IF EXISTS {}", quoted(name));
        session.run(&drop).await.map_err(half_done)?;
    }
    session
        .run(&format!(
            "DELETE FROM fencepost_audit WHERE guarded = {}",
            bytes(table)
        ))
        .await
}

async fn find_table(session: &mut Session<'_>, given: &str) -> Result<String> {
    let sql = "SELECT table_name FROM information_schema.tables \
        WHERE table_schema = DATABASE() AND table_type IN ('BASE TABLE', 'SYSTEM VERSIONED')";
    let tables = session.rows(sql).await?;
    let schema: Option<String> = session.rows("SELECT DATABASE()").await?.pop();
    template::find_table(given, &schema.unwrap_or_default(), &tables)
}

/// A condition on a view of information_schema, whose own comparison may ignore letter case.
fn is(schema_of: &str, table: &str) -> String {
    let name = "CAST(CONVERT(table_name USING utf8mb4) AS BINARY)";
    format!(
        "{schema_of}_schema = DATABASE() AND {name} = {}",
        bytes(table)
    )
}

fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}
