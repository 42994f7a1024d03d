//! The fence for MySQL and MariaDB tables. The rule runs in the database, as the SQL in `install.sql`.

mod connection;
mod triggers;

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{env, fmt, io};

use async_trait::async_trait;
use fencepost_core::backend::retry::{RETRY_LIMIT, no_answer, retry};
use tempfile::TempDir;

pub(super) use self::connection::Session;
use self::connection::bytes;
use super::tables::stored::{explain_entry, read_mark};
use super::traits::{Sealed, SequencerOnly};
use super::{Entered, Fence, Mark, TableGuard, Tables, inherited};
use crate::client::mysql::Database;
pub(super) use crate::client::mysql::is_url;
use crate::name::Name;

use crate::sync::locked;
use crate::{ErrorKind, Issuer, Result, Sequencer, telemetry};

pub(super) const SQL: &str = include_str!("install.sql");

/// Each call connects anew, so that a holder or waiter takes none of the server's connections.
struct MysqlFence {
    database: Database,
    /// The option files that child processes read.
    homes: Mutex<Vec<TempDir>>,
}

pub(super) fn open(url: &str) -> Result<Box<dyn Fence>> {
    Ok(Box::new(MysqlFence {
        database: Database::new(url)?,
        homes: Mutex::default(),
    }))
}

impl MysqlFence {
    async fn session(&self) -> Result<Session<'_>> {
        let mut session = Session::open(&self.database).await?;
        session.require_fence().await?;
        Ok(session)
    }

    async fn try_to_enter(&self, sequencer: &Sequencer) -> Result<()> {
        let mut session = self.session().await?;
        // A sequencer's alphabet needs no quoting.
        let entered = session
            .run(&format!("CALL fencepost_enter('{sequencer}')"))
            .await;
        let entered = match entered {
            Err(error) if super::is_refusal(&error) => {
                let marks = marks(&mut session, Some(&sequencer.name))
                    .await
                    .unwrap_or_default();
                let error = explain_entry(error, marks.first(), sequencer);
                let kind = error.kind();
                Err(error.wrap(kind, format_args!("entry to {} refused", self.database)))
            }
            other => other,
        };
        session.close(entered).await
    }

    /// Makes the `mysql` and `mariadb` clients present `sequencers` as they connect.
    fn write_options(&self, sequencers: &[Sequencer]) -> io::Result<PathBuf> {
        let earlier = ["MARIADB_HOME", "MYSQL_HOME"]
            .into_iter()
            .filter_map(env::var_os);
        let mut earlier = earlier
            .map(|home| Path::new(&home).join("my.cnf"))
            .filter(|file| file.is_file());
        let include = earlier
            .next()
            .map(|file| format!("!include {}\n", file.display()));
        // Not under [client], where mysqladmin and others would fail on it.
        let options = format!(
            "{}[mysql]\ninit-command=\"SET @fencepost_sequencer = '{}'\"\n",
            include.unwrap_or_default(),
            inherited::join(sequencers)
        );
        let home = TempDir::with_prefix("fencepost-mysql-")?;
        let (path, file) = (home.path().to_owned(), home.path().join("my.cnf"));
        fs::write(&file, options)?;
        // A command may change its user, and a sequencer is no secret.
        fs::set_permissions(&file, Permissions::from_mode(0o644))?;
        fs::set_permissions(&path, Permissions::from_mode(0o755))?;
        locked(&self.homes).push(home);
        Ok(path)
    }
}

async fn marks(session: &mut Session<'_>, only: Option<&Name>) -> Result<Vec<Mark>> {
    let filter = only.map(|name| format!("WHERE name = {}", bytes(name.as_str())));
    let filter = filter.unwrap_or_default();
    let sql =
        format!("SELECT name, issuer, token, grant_id FROM fencepost_marks {filter} ORDER BY name");
    session.rows(&sql).await?.iter().map(read_mark).collect()
}

impl Sealed for MysqlFence {}

