//! The fences in MySQL, MariaDB and SQLite, whose guards the client writes.

mod guards;
mod mysql;
mod sqlite;

use fencepost::fence::{self, Fence, TableGuard, Tables, plain};
use fencepost::{ErrorKind, Result, Sequencer};
use tempfile::TempDir;
use testkit::mysql::{Database, Flavor, Mysql};

use crate::grants::{Grant, USUAL};

pub(crate) const CERTS: &str =
    "CREATE TABLE certs (domain VARCHAR(50) PRIMARY KEY, cert VARCHAR(50) UNIQUE);
    INSERT INTO certs VALUES ('a', 'first'), ('b', 'second')";
pub(crate) const RENEW: &str = "UPDATE certs SET cert = 'renewed' WHERE domain = 'a'";

/// An application's database. On MySQL its user has all rights in it, and no others.
pub(crate) struct Site {
    pub(crate) url: String,
    pub(crate) fence: Box<dyn Fence>,
    pub(crate) mysql: Option<Database>,
    _folder: TempDir,
}

impl Site {
    /// SQLite, unless `flavor` names a server.
    pub(crate) async fn new(flavor: Option<Flavor>, tables: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let file = folder.path().join("app.db");
        std::fs::write(&file, "").unwrap();
        let mysql = flavor.map(|flavor| Mysql::shared(flavor).database());
        let url = mysql
            .as_ref()
            .map_or(format!("sqlite:{}", file.display()), Database::url);
        let fence = fence::open(&url).unwrap();
        let site = Self {
            url,
            fence,
            mysql,
            _folder: folder,
        };
        site.run(&[], tables).await.unwrap();
        site
    }

    pub(crate) fn tables(&self) -> &dyn Tables {
        self.fence.tables().unwrap()
    }

    /// With a binary log, triggers are an administrator's job.
    pub(crate) async fn as_administrator<T>(&self, work: impl Future<Output = T>) -> T {
        let set = |sql: &str| {
            self.mysql
                .as_ref()
                .map(|mysql| mysql.sql(&format!("{sql} {}", mysql.name())))
        };
        set("GRANT SUPER ON *.* TO");
        let outcome = work.await;
        set("REVOKE SUPER ON *.* FROM");
        outcome
    }

    pub(crate) async fn guard(&self, guard: TableGuard) -> Result<()> {
        self.as_administrator(self.tables().guard(&guard)).await
    }

    pub(crate) async fn enter(&self, lock: &'static str, token: i64) -> Sequencer {
        let sequencer = Grant { lock, ..USUAL }.with(token);
        self.fence.enter(&sequencer).await.unwrap();
        sequencer
    }

    /// The statement with which a connection presents, as a script under `run --fence` does.
    pub(crate) fn presentation(&self, sequencers: &[&Sequencer]) -> String {
        if self.mysql.is_some() {
            let listed = Vec::from_iter(sequencers.iter().map(ToString::to_string));
            return format!("SET @fencepost_sequencer = '{}'", listed.join(","));
        }
        let sequencers = Vec::from_iter(sequencers.iter().copied().cloned());
        self.fence
            .variables(&sequencers)
            .remove(0)
            .1
            .into_string()
            .unwrap()
    }

    /// Runs `sql` on a new connection.
    pub(crate) async fn run(&self, sequencers: &[&Sequencer], sql: &str) -> Result<()> {
        let presentation = (!sequencers.is_empty()).then(|| self.presentation(sequencers));
        let statements = presentation
            .into_iter()
            .chain([sql, "SELECT 'done'"].map(String::from));
        plain::query(&self.url, &Vec::from_iter(statements))
            .await
            .map(drop)
    }

    pub(crate) async fn outcome(&self, sequencers: &[&Sequencer], sql: &str) -> Option<ErrorKind> {
        self.run(sequencers, sql)
            .await
            .err()
            .map(|error| error.kind())
    }

    pub(crate) async fn select(&self, sql: &str) -> Option<String> {
        plain::query(&self.url, &[sql.to_owned()]).await.unwrap()
    }
}
