//! Three etcd members. Workers know them all, and can still reach one that is cut off.

use testkit::etcd::Cluster;

use crate::clusters::{SOME_WRITES, soak_through};
use crate::soaking::Soak;

#[test]
#[ignore = "needs etcd"]
fn no_write_is_lost_while_etcd_loses_leaders_and_is_partitioned() {
    let cluster = Cluster::start();
    let kill_leader = |soak: &Soak<'_>| {
        let leader = cluster.member(cluster.leader_first()[0]);
        leader.server().kill();
        soak.await_writes(SOME_WRITES);
        leader.restart();
    };
    let freeze_leader = |soak: &Soak<'_>| {
        let leader = cluster.member(cluster.leader_first()[0]).server();
        leader.freeze();
        soak.await_writes(SOME_WRITES);
        leader.thaw();
        cluster.heal();
    };
    let isolate = |rank: usize, soak: &Soak<'_>| {
        cluster.isolate(cluster.leader_first()[rank]);
        soak.await_writes(SOME_WRITES);
        cluster.heal();
    };
    soak_through(
        cluster.url_via(&[0, 1, 2]),
        &[
            ("leader killed", &kill_leader),
            ("leader cut off", &|soak| isolate(0, soak)),
            ("leader frozen", &freeze_leader),
            ("follower cut off", &|soak| isolate(1, soak)),
        ],
    );
}
