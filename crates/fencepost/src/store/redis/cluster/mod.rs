//! Redis Cluster: sends each command to the primary that has its slot.
//!
//! To the rest of the store a cluster is one node, whose commands each concern one lock.

mod map;
mod migration;
mod slots;

use std::collections::HashMap;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rand::seq::SliceRandom;
use redis::{Value, cmd};
use tokio::time::{Instant, timeout};

use self::map::{Redirect, SlotMap, distinct};
use self::migration::Parts;
pub(super) use self::slots::tag;
use self::slots::{SLOTS, slot};
use super::connection::Callback;
use super::error::most_telling;
use super::node::Node;
use super::server::{Command, Server};
use crate::store::address::Endpoint;
use crate::store::{damaged, no_answer};
use crate::sync::locked;
use crate::{Error, ErrorKind, Result};

const MOST_REDIRECTS: usize = 5;

/// A node that is silent for this long fails its own commands, before the whole batch times out.
const LONGEST_SILENCE: Duration = Duration::from_secs(3);

/// How long one node is waited for before another is asked, and the pause between reads of the map.
const TICK: Duration = Duration::from_millis(250);

pub(super) struct Cluster {
    /// The first in the URL. The others are connected to in the same way.
    seed: Arc<Server>,
    view: Mutex<View>,
    reroutes: AtomicU64,
}

#[derive(Default)]
struct View {
    /// With the node that gave it.
    map: Option<(SlotMap, Endpoint)>,
    nodes: HashMap<Endpoint, Arc<Node>>,
    last_refresh: Option<Instant>,
}

impl Cluster {
    pub(super) fn new(seed: Arc<Server>) -> Arc<Self> {
        Arc::new(Self {
            seed,
            view: Mutex::default(),
            reroutes: AtomicU64::new(0),
        })
    }

    /// Commands keep their order only while this stays the same.
    pub(super) fn reroutes(&self) -> u64 {
        self.reroutes.load(Ordering::SeqCst)
    }

    pub(super) fn has_map(&self) -> bool {
        locked(&self.view).map.is_some()
    }

    /// Those that may have a connection.
    pub(super) fn nodes(&self) -> Vec<Arc<Node>> {
        locked(&self.view).nodes.values().cloned().collect()
    }

    /// As the cluster is now. It fails unless they have all slots, since a listing would miss keys.
    pub(super) async fn primaries(&self) -> Result<Vec<Arc<Node>>> {
        self.refresh().await?;
        let (unserved, primaries) = match &locked(&self.view).map {
            Some((map, _)) => (map.unserved_slots(), map.primaries()),
            None => (SLOTS, Vec::new()),
        };
        if unserved > 0 {
            let store = &self.seed.settings;
            let cause = format!("{store} is down: {unserved} of its {SLOTS} slots have no primary");
            return Err(Error::new(ErrorKind::Unreachable, cause).hint(super::error::CLUSTER_CHECK));
        }
        Ok(primaries.iter().map(|at| self.node(at)).collect())
    }

    /// The command is queued for its primary before this returns.
    pub(super) fn send(self: &Arc<Self>, command: Command, callback: Callback) {
        let node = self.node(&self.owner(&command));
        let (cluster, first) = (self.clone(), exchange(&node, command.clone()));
        tokio::spawn(async move {
            let answer = async { cluster.follow(&command, node, first.await?).await }.await;
            if (answer.as_ref()).is_err_and(|error| error.kind() == ErrorKind::Unreachable) {
                cluster.reroutes.fetch_add(1, Ordering::SeqCst);
                cluster.refresh_soon();
            }
            callback(answer.map_err(|error| cluster.named(error)));
        });
    }

    async fn follow(
        self: &Arc<Self>,
        command: &Command,
        mut node: Arc<Node>,
        mut answer: Value,
    ) -> Result<Value> {
        for _ in 0..MOST_REDIRECTS {
            let redirect = Redirect::of(&answer, &node.server.endpoint);
            let (Some(redirect), Command::Plain(plain)) = (redirect, command) else {
                return Ok(answer);
            };
            self.reroutes.fetch_add(1, Ordering::SeqCst);
            answer = match redirect {
                Redirect::Moved(slot, owner) => {
                    node = self.node(&owner);
                    if let Some((map, _)) = &mut locked(&self.view).map {
                        map.moved.insert(slot, owner);
                    }
                    self.refresh_soon();
                    exchange(&node, command.clone()).await?
                }
                Redirect::Ask(_) | Redirect::TryAgain => {
                    self.during_migration(&node, plain).await?
                }
            };
        }
        let cause = "its nodes disagree on which of them has the lock's slot";
        Err(Error::new(ErrorKind::Unreachable, cause).hint(super::error::CLUSTER_CHECK))
    }

