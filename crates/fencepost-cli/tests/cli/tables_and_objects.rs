//! The fences in S3, MySQL and SQLite: their guides, the drill and the soak.

use std::os::unix::fs::PermissionsExt;

use testkit::mysql::{Database, Flavor, Mysql};
use testkit::s3::S3;

use crate::docs::blocks;
use crate::soak::{loses_writes, passes};
use crate::support::{Launch, Scratch};

fn script(page: &str, language: &str) -> String {
    format!("set -e\n{}", blocks(page, language).concat())
}

fn administered_database() -> Database {
    let database = Mysql::shared(Flavor::Mariadb).database();
    database.sql(&format!("GRANT SUPER ON *.* TO {}", database.name()));
    database
}

fn object(name: &str) -> String {
    let server = S3::shared();
    server.url_via(server.port(), &format!("{}/{name}", testkit::unique("cli")))
}

#[test]
#[ignore = "needs MinIO"]
fn the_backup_guide_needs_nothing_but_a_bucket() {
    let (page, scratch) = ("docs/guides/backup.md", Scratch::new());
    let mut guide = scratch.shell(&script(page, "sh"));
    guide
        .envs(S3::shared().variables())
        .env("BUCKET", S3::BUCKET);
    assert_eq!(guide.exits(0).stdout, blocks(page, "text").concat());
}

#[test]
#[ignore = "needs MariaDB"]
fn the_table_guide_needs_nothing_but_mysql() {
    let (scratch, database) = (Scratch::new(), administered_database());
    let (name, port) = (database.name(), Mysql::shared(Flavor::Mariadb).port());
    let client = format!(
        "#!/bin/sh\nexec {} -h127.0.0.1 -P{port} -u{name} -p{} -D{name} \"$@\"",
        Flavor::Mariadb.client().display(),
        Mysql::PASSWORD
    );
    // Written by a child, since a file that this process had open for writing may be busy.
    scratch
        .shell("printf %s \"$CLIENT\" >mysql")
        .env("CLIENT", client)
        .exits(0);
    std::fs::set_permissions(scratch.path("mysql"), PermissionsExt::from_mode(0o755)).unwrap();
    let guide = format!(
        "PATH=$PWD:$PATH\n{}",
        script("docs/guides/fenced-table.md", "bash")
    );
    let ended = scratch
        .shell(&guide)
        .env("MYSQL_URL", database.url())
        .env("TMPDIR", scratch.path(""))
        .exits(0);
    assert_eq!(
        ended.says("no sequencer was presented").stdout,
        "refused\nfresh\n"
    );
    assert_eq!(scratch.shell("find . -name my.cnf").exits(0).stdout, "");
}

#[test]
#[ignore = "needs sqlite3"]
fn the_sqlite_page_prints_what_it_shows_and_guards_are_listed() {
    let (page, scratch) = ("docs/fences/sqlite.md", Scratch::new());
    let ended = scratch.shell(&script(page, "sh")).exits(0);
    assert_eq!(
        ended.says("FENCEPOST_SQLITE").stdout,
        blocks(page, "text").concat()
    );

    let guard = "fence guard sqlite:app.db certs --lock all";
    scratch
        .fencepost(&format!("{guard} --on select"))
        .exits(64)
        .says("insert, update and delete");
    scratch
        .fencepost(&format!("{guard} --on DELETE --on update --audit"))
        .exits(0)
        .says("only audited");
    let listed = serde_json::json!({"table": "certs", "lock": "all", "on": ["update", "delete"], "audit": true});
    assert_eq!(scratch.json("fence list sqlite:app.db --json"), [listed]);
    scratch.fencepost("fence list cert.pem").exits(64);
}

#[test]
fn a_file_is_read_only_by_its_holder() {
    let scratch = Scratch::new();
    let run = |script| scratch.run("--fence n count", script);
    run("fencepost read n").exits(66).says("--allow-missing");
    let old = run("fencepost write n -- echo 1 && printenv FENCEPOST_SEQUENCER").exits(0);
    assert_eq!(run("fencepost read n").exits(0).stdout, "1\n");
    let stale = scratch
        .fencepost("read n")
        .env("FENCEPOST_SEQUENCER", old.stdout)
        .exits(77);
    assert_eq!(stale.stdout, "");
}

#[test]
#[ignore = "needs MinIO"]
fn an_upload_takes_constant_memory_and_shows_progress_on_a_terminal() {
    let scratch = Scratch::new();
    // The limit is on all writable memory, and the content is twice that.
    let write = r#"ulimit -d 120000; { head -c 200M /dev/zero; sleep 1; head -c 40M /dev/zero; } | fencepost write "$TARGET""#;
    let line = r#"script -qec 'fencepost run --fence "$TARGET" big -- sh -c "$WRITE"' /dev/null &&
        fencepost run --fence "$TARGET" big -- fencepost read "$TARGET" | wc -c"#;
    let ended = scratch
        .shell(line)
        .env("TARGET", object("big"))
        .env("WRITE", write)
        .exits(0);
    ended
        .prints("uploading, 200 MiB")
        .prints(&(240 << 20).to_string());
}

fn holds_and_is_needed(scratch: &Scratch, target: &str) {
    scratch
        .fencepost(&format!("drill --fence {target}"))
        .exits(0)
        .prints("The fence held");
    passes(scratch, &format!("--fence {target}"), &[]);
    loses_writes(
        scratch,
        &format!("--fence {target} --lock-only"),
        "the lock alone did not",
    );
}

#[test]
#[ignore = "needs MinIO"]
fn the_s3_fence_holds_in_the_drill_and_the_soak_and_is_needed() {
    let target = object("any");
    holds_and_is_needed(&Scratch::new(), &target);
    let folder = target.split('/').nth(3).unwrap();
    assert_eq!(S3::shared().keys(folder), [""; 0]);
}

#[test]
#[ignore = "needs MariaDB"]
fn the_mysql_fence_holds_in_the_drill_and_the_soak_and_is_needed() {
    let database = administered_database();
    holds_and_is_needed(&Scratch::new(), &database.url());
    assert_eq!(
        database.sql("SHOW TABLES LIKE '%drill%'; SELECT * FROM fencepost_marks"),
        ""
    );
}

#[test]
fn the_sqlite_fence_holds_in_the_drill_and_the_soak_and_is_needed() {
    let scratch = Scratch::new();
    scratch.touch("app.db");
    holds_and_is_needed(&scratch, "sqlite:app.db");
}
