//! `fencepost fence …`

use std::env;
use std::ffi::{OsStr, OsString};

use fencepost::Store;
use fencepost::fence::{self, Fence, Inherited, Mark, PostgresFence};
use serde::Serialize;

use crate::failure::{Failure, Result};
use crate::output::{cell, print, print_json, print_table, say};
use crate::store::{STORE, StoreFlag};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create or upgrade the fence's SQL functions in a Postgres database
    Install {
        /// The database
        url: OsString,
    },
    /// Print the SQL that `install` runs, for a migration tool
    Sql,
    /// Make a table refuse writes that do not present the mark of their lock
    Guard {
        /// The database
        url: OsString,
        /// The table, as SQL names it
        table: String,
        /// The lock of the whole table, or a template with columns, as in 'cert:{domain}'
        #[arg(long)]
        lock: String,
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
        /// A path, a Postgres URL or a gate's URL
        target: OsString,
    },
    /// Show a fence's marks
    Show {
        /// A path, a Postgres URL or a gate's URL
        target: OsString,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Hand a fence to the issuer of --store, with a mark that matches no grant
    Reset {
        /// A path, a Postgres URL or a gate's URL
        target: OsString,
        /// For a path, the lock that it now belongs to; in Postgres, the one mark to reset, with
        /// each guarded table whose template fits it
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
        Command::Sql => print(PostgresFence::SQL.trim_end())?,
        Command::Install { url } => {
            let fence = postgres(&url).await?;
            fence.install().await?;
            say("the fence is installed in schema fencepost");
            warn(fence.warnings().await);
        }
        Command::Guard { url, table, lock } => {
            let fence = postgres(&url).await?;
            fence.guard(&table, &lock).await?;
            say(format_args!("table {table} is guarded by lock {lock:?}"));
            warn(fence.warnings().await);
        }
        Command::Unguard { url, table } => {
            postgres(&url).await?.unguard(&table).await?;
            say(format_args!("table {table} is no longer guarded"));
        }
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

async fn postgres(url: &OsStr) -> Result<PostgresFence> {
    if fence::open(url)?.kind() != "postgres" {
        return Err(
            Failure::usage("this needs a Postgres URL, such as postgres://HOST/DATABASE")
                .hint("other fences need no setting up"),
        );
    }
    Ok(PostgresFence::connect(url.to_string_lossy().trim()).await?)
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
