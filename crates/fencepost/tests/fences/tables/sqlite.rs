//! What is particular to the SQLite fence.

use std::process::Command;

use fencepost::ErrorKind::{InvalidInput, Io, Refused, Unreachable};
use fencepost::fence::{self, TableGuard};

use super::{CERTS, RENEW, Site};
use crate::grants::{fails, grant};

#[tokio::test]
async fn a_presentation_that_is_left_behind_opens_nothing_to_others() {
    let site = Site::new(None, CERTS).await;
    site.guard(TableGuard::new("certs", "certs")).await.unwrap();
    let holder = site.enter("certs", 33).await;
    let open = rusqlite::Connection::open(&site.url["sqlite:".len()..]).unwrap();
    open.execute_batch(&format!("{} {RENEW}", site.presentation(&[&holder])))
        .unwrap();
    open.execute(
        "INSERT INTO fencepost_presented VALUES (?)",
        [holder.to_string()],
    )
    .unwrap();
    assert_eq!(site.outcome(&[], "DELETE FROM certs").await, Some(Refused));
}

#[tokio::test]
async fn a_refusal_undoes_the_transaction_and_a_cascade_is_checked() {
    let tables = "CREATE TABLE owners (id INTEGER PRIMARY KEY); INSERT INTO owners VALUES (1);
        CREATE TABLE certs (owner REFERENCES owners ON DELETE CASCADE); INSERT INTO certs VALUES (1)";
    let site = Site::new(None, tables).await;
    site.guard(TableGuard::new("certs", "owner:{owner}"))
        .await
        .unwrap();
    let db = rusqlite::Connection::open(&site.url["sqlite:".len()..]).unwrap();
    db.execute_batch("PRAGMA foreign_keys = ON; BEGIN; INSERT INTO owners VALUES (2)")
        .unwrap();
    db.execute_batch("DELETE FROM owners WHERE id = 1")
        .unwrap_err();
    assert!(db.is_autocommit());
    assert_eq!(
        site.select("SELECT group_concat(id) FROM owners")
            .await
            .unwrap(),
        "1"
    );
}

#[tokio::test]
async fn a_replace_is_checked_through_every_kind_of_unique_index() {
    for ending in ["", "WITHOUT ROWID"] {
        let tables = format!(
            "CREATE TABLE users (id INTEGER PRIMARY KEY, email, nick COLLATE NOCASE UNIQUE, seat, gone) {ending};
             CREATE UNIQUE INDEX by_email ON users (lower(email) DESC) WHERE gone IS NULL;
             INSERT INTO users VALUES (1, 'a@x', 'a', 1, NULL), (2, 'b@x', 'b', 2, 1), (3, 'c@x', 'c', 3, NULL)"
        );
        let site = Site::new(None, &tables).await;
        let guard = TableGuard::new("users", "user:{id}").on("delete".parse().unwrap());
        site.guard(guard.clone()).await.unwrap();
        for write in [
            "REPLACE INTO users (id) VALUES (1)",
            "REPLACE INTO users (id, email) VALUES (9, 'A@X')",
            "REPLACE INTO users (id, nick) VALUES (9, 'A')",
            "UPDATE OR REPLACE users SET id = 1 WHERE id = 3",
        ] {
            assert_eq!(site.outcome(&[], write).await, Some(Refused), "{write}");
        }
        let harmless = "INSERT OR IGNORE INTO users (id) VALUES (1); INSERT INTO users (id, email) VALUES (4, 'b@x');
            INSERT INTO users (id, email, gone) VALUES (5, 'a@x', 1); UPDATE users SET seat = 7 WHERE id = 3";
        site.run(&[], harmless).await.unwrap();

        site.run(&[], "CREATE UNIQUE INDEX by_seat ON users (seat)")
            .await
            .unwrap();
        assert!(site.fence.warnings().await.unwrap()[0].contains("by_seat"));
        site.guard(guard).await.unwrap();
        assert_eq!(site.fence.warnings().await.unwrap(), [""; 0]);
        let by_seat = "REPLACE INTO users (id, seat) VALUES (9, 1)";
        assert_eq!(site.outcome(&[], by_seat).await, Some(Refused));
        site.run(&[&site.enter("user:1", 33).await], by_seat)
            .await
            .unwrap();
    }
}

