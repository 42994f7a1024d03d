//! How many connections a store uses, and what it does when one is stuck.

use fencepost::{ErrorKind, Store};
use testkit::{Database, Postgres, eventually, free_port};
use tokio::time::sleep;
use tokio_postgres::{Client, NoTls};

use super::PostgresSite;
use crate::suites;
use crate::support::{
    LONG, RemoteSite, SHORT, Step, failure, hold, open, plain, soon, until_listed,
};

const SUBSCRIBED: &str = "SELECT count(doorbell) FROM fencepost_store.leases";

fn limited_to(connections: u32) -> PostgresSite {
    let site = PostgresSite::new();
    site.alter_role(&format!("CONNECTION LIMIT {connections}"));
    site
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn many_holders_and_waiters_get_by_on_one_connection() {
    suites::basics::holders_stay_renewed_among_many_waiters(&|| limited_to(1)).await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_holder_or_a_waiter_renews_and_listens_on_one_connection() {
    let site = PostgresSite::new();
    let links = [site.link(), site.link()];
    let (first, second) = (links[0].open().await, links[1].open().await);
    let holder = hold(&first, "a", SHORT * 3).await;
    let waiter = tokio::spawn(async move { hold(&second, "a", SHORT * 3).await });
    eventually("the waiter listens", || async {
        site.database.sql(SUBSCRIBED) == "1"
    })
    .await;
    holder.while_held(sleep(holder.ttl())).await.unwrap();
    for link in &links {
        // On a loaded machine, one renewal may have found the connection stuck.
        eventually("one is open", || async {
            link.proxies[0].connections() == 1
        })
        .await;
    }
    holder.release().await.unwrap();
    waiter.await.unwrap().release().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Postgres and PgBouncer"]
async fn a_waiter_behind_a_pooler_does_not_listen() {
    let site = PostgresSite::behind_pgbouncer();
    let store = open(&site).await;
    let holder = hold(&store, "a", LONG).await;
    let lock = plain(&store, "a", LONG);
    let waiter = tokio::spawn(async move { lock.acquire().await });
    until_listed(&store, "a", 2).await;
    sleep(SHORT / 2).await;
    assert_eq!(site.database.sql(SUBSCRIBED), "0");
    holder.release().await.unwrap();
    assert!(soon(waiter).await.unwrap().unwrap().is_held());
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_renewal_goes_round_a_stuck_request_and_then_closes_its_connection() {
    let site = PostgresSite::new();
    let link = site.link();
    let (store, proxy) = (link.open().await, &link.proxies[0]);
    // The request is stuck for longer than this lease.
    let holder = hold(&store, "a", SHORT * 3 / 2).await;
    proxy.swallow_reply_to(site.marker(Step::Add, "b"));
    let _other = hold(&store, "b", LONG).await;
    assert!(proxy.faults_fired() == 1 && holder.is_held());
    eventually("one is open", || async { proxy.connections() == 1 }).await;
}

/// A session that has run `sql` in a transaction, and stalls.
async fn stall(database: &Database, sql: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(&database.url(), NoTls)
        .await
        .unwrap();
    tokio::spawn(connection);
    client
        .batch_execute(&format!("BEGIN; {sql}"))
        .await
        .unwrap();
    client
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_blocked_lock_fails_alone_and_makes_the_others_wait_only_once() {
    let server = Postgres::start_with("fsync = off");
    let site = PostgresSite::on(&server);
    let store = open(&site).await;
    let _opens_the_lease = hold(&store, "other", LONG).await;
    let blocker = stall(
        &site.database,
        "SELECT fencepost_store.take_turns('{stuck}')",
    )
    .await;

    let stuck = plain(&store, "stuck", LONG);
    let others = async {
        for name in ["a", "z"].repeat(20) {
            hold(&store, name, LONG).await.release().await.unwrap();
        }
    };
    let (blocked, ()) = tokio::join!(stuck.try_acquire(), others);
    failure(blocked, ErrorKind::Unreachable, "pg_stat_activity");
    assert_eq!(server.log().matches("due to lock timeout").count(), 1);

    drop(blocker);
    hold(&store, "stuck", LONG).await.release().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_locked_row_fails_only_its_own_request() {
    let site = PostgresSite::new();
    let store = open(&site).await;
    let (stuck, free) = (
        hold(&store, "stuck", LONG).await,
        hold(&store, "free", LONG).await,
    );
    let sql = "SELECT FROM fencepost_store.entries WHERE name = 'stuck' FOR UPDATE";
    let blocker = stall(&site.database, sql).await;
    let free = async {
        free.release().await.unwrap();
        drop(blocker);
    };
    tokio::join!(stuck.release(), free).0.unwrap();
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_waiter_that_meets_a_full_server_keeps_waiting() {
    let site = PostgresSite::new();
    let (role, database) = (site.role.name(), &site.database);
    let store = open(&site).await;
    let holder = hold(&Store::open(&database.url()).await.unwrap(), "a", LONG).await;
    let lock = plain(&store, "a", LONG);
    let waiter = tokio::spawn(async move { lock.acquire().await });
    until_listed(&store, "a", 2).await;

    site.alter_role("CONNECTION LIMIT 0");
    database.sql(&format!(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{role}'"
    ));
    holder.release().await.unwrap();
    // This one has never been queued, and learns only from the refusal that the server is there.
    let lock = plain(&store, "b", LONG * 2);
    let newcomer = tokio::spawn(async move { lock.acquire().await });
    // Longer than one request is retried.
    sleep(SHORT * 6).await;
    assert!(!waiter.is_finished() && !newcomer.is_finished());
    site.alter_role("CONNECTION LIMIT 1");
    for waiter in [waiter, newcomer] {
        assert!(soon(waiter).await.unwrap().unwrap().is_held());
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_standby_is_unreachable_until_it_is_promoted() {
    let primary = Postgres::start_with("fsync = off");
    let mut site = PostgresSite::on(&primary);
    open(&site).await;
    let standby = primary.standby_on(free_port());
    site.port = standby.port();
    let lock = plain(&open(&site).await, "a", LONG);
    failure(lock.try_acquire().await, ErrorKind::Unreachable, "standby");
    standby.promote();
    assert!(lock.try_acquire().await.unwrap().is_held());
}
