//! `compat=etcdctl`, beside the real `etcdctl lock`.

use std::process::Stdio;
use std::time::Duration;

use fencepost::ContenderState::{Holding, Waiting};
use fencepost::ErrorKind;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::*;

conforms!(
    EtcdSite::beside_etcdctl(),
    #[ignore = "needs etcd"]
    [
        basics,
        cancellation,
        detached,
        holding,
        tokens,
        queue,
        once,
        faults,
        scale
    ]
);

/// `etcdctl lock`, which prints its key when it is granted and holds until it is interrupted.
pub(super) struct EtcdctlLock(Child);

impl EtcdctlLock {
    fn start(etcd: &Etcd, name: &str) -> Self {
        let mut command = Command::from(etcd.etcdctl());
        command
            .args(["lock", name])
            .stdout(Stdio::piped())
            .kill_on_drop(true);
        Self(command.spawn().unwrap())
    }

    pub(super) async fn holding(etcd: &Etcd, name: &str) -> Self {
        let mut lock = Self::start(etcd, name);
        soon(lock.granted()).await;
        lock
    }

    async fn granted(&mut self) {
        let mut lines = BufReader::new(self.0.stdout.as_mut().unwrap()).lines();
        lines.next_line().await.unwrap().unwrap();
    }

    async fn still_waits(&mut self) -> bool {
        timeout(Duration::from_secs(1), self.granted())
            .await
            .is_err()
    }

    /// The lock must be granted already. etcdctl sets its handler up before it asks.
    pub(super) async fn release(mut self) {
        use rustix::process::{Pid, Signal, kill_process};
        kill_process(
            Pid::from_raw(self.0.id().unwrap() as i32).unwrap(),
            Signal::INT,
        )
        .unwrap();
        self.0.wait().await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn fencepost_and_etcdctl_take_turns_in_one_queue() {
    let etcd = Etcd::start();
    let url = format!("etcd://127.0.0.1:{}?compat=etcdctl", etcd.port());
    let store = Store::open(&url).await.unwrap();
    let first = store.lock("job").acquire().await.unwrap();
    let mut second = EtcdctlLock::start(&etcd, "job");
    until_listed(&store, "", 2).await;
    assert!(second.still_waits().await);

    let first_token = first.token();
    first.release().await.unwrap();
    soon(second.granted()).await;
    failure(
        store.lock("job").try_acquire().await,
        ErrorKind::Busy,
        "busy",
    );
    let lock = store.lock("job");
    let third = tokio::spawn(async move { lock.acquire().await });
    until_listed(&store, "", 2).await;
    let listed = store.list("").await.unwrap();
    let seen = listed.iter().map(|one| {
        (
            one.lock(),
            one.state(),
            one.is_foreign(),
            one.token().is_some(),
        )
    });
    assert_eq!(
        Vec::from_iter(seen),
        [("job", Holding, true, false), ("job", Waiting, false, true)]
    );

    assert!(!third.is_finished());
    second.release().await;
    assert!(soon(third).await.unwrap().unwrap().token() > first_token);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn revoke_ends_a_foreign_grant() {
    let site = EtcdSite::beside_etcdctl();
    let store = open(&site).await;
    let _holder = EtcdctlLock::holding(site.etcd, &site.key("job")).await;
    let revoked = store.revoke("job").await.unwrap();
    assert!(revoked.len() == 1 && revoked[0].is_foreign());
    store
        .lock("job")
        .try_acquire()
        .await
        .unwrap()
        .release()
        .await
        .unwrap();
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn other_data_under_a_name_is_no_contender() {
    let site = EtcdSite::beside_etcdctl();
    let granted = site.etcd.ctl(&["lease", "grant", "600"]);
    let lease = granted.split(' ').nth(1).unwrap();
    site.etcd.ctl(&["put", &site.key("job/settings"), "x"]);
    site.etcd
        .ctl(&["put", &site.key("job/beef"), "x", "--lease", lease]);
    let store = open(&site).await;
    assert_eq!(states(&store, "").await, []);
    assert!(store.revoke("job").await.unwrap().is_empty());
    store
        .lock("job")
        .try_acquire()
        .await
        .unwrap()
        .release()
        .await
        .unwrap();
    assert_eq!(site.leftovers(), 2);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn names_nest_for_etcdctl_only() {
    let site = EtcdSite::beside_etcdctl();
    let store = open(&site).await;
    let _inner = EtcdctlLock::holding(site.etcd, &site.key("a/b")).await;
    store
        .lock("a")
        .try_acquire()
        .await
        .unwrap()
        .release()
        .await
        .unwrap();

    let inner = store.lock("x/y").acquire().await.unwrap();
    let mut outer = EtcdctlLock::start(site.etcd, &site.key("x"));
    until_listed(&store, "x", 2).await;
    assert!(outer.still_waits().await);
    inner.release().await.unwrap();
    soon(outer.granted()).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn what_etcdctl_cannot_honour_is_refused() {
    let store = open(&EtcdSite::beside_etcdctl()).await;
    let lock = || store.lock("a");
    for lock in [lock().shared(), lock().permits(2), lock().lock_delay(SHORT)] {
        failure(lock.try_acquire().await, ErrorKind::Unfit, "etcdctl");
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn dropping_the_option_keeps_the_issuer_and_tokens_rise() {
    let site = EtcdSite::beside_etcdctl();
    let before = open(&site).await.lock("a").acquire().await.unwrap();
    let site = EtcdSite {
        options: "",
        ..site
    };
    let after = open(&site).await.lock("a").try_acquire().await.unwrap();
    assert_eq!(after.sequencer().issuer(), before.sequencer().issuer());
    assert!(after.token() > before.token());
}
