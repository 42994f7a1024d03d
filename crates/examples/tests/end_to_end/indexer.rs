use std::fs;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use testkit::process::{Scratch, output};
use testkit::{Postgres, wait_until};

use crate::run::{Run, fencepost};

/// Longer than any test, so that no handover can be due to the lease.
const LONG_LEASE: u32 = 3600;

struct Service {
    store: String,
    folder: Scratch,
}

impl Service {
    /// Returns the leader and a standby too.
    fn start(lease_seconds: u32) -> (Self, Run, Run) {
        let service = Self {
            store: Postgres::shared().database().url(),
            folder: Scratch::new("indexer"),
        };
        fs::create_dir(service.folder.path().join("pages")).unwrap();
        let leader = service.replica("web1", lease_seconds);
        service.await_index("web1", &[]);
        let standby = service.replica("web2", lease_seconds);
        standby.after("the leader is \"web1\"");
        wait_until("the standby", || service.contenders().len() == 2);
        (service, leader, standby)
    }

    fn replica(&self, address: &str, lease_seconds: u32) -> Run {
        let path = |name| self.folder.path().join(name).display().to_string();
        let variables = [
            ("FENCEPOST_STORE", self.store.clone()),
            ("ADDRESS", address.to_owned()),
            ("PAGES", path("pages")),
            ("INDEX", path("index.json")),
            ("LEASE_SECONDS", lease_seconds.to_string()),
        ];
        Run::start(env!("CARGO_BIN_EXE_indexer"), &variables)
    }

    fn fencepost(&self, arguments: &[&str]) -> String {
        let mut command = Command::new(fencepost());
        output(command.args(arguments).args(["--store", &self.store]))
    }

    fn contenders(&self) -> Vec<Value> {
        serde_json::from_str(&self.fencepost(&["list", "--json"])).unwrap()
    }

    fn index(&self) -> Option<Value> {
        let content = fs::read(self.folder.path().join("index.json")).ok()?;
        Some(serde_json::from_slice(&content).unwrap())
    }

    #[track_caller]
    fn await_index(&self, by: &str, pages: &[&str]) {
        let wanted = Some(json!({ "by": by, "pages": pages }));
        wait_until("the index", || self.index() == wanted);
    }
}

#[test]
#[ignore = "needs Postgres"]
fn a_clean_stop_hands_over_without_waiting_for_the_lease() {
    let (service, leader, _standby) = Service::start(LONG_LEASE);
    let pid = service.contenders()[0]["pid"].as_i64().unwrap();
    kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::TERM).unwrap();
    leader.exits_with(0);
    service.folder.write("pages/a.html", "");
    service.await_index("web2", &["a.html"]);
}

#[test]
#[ignore = "needs Postgres"]
fn a_paused_leader_is_replaced_and_wakes_as_a_standby() {
    let (service, leader, _standby) = Service::start(10);
    leader.0.freeze();
    service.await_index("web2", &[]);
    leader.0.thaw();
    wait_until("the old leader to queue again", || {
        assert_eq!(service.index().unwrap()["by"], "web2");
        service.contenders().len() == 2
    });
    leader.after("standing by");
    leader.after("the leader is \"web2\"");
    assert_eq!(service.fencepost(&["leader", "indexer"]), "web2");
}

#[test]
#[ignore = "needs Postgres"]
fn the_fence_stops_a_leader_that_has_not_heard_of_its_loss() {
    let (service, leader, _standby) = Service::start(LONG_LEASE);
    service.fencepost(&["revoke", "indexer"]);
    assert!(leader.after("standing by").contains("is stale"));
    service.await_index("web2", &[]);
}