    /// Any node hears a release, but only the lock's own counts its listeners.
    fn owner(&self, command: &Command) -> Endpoint {
        let slot = match command {
            Command::Plain(command) => Parts::of(command).keys.first().map(|key| slot(key)),
            Command::Subscribe(channel) => {
                let key = channel.strip_prefix(&self.seed.settings.layout.channel_prefix());
                key.map(|key| slot(key.as_bytes()))
            }
            _ => None,
        };
        match &locked(&self.view).map {
            Some((map, source)) => slot.and_then(|it| map.owner(it)).unwrap_or(source).clone(),
            None => self.seed.endpoint.clone(),
        }
    }

    fn node(&self, endpoint: &Endpoint) -> Arc<Node> {
        let mut view = locked(&self.view);
        let node = view.nodes.entry(endpoint.clone());
        let new = || Node::new(self.seed.at(endpoint.clone()));
        node.or_insert_with(new).clone()
    }

    fn refresh_soon(self: &Arc<Self>) {
        let mut view = locked(&self.view);
        if view.last_refresh.is_none_or(|at| at.elapsed() > TICK) {
            view.last_refresh = Some(Instant::now());
            let cluster = self.clone();
            tokio::spawn(async move { drop(cluster.refresh().await) });
        }
    }

    /// Takes the map of the first node that answers. The order is random, since a node that is cut
    /// off from the others gives an old map.
    pub(super) async fn refresh(&self) -> Result<()> {
        let members = locked(&self.view).map.as_ref().map(|it| it.0.members());
        let seeds = self.seed.settings.address.endpoints.clone();
        let mut unasked = distinct([members.unwrap_or_default(), seeds].concat());
        unasked.shuffle(&mut rand::rng());
        let (mut pending, mut errors) = (FuturesUnordered::new(), Vec::new());
        loop {
            pending.extend(unasked.pop().map(|endpoint| self.read_map(endpoint)));
            match timeout(TICK, pending.next()).await {
                Ok(Some(Ok((map, source)))) => {
                    self.adopt(map, source);
                    return Ok(());
                }
                Ok(Some(Err(error))) => errors.push(error),
                Ok(None) => return Err(self.named(most_telling(errors))),
                Err(_) => {}
            }
        }
    }

    async fn read_map(&self, source: Endpoint) -> Result<(SlotMap, Endpoint)> {
        let node = self.node(&source);
        let answer = exchange(&node, cmd("CLUSTER").arg("SLOTS").clone().into()).await?;
        let map = SlotMap::parse(&answer, &source);
        let map = map.ok_or_else(|| damaged(&node.server, "its map of slots cannot be read"))?;
        Ok((map, source))
    }

    fn adopt(&self, map: SlotMap, source: Endpoint) {
        let mut view = locked(&self.view);
        if view.map.as_ref().is_some_and(|(old, _)| *old != map) {
            self.reroutes.fetch_add(1, Ordering::SeqCst);
        }
        let primaries = map.primaries();
        view.nodes.retain(|at, _| primaries.contains(at));
        view.map = Some((map, source));
    }

    fn named(&self, error: Error) -> Error {
        let kind = error.kind();
        error.wrap(kind, &self.seed.settings)
    }
}

/// One request to one node. It is queued before this returns.
fn exchange(node: &Arc<Node>, command: Command) -> impl Future<Output = Result<Value>> + use<> {
    let (node, answer) = (node.clone(), node.ask::<Value, _>(command));
    async move {
        let mut answer = pin!(answer);
        loop {
            if let Ok(answer) = timeout(TICK, &mut answer).await {
                return answer;
            }
            if node.connection.is_silent_for(LONGEST_SILENCE) {
                node.connection.close_if_silent_for(LONGEST_SILENCE);
                return Err(no_answer(&node.server, LONGEST_SILENCE));
            }
        }
    }
}
