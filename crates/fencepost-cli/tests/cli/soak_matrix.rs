//! A soak of each store that has tokens with each fence. The release check runs these.

use testkit::Postgres;
use testkit::etcd::Etcd;
use testkit::kubernetes::Kubernetes;
use testkit::mysql::{Flavor, Mysql};
use testkit::s3::S3;
use testkit::zookeeper::Zookeeper;

use crate::gate::harness::{Gate, MockServer};
use crate::soak::passes;
use crate::soaking::count;
use crate::support::Scratch;

/// Prints a row of the table in the manual.
fn with_every_fence(name: &str, store: impl Fn() -> Scratch) {
    let (mysql, postgres) = (
        Mysql::shared(Flavor::Mysql).database(),
        Postgres::shared().database(),
    );
    mysql.sql(&format!("GRANT SUPER ON *.* TO {}", mysql.name()));
    let (home, upstream) = (Scratch::new(), MockServer::new());
    let gate = Gate::start(&home, &upstream.url(), "");
    let targets = [
        ".",
        &S3::shared().url(),
        &postgres.url_via(Postgres::shared().port()),
        &mysql.url(),
        "sqlite:app.db",
        &gate.url,
    ];
    let cells = targets.map(|target| {
        let scratch = store();
        scratch.touch("app.db");
        let told = passes(&scratch, &format!("--fence {target}"), &[]);
        format!(
            "{}, {}",
            count(&told, "writes acknowledged"),
            count(&told, "stale writes refused")
        )
    });
    println!("| {name} | {} |", cells.join(" | "));
}

macro_rules! stores {
    ($($test:ident, $name:literal => $scratch:expr;)+) => {
        $(#[test]
        #[ignore = "slow"]
        fn $test() {
            with_every_fence($name, || $scratch);
        })+
    };
}

stores! {
    sqlite, "SQLite" => Scratch::new();
    postgres, "Postgres" => Scratch::on(Postgres::shared().database().url_via(Postgres::shared().port()));
    mysql, "MySQL" => Scratch::on(Mysql::shared(Flavor::Mysql).database().url());
    kubernetes, "Kubernetes" => Scratch::on(Kubernetes::shared().url(&Kubernetes::shared().namespace()));
    s3, "S3" => Scratch::on(S3::shared().url());
    etcd, "etcd" => Scratch::on(Etcd::shared().url());
    zookeeper, "ZooKeeper" => Scratch::on(Zookeeper::shared().url());
}
