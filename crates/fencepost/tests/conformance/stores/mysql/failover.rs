//! A primary and its replica.

use fencepost::{ErrorKind, Store};
use testkit::mysql::{Flavor, Mysql};
use testkit::{Proxy, eventually};

use crate::stores::documents::refused;
use crate::support::*;

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_replica_grants_nothing_and_a_failover_is_followed() {
    let primary = Mysql::start(Flavor::Mariadb, &[]);
    let replica = Mysql::start(Flavor::Mariadb, &["--read-only"]);
    replica.sql(&format!(
        "CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {}, MASTER_USER = 'root';
         START SLAVE",
        primary.port()
    ));
    let database = primary.database();
    let name = database.name();
    // The server itself lets such a user write to a replica.
    primary.sql(&format!("GRANT ALL ON *.* TO {name}"));
    let caught_up = async || {
        let position = primary.sql("SELECT @@gtid_binlog_pos");
        let has_it = || async { replica.sql("SELECT @@gtid_slave_pos") == position };
        eventually("the replica has caught up", has_it).await;
    };
    let silent = Proxy::to(primary.port());
    silent.black_hole();
    let hosts =
        [silent.port(), replica.port(), primary.port()].map(|port| format!("127.0.0.1:{port}"));
    let store = Store::open(&database.url_at(&hosts.join(","), ""))
        .await
        .unwrap();
    let (lock, idle) = (store.lock("a").ttl(LONG), store.lock("idle").ttl(LONG));
    let first = lock.acquire().await.unwrap();
    idle.acquire().await.unwrap().release().await.unwrap();
    caught_up().await;

    // With no primary, neither a new connection nor an old one grants or writes.
    primary.sql("SET GLOBAL read_only = ON");
    let checksum = || database.sql("CHECKSUM TABLE fencepost_documents");
    caught_up().await;
    let (before, only_replica) = (checksum(), database.url_via(replica.port()));
    let (on_old, ()) = tokio::join!(
        idle.try_acquire(),
        refused(&only_replica, ErrorKind::Unreachable, "read-only")
    );
    assert_eq!(on_old.unwrap_err().kind(), ErrorKind::Unreachable);
    assert_eq!(checksum(), before);

    primary.server().kill();
    replica.sql("STOP SLAVE; SET GLOBAL read_only = OFF");
    assert!(store.is_held(first.sequencer()).await.unwrap());
    failure(lock.try_acquire().await, ErrorKind::Busy, "busy");
    let token = first.token();
    first.release().await.unwrap();
    assert!(lock.try_acquire().await.unwrap().token() > token);
}
