//! The Postgres fence, against the same update of a table that is not guarded.

use std::sync::Arc;

use anyhow::{Result, ensure};
use bench::table::Table;
use fencepost::fence::{FencedPostgres, PostgresFence};
use tokio::sync::Mutex;
use tokio_postgres::{Client, Statement};

use super::Grants;
use crate::locks::postgres::connect;
use crate::options::Options;
use crate::servers::{Kind, Servers};
use crate::workloads::timings::{self, Case};

const LOCK: &str = "cert:a";
/// Each guarded table, its template, and its name in the results.
const GUARDS: [(&str, &str, &str); 2] = [
    ("by_table", LOCK, "one lock for the table"),
    ("by_row", "cert:{domain}", "a lock for each row"),
];

struct Writer {
    client: Mutex<Client>,
    update: Statement,
    /// What to present in each transaction.
    fenced: Option<Arc<FencedPostgres>>,
}

impl Writer {
    async fn new(url: &str, table: &str, fenced: Option<Arc<FencedPostgres>>) -> Result<Self> {
        let client = connect(url).await?;
        let update = format!("UPDATE {table} SET version = version + 1 WHERE domain = $1");
        Ok(Self {
            update: client.prepare(&update).await?,
            client: Mutex::new(client),
            fenced,
        })
    }

    async fn statement(self: Arc<Self>) -> Result<()> {
        let changed = self
            .client
            .lock()
            .await
            .execute(&self.update, &[&"a"])
            .await?;
        ensure!(changed == 1, "the row is missing");
        Ok(())
    }

    async fn transaction(self: Arc<Self>) -> Result<()> {
        let mut client = self.client.lock().await;
        let transaction = client.transaction().await?;
        if let Some(fenced) = &self.fenced {
            fenced.present(&transaction).await?;
        }
        let changed = transaction.execute(&self.update, &[&"a"]).await?;
        ensure!(changed == 1, "the row is missing");
        Ok(transaction.commit().await?)
    }
}

pub(crate) async fn run(options: &Options, servers: &Servers) -> Result<Table> {
    let (url, grants) = (
        servers.site(Kind::Postgres, None).url,
        Grants::open(servers).await?,
    );
    let fence = set_up(&url).await?;
    let sequencer = grants.next(LOCK).await?;
    let fenced = Arc::new(fence.enter(&sequencer).await?);
    let presenting = format!("{url}&options=-c%20fencepost.sequencer%3D{sequencer}");

    let plain = async || Writer::new(&url, "plain", None).await;
    let mut cases =
        vec![Case::new("UPDATE, not guarded", plain().await?, Writer::statement).baseline()];
    for (table, _, name) in GUARDS {
        let writer = Writer::new(&presenting, table, None).await?;
        let case = Case::new(
            format!("by the connection's setting, {name}"),
            writer,
            Writer::statement,
        );
        cases.push(case.compared());
    }
    cases.push(
        Case::new(
            "BEGIN, UPDATE, COMMIT, not guarded",
            plain().await?,
            Writer::transaction,
        )
        .baseline(),
    );
    for (table, _, name) in GUARDS {
        let writer = Writer::new(&url, table, Some(Arc::clone(&fenced))).await?;
        cases.push(
            Case::new(
                format!("with `present`, {name}"),
                writer,
                Writer::transaction,
            )
            .compared(),
        );
    }
    let enter = async |state: Arc<(Grants, PostgresFence)>| {
        let (grants, fence) = &*state;
        grants
            .time(|grant| async move { Ok(fence.enter(&grant).await?) })
            .await
    };
    cases.push(Case::self_timed("`enter`", (grants, fence), enter));
    timings::run("The Postgres fence: updating one row", options, cases).await
}

async fn set_up(url: &str) -> Result<PostgresFence> {
    let client = connect(url).await?;
    for table in ["plain", "by_table", "by_row"] {
        let create = format!(
            "CREATE TABLE {table} (domain text PRIMARY KEY, version bigint);
             INSERT INTO {table} VALUES ('a', 0)"
        );
        client.batch_execute(&create).await?;
    }
    let fence = PostgresFence::connect(url).await?;
    fence.install().await?;
    for (table, template, _) in GUARDS {
        fence.guard(table, template).await?;
    }
    Ok(fence)
}
