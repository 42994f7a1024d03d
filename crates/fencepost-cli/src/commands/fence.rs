//! `fencepost fence …`

use std::env;
use std::ffi::OsString;

use fencepost::Store;
use fencepost::fence::{self, Fence, Inherited, Mark, Statements, TableGuard, Tables};
use serde::Serialize;

use crate::failure::{Failure, Result};
use crate::output::{cell, print, print_json, print_table, say};
use crate::store::{STORE, StoreFlag};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create or upgrade the fence in a Postgres, MySQL or SQLite database
    Install {
        /// The database
        url: OsString,
    },
    /// Print the SQL that `install` runs, for a migration tool
    Sql {
        /// postgres, mysql, mariadb or sqlite, or a URL of one
        #[arg(default_value = "postgres")]
        database: String,
    },
    /// Make a table refuse writes that do not present the mark of their lock
    Guard {
        /// The database
        url: OsString,
        /// The table, as SQL names it
        table: String,
        /// The lock of the whole table, or a template with columns, as in 'cert:{domain}'
        #[arg(long)]
        lock: String,
        /// Guard only these statements, as in update,delete
        #[arg(
            long,
            value_name = "STATEMENTS",
            default_value = "insert,update,delete"
        )]
        on: Vec<String>,
        /// Log the writes that would be refused, and refuse none
        #[arg(long)]
        audit: bool,
    },
    /// Show the guarded tables
    List {
        /// The database
        url: OsString,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Make a guarded table accept all writes again
    Unguard {
        /// The database
        url: OsString,
        /// The table, as SQL names it
        table: String,
    },
    /// Enter a fence with the sequencer of an enclosing run
    Enter {
        /// A path, or the URL of a database, object or gate
        target: OsString,
    },
    /// Show a fence's marks
    Show {
        /// A path, or the URL of a database, object or gate
        target: OsString,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Hand a fence to the issuer of --store, with a mark that matches no grant
    Reset {
        /// A path, or the URL of a database, object or gate
        target: OsString,
        /// For a path or object, the lock that it now belongs to; in a database, the one mark to reset
        lock: Option<String>,
    },
}

/// A mark, as `fence show` prints it.
#[derive(Serialize)]
struct ShownMark {
    lock: String,
    /// A string, since many readers of JSON round numbers past 2^53.
    token: Option<String>,
    issuer: String,
}

/// A guard, as `fence list` prints it.
#[derive(Serialize)]
struct ShownGuard<'a> {
    table: &'a str,
    lock: &'a str,
    on: Vec<&'static str>,
    audit: bool,
}

impl From<&Mark> for ShownMark {
    fn from(mark: &Mark) -> Self {
        Self {
            lock: mark.lock().to_owned(),
            token: mark.token().map(|token| token.to_string()),
            issuer: mark.issuer().to_string(),
        }
    }
}

pub(super) async fn execute(command: Command, store: &StoreFlag) -> Result<()> {
    match command {
        Command::Sql { database } => print(fence::install_sql(&database)?.trim_end())?,
        Command::Install { url } => {
            let fence = fence::open(url)?;
            fence.tables()?.install().await?;
            say(match fence.kind() {
                "postgres" => "the fence is installed in schema fencepost",
                _ => "the fence is installed, under names that start with fencepost_",
            });
            warn(fence.warnings().await);
        }
        Command::Guard {
            url,
            table,
            lock,
            on,
            audit,
        } => {
            let (fence, on) = (fence::open(url)?, on.join(",").parse()?);
            fence
                .tables()?
                .guard(&TableGuard::new(&table, &lock).on(on).audit(audit))
                .await?;
            let how = if audit { "audited" } else { "guarded" };
            let only = (on != Statements::ALL).then(|| format!(", on {on}"));
            say(format_args!(
                "table {table} is {how} by lock {lock:?}{}",
                only.unwrap_or_default()
            ));
            warn(fence.warnings().await);
        }
        Command::Unguard { url, table } => {
            fence::open(url)?.tables()?.unguard(&table).await?;
            say(format_args!("table {table} is no longer guarded"));
        }
        Command::List { url, json } => list(fence::open(url)?.tables()?, json).await?,
        Command::Enter { target } => {
            let (fence, inherited) = (fence::open(target)?, Inherited::from_env()?);
            // With no store at all, the sequencer came from elsewhere, as through ssh.
            if !fence.is_local() && env::var_os(STORE).is_some_and(|url| !url.is_empty()) {
                store.require_for_networked_fence()?;
            }
            fence.enter(inherited.for_fence(&*fence).await?).await?;
        }
        Command::Show { target, json } => show(&*fence::open(target)?, json).await?,
        Command::Reset { target, lock } => {
            reset(&*fence::open(target)?, lock.as_deref(), store.require()?).await?;
        }
    }
    Ok(())
}

async fn list(tables: &dyn Tables, json: bool) -> Result<()> {
    let guards = tables.guards().await?;
    if json {
        let shown = guards.iter().map(|guard| ShownGuard {
            table: guard.table(),
            lock: guard.template(),
            on: guard.statements().names().collect(),
            audit: guard.is_audit(),
        });
        return print_json(&Vec::from_iter(shown));
    }
    let row = |guard: &TableGuard| {
        let action = if guard.is_audit() { "audit" } else { "refuse" };
        [
            guard.table(),
            guard.template(),
            &guard.statements().to_string(),
            action,
        ]
        .map(String::from)
    };
    print_table(
        ["TABLE", "LOCK", "ON", "ACTION"],
        &Vec::from_iter(guards.iter().map(row)),
    )
}

/// The command has done its job by now, so a failure to read the warnings does not fail it.
fn warn(warnings: fencepost::Result<Vec<String>>) {
    match warnings {
        Ok(warnings) => warnings
            .iter()
            .for_each(|text| say(format_args!("warning: {text}"))),
        Err(error) => Failure::from(error)
            .hint("the fence's set-up was not checked")
            .tell(),
    }
}

async fn show(fence: &dyn Fence, json: bool) -> Result<()> {
    let marks = Vec::from_iter(fence.marks().await?.iter().map(ShownMark::from));
    warn(fence.warnings().await);
    if json {
        return print_json(&marks);
    }
    if marks.is_empty() {
        say("no grant has entered this fence");
    }
    let row = |mark: ShownMark| [mark.lock, cell(mark.token), mark.issuer];
    let rows = Vec::from_iter(marks.into_iter().map(row));
    print_table(["LOCK", "TOKEN", "ISSUER"], &rows)
}

async fn reset(fence: &dyn Fence, lock: Option<&str>, store: &StoreFlag) -> Result<()> {
    let found = store.find().await?;
    // A mistyped TARGET must not leave a new store behind.
    if found.is_none() && fence.marks().await?.is_empty() && lock.is_none() && fence.is_local() {
        return Err(
            Failure::usage("the fence has no mark to take the lock from")
                .hint("check TARGET, or name the lock: `fencepost fence reset TARGET LOCK`"),
        );
    }
    let reset = async |store: &Store| -> Result<()> {
        let issuer = store.issuer().await?;
        fence.reset(issuer, lock).await?;
        let what = match lock {
            Some(lock) => format!("what lock {lock:?} guards in this fence"),
            None => "the fence".to_owned(),
        };
        say(format_args!(
            "{what} now belongs to {store}, which is issuer {issuer}"
        ));
        Ok(())
    };
    store.with_found_or_new(found, reset).await
}