#[async_trait]
impl Fence for MysqlFence {
    fn kind(&self) -> &'static str {
        "mysql"
    }

    async fn probe(&self) -> Result<()> {
        self.session().await?.close(Ok(())).await
    }

    async fn enter(&self, sequencer: &Sequencer) -> Result<Box<dyn Entered>> {
        // Entering again is harmless, so a connection that broke is simply tried again.
        let attempt = || async {
            match self.try_to_enter(sequencer).await {
                Err(error) if error.is_transient() => Err(error),
                outcome => Ok(outcome),
            }
        };
        let silence = || Err(no_answer(&self.database, RETRY_LIMIT));
        let answer = retry(&self.database, RETRY_LIMIT, attempt)
            .await
            .unwrap_or_else(silence);
        let entered = answer.and_then(|entered| entered);
        entered.inspect_err(|error| telemetry::fence_failed(self.kind(), sequencer, error))?;
        Ok(Box::new(SequencerOnly(sequencer.clone())))
    }

    async fn marks(&self) -> Result<Vec<Mark>> {
        let mut session = self.session().await?;
        let marks = marks(&mut session, None).await;
        session.close(marks).await
    }

    async fn warnings(&self) -> Result<Vec<String>> {
        let mut session = self.session().await?;
        let warnings = triggers::warnings(&mut session).await;
        Ok(session
            .close(warnings)
            .await?
            .iter()
            .map(fencepost_core::printable)
            .collect())
    }

    async fn reset(&self, issuer: Issuer, lock: Option<&str>) -> Result<()> {
        let sql = match lock.map(Name::new).transpose()? {
            Some(name) => format!(
                "INSERT INTO fencepost_marks VALUES ({}, '{issuer}', NULL, NULL) \
                 ON DUPLICATE KEY UPDATE issuer = '{issuer}', token = NULL, grant_id = NULL",
                bytes(name.as_str())
            ),
            None => format!(
                "START TRANSACTION; UPDATE fencepost_fence SET issuer = '{issuer}'; \
                 UPDATE fencepost_marks SET issuer = '{issuer}', token = NULL, grant_id = NULL; COMMIT"
            ),
        };
        self.session().await?.change(&sql).await
    }

    fn variables(&self, sequencers: &[Sequencer]) -> Vec<(&'static str, OsString)> {
        // Without the file nothing is presented, and guarded tables refuse the command's writes.
        let home = self.write_options(sequencers).ok();
        let variables =
            home.map(|home| ["MYSQL_HOME", "MARIADB_HOME"].map(|name| (name, home.clone().into())));
        variables.into_iter().flatten().collect()
    }

    fn tables(&self) -> Result<&dyn Tables> {
        Ok(self)
    }
}

async fn install(session: &mut Session<'_>) -> Result<()> {
    if session.has_fence().await? {
        return Ok(());
    }
    let statements = SQL
        .split("DELIMITER //")
        .last()
        .unwrap_or(SQL)
        .split("\n//\n");
    for statement in statements.filter(|statement| !statement.contains("DELIMITER")) {
        session
            .run(statement)
            .await
            .map_err(|error| match error.kind() {
                ErrorKind::Denied => error.hint(
                    "installing needs CREATE, CREATE ROUTINE, SELECT, INSERT, UPDATE and DELETE",
                ),
                _ => error,
            })?;
    }
    Ok(())
}

#[async_trait]
impl Tables for MysqlFence {
    async fn install(&self) -> Result<()> {
        let mut session = Session::open(&self.database).await?;
        let installed = install(&mut session).await;
        session.close(installed).await
    }

    async fn guard(&self, guard: &TableGuard) -> Result<()> {
        let mut session = Session::open(&self.database).await?;
        let guarded = async {
            let triggers = triggers::plan(&mut session, guard).await?;
            install(&mut session).await?;
            triggers.create(&mut session).await
        };
        let guarded = guarded.await;
        session.close(guarded).await
    }

    async fn unguard(&self, table: &str) -> Result<()> {
        let mut session = self.session().await?;
        let unguarded = triggers::unguard(&mut session, table).await;
        session.close(unguarded).await
    }

    async fn guards(&self) -> Result<Vec<TableGuard>> {
        let mut session = self.session().await?;
        let guards = triggers::guards(&mut session).await;
        session.close(guards).await
    }

    async fn forget(&self, lock: &str) -> Result<()> {
        let name = bytes(Name::new(lock)?.as_str());
        let [marks, writers] = ["marks", "writers"]
            .map(|table| format!("DELETE FROM fencepost_{table} WHERE name = {name}"));
        self.session()
            .await?
            .change(&format!("{marks}; {writers}"))
            .await
    }
}

impl fmt::Debug for MysqlFence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MysqlFence({})", self.database)
    }
}
