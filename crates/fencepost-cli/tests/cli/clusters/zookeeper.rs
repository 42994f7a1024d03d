//! Three ZooKeeper servers. Workers know them all, and can still reach one that is cut off.

use testkit::zookeeper::Ensemble;
use testkit::{Proxy, wait_until};

use crate::clusters::{SOME_WRITES, soak_through};
use crate::soaking::Soak;

#[test]
#[ignore = "needs zookeeper"]
fn no_write_is_lost_while_zookeeper_loses_leaders_and_is_partitioned() {
    let ensemble = Ensemble::with_proxies("");
    let member = |place: usize| &ensemble.members()[place];
    let kill_leader = |soak: &Soak<'_>| {
        let leader = member(ensemble.leader()).process();
        leader.kill();
        soak.await_writes(SOME_WRITES);
        leader.restart();
        ensemble.until_whole();
    };
    let freeze_leader = |soak: &Soak<'_>| {
        let leader = member(ensemble.leader()).process();
        leader.freeze();
        soak.await_writes(SOME_WRITES);
        leader.thaw();
        ensemble.until_whole();
    };
    let isolate = |place: usize, meanwhile: &dyn Fn()| {
        ensemble.links_of(place).for_each(Proxy::black_hole);
        wait_until("it stops serving", || member(place).mode().is_none());
        meanwhile();
        ensemble.links_of(place).for_each(Proxy::heal);
        ensemble.until_whole();
    };
    // Elections bypass the proxies, and it may win each one. So no work is demanded meanwhile.
    let isolate_leader = |_: &Soak<'_>| isolate(ensemble.leader(), &|| {});
    let isolate_follower = |soak: &Soak<'_>| {
        isolate((ensemble.leader() + 1) % 3, &|| {
            soak.await_writes(SOME_WRITES)
        });
    };
    soak_through(
        ensemble.url(),
        &[
            ("leader killed", &kill_leader),
            ("leader cut off", &isolate_leader),
            ("leader frozen", &freeze_leader),
            ("follower cut off", &isolate_follower),
        ],
    );
}
