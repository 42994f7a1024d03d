//! The fence for Postgres tables. The rule runs in the database, as the SQL in `sql/`.

mod connection;
mod encoding;
mod error;
mod target;

use std::fmt;
use std::sync::Arc;

use tokio::time::timeout;
use tokio_postgres::{Client, SimpleQueryRow, Transaction};

use self::connection::{CALL_LIMIT, Database, Effect};
use self::encoding::{SELECT_MARKS, read_mark, send_store_name, sql_name, sql_text};
pub(super) use self::target::open;
use super::{Mark, Statements, TableGuard, is_refusal};
use crate::{Error, Issuer, Result, Sequencer, telemetry};

/// Goes before each call, so that a fence of a newer format is refused.
const REQUIRE_VERSION: &str = "SELECT fencepost._require_version(2);";

/// The fence in one Postgres database. It keeps one mark for each lock.
///
/// Clones share a connection, which is opened again when it drops. Every call gives up within 9 s.
///
/// ```no_run
/// # async fn renew(sequencer: &fencepost::Sequencer) -> Result<(), Box<dyn std::error::Error>> {
/// use fencepost::fence::PostgresFence;
///
/// let fence = PostgresFence::connect("postgres://snip@localhost/snip").await?;
/// let mut client = fence.client().await?;
/// let fenced = fence.enter(sequencer).await?;
///
/// let transaction = client.transaction().await?;
/// fenced.present(&transaction).await?; // a stale holder gets an error
/// transaction.execute("UPDATE certs SET cert = 'new'", &[]).await?;
/// transaction.commit().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct PostgresFence {
    database: Arc<Database>,
}

impl PostgresFence {
    /// The script that [`install`](Self::install) runs, for `psql -f` or a migration tool.
    ///
    /// It is one statement, so it is atomic inside a transaction or outside one.
    pub const SQL: &str = concat!(
        include_str!("sql/begin.sql"),
        "\n",
        include_str!("sql/schema.sql"),
        "\n",
        include_str!("sql/sequencer.sql"),
        "\n",
        include_str!("sql/rule.sql"),
        "\n",
        include_str!("sql/issuers.sql"),
        "\n",
        include_str!("sql/present.sql"),
        "\n",
        include_str!("sql/enter.sql"),
        "\n",
        include_str!("sql/reset.sql"),
        "\n",
        include_str!("sql/triggers.sql"),
        "\n",
        include_str!("sql/template.sql"),
        "\n",
        include_str!("sql/guard.sql"),
        "\n",
        include_str!("sql/finish.sql"),
        "\n",
        include_str!("sql/event_trigger.sql"),
        "\n",
        "END $install$;\n",
    );

    /// Connects to the database at `url`, read as libpq reads it. Nothing is installed.
    ///
    /// A server that is restarting or failing over is tried again, here and in later calls.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves nothing behind.
    pub async fn connect(url: &str) -> Result<Self> {
        let database = Arc::new(Database::open(url).await?);
        Ok(Self { database })
    }

    /// Creates the schema `fencepost`, which needs `CREATE` on the database, or upgrades it.
    ///
    /// Only the role that installed a fence, or a superuser, upgrades it. For other roles this does
    /// nothing, and [`warnings`](Self::warnings) names the old format. A superuser also gets an
    /// event trigger, which guards partitions and child tables as they are added.
    ///
    /// # Cancel safety
    ///
    /// The fence is installed whole or not at all.
    pub async fn install(&self) -> Result<()> {
        self.database
            .run(Self::SQL, Effect::Repeatable)
            .await
            .map(drop)
    }

    /// Makes `table` refuse writes, unless the mark of the row's lock is presented. Installs the
    /// fence if it is missing.
    ///
    /// `table` is read as SQL reads it: `certs`, `billing.certs`, `"Certs"`. `lock_template` is a
    /// lock name, with columns in braces for a lock per row: `cert:{domain}`. `{{` and `}}` are
    /// literal braces. Guarding again replaces the template, and covers new partitions and children.
    ///
    /// ```
    /// # async fn example(fence: fencepost::fence::PostgresFence) -> fencepost::Result<()> {
    /// fence.guard("certs", "cert:{domain}").await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// The table is guarded whole or not at all.
    pub async fn guard(&self, table: &str, lock_template: &str) -> Result<()> {
        self.guard_as(&TableGuard::new(table, lock_template)).await
    }

