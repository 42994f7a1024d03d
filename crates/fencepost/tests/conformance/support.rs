//! What a store gives the suites, and what the suites share.

use std::sync::mpsc;
use std::time::Duration;

use fencepost::{Contender, ContenderState, Efficiency, Error, ErrorKind, Guard, Lock, Store};
use testkit::{Proxy, eventually};
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

/// Short enough to wait out, and long enough to keep on a loaded machine.
pub const SHORT: Duration = Duration::from_secs(2);

/// No renewal or expiry falls inside a test.
pub const LONG: Duration = Duration::from_secs(600);

/// A fresh, empty store for one test.
pub trait Site {
    fn url(&self) -> String;

    /// How many rows, keys or nodes the store has for entries, locks and leases.
    fn leftovers(&self) -> usize;

    /// Another tool's layout may take only some lock names.
    fn accepts(&self, _name: &str) -> bool {
        true
    }
}

/// A store that is reached over the network.
pub trait RemoteSite: Site {
    /// A new way to the same store, with a proxy in front of each of its servers.
    fn link(&self) -> Link;

    /// Bytes that the request for this step on this lock has, and no request just before it.
    fn marker(&self, step: Step, lock: &str) -> Vec<u8>;
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Add,
    Renew,
    Remove,
}

pub struct Link {
    pub url: String,
    pub proxies: Vec<Proxy>,
}

impl Link {
    pub async fn open(&self) -> Store {
        Store::open(&self.url).await.unwrap()
    }

    pub fn each(&self, fault: impl Fn(&Proxy)) {
        self.proxies.iter().for_each(fault);
    }

    /// Delivers the requests that were kept back, and waits until the servers have dealt with them.
    pub async fn deliver_held(&self) {
        assert!(self.faults_fired() > 0, "no request was kept back");
        futures_util::future::join_all(self.proxies.iter().map(Proxy::deliver_held)).await;
    }

    pub fn faults_fired(&self) -> usize {
        self.proxies.iter().map(Proxy::faults_fired).sum()
    }
}

pub async fn open(site: &impl Site) -> Store {
    Store::open(&site.url()).await.unwrap()
}

/// A lock that every store can grant.
pub fn plain(store: &Store, name: &str, ttl: Duration) -> Lock<Efficiency> {
    store.lock(name).ttl(ttl).for_efficiency()
}

pub async fn hold(store: &Store, name: &str, ttl: Duration) -> Guard<Efficiency> {
    soon(plain(store, name, ttl).acquire()).await.unwrap()
}

/// Fails a test that would otherwise hang.
pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(90), future)
        .await
        .expect("it never happened")
}

#[track_caller]
pub fn failure<T: std::fmt::Debug>(
    result: fencepost::Result<T>,
    kind: ErrorKind,
    words: &str,
) -> Error {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(
        error.to_string().contains(words),
        "{words:?} is not in: {error}"
    );
    error
}

pub async fn states(store: &Store, prefix: &str) -> Vec<ContenderState> {
    store
        .list(prefix)
        .await
        .unwrap()
        .iter()
        .map(Contender::state)
        .collect()
}

pub async fn until_listed(store: &Store, prefix: &str, count: usize) {
    let what = format!("{count} contenders are listed under {prefix:?}");
    eventually(&what, || async {
        states(store, prefix).await.len() == count
    })
    .await;
}

pub async fn until_clean(site: &impl Site) {
    eventually("the store is empty", || async { site.leftovers() == 0 }).await;
}

/// A client with a runtime of its own, which can be stopped like a paused process.
pub struct Client {
    pub store: Store,
    runtime: Handle,
    _stop: oneshot::Sender<()>,
}

/// The client runs again when this is dropped.
pub struct Pause(#[expect(dead_code, reason = "held for its drop")] mpsc::Sender<()>);

impl Client {
    pub async fn start(url: String) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let handle = runtime.handle().clone();
        let (stop, stopped) = oneshot::channel();
        std::thread::spawn(move || runtime.block_on(stopped));
        let store = handle.spawn(async move { Store::open(&url).await });
        Self {
            store: store.await.unwrap().unwrap(),
            runtime: handle,
            _stop: stop,
        }
    }

    pub fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.runtime.spawn(task)
    }

    pub async fn pause(&self) -> Pause {
        let (resume, resumed) = mpsc::channel();
        let (pausing, paused) = oneshot::channel();
        self.spawn(async move {
            pausing.send(()).unwrap();
            resumed.recv().unwrap_err();
        });
        paused.await.unwrap();
        Pause(resume)
    }
}
