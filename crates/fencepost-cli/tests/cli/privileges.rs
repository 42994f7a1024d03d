//! The least privileges that the manual gives are enough.

use std::fs;

use testkit::Postgres;
use testkit::redis::Redis;

use crate::docs::{blocks, root};
use crate::support::{Launch, Scratch};

/// Waits, renews, revokes, lists and keeps a record.
fn does_daily_work(scratch: &Scratch) {
    let holder = scratch.holder("--for efficiency --ttl 8s a");
    scratch.run("--for efficiency -w 3 a", "true").exits(75);
    assert_eq!(scratch.contenders()[0]["pid"], holder.pid().as_raw_pid());
    scratch.fencepost("revoke a").exits(0);
    holder.exits(76);
    for command in [
        "once j --key k -- true",
        "job show j",
        "job clear j",
        "doctor --for efficiency",
    ] {
        scratch.fencepost(command).exits(0);
    }
}

#[test]
#[ignore = "needs Postgres"]
fn postgres_takes_one_grant_and_no_superuser() {
    let database = Postgres::shared().database();
    let (owner, app) = (database.role(), database.role());
    database.sql(&format!(
        "ALTER DATABASE {} OWNER TO {owner};
         CREATE TABLE certs (domain text); ALTER TABLE certs OWNER TO {owner};
         GRANT INSERT ON certs TO {}",
        database.name(),
        app.name(),
        owner = owner.name(),
    ));
    let (scratch, url) = (Scratch::on(app.url()), app.url());
    scratch.run("a", "true").exits(69).says("may create it");

    let mut set_up = scratch.shell(&format!(
        "set -e\n{}",
        blocks("docs/stores/postgres.md", "sh")[0]
    ));
    set_up
        .env("OWNER_URL", owner.url())
        .env("APP_ROLE", app.name())
        .exits(0);
    does_daily_work(&scratch);
    scratch.fencepost("advance --above 1000").exits(0);
    let insert = format!("psql {url} -c \"INSERT INTO certs VALUES ('a')\"");
    scratch
        .run(&format!("--fence {url} cert:a"), &insert)
        .exits(0);
    assert_eq!(database.sql("SELECT domain FROM certs"), "a");

    scratch.fencepost(&format!("fence reset {url}")).exits(69);
    scratch
        .fencepost(&format!("fence unguard {url} certs"))
        .exits(69);
    let writable = format!(
        "SELECT count(*) FROM pg_class WHERE relnamespace::regnamespace::text LIKE 'fencepost%'
         AND relkind = 'r' AND has_table_privilege('{}', oid, 'INSERT, UPDATE, DELETE, TRUNCATE')",
        app.name()
    );
    assert_eq!(database.sql(&writable), "0");
}

#[test]
#[ignore = "needs Redis"]
fn redis_takes_the_first_line_of_its_acl_and_the_second_is_optional() {
    let server = Redis::start();
    let scratch = Scratch::on(format!(
        "redis://app:PASSWORD@127.0.0.1:{}/1",
        server.port()
    ));
    let page = fs::read_to_string(root().join("docs/stores/redis.md")).unwrap();
    let lines = Vec::from_iter(page.lines().filter(|line| line.starts_with("ACL SETUSER")));
    assert_eq!(lines.len(), 2);
    for line in lines {
        assert_eq!(server.run(0, &Vec::from_iter(line.split(' '))).trim(), "OK");
        does_daily_work(&scratch);
    }
}
