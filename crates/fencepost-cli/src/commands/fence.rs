//! `fencepost fence …`

use std::ffi::{OsStr, OsString};

use fencepost::fence::PostgresFence;

use crate::failure::{Failure, Result};
use crate::nesting::Sequencers;
use crate::output::{cell, print, print_json, print_table, say};
use crate::store::StoreFlag;
use crate::target::{ShownMark, Target};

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

pub(super) async fn execute(command: Command, store: &StoreFlag) -> Result<()> {
    match command {
        Command::Sql => print(PostgresFence::SQL.trim_end())?,
        Command::Install { url } => {
            database(&url).await?.install().await?;
            say("the fence is installed in schema fencepost");
        }
        Command::Guard { url, table, lock } => {
            database(&url).await?.guard(&table, &lock).await?;
            say(format_args!("table {table} is guarded by lock {lock:?}"));
        }
        Command::Unguard { url, table } => {
            database(&url).await?.unguard(&table).await?;
            say(format_args!("table {table} is no longer guarded"));
        }
        Command::Enter { target } => enter(&Target::parse(&target)?).await?,
        Command::Show { target, json } => show(&Target::parse(&target)?, json).await?,
        Command::Reset { target, lock } => {
            reset(&Target::parse(&target)?, lock.as_deref(), store).await?;
        }
    }
    Ok(())
}

async fn database(url: &OsStr) -> Result<PostgresFence> {
    match Target::parse(url)? {
        Target::Postgres(url) => Ok(PostgresFence::connect(&url).await?),
        _ => Err(
            Failure::usage("this needs a Postgres URL, such as postgres://HOST/DATABASE")
                .hint("other fences need no setting up"),
        ),
    }
}

async fn enter(target: &Target) -> Result<()> {
    let sequencers = Sequencers::from_environment()?;
    let sequencer = match target {
        Target::Gate(gate) => {
            let status = gate.status().await?;
            sequencers.pick_where(|sequencer| status.belongs_to(sequencer))
        }
        _ => sequencers.pick(target.owner().await?.as_ref()),
    };
    target.enter(sequencer).await
}

async fn show(target: &Target, json: bool) -> Result<()> {
    let marks = target.marks().await?;
    if json {
        return print_json(&marks);
    }
    if marks.is_empty() {
        say("no grant has entered this fence");
    }
    let row = |mark: &ShownMark| {
        [
            mark.lock.clone(),
            cell(mark.token.as_ref()),
            mark.issuer.clone(),
        ]
    };
    print_table(
        ["LOCK", "TOKEN", "ISSUER"],
        &marks.iter().map(row).collect::<Vec<_>>(),
    )
}

async fn reset(target: &Target, lock: Option<&str>, store: &StoreFlag) -> Result<()> {
    let reset = async |store: &fencepost::Store| -> Result<()> {
        let issuer = store.issuer().await?;
        target.reset(issuer, lock).await?;
        let what = match lock.filter(|_| target.is_postgres()) {
            Some(lock) => format!("lock {lock:?}, with each table whose template fits it,"),
            None => "the fence".to_owned(),
        };
        say(format_args!(
            "{what} now belongs to {store}, which is issuer {issuer}"
        ));
        Ok(())
    };
    store.with(reset).await
}