    async fn guard_as(&self, guard: &TableGuard) -> Result<()> {
        let (table, template) = (sql_text(&guard.table)?, sql_text(&guard.template)?);
        let (install, schema) = (Self::SQL, self.use_schema_of_url()?);
        // A fence of format 1, which this role may not upgrade, takes no options.
        let options = match (guard.statements, guard.audit) {
            (Statements::ALL, false) => String::new(),
            (statements, audit) => format!(", '{statements}', {audit}"),
        };
        let guard =
            format!("SELECT fencepost.guard(fencepost._table({table}), {template}{options})");
        let sql = format!("{install} {schema} {guard}");
        self.database.run(&sql, Effect::Repeatable).await.map(drop)
    }

    /// Undoes [`guard`](Self::guard), if `table` is guarded. The marks stay.
    ///
    /// # Cancel safety
    ///
    /// The table is unguarded whole or not at all.
    pub async fn unguard(&self, table: &str) -> Result<()> {
        let (table, schema) = (sql_text(table)?, self.use_schema_of_url()?);
        let sql = format!("{schema} SELECT fencepost.unguard(fencepost._table({table}))");
        self.call(&sql, Effect::Repeatable).await.map(drop)
    }

    /// Every mark in this database, ordered by lock.
    ///
    /// # Cancel safety
    ///
    /// This only reads.
    pub async fn marks(&self) -> Result<Vec<Mark>> {
        let rows = self.call(SELECT_MARKS, Effect::Reads).await?;
        rows.iter().map(read_mark).collect()
    }

    /// What weakens the fence in this database, each with the command that fixes it: an old format,
    /// or a partition or child table that a guard does not cover. It is empty if all is well.
    ///
    /// # Cancel safety
    ///
    /// This only reads.
    pub async fn warnings(&self) -> Result<Vec<String>> {
        let sql = include_str!("sql/warnings.sql");
        let rows = self.call(sql, Effect::Reads).await?;
        let texts = rows.iter().filter_map(|row| row.try_get(0).ok().flatten());
        Ok(texts.map(fencepost_core::printable).collect())
    }

    /// Hands `lock`, or with `None` every lock, to `issuer`, with a mark that matches no grant.
    /// The guarded tables that such a lock could write go with it. With `None`, so do all lock
    /// names that have no mark yet.
    ///
    /// Any token of that issuer can then enter, so stop older holders first. This waits 3 s for
    /// transactions that hold a mark, and then fails, naming them. Only the role that installed
    /// the fence may reset it.
    ///
    /// # Cancel safety
    ///
    /// The reset happens whole or not at all.
    pub async fn reset(&self, issuer: Issuer, lock: Option<&str>) -> Result<()> {
        let name = lock.map_or(Ok("NULL".to_owned()), sql_name)?;
        let store = send_store_name(issuer);
        let sql = format!("{store} SELECT fencepost._reset('{issuer}', {name})");
        self.call(&sql, Effect::Once).await.map(drop)
    }

    /// Deletes the mark of `lock`, if it has one. Waits and rights are as for [`reset`](Self::reset).
    ///
    /// **A stale holder of that lock can then enter and write.** Marks are otherwise kept for
    /// ever, so this is for a name that no one holds and no one will use again.
    ///
    /// # Cancel safety
    ///
    /// The mark may or may not have been deleted.
    pub async fn forget(&self, lock: &str) -> Result<()> {
        let sql = format!("SELECT fencepost._forget({})", sql_name(lock)?);
        self.call(&sql, Effect::Once).await.map(drop)
    }

    /// Moves the lock's mark to this grant, durably. Call it before reading or starting work.
    ///
    /// A database belongs to the first issuer that enters it, until a [`reset`](Self::reset).
    ///
    /// This waits 3 s for an older holder's open transactions, and then ends their backends. If
    /// the role may not, the error is [`Unreachable`](crate::ErrorKind::Unreachable) and names them.
    ///
    /// # Cancel safety
    ///
    /// The mark may or may not have moved. Entering again is always safe.
    pub async fn enter(&self, sequencer: &Sequencer) -> Result<FencedPostgres> {
        let store = send_store_name(sequencer.issuer);
        // A sequencer's alphabet needs no quoting.
        let sql = format!("{store} SELECT fencepost.enter('{sequencer}')");
        let entered = self.call(&sql, Effect::Repeatable).await;
        entered.map_err(|error| self.report_refusal(error, "entry to", sequencer))?;
        Ok(self.fenced(sequencer))
    }

