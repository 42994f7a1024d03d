//! The suite on the Postgres fence, with a guarded table.

use fencepost::fence::{Mark, PostgresFence};
use fencepost::{Error, Issuer, Result, Sequencer};
use testkit::{Database, Postgres};
use tokio_postgres::{Client, NoTls};

use crate::grants::LOCK;
use crate::suite::Resource;

suite!(Table, ignore = "needs Postgres");

struct Table {
    database: Database,
    fence: PostgresFence,
    operator: Client,
}

async fn connect(database: &Database) -> Client {
    let (client, driver) = tokio_postgres::connect(&database.url(), NoTls)
        .await
        .unwrap();
    tokio::spawn(driver);
    client
}

fn upsert(number: i64) -> String {
    format!(
        "INSERT INTO numbers VALUES (1, {number}) ON CONFLICT (id) DO UPDATE SET number = {number}"
    )
}

impl Table {
    /// The library's error for a failed statement.
    /// A failure that is not a refusal must come from a damaged mark.
    async fn explain(&self, error: &tokio_postgres::Error) -> Error {
        if let Some(refusal) = PostgresFence::refusal(error) {
            return refusal;
        }
        let from_fence = error
            .as_db_error()
            .is_some_and(|error| error.message().contains("damaged"));
        assert!(from_fence, "{error:?}");
        self.fence.marks().await.unwrap_err()
    }
}

impl Resource for Table {
    type Error = fencepost::Error;

    async fn create() -> Self {
        let database = Postgres::shared().database();
        let operator = connect(&database).await;
        let table = "CREATE TABLE numbers (id int PRIMARY KEY, number bigint NOT NULL)";
        operator.batch_execute(table).await.unwrap();
        let fence = PostgresFence::connect(&database.url()).await.unwrap();
        fence.install().await.unwrap();
        fence.guard("numbers", LOCK).await.unwrap();
        Self {
            database,
            fence,
            operator,
        }
    }

    async fn enter(&self, grant: &Sequencer) -> Result<()> {
        self.fence.enter(grant).await.map(drop)
    }

    /// Presents by the setting, as an unchanged script does, so that only the triggers check.
    async fn write(&self, grant: &Sequencer, number: i64) -> Result<()> {
        let sql = format!("SET fencepost.sequencer = '{grant}'; {}", upsert(number));
        match connect(&self.database).await.batch_execute(&sql).await {
            Ok(()) => Ok(()),
            Err(error) => Err(self.explain(&error).await),
        }
    }

    async fn start_write(&self, grant: &Sequencer, number: i64) -> impl Future<Output = bool> {
        let client = connect(&self.database).await;
        let sql = format!(
            "BEGIN; SELECT fencepost.present('{grant}'); {}",
            upsert(number)
        );
        client.batch_execute(&sql).await.unwrap();
        async move { client.batch_execute("COMMIT").await.is_ok() }
    }

    async fn read(&self) -> Option<i64> {
        let row = self
            .operator
            .query_opt("SELECT number FROM numbers", &[])
            .await;
        row.unwrap().map(|row| row.get(0))
    }

    async fn mark(&self) -> Result<Option<Mark>> {
        Ok(self
            .fence
            .marks()
            .await?
            .into_iter()
            .find(|mark| mark.lock() == LOCK))
    }

    async fn reset(&self, issuer: Issuer, lock: Option<&str>) -> Result<()> {
        self.fence.reset(issuer, lock).await
    }

    async fn damage_mark(&self) {
        let sql = "UPDATE fencepost._marks SET token = NULL";
        self.operator.batch_execute(sql).await.unwrap();
    }

    async fn delete(&self) {
        let sql = "ALTER TABLE numbers DISABLE TRIGGER USER; DELETE FROM numbers;
            ALTER TABLE numbers ENABLE TRIGGER USER";
        self.operator.batch_execute(sql).await.unwrap();
    }
}
