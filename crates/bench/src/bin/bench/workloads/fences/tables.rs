//! The fences in MySQL and SQLite, against the same update of a table that is not guarded.

use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow};
use bench::table::Table;
use fencepost::fence::{self, Fence, TableGuard, plain};
use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use testkit::mysql::{Flavor, Mysql};

use super::Grants;
use crate::options::Options;
use crate::servers::Servers;
use crate::workloads::timings::{self, Case};

/// Each table, the template of its guard, and its row in the results.
const TABLES: [(&str, &str, &str); 3] = [
    ("plain", "", "UPDATE, not guarded"),
    ("by_table", "cert:a", "one lock for the table"),
    ("by_row", "cert:{domain}", "a lock for each row"),
];

fn update(table: &str) -> String {
    format!("UPDATE {table} SET version = version + 1 WHERE domain = 'a'")
}

async fn set_up(url: &str) -> Result<Box<dyn Fence>> {
    let fence = fence::open(url)?;
    for (table, template, _) in TABLES {
        let create =
            format!("CREATE TABLE {table} (domain VARCHAR(50) PRIMARY KEY, version BIGINT)");
        plain::query(
            url,
            &[create, format!("INSERT INTO {table} VALUES ('a', 0)")],
        )
        .await?;
        if !template.is_empty() {
            fence
                .tables()?
                .guard(&TableGuard::new(table, template))
                .await?;
        }
    }
    Ok(fence)
}

fn in_role(case: Case, template: &str) -> Case {
    if template.is_empty() {
        case.baseline()
    } else {
        case.compared()
    }
}

pub(crate) async fn mysql(options: &Options, servers: &Servers) -> Result<Table> {
    let server = Mysql::start(Flavor::Mysql, &["--log-bin-trust-function-creators"]);
    let (url, grants) = (server.database().url(), Grants::open(servers).await?);
    let (fence, grant) = (set_up(&url).await?, grants.next("cert:a").await?);
    fence.enter(&grant).await?;
    let mut cases = Vec::new();
    for (table, template, name) in TABLES {
        let mut connection =
            Conn::from_url(url.replace("ssl-mode=DISABLED", "prefer_socket=false")).await?;
        connection
            .query_drop(format!("SET @fencepost_sequencer = '{grant}'"))
            .await?;
        let write = move |connection: Arc<tokio::sync::Mutex<Conn>>| async move {
            Ok(connection.lock().await.exec_drop(update(table), ()).await?)
        };
        cases.push(in_role(
            Case::new(name, tokio::sync::Mutex::new(connection), write),
            template,
        ));
    }
    cases.push(grants.entry_case("`enter`, with its connection", fence));
    timings::run("The MySQL fence: updating one row", options, cases).await
}

pub(crate) async fn sqlite(options: &Options, servers: &Servers) -> Result<Table> {
    let folder = tempfile::tempdir_in(servers.folder.path())?;
    let (path, grants) = (folder.path().join("app.db"), Grants::open(servers).await?);
    rusqlite::Connection::open(&path)?.pragma_update(None, "journal_mode", "WAL")?;
    let (fence, grant) = (
        set_up(&format!("sqlite:{}", path.display())).await?,
        grants.next("cert:a").await?,
    );
    fence.enter(&grant).await?;
    let mut cases = Vec::new();
    for (table, template, name) in TABLES {
        let connection = rusqlite::Connection::open(&path)?;
        for (_, presentation) in fence.variables(std::slice::from_ref(&grant)) {
            connection.execute_batch(&presentation.to_string_lossy())?;
        }
        let write = move |connection: Arc<Mutex<rusqlite::Connection>>| async move {
            let connection = connection
                .lock()
                .map_err(|_| anyhow!("a writer panicked"))?;
            connection.prepare_cached(&update(table))?.execute([])?;
            Ok(())
        };
        cases.push(in_role(
            Case::new(name, Mutex::new(connection), write),
            template,
        ));
    }
    cases.push(grants.entry_case("`enter`, with its connection", fence));
    timings::run("The SQLite fence: updating one row", options, cases).await
}
