//! The Postgres fence, from the command line.

use testkit::Postgres;

use crate::docs::blocks;
use crate::support::{Launch, Scratch};

#[test]
#[ignore = "needs Postgres"]
fn the_guide_prints_what_it_shows() {
    let (page, database) = ("docs/guides/fenced-table.md", Postgres::shared().database());
    let scratch = Scratch::new();
    let mut guide = scratch.shell(&format!("set -e\n{}", blocks(page, "sh").concat()));
    let ended = guide.env("DATABASE_URL", database.url()).exits(0);
    assert_eq!(
        [ended.says("nothing needs fixing").stdout],
        *blocks(page, "text")
    );
}

#[test]
#[ignore = "needs Postgres"]
fn a_host_left_on_the_old_store_is_told_the_new_one() {
    let url = Postgres::shared().database().url();
    let (old, new) = (Scratch::new(), Scratch::new());
    old.fencepost(&format!("fence install {url}")).exits(0);
    old.run(&format!("--fence {url} used"), "true").exits(0);
    new.run("first-use", "true").exits(0);
    new.fencepost(&format!("fence reset {url}")).exits(0);

    let unused = format!("--fence {url} unused");
    let refusal = old.run(&unused, "true").exits(77);
    refusal.says(new.path("locks.db").to_str().unwrap());
    new.run(&unused, "true").exits(0);
}

#[test]
#[ignore = "needs Postgres"]
fn show_names_a_child_that_the_guard_misses() {
    let database = Postgres::shared().database();
    let owner = database.role();
    let (scratch, url) = (Scratch::new(), owner.url());
    let as_owner = |sql: &str| database.sql(&format!("SET ROLE {}; {sql}", owner.name()));
    let (name, role) = (database.name(), owner.name());
    database.sql(&format!("ALTER DATABASE {name} OWNER TO {role}"));
    as_owner("CREATE TABLE t (k int)");
    let guard = format!("fence guard {url} t --lock t");
    scratch.fencepost(&guard).exits(0);
    as_owner("CREATE TABLE late () INHERITS (t)");
    let show = scratch.fencepost(&format!("fence show {url}")).exits(0);
    show.says("does not fully cover public.late");
}
