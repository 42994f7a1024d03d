//! The suite on the fences in MySQL, MariaDB and SQLite, with a guarded table.

use fencepost::fence::{Mark, TableGuard};
use fencepost::{Issuer, Result, Sequencer};
use mysql_async::prelude::Queryable;
use testkit::mysql::Flavor;

use crate::grants::LOCK;
use crate::suite::Resource;
use crate::tables::Site;

const FLAVORS: [Option<Flavor>; 3] = [None, Some(Flavor::Mysql), Some(Flavor::Mariadb)];

mod sqlite {
    suite!(super::Table<0>);
}

mod mysql {
    suite!(super::Table<1>, ignore = "needs MySQL");
}

mod mariadb {
    suite!(super::Table<2>, ignore = "needs MariaDB");
}

struct Table<const FLAVOR: usize>(Site);

fn replace(number: i64) -> String {
    format!("REPLACE INTO numbers VALUES (1, {number})")
}

impl<const FLAVOR: usize> Resource for Table<FLAVOR> {
    type Error = fencepost::Error;

    const ENDS_PAUSED_WRITES: bool = FLAVORS[FLAVOR].is_some();

    async fn create() -> Self {
        let table = "CREATE TABLE numbers (id INTEGER PRIMARY KEY, number BIGINT NOT NULL)";
        let site = Site::new(FLAVORS[FLAVOR], table).await;
        site.guard(TableGuard::new("numbers", LOCK)).await.unwrap();
        Self(site)
    }

    async fn enter(&self, grant: &Sequencer) -> Result<()> {
        self.0.fence.enter(grant).await.map(drop)
    }

    /// The triggers decide. Their messages must be short, so the library's rule supplies the words,
    /// once it agrees on the kind.
    async fn write(&self, grant: &Sequencer, number: i64) -> Result<()> {
        let Err(brief) = self.0.run(&[grant], &replace(number)).await else {
            return Ok(());
        };
        let rule = |mark: Option<Mark>| fencepost_core::fence::may_write(mark.as_ref(), grant);
        let detailed = self
            .mark()
            .await
            .and_then(rule)
            .expect_err(&brief.to_string());
        assert_eq!(brief.kind(), detailed.kind(), "{brief}");
        Err(detailed.wrap(brief.kind(), "write refused"))
    }

    async fn start_write(&self, grant: &Sequencer, number: i64) -> impl Future<Output = bool> {
        let begin = format!(
            "{}; BEGIN; {}",
            self.0.presentation(&[grant]),
            replace(number)
        );
        let (mut sqlite, mut mysql) = (None, None);
        match self.0.url.strip_prefix("sqlite:") {
            Some(path) => sqlite
                .insert(rusqlite::Connection::open(path).unwrap())
                .execute_batch(&begin)
                .unwrap(),
            None => mysql
                .insert(self.0.connect().await)
                .query_drop(begin)
                .await
                .unwrap(),
        }
        async move {
            match sqlite {
                Some(sqlite) => sqlite.execute_batch("COMMIT").is_ok(),
                None => mysql.unwrap().query_drop("COMMIT").await.is_ok(),
            }
        }
    }

    async fn read(&self) -> Option<i64> {
        let number = self
            .0
            .select("SELECT CAST(number AS CHAR) FROM numbers")
            .await;
        number.map(|number| number.parse().unwrap())
    }

    async fn mark(&self) -> Result<Option<Mark>> {
        let marks = self.0.fence.marks().await?;
        Ok(marks.into_iter().find(|mark| mark.lock() == LOCK))
    }

    async fn reset(&self, issuer: Issuer, lock: Option<&str>) -> Result<()> {
        self.0.fence.reset(issuer, lock).await
    }

    async fn damage_mark(&self) {
        self.0
            .run(&[], "UPDATE fencepost_marks SET token = NULL")
            .await
            .unwrap();
    }

    async fn delete(&self) {
        let site = &self.0;
        site.as_administrator(site.tables().unguard("numbers"))
            .await
            .unwrap();
        site.run(&[], "DELETE FROM numbers").await.unwrap();
        site.guard(TableGuard::new("numbers", LOCK)).await.unwrap();
    }
}
