//! Wake-ups: one gRPC stream, with a watch on each queue that this process waits in.
//!
//! A watch starts at the current revision, and its waiters read their position again once it is
//! established. So no stored revision can be invalidated by a compaction or a restore.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::cluster::Cluster;
use super::connection::Connection;
use super::layout::Layout;
use super::proto::{Range, WITHOUT_PUTS, WatchAnswer, WatchCancel, WatchCreate, WatchRequest};
use super::queue_cache::QueueCache;
use super::waiters::{QueueWaiters, Waiter};
use crate::name::Name;
use crate::store::{Scope, Watch};
use crate::sync::{OwnedTask, locked};

/// How often the watches that no one waits on are ended.
const SWEEP: Duration = Duration::from_secs(5);
const REOPEN: Duration = Duration::from_millis(250);

pub(super) struct Watches {
    listener: Arc<Listener>,
    task: Mutex<Option<OwnedTask>>,
}

struct Listener {
    cluster: Arc<Cluster>,
    layout: Layout,
    queues: Mutex<Queues>,
    added: Notify,
}

#[derive(Default)]
struct Queues {
    ids: HashMap<Name, i64>,
    by_id: BTreeMap<i64, (Name, Arc<Mutex<QueueWaiters>>)>,
    last_id: i64,
}

impl Watches {
    pub(super) fn new(cluster: Arc<Cluster>, layout: Layout) -> Self {
        let listener = Listener {
            cluster,
            layout,
            queues: Mutex::default(),
            added: Notify::new(),
        };
        Self {
            listener: Arc::new(listener),
            task: Mutex::default(),
        }
    }

    /// A watch on a queue that this process already listens to.
    pub(super) fn watch_if_running(&self, name: &Name) -> Option<Box<dyn Watch>> {
        Some(Waiter::on(locked(&self.listener.queues).waiters(name)?))
    }

    pub(super) fn watch(&self, name: &Name) -> Box<dyn Watch> {
        let waiters = self.listener.subscribe(name);
        let mut task = locked(&self.task);
        if !task.as_ref().is_some_and(OwnedTask::is_running) {
            *task = Some(OwnedTask::spawn(self.listener.clone().run()));
        }
        Waiter::on(waiters)
    }

    /// Runs `work` on a queue's cache. Only a watched queue has one.
    pub(super) fn with_cache<T>(
        &self,
        name: &Name,
        work: impl FnOnce(&mut QueueCache) -> T,
    ) -> Option<T> {
        let waiters = locked(&self.listener.queues).waiters(name)?;
        Some(work(&mut locked(&waiters).cache))
    }
}

impl Queues {
    fn waiters(&self, name: &Name) -> Option<Arc<Mutex<QueueWaiters>>> {
        Some(self.by_id.get(self.ids.get(name)?)?.1.clone())
    }
}

impl Listener {
    fn subscribe(&self, name: &Name) -> Arc<Mutex<QueueWaiters>> {
        let queues = &mut *locked(&self.queues);
        queues.waiters(name).unwrap_or_else(|| {
            let waiters = Arc::<Mutex<QueueWaiters>>::default();
            queues.last_id += 1;
            queues.ids.insert(name.clone(), queues.last_id);
            queues
                .by_id
                .insert(queues.last_id, (name.clone(), waiters.clone()));
            self.added.notify_one();
            waiters
        })
    }

    async fn run(self: Arc<Self>) {
        loop {
            self.sweep();
            while locked(&self.queues).ids.is_empty() {
                self.added.notified().await;
            }
            if let Ok(connection) = self.cluster.connection().await {
                // The waiters' polls find out when a connection has gone silent.
                tokio::select! {
                    biased;
                    () = connection.retired() => {}
                    _ = self.listen(&connection) => {}
                }
            }
            sleep(REOPEN).await;
        }
    }

    /// Returns when the stream or one of its watches fails.
    async fn listen(&self, connection: &Connection) -> Option<()> {
        if self.cluster.access.login.is_some() {
            // Renews an auth token that has expired.
            connection.call(Range::one(self.layout.meta())).await.ok()?;
        }
        let (requests, outgoing) = mpsc::unbounded_channel();
        // The server sends no headers until it has something to answer.
        let mut requested = self.create_after(0, &requests)?;
        let mut answers = connection
            .stream(UnboundedReceiverStream::new(outgoing))
            .await
            .ok()?;
        let mut next_sweep = Instant::now() + SWEEP;
        loop {
            tokio::select! {
                answer = answers.message() => self.dispatch(answer.ok()??)?,
                () = self.added.notified() => requested = self.create_after(requested, &requests)?,
                () = sleep_until(next_sweep) => {
                    next_sweep = Instant::now() + SWEEP;
                    for id in self.sweep() {
                        requests.send(WatchRequest { create: None, cancel: Some(WatchCancel { id }) }).ok()?;
                    }
                }
            }
        }
    }

    /// Asks for the watches with ids above `requested`, and returns the highest id.
    fn create_after(
        &self,
        requested: i64,
        requests: &mpsc::UnboundedSender<WatchRequest>,
    ) -> Option<i64> {
        let queues = locked(&self.queues);
        for (&id, (name, _)) in queues.by_id.range(requested + 1..) {
            let (key, end) = self.layout.queues(Scope::Lock(name));
            let create = Some(WatchCreate {
                key,
                end,
                filters: vec![WITHOUT_PUTS],
                id,
            });
            requests
                .send(WatchRequest {
                    create,
                    cancel: None,
                })
                .ok()?;
        }
        Some(queues.last_id)
    }

    /// `None` if the server has refused or ended a watch: its auth token expired, or it fell
    /// behind a compaction.
    fn dispatch(&self, answer: WatchAnswer) -> Option<()> {
        let queues = locked(&self.queues);
        let Some((name, waiters)) = queues.by_id.get(&answer.id) else {
            // A refusal carries no id; anything else is about a watch that was swept.
            return (!(answer.created && answer.canceled)).then_some(());
        };
        if answer.canceled {
            return None;
        }
        let mut waiters = locked(waiters);
        if answer.created {
            waiters.wake_all();
        }
        for event in &answer.events {
            if let Some(slot) = self.layout.slot_in(name, &event.pair.key) {
                waiters.deleted(slot, event.pair.modified);
            }
        }
        Some(())
    }

    /// Forgets the queues that no one waits in, and returns the ids of their watches.
    fn sweep(&self) -> Vec<i64> {
        let Queues { ids, by_id, .. } = &mut *locked(&self.queues);
        let mut idle = Vec::new();
        by_id.retain(|_, (name, waiters)| {
            let wanted = Arc::strong_count(waiters) > 1;
            if !wanted {
                idle.extend(ids.remove(name));
            }
            wanted
        });
        idle
    }
}
