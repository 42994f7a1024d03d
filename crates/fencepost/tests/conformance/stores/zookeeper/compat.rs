//! Sharing locks with Curator and kazoo.

use std::process::{Command, Stdio};

use fencepost::ContenderState::{Holding, Waiting};
use fencepost::{Contender, ErrorKind};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};

use super::ZkSite;
use crate::support::*;

const PATH: &str = "/locks/weekly report";

/// Another tool's client. It answers each of `try`, `acquire` and `release` with a line.
struct Peer {
    child: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Peer {
    fn start(mut command: Command, program: &str, site: &ZkSite) -> Self {
        let here = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/conformance/stores/zookeeper"
        );
        command.arg(format!("{here}/{program}"));
        command.args([&(site.hosts() + &site.chroot), PATH]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = tokio::process::Command::from(command)
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap()).lines();
        Self { child, answers }
    }

    async fn tell(&mut self, order: &str) {
        let orders = self.child.stdin.as_mut().unwrap();
        orders
            .write_all(format!("{order}\n").as_bytes())
            .await
            .unwrap();
    }

    async fn answer(&mut self) -> String {
        let line = soon(self.answers.next_line()).await.unwrap();
        line.expect("the other tool ended; is it installed?")
    }

    async fn ask(&mut self, order: &str) -> String {
        self.tell(order).await;
        self.answer().await
    }
}

async fn excludes_both_ways(site: &ZkSite, start_peer: impl FnOnce(&ZkSite) -> Peer) {
    let store = open(site).await;
    let (mut peer, lock) = (start_peer(site), store.lock(PATH).ttl(LONG));

    let first = lock.acquire().await.unwrap();
    let first_token = first.token();
    assert_eq!(peer.ask("try").await, "busy");
    peer.tell("acquire").await;
    until_listed(&store, "/locks/", 2).await;
    first.release().await.unwrap();
    assert_eq!(peer.answer().await, "held");

    failure(lock.try_acquire().await, ErrorKind::Busy, "busy");
    let hand_over = async {
        until_listed(&store, "/loc", 2).await;
        let listed = store.list("/").await.unwrap();
        let describe = |one: &Contender| (one.state(), one.is_foreign(), one.token().is_some());
        let described = Vec::from_iter(listed.iter().map(describe));
        assert_eq!(described, [(Holding, true, false), (Waiting, false, true)]);
        assert_eq!(listed[0].lock(), PATH);
        assert_eq!(peer.ask("release").await, "released");
    };
    let (second, ()) = tokio::join!(soon(lock.acquire()), hand_over);
    let second = second.unwrap();
    assert!(second.token() > first_token);
    second.release().await.unwrap();

    // The other tool finds its folder as it left it.
    assert_eq!(peer.ask("acquire").await, "held");
    let revoked = store.revoke(PATH).await.unwrap();
    assert!(revoked.len() == 1 && revoked[0].is_foreign());
    assert!(lock.try_acquire().await.unwrap().is_held());
}

async fn refuses_modes_and_names_that_are_no_path(site: &ZkSite) {
    let store = open(site).await;
    let lock = || store.lock("a");
    for lock in [lock().shared(), lock().permits(2), lock().lock_delay(SHORT)] {
        failure(lock.acquire().await, ErrorKind::Unfit, "compat=");
    }
    for name in [
        "/",
        "a/",
        "a//b",
        "..",
        "a/./b",
        "🔒",
        "\u{f8ff}",
        "/fencepost/claims",
    ] {
        let words = "no valid ZooKeeper path";
        failure(
            store.lock(name).acquire().await,
            ErrorKind::InvalidInput,
            words,
        );
        failure(store.revoke(name).await, ErrorKind::InvalidInput, words);
    }
    let _guards = (
        hold(&store, "/a", LONG).await,
        hold(&store, "a/b", LONG).await,
    );
    failure(lock().try_acquire().await, ErrorKind::Busy, "busy");
}

macro_rules! shares_locks {
    ($site:expr) => {
        conforms!(
            $site,
            #[ignore = "needs zookeeper"]
            [basics, cancellation, holding, once, tokens, queue, faults]
        );

        #[tokio::test]
        #[ignore = "needs zookeeper"]
        async fn modes_and_names_that_are_no_path_are_refused() {
            refuses_modes_and_names_that_are_no_path(&$site).await;
        }
    };
}

mod curator {
    use super::*;

    fn site() -> ZkSite {
        ZkSite::new().with("?compat=curator")
    }

    shares_locks!(site());

    #[tokio::test]
    #[ignore = "needs zookeeper, libcurator-recipes-java and a JDK"]
    async fn it_and_the_real_mutex_exclude_each_other() {
        let java = testkit::zookeeper::java(&["curator-recipes"]);
        excludes_both_ways(&site(), |site| Peer::start(java, "CuratorPeer.java", site)).await;
    }
}

mod kazoo {
    use super::*;

    fn site() -> ZkSite {
        ZkSite::new().with("?compat=kazoo")
    }

    shares_locks!(site());

    #[tokio::test]
    #[ignore = "needs zookeeper and python3-kazoo"]
    async fn it_and_the_real_lock_exclude_each_other() {
        let python = Command::new("/usr/bin/python3");
        excludes_both_ways(&site(), |site| Peer::start(python, "kazoo_peer.py", site)).await;
    }
}