    /// Continues as a grant that has already entered, such as under `fencepost run --fence`.
    ///
    /// It never moves the mark. It fails with [`Stale`](crate::ErrorKind::Stale) if a newer grant has
    /// entered, and with [`Refused`](crate::ErrorKind::Refused) if this one has not.
    ///
    /// # Cancel safety
    ///
    /// This only reads.
    pub async fn resume(&self, sequencer: &Sequencer) -> Result<FencedPostgres> {
        let presented = self.call(&present_sql(sequencer), Effect::Reads).await;
        presented.map_err(|error| self.report_refusal(error, "write to", sequencer))?;
        Ok(self.fenced(sequencer))
    }

    /// Opens a connection to the fence's database for your own statements, with the same URL,
    /// `PG*` variables, password file and TLS rules.
    ///
    /// It runs on this tokio runtime until it is dropped. It is not opened again if it breaks, its
    /// statements have no time limit, and it delivers no notifications.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves nothing behind.
    pub async fn client(&self) -> Result<Client> {
        Ok(self.database.target.connect().await?.into_client())
    }

    /// The [`Stale`](crate::ErrorKind::Stale) or [`Refused`](crate::ErrorKind::Refused) error behind the failure
    /// of your own statement on a guarded table, or `None` if it failed for another reason.
    ///
    /// ```
    /// # async fn example(client: tokio_postgres::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// if let Err(error) = client.execute("DELETE FROM certs", &[]).await {
    ///     return Err(match fencepost::fence::PostgresFence::refusal(&error) {
    ///         Some(refusal) => refusal.into(),
    ///         None => error.into(),
    ///     });
    /// }
    /// # Ok(()) }
    /// ```
    pub fn refusal(error: &tokio_postgres::Error) -> Option<Error> {
        error::raised(error).filter(is_refusal)
    }

    /// A statement that makes this transaction find tables where the URL's `schema=` says.
    fn use_schema_of_url(&self) -> Result<String> {
        let Some(path) = self.database.target.search_path() else {
            return Ok(String::new());
        };
        let path = sql_text(path)?;
        Ok(format!(
            "SELECT pg_catalog.set_config('search_path', {path}, true);"
        ))
    }

    fn fenced(&self, sequencer: &Sequencer) -> FencedPostgres {
        FencedPostgres {
            fence: self.clone(),
            sequencer: sequencer.clone(),
        }
    }

    async fn call(&self, sql: &str, effect: Effect) -> Result<Vec<SimpleQueryRow>> {
        let statements = format!("{REQUIRE_VERSION} {sql}");
        self.database.run(&statements, effect).await
    }

    /// Adds the action and the database to a refusal's message, and records it in the telemetry.
    fn report_refusal(&self, error: Error, action: &str, sequencer: &Sequencer) -> Error {
        if !is_refusal(&error) {
            return error;
        }
        let kind = error.kind();
        let error = error.wrap(
            kind,
            format_args!("{action} {} refused", self.database.target),
        );
        telemetry::fence_failed("postgres", sequencer, &error);
        error
    }
}

impl fmt::Debug for PostgresFence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PostgresFence({})", self.database.target)
    }
}

/// A grant that has entered a [`PostgresFence`].
///
/// ```
/// # async fn example(fenced: fencepost::fence::FencedPostgres, mut client: tokio_postgres::Client) -> Result<(), Box<dyn std::error::Error>> {
/// let transaction = client.transaction().await?;
/// fenced.present(&transaction).await?;
/// transaction.execute("DELETE FROM certs WHERE expired", &[]).await?;
/// transaction.commit().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct FencedPostgres {
    fence: PostgresFence,
    sequencer: Sequencer,
}

impl FencedPostgres {
    /// The grant that entered. With another driver, run `SELECT fencepost.present($1)` with its
    /// text, where you would call [`present`](Self::present).
    pub fn sequencer(&self) -> &Sequencer {
        &self.sequencer
    }

    /// Checks that the mark is still this grant, and holds it until `transaction` ends.
    ///
    /// Call it first in each transaction that writes, at any isolation level. The transaction
    /// must be on the fence's database. After an error, roll it back.
    ///
    /// # Cancel safety
    ///
    /// The check may not have been made: roll the transaction back, or present again.
    pub async fn present(&self, transaction: &Transaction<'_>) -> Result<()> {
        let database = &self.fence.database;
        let sql = present_sql(&self.sequencer);
        let reply = timeout(CALL_LIMIT, transaction.batch_execute(&sql)).await;
        reply.map_err(|_| database.timed_out())?.map_err(|error| {
            let error = error::explain(&database.target, &error);
            self.fence
                .report_refusal(error, "write to", &self.sequencer)
        })
    }
}

fn present_sql(sequencer: &Sequencer) -> String {
    format!("SELECT fencepost.present('{sequencer}')")
}
