//! The marks and guards in SQLite and MySQL, and the mark of an object, after token 34 has entered.

use std::fs;
use std::process::Command;

use fencepost::ErrorKind;
use fencepost::fence::{self, TableGuard, plain};
use testkit::mysql::{Flavor, Mysql};
use testkit::process::output;
use testkit::s3::S3;

use crate::fixtures::{recorded_and, text};
use crate::sequencers::{LOCK, grant};

fn guard() -> TableGuard {
    TableGuard::new("certs", LOCK).on("update,delete".parse().unwrap())
}

async fn fill(url: &str) {
    let tables = ["CREATE TABLE certs (n INT)", "INSERT INTO certs VALUES (1)"];
    plain::query(url, &tables.map(String::from)).await.unwrap();
    let fence = fence::open(url).unwrap();
    fence.tables().unwrap().guard(&guard()).await.unwrap();
    fence.enter(&grant(34)).await.unwrap();
}

async fn assert_opens(url: &str, present: impl Fn(i64) -> String) {
    let fence = fence::open(url).unwrap();
    assert_eq!(fence.tables().unwrap().guards().await.unwrap(), [guard()]);
    let mark = fence.marks().await.unwrap().remove(0);
    assert_eq!((mark.lock(), mark.token()), (LOCK, Some(grant(34).token())));
    let write = async |token| {
        plain::query(url, &[present(token), "UPDATE certs SET n = n + 1".into()]).await
    };
    write(34).await.unwrap();
    fence.enter(&grant(35)).await.unwrap();
    assert_eq!(write(34).await.unwrap_err().kind(), ErrorKind::Stale);
    write(35).await.unwrap();
}

#[tokio::test]
async fn a_fenced_sqlite_file_opens() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("app.db");
    let url = format!("sqlite:{}", file.display());
    let small = rusqlite::Connection::open(&file).unwrap();
    small
        .execute_batch("PRAGMA page_size = 512; VACUUM")
        .unwrap();
    drop(small);
    fill(&url).await;
    for [bytes] in recorded_and(["sqlite-fence.db"], [fs::read(&file).unwrap()]) {
        fs::write(&file, bytes).unwrap();
        let present = |token| {
            format!(
                "CREATE TEMP TRIGGER fencepost_present INSTEAD OF INSERT ON main.fencepost_ask \
                 BEGIN INSERT INTO fencepost_presented VALUES ('{}'); END",
                grant(token)
            )
        };
        assert_opens(&url, present).await;
    }
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn a_dump_of_a_fenced_mysql_database_opens() {
    let (server, client) = (Mysql::shared(Flavor::Mysql), Flavor::Mysql.client());
    let as_root = |program| {
        let mut command = Command::new(client.with_file_name(program));
        command
            .args(["--no-defaults", "--user=root", "--socket"])
            .arg(server.socket());
        command
    };
    let live = server.database();
    server.sql(&format!("GRANT SUPER ON *.* TO {}", live.name()));
    fill(&live.url()).await;
    let dump = output(as_root("mysqldump").args(["--routines", "--skip-comments", live.name()]));
    let dump = dump.replace(&format!("`{}`@`%`", live.name()), "`root`@`localhost`");
    for [dump] in recorded_and(["mysql-fence.sql"], [dump.into_bytes()]) {
        let (restored, mut script) = (server.database(), tempfile::NamedTempFile::new().unwrap());
        std::io::Write::write_all(&mut script, &dump).unwrap();
        let source = format!("source {}", script.path().display());
        output(as_root("mysql").args([restored.name(), "--execute", &source]));
        assert_opens(&restored.url(), |token| {
            format!("SET @fencepost_sequencer = '{}'", grant(token))
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs MinIO"]
async fn the_mark_of_an_object_opens() {
    let server = S3::shared();
    let open = |name: &str| fence::open(server.url_via(server.port(), name)).unwrap();
    let live = testkit::unique("live");
    let object = open(&live).enter(&grant(34)).await.unwrap();
    for content in ["first", "second"] {
        object.write(content.as_bytes()).await.unwrap();
    }
    let mark = server.get(&[format!(".{live}.fencepost")]).remove(0);
    for [mark] in recorded_and(["s3-mark.json"], [mark.into_bytes()]) {
        let name = testkit::unique("restored");
        server.put(&format!("{}/.{name}.fencepost", S3::BUCKET), text(&mark));
        let (fence, old) = (open(&name), open(&name).resume(&grant(34)).await.unwrap());
        assert_eq!(
            fence.enter(&grant(33)).await.unwrap_err().kind(),
            ErrorKind::Stale
        );
        old.write(b"still 34").await.unwrap();
        let new = fence.enter(&grant(35)).await.unwrap();
        assert_eq!(new.read().await.unwrap().unwrap(), b"still 34");
    }
}
