//! A fenced database, and holders to use on it.

use std::process::{Command, Output};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use fencepost::Sequencer;
use fencepost::fence::PostgresFence;
use testkit::{Database, Postgres, Role, eventually};
use tokio_postgres::{Client, NoTls};

pub(crate) const OK: &str = "ok";
pub(crate) const STALE: &str = "ZF001";
pub(crate) const REFUSED: &str = "ZF002";
pub(crate) const INVALID: &str = "ZF003";
pub(crate) const UNFIT: &str = "ZF005";

pub(crate) const CERTS: &str = "CREATE TABLE certs (domain text PRIMARY KEY, cert text);
    INSERT INTO certs VALUES ('a', 'first'), ('b', 'first')";
pub(crate) const RENEW: &str = "UPDATE certs SET cert = 'renewed' WHERE domain = 'a'";

pub(crate) fn grant(lock: &str, token: i64) -> Sequencer {
    grant_of(1, lock, token, 1)
}

pub(crate) fn grant_of(issuer: u8, lock: &str, token: i64, id: u8) -> Sequencer {
    let name = URL_SAFE_NO_PAD.encode(lock);
    let text = format!("fp1.{name}.x.{token}.{issuer:032x}.{id:032x}");
    text.parse().unwrap()
}

pub(crate) fn present(sequencer: &Sequencer) -> String {
    format!("SELECT fencepost.present('{sequencer}');")
}

pub(crate) fn enter(sequencer: &Sequencer) -> String {
    format!("SELECT fencepost.enter('{sequencer}');")
}

pub(crate) async fn connect(url: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

/// [`OK`], or the SQLSTATE.
pub(crate) async fn outcome(client: &Client, sql: &str) -> String {
    match client.batch_execute(sql).await {
        Ok(()) => OK.to_owned(),
        Err(error) => error.code().map_or("closed", |state| state.code()).into(),
    }
}

pub(crate) fn psql(url: &str, sequencer: Option<&Sequencer>) -> Command {
    let mut psql = Postgres::command("psql");
    psql.args(["-XAtq", "-v", "ON_ERROR_STOP=1", "-d", url]);
    psql.envs(sequencer.map(|sequencer| ("PGOPTIONS", options(sequencer))));
    psql
}

pub(crate) fn options(sequencer: &Sequencer) -> String {
    format!("-c fencepost.sequencer={sequencer}")
}

#[track_caller]
pub(crate) fn assert_fails(output: &Output, words: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success(), "{stderr}");
    assert!(stderr.contains(words), "{stderr}");
}

#[track_caller]
pub(crate) fn assert_error(error: &fencepost::Error, kind: fencepost::ErrorKind, words: &str) {
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "{error}");
}

/// A database whose owner, no superuser, has installed the fence.
pub(crate) struct Site {
    pub(crate) database: Database,
    pub(crate) owner: Role,
    pub(crate) fence: PostgresFence,
}

impl Site {
    pub(crate) async fn new(tables: &str) -> Self {
        let database = Postgres::shared().database();
        let owner = database.role();
        let (name, role) = (database.name(), owner.name());
        database.sql(&format!(
            "ALTER DATABASE {name} OWNER TO {role}; SET ROLE {role}; {tables}"
        ));
        let fence = PostgresFence::connect(&owner.url()).await.unwrap();
        fence.install().await.unwrap();
        Self {
            database,
            owner,
            fence,
        }
    }

    pub(crate) async fn install_as_superuser(&self) {
        let fence = PostgresFence::connect(&self.database.url()).await.unwrap();
        fence.install().await.unwrap();
    }

    /// [`CERTS`], guarded by `cert:{domain}`, and the grant with token 33 that entered `cert:a`.
    pub(crate) async fn certs() -> (Self, Sequencer) {
        let site = Self::new(CERTS).await;
        site.fence.guard("certs", "cert:{domain}").await.unwrap();
        let holder = site.enter("cert:a", 33).await;
        (site, holder)
    }

    pub(crate) async fn enter(&self, lock: &str, token: i64) -> Sequencer {
        let sequencer = grant(lock, token);
        self.fence.enter(&sequencer).await.unwrap();
        sequencer
    }

    pub(crate) async fn client(&self) -> Client {
        connect(&self.owner.url()).await
    }

    /// A connection that presents `sequencers` as PGOPTIONS would.
    pub(crate) async fn client_of(&self, sequencers: &[&Sequencer]) -> Client {
        let listed: Vec<String> = sequencers.iter().map(ToString::to_string).collect();
        let (url, listed) = (self.owner.url(), listed.join(","));
        connect(&format!("{url}?options=-cfencepost.sequencer%3D{listed}")).await
    }

    pub(crate) async fn run(&self, sequencers: &[&Sequencer], sql: &str) -> String {
        outcome(&self.client_of(sequencers).await, sql).await
    }

    pub(crate) fn cert(&self) -> String {
        self.database
            .sql("SELECT cert FROM certs WHERE domain = 'a'")
    }

    /// Waits until a backend in this database meets `condition`.
    pub(crate) async fn until_a_backend(&self, condition: &str) {
        let sql = format!(
            "SELECT FROM pg_stat_activity WHERE datname = current_database() AND {condition}"
        );
        let watcher = connect(&self.database.url()).await;
        eventually(condition, || async {
            !watcher.query(&sql, &[]).await.unwrap().is_empty()
        })
        .await;
    }
}
