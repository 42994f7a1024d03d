//! The SQLite store, and the checks of input that come before any store.

use std::path::{Path, PathBuf};
use std::time::Duration;

use fencepost::fence::FileFence;
use fencepost::{ContenderState, ErrorKind, Severity, Store};
use rusqlite::Connection;
use tempfile::TempDir;
use testkit::SmallDisk;

use crate::suites;
use crate::support::*;

struct SqliteSite(TempDir);

impl SqliteSite {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("locks.db")
    }

    fn connection(&self) -> Connection {
        Connection::open(self.path()).unwrap()
    }

    fn sql(&self, statements: &str) {
        self.connection().execute_batch(statements).unwrap();
    }
}

impl Site for SqliteSite {
    fn url(&self) -> String {
        url(&self.path())
    }

    fn leftovers(&self) -> usize {
        let count = "SELECT (SELECT count(*) FROM entries) + (SELECT count(*) FROM leases)
                          + (SELECT count(*) FROM delays) + (SELECT count(*) FROM deadlines)";
        self.connection()
            .query_row(count, [], |row| row.get::<_, u32>(0))
            .unwrap() as usize
    }
}

fn url(path: &Path) -> String {
    format!("sqlite:{}", path.display())
}

conforms!(
    SqliteSite::new(),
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
async fn a_guard_dropped_at_shutdown_is_released() {
    suites::cancellation::a_guard_dropped_at_shutdown_is_released(&SqliteSite::new()).await;
}

#[tokio::test]
async fn bad_input_is_named_and_leaves_nothing() {
    let site = SqliteSite::new();
    let store = open(&site).await;
    let lock = || store.lock("a");
    for (lock, words) in [
        (store.lock(""), "empty"),
        (store.lock(&"x".repeat(513)), "too long"),
        (store.lock("a\nb"), "control character"),
        (lock().ttl(Duration::from_millis(99)), "100ms to 24h"),
        (lock().ttl(Duration::MAX), "100ms to 24h"),
        (lock().permits(0), "1 to 1000"),
        (lock().permits(1001), "1 to 1000"),
        (lock().lock_delay(Duration::from_secs(61)), "at most 60s"),
    ] {
        failure(lock.acquire().await, ErrorKind::InvalidInput, words);
    }
    assert_eq!(site.leftovers(), 0);
    for (url, words) in [
        ("", "empty"),
        ("locks.db", "no scheme"),
        ("oracle://h", "unknown"),
        ("sqlite:", "needs a file"),
    ] {
        failure(Store::open(url).await, ErrorKind::InvalidInput, words);
    }
}

#[tokio::test]
async fn other_spellings_of_the_url_reach_the_same_store() {
    let site = SqliteSite::new();
    let (store, path) = (open(&site).await, site.path());
    let link = site.0.path().join("link.db");
    std::os::unix::fs::symlink(&path, &link).unwrap();
    for url in [
        format!(" SQLite:{} ", path.display()),
        format!("sqlite://{}", path.display()),
        url(&link),
    ] {
        let other = Store::open(&url).await.unwrap();
        assert_eq!(other.issuer().await.unwrap(), store.issuer().await.unwrap());
    }
    assert_eq!(store.examine().await.unwrap()[0].severity(), Severity::Ok);
}

#[tokio::test]
async fn a_file_that_is_no_store_is_refused_untouched() {
    let (text, database) = (SqliteSite::new(), SqliteSite::new());
    std::fs::write(text.path(), "notes that someone wants to keep\n".repeat(9)).unwrap();
    database.sql("CREATE TABLE orders (id)");
    for site in [text, database] {
        let before = std::fs::read(site.path()).unwrap();
        failure(
            Store::open(&site.url()).await,
            ErrorKind::Unfit,
            "not a Fencepost store",
        );
        assert_eq!(std::fs::read(site.path()).unwrap(), before);
        failure(
            Store::open(&url(site.0.path())).await,
            ErrorKind::Io,
            "it is a folder",
        );
        let misspelt = site.0.path().join("missing/locks.db");
        failure(
            Store::open(&url(&misspelt)).await,
            ErrorKind::Io,
            "create the folder",
        );
    }
}

#[tokio::test]
async fn a_newer_format_is_refused() {
    let site = SqliteSite::new();
    open(&site).await.flush().await;
    site.sql("PRAGMA user_version = 2");
    failure(Store::open(&site.url()).await, ErrorKind::Unfit, "upgrade");
}

#[tokio::test]
async fn the_last_token_is_exact_and_then_refused() {
    let site = SqliteSite::new();
    let lock = open(&site).await.lock("a");
    site.sql("UPDATE store SET last_token = 9223372036854775806");
    assert_eq!(lock.acquire().await.unwrap().token().get(), i64::MAX);
    failure(lock.acquire().await, ErrorKind::Unfit, "no tokens left");
}

#[tokio::test]
async fn a_holder_learns_that_the_file_was_deleted() {
    let site = SqliteSite::new();
    let old = hold(&open(&site).await, "a", SHORT * 2).await;
    for file in std::fs::read_dir(site.0.path()).unwrap() {
        std::fs::remove_file(file.unwrap().path()).unwrap();
    }
    let new = hold(&open(&site).await, "a", LONG).await;
    assert!(
        soon(old.lost())
            .await
            .to_string()
            .contains("ended its lease early")
    );
    new.release().await.unwrap();
}

#[tokio::test]
async fn a_stalled_writer_is_named_and_stalls_no_reader() {
    let site = SqliteSite::new();
    let store = open(&site).await;
    let holder = hold(&store, "a", SHORT).await;
    let stalled = site.connection();
    stalled.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_eq!(states(&store, "").await, [ContenderState::Holding]);
    failure(
        store.lock("b").try_acquire().await,
        ErrorKind::Unreachable,
        "stopped in mid-write",
    );
    assert!(!holder.is_held());
    drop(stalled);
    assert!(hold(&store, "a", LONG).await.is_held());
}

/// Moving the stored times is what a jump of the clock the other way comes to.
#[tokio::test]
async fn a_clock_that_jumps_forward_ends_no_lease_and_no_delay() {
    let site = SqliteSite::new();
    let store = open(&site).await;
    let holder = hold(&store, "a", LONG).await;
    let delayed = plain(&store, "b", LONG).lock_delay(Duration::from_secs(60));
    let _revoked = delayed.acquire().await.unwrap();
    store.revoke("b").await.unwrap();
    site.sql("UPDATE leases SET ends_at = ends_at - 3600000; UPDATE delays SET ends_at = ends_at - 3600000");
    for name in ["a", "b"] {
        failure(
            store.lock(name).try_acquire().await,
            ErrorKind::Busy,
            "busy",
        );
    }
    holder.release().await.unwrap();
}

#[tokio::test]
async fn a_reboot_ends_leases_and_a_containers_own_boot_id_does_not() {
    let site = SqliteSite::new();
    let store = open(&site).await;
    let _holder = hold(&store, "a", LONG).await;
    site.sql("UPDATE deadlines SET boot_id = 'another'");
    assert_eq!(states(&store, "").await, [ContenderState::Holding]);
    // The boot before was a minute earlier, and the lease was set at the same uptime as now.
    site.sql("UPDATE leases SET ends_at = ends_at - 60000");
    assert_eq!(states(&store, "").await, []);

    // With no boot id to go by, the uptime has gone backwards.
    let store = open(&site).await;
    let _holder = hold(&store, "a", LONG).await;
    site.sql("UPDATE deadlines SET set_at = set_at + 60000, ends_at = ends_at + 60000");
    assert_eq!(states(&store, "").await, []);
}

#[tokio::test]
async fn a_clock_that_is_set_back_does_not_prolong_a_dead_holder() {
    let site = SqliteSite::new();
    let client = Client::start(site.url()).await;
    let _old = hold(&client.store, "a", SHORT).await;
    let _dead = client.pause().await;
    site.sql("UPDATE leases SET ends_at = ends_at + 3600000");
    assert!(hold(&open(&site).await, "a", LONG).await.is_held());
}

#[tokio::test]
#[ignore = "needs a mount of its own"]
async fn a_full_or_read_only_disk_is_named_and_loses_no_token() {
    let Some(disk) = SmallDisk::mount(1 << 20) else {
        return;
    };
    let url = url(&disk.path().join("locks.db"));
    let next_token = async || {
        let store = Store::open(&url).await?;
        let token = store
            .lock("a")
            .try_acquire()
            .await
            .map(|guard| guard.token());
        store.flush().await;
        token
    };
    let first = next_token().await.unwrap();
    disk.fill();
    failure(next_token().await, ErrorKind::Io, "full");
    disk.free();
    let second = next_token().await.unwrap();
    assert!(second > first);
    disk.set_read_only(true);
    failure(next_token().await, ErrorKind::Io, "read-only");
}

#[tokio::test]
async fn after_a_restore_the_fence_refuses_old_tokens_until_advance() {
    let (site, restored) = (SqliteSite::new(), SqliteSite::new());
    let fence = FileFence::new(site.0.path().join("cert.pem"));
    let enter = async |store: &Store| {
        let guard = store.lock("a").acquire().await.unwrap();
        fence.enter(guard.sequencer()).await.map(|_| guard.token())
    };
    let store = open(&site).await;
    site.sql(&format!("VACUUM INTO '{}'", restored.path().display()));
    enter(&store).await.unwrap();
    let marked = enter(&store).await.unwrap();

    let store = open(&restored).await;
    let fix = format!("advance --above {marked}");
    failure(enter(&store).await, ErrorKind::Stale, &fix);
    failure(
        enter(&store).await,
        ErrorKind::Stale,
        "another grant with token",
    );
    store.advance(marked).await.unwrap();
    assert!(enter(&store).await.unwrap() > marked);
    let journal: String = restored
        .connection()
        .query_row("PRAGMA journal_mode", [], |row| row.get(0))
        .unwrap();
    assert_eq!(journal, "wal", "a backup comes without it");
}
