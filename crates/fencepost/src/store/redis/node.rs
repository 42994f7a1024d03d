//! One server of a store, or a whole cluster: its connection, and the removals that must be repeated on it.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use redis::{FromRedisValue, Value};
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::cluster::Cluster;
use super::connection::{Callback, Connection};
use super::server::{Command, Server};
use crate::store::damaged;
use crate::sync::locked;
use crate::{Error, ErrorKind, Result};

const REPEAT_PAUSE: Duration = Duration::from_secs(1);

/// A SET on a dead connection can arrive after its removal, so one removal is not enough.
const REPEATS: u8 = 5;

/// Past this many, leftover keys expire by themselves.
const MOST_REPEATS: usize = 1000;

pub(super) struct Node {
    pub(super) server: Arc<Server>,
    pub(super) connection: Connection,
    /// Takes the place of `connection` if the store is a cluster. Its members have none.
    cluster: Option<Arc<Cluster>>,
    /// A task runs while there are any, and only that task removes them.
    repeats: Mutex<Vec<RepeatedRemoval>>,
}

struct RepeatedRemoval {
    removal: Command,
    tries_left: u8,
}

impl Node {
    pub(super) fn new(server: Server) -> Arc<Self> {
        Self::with(Arc::new(server), None)
    }

    /// For a server of the URL, which may lead to a cluster.
    pub(super) fn seed(server: Server) -> Arc<Self> {
        let server = Arc::new(server);
        Self::with(server.clone(), Some(Cluster::new(server)))
    }

    fn with(server: Arc<Server>, cluster: Option<Arc<Cluster>>) -> Arc<Self> {
        Arc::new(Self {
            connection: Connection::new(server.clone()),
            server,
            cluster,
            repeats: Mutex::default(),
        })
    }

    pub(super) fn cluster(&self) -> Option<&Arc<Cluster>> {
        let is_cluster = self.server.settings.layout.is_cluster();
        self.cluster.as_ref().filter(|_| is_cluster)
    }

    pub(super) fn each_connection(&self, act: impl Fn(&Connection)) {
        act(&self.connection);
        for member in self.cluster().map(|it| it.nodes()).unwrap_or_default() {
            act(&member.connection);
        }
    }

    /// How often commands may have lost their order, as when a connection ends.
    pub(super) fn disconnects(&self) -> u64 {
        match self.cluster() {
            Some(cluster) => cluster.reroutes(),
            None => self.connection.disconnects(),
        }
    }

    pub(super) fn send(&self, command: Command, callback: Callback) {
        match self.cluster() {
            Some(cluster) => cluster.send(command, callback),
            None => self.connection.send(command, callback),
        }
    }

    /// The command is sent even if the future is never polled.
    pub(super) fn ask<T: FromRedisValue, C: Into<Command>>(
        &self,
        command: C,
    ) -> impl Future<Output = Result<T>> + use<T, C> {
        self.ask_then(command.into(), || ())
    }

    /// Like [`ask`](Self::ask), for a command that removes a key. If a connection has ended since
    /// the key was first sent, when [`disconnects`](Self::disconnects) was `before`, it is repeated later.
    pub(super) fn remove<T: FromRedisValue>(
        self: &Arc<Self>,
        removal: Command,
        before: u64,
    ) -> impl Future<Output = Result<T>> + use<T> {
        let node = Arc::downgrade(self);
        self.ask_then(removal.clone(), move || {
            if let Some(node) = node.upgrade().filter(|node| node.disconnects() != before) {
                node.repeat_later(removal);
            }
        })
    }

    fn ask_then<T: FromRedisValue, F: FnOnce() + Send + 'static>(
        &self,
        command: Command,
        afterwards: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        let (sender, answer) = oneshot::channel();
        let callback = Box::new(move |answer| {
            afterwards();
            drop(sender.send(answer));
        });
        self.send(command, callback);
        let server = self.server.clone();
        async move {
            let value = answer.await.map_err(|_| {
                let cause = format!("the connection to {server} ended with its runtime");
                Error::new(ErrorKind::Unreachable, cause)
            })??;
            T::from_redis_value(value).map_err(|_| damaged(server, "an answer cannot be read"))
        }
    }

    fn repeat_later(self: Arc<Self>, removal: Command) {
        let mut repeats = locked(&self.repeats);
        if repeats.is_empty() {
            tokio::spawn(repeat_removals(Arc::downgrade(&self)));
        }
        if repeats.len() < MOST_REPEATS {
            repeats.push(RepeatedRemoval {
                removal,
                tries_left: REPEATS,
            });
        }
    }
}

async fn repeat_removals(node: Weak<Node>) {
    loop {
        sleep(REPEAT_PAUSE).await;
        let Some(node) = node.upgrade() else { return };
        let removals: Vec<_> = locked(&node.repeats)
            .iter()
            .map(|repeat| node.ask::<Value, _>(repeat.removal.clone()))
            .collect();
        let answers = join_all(removals).await;
        let mut repeats = locked(&node.repeats);
        for (repeat, answer) in repeats.iter_mut().zip(answers) {
            if !answer.is_err_and(|error| error.kind() == ErrorKind::Unreachable) {
                repeat.tries_left -= 1;
            }
        }
        repeats.retain(|repeat| repeat.tries_left > 0);
        if repeats.is_empty() {
            return;
        }
    }
}
