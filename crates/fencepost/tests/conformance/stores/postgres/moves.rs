//! Moving a grant to a lease of its own.

use testkit::eventually;

use super::PostgresSite;
use crate::support::*;

crate::stores::etcd::moves::tests!(PostgresSite::new(), ".move_entry(", #[ignore = "needs Postgres"]);

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_lease_that_runs_out_before_a_move_commits_lets_no_waiter_in() {
    let site = PostgresSite::new();
    let store = open(&site).await;
    let [old, new, holder, waiter] = ["1", "2", "3", "4"].map(|digit| digit.repeat(32));
    let slow_move = format!(
        "SET search_path = fencepost_store;
         BEGIN;
         SELECT open_lease('{old}', 2000), open_lease('{new}', 600000);
         SELECT add('{{a}}', '{{{holder}}}', '{old}', 'x', '', 1, false);
         SELECT add('{{a}}', '{{{waiter}}}', '{new}', 'x', '', 1, false);
         COMMIT;
         BEGIN; SELECT move_entry('a', '{holder}', '{new}'); SELECT pg_sleep(4); COMMIT"
    );
    let site = std::sync::Arc::new(site);
    let mover = site.clone();
    let moving = std::thread::spawn(move || mover.database.sql(&slow_move));
    eventually("both are queued", || async {
        !states(&store, "a").await.is_empty()
    })
    .await;

    let look = format!("SELECT fencepost_store.look('a', '{waiter}')->'queued'->'ahead'->0->>0");
    while !moving.is_finished() {
        assert_eq!(site.database.sql(&look), "x");
        tokio::time::sleep(SHORT / 8).await;
    }
    moving.join().unwrap();
    assert_eq!(states(&store, "a").await.len(), 2);
}
