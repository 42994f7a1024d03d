//! The document engine: on the store in memory, and on a store written outside the crate.

mod costs;
mod races;
mod rigged;
mod table;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use fencepost::document::{MemoryStore, register};
use fencepost::{ErrorKind, Store};
use rusqlite::Connection;
use tempfile::TempDir;

use crate::support::*;

struct MemorySite(String);

impl MemorySite {
    fn new() -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        Self(format!("site-{}", COUNT.fetch_add(1, Ordering::Relaxed)))
    }
}

impl Site for MemorySite {
    fn url(&self) -> String {
        format!("memory:{}", self.0)
    }

    fn leftovers(&self) -> usize {
        leftovers(&MemoryStore::named(&self.0))
    }
}

fn leftovers(store: &MemoryStore) -> usize {
    let keys = store.keys();
    keys.iter().filter(|key| key.group() != "meta").count()
}

conforms!(
    MemorySite::new(),
    [
        basics,
        cancellation,
        detached,
        holding,
        once,
        tokens,
        queue,
        modes,
        scale
    ]
);

#[tokio::test]
async fn only_a_name_shares_a_store() {
    let open = async |url| Store::open(url).await.unwrap();
    let _first = hold(&open("memory:").await, "a", LONG).await;
    let _second = hold(&open("memory:").await, "a", LONG).await;
    let _named = hold(&open("memory:shared").await, "a", LONG).await;
    let again = plain(&open(" Memory://shared ").await, "a", LONG);
    failure(again.try_acquire().await, ErrorKind::Busy, "busy");
}

#[tokio::test(start_paused = true)]
async fn a_test_can_make_a_holder_stale_or_cut_it_off() {
    let memory = MemoryStore::new();
    let open = async || Store::from_documents(memory.clone()).await.unwrap();
    let old = open().await.lock("a").acquire().await.unwrap();
    memory.advance_clock(Duration::from_secs(31));
    let new = open().await.lock("a").try_acquire().await.unwrap();
    assert!(old.is_held() && new.token() > old.token());
    assert_eq!(old.lost().await.kind(), ErrorKind::Lost);

    memory.set_reachable(false);
    assert!(new.lost().await.to_string().contains("unreachable"));
}

mod outside {
    use super::*;

    struct TableSite(TempDir);

    impl TableSite {
        fn new() -> Self {
            register("table", table::Table::open);
            let site = Self(tempfile::tempdir().unwrap());
            let connection = site.connection();
            connection
                .execute_batch("PRAGMA journal_mode = WAL")
                .unwrap();
            site
        }

        fn connection(&self) -> Connection {
            Connection::open(self.0.path().join("table.db")).unwrap()
        }
    }

    impl Site for TableSite {
        fn url(&self) -> String {
            format!("table:{}/table.db", self.0.path().display())
        }

        fn leftovers(&self) -> usize {
            let count = "SELECT count(*) FROM documents WHERE key NOT LIKE 'meta-%'";
            let count = self
                .connection()
                .query_row(count, [], |row| row.get::<_, u32>(0));
            count.unwrap() as usize
        }
    }

    conforms!(
        TableSite::new(),
        [
            basics,
            cancellation,
            detached,
            holding,
            once,
            tokens,
            queue,
            modes
        ]
    );

    #[test]
    fn the_guide_shows_this_store() {
        let guide = include_str!("../../../../../docs/guides/own-store.md");
        assert!(guide.contains(include_str!("memory/table.rs")));
    }
}