#[tokio::test]
#[ignore = "needs Python"]
async fn another_driver_installs_enters_and_presents_in_plain_sql() {
    let site = Site::new(None, CERTS).await;
    let python = |script: &str, arguments: &[&str]| {
        let connect = "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.execute('PRAGMA trusted_schema = OFF')";
        let mut python = Command::new("python3");
        python.args([
            "-c",
            &format!("{connect}; {script}; db.commit()"),
            &site.url["sqlite:".len()..],
        ]);
        String::from_utf8(python.args(arguments).output().unwrap().stderr).unwrap()
    };
    assert_eq!(
        python(
            "db.executescript(sys.argv[2])",
            &[fence::install_sql("SQLite").unwrap()]
        ),
        ""
    );
    site.fence.probe().await.unwrap();
    site.guard(TableGuard::new("certs", grant(1).lock()))
        .await
        .unwrap();
    let enter = "db.execute('INSERT INTO fencepost_enter VALUES (?)', sys.argv[2:])";
    assert_eq!(python(enter, &[&format!("{}\n", grant(33))]), "");
    assert!(python(enter, &["33"]).contains("ZF003"));
    let write = |token| {
        python(
            "[db.execute(sql) for sql in sys.argv[2:]]",
            &[&site.presentation(&[&grant(token)]), RENEW],
        )
    };
    assert!(write(32).contains("ZF001"));
    assert_eq!(write(33), "");
}

#[tokio::test]
async fn a_mistyped_path_creates_no_database() {
    let folder = tempfile::tempdir().unwrap();
    let fence = fence::open(format!("SQLite://{}/typo.db", folder.path().display())).unwrap();
    fails(
        fence.tables().unwrap().install().await,
        Io,
        "there is no file",
    );
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    fails(fence::open("sqlite::memory:"), InvalidInput, "needs a file");
}

/// A guard, and then triggers of the application, which SQLite fires first.
async fn with_later_triggers(template: &str, triggers: &str) -> Site {
    let tables = format!("{CERTS}; ALTER TABLE certs ADD at");
    let site = Site::new(None, &tables).await;
    site.guard(TableGuard::new("certs", template))
        .await
        .unwrap();
    site.run(&[], triggers).await.unwrap();
    site
}

#[tokio::test]
async fn a_trigger_that_stamps_the_row_does_not_hide_a_replace() {
    let stamps = ["INSERT", "UPDATE"].map(|event| {
        format!("CREATE TRIGGER on_{event} AFTER {event} ON certs BEGIN UPDATE certs SET at = 1 WHERE rowid = NEW.rowid; END;")
    });
    let site = with_later_triggers("cert:{domain}", &stamps.concat()).await;
    let a = site.enter("cert:a", 33).await;
    for write in [
        "REPLACE INTO certs VALUES ('a', 'second', 0)",
        "UPDATE OR REPLACE certs SET cert = 'second' WHERE domain = 'a'",
    ] {
        assert_eq!(site.outcome(&[&a], write).await, Some(Refused), "{write}");
    }
    let harmless =
        format!("UPDATE OR IGNORE certs SET cert = 'second' WHERE domain = 'a'; {RENEW}");
    site.run(&[&a], &harmless).await.unwrap();
}

#[tokio::test]
async fn a_trigger_that_skips_the_others_does_not_skip_the_guard() {
    let writes = [
        RENEW,
        "DELETE FROM certs",
        "INSERT INTO certs (domain) VALUES ('c')",
    ];
    let skips = ["INSERT", "UPDATE", "DELETE"].map(|event| {
        format!("CREATE TRIGGER on_{event} AFTER {event} ON certs BEGIN SELECT RAISE(IGNORE); END;")
    });
    for (template, writes) in [("certs", &writes[..]), ("cert:{domain}", &writes[..2])] {
        let site = with_later_triggers(template, &skips.concat()).await;
        for write in writes {
            assert_eq!(site.outcome(&[], write).await, Some(Refused), "{write}");
        }
    }
}

#[tokio::test]
async fn a_column_that_no_key_has_can_be_dropped() {
    let tables = format!(
        "{CERTS}; ALTER TABLE certs ADD at; CREATE UNIQUE INDEX folded ON certs (lower(cert))"
    );
    let site = Site::new(None, &tables).await;
    site.guard(TableGuard::new("certs", "cert:{domain}"))
        .await
        .unwrap();
    site.run(&[], "ALTER TABLE certs DROP COLUMN at")
        .await
        .unwrap();
    let a = site.enter("cert:a", 33).await;
    let replace = "REPLACE INTO certs VALUES ('a', 'SECOND')";
    assert_eq!(site.outcome(&[&a], replace).await, Some(Refused));
}

#[tokio::test]
async fn a_reader_that_blocks_an_entry_is_named() {
    let site = Site::new(None, CERTS).await;
    site.tables().install().await.unwrap();
    let reader = rusqlite::Connection::open(&site.url["sqlite:".len()..]).unwrap();
    reader
        .execute_batch("BEGIN; SELECT * FROM certs WHERE cert = ''")
        .unwrap();
    let process = format!("process {}", std::process::id());
    fails(site.fence.enter(&grant(1)).await, Unreachable, &process);
}

#[tokio::test]
async fn urls_of_frameworks_name_the_same_file() {
    let site = Site::new(None, CERTS).await;
    site.tables().install().await.unwrap();
    for start in ["jdbc:sqlite:", "sqlite+aiosqlite:///", "SQLite3:"] {
        let url = site.url.replacen("sqlite:", start, 1);
        fence::open(url).unwrap().probe().await.unwrap();
    }
}
