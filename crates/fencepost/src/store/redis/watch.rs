//! Wake-ups. A release is published on the lock's channel, and wakes in each process only the
//! waiter that has been there longest. That one alone has a ticket in the lock's queue.
//!
//! Subscriptions share the connection that carries the commands, as RESP3 allows.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::node::Node;
use super::server::Command;
use crate::id::Id;
use crate::store::{Ahead, EntryKey, Watch};
use crate::sync::locked;

/// How often a waiter tries again when no wake-up can be expected.
pub(super) const POLL: Duration = Duration::from_millis(100);

/// This process's waiters.
#[derive(Default)]
pub(super) struct Waiters {
    /// By the name of their lock's channel.
    channels: Mutex<HashMap<String, Channel>>,
    has_left_a_queue: AtomicBool,
}

struct Channel {
    /// Tells it from an earlier one of the same name, whose subscriptions may be confirmed late.
    id: Id,
    /// Oldest first.
    waiters: VecDeque<(Id, Arc<Notify>)>,
    /// The number of the oldest waiter's ticket, if it may have one; 0 until a node has given it.
    ticket: Option<u64>,
    /// One for each node.
    subscriptions: Vec<Subscription>,
}

#[derive(Clone, Copy, PartialEq)]
enum Subscription {
    None,
    /// Not confirmed yet, or refused. It is not requested again on the same connection.
    Requested,
    Active,
}

impl Channel {
    fn is_first(&self, entry: Id) -> bool {
        self.waiters.front().is_some_and(|(id, _)| *id == entry)
    }

    fn wake_first(&self) {
        if let Some((_, notify)) = self.waiters.front() {
            notify.notify_one();
        }
    }

    /// One node of any majority has the holder's key, and will publish its release.
    fn hears_releases(&self) -> bool {
        let active = self.subscriptions.iter();
        let active = active.filter(|&&state| state == Subscription::Active);
        active.count() > self.subscriptions.len() / 2
    }
}

impl Waiters {
    pub(super) fn watch(
        self: &Arc<Self>,
        name: String,
        entry: &EntryKey,
        nodes: &[Arc<Node>],
    ) -> Box<dyn Watch> {
        let notify = Arc::new(Notify::new());
        let mut channels = locked(&self.channels);
        let channel = channels.entry(name.clone()).or_insert_with(|| Channel {
            id: entry.id,
            ticket: None,
            waiters: VecDeque::new(),
            subscriptions: vec![Subscription::None; nodes.len()],
        });
        channel.waiters.push_back((entry.id, notify.clone()));
        self.subscribe(&name, channel, nodes);
        Box::new(Waiter {
            all: self.clone(),
            nodes: nodes.to_vec(),
            channel: name,
            entry: entry.clone(),
            notify,
        })
    }

    /// The entry that has waited longest on this channel.
    pub(super) fn first(&self, channel: impl FnOnce() -> String) -> Option<Id> {
        let channels = locked(&self.channels);
        if channels.is_empty() {
            return None;
        }
        Some(channels.get(&channel())?.waiters.front()?.0)
    }

    /// The number to queue under, if this entry has waited longest.
    pub(super) fn ticket(&self, channel: &str, entry: Id) -> Option<u64> {
        let mut channels = locked(&self.channels);
        let channel = channels.get_mut(channel).filter(|it| it.is_first(entry))?;
        Some(*channel.ticket.get_or_insert(0))
    }

    pub(super) fn set_ticket(&self, channel: &str, entry: Id, number: Option<u64>) {
        let mut channels = locked(&self.channels);
        if let Some(channel) = channels.get_mut(channel).filter(|it| it.is_first(entry)) {
            channel.ticket = number;
        }
    }

    /// Whether a ticket has been given back since this was last asked.
    pub(super) fn has_left_a_queue(&self) -> bool {
        self.has_left_a_queue.swap(false, Ordering::SeqCst)
    }

    pub(super) fn released(&self, channel: &str) {
        if let Some(channel) = locked(&self.channels).get(channel) {
            channel.wake_first();
        }
    }

    /// Subscriptions end with their connection, and a release may have been missed.
    pub(super) fn disconnected(&self, node: usize) {
        for channel in locked(&self.channels).values_mut() {
            let was_hearing = channel.hears_releases();
            channel.subscriptions[node] = Subscription::None;
            if was_hearing && !channel.hears_releases() {
                channel.wake_first();
            }
        }
    }

    fn subscribe(self: &Arc<Self>, name: &str, channel: &mut Channel, nodes: &[Arc<Node>]) {
        for (at, node) in nodes.iter().enumerate() {
            if channel.subscriptions[at] != Subscription::None {
                continue;
            }
            channel.subscriptions[at] = Subscription::Requested;
            let (all, id, name) = (self.clone(), channel.id, name.to_owned());
            node.send(
                Command::Subscribe(name.clone()),
                Box::new(move |answer| {
                    if answer.is_ok() {
                        all.confirm(&name, id, at);
                    }
                }),
            );
        }
    }

    /// The first waiter tries once more, as the release may have come before the subscription.
    fn confirm(&self, name: &str, id: Id, node: usize) {
        let mut channels = locked(&self.channels);
        if let Some(channel) = channels.get_mut(name).filter(|channel| channel.id == id) {
            let was_hearing = channel.hears_releases();
            channel.subscriptions[node] = Subscription::Active;
            if !was_hearing && channel.hears_releases() {
                channel.wake_first();
            }
        }
    }
}

struct Waiter {
    all: Arc<Waiters>,
    nodes: Vec<Arc<Node>>,
    channel: String,
    entry: EntryKey,
    notify: Arc<Notify>,
}

impl Waiter {
    fn position(&self, channel: &Channel) -> Option<usize> {
        let mut waiters = channel.waiters.iter();
        waiters.position(|(_, notify)| Arc::ptr_eq(notify, &self.notify))
    }

    /// A ticket that stays behind costs the next waiter one turn, or runs out.
    fn leave_queue(&self) {
        if Handle::try_current().is_err() {
            return;
        }
        for node in &self.nodes {
            let command = node.server.settings.layout.leave_queue(&self.entry);
            node.send(command.into(), Box::new(drop));
        }
        self.all.has_left_a_queue.store(true, Ordering::SeqCst);
    }

    /// Also subscribes again on nodes whose connection has ended.
    fn must_poll(&self) -> bool {
        let mut channels = locked(&self.all.channels);
        channels.get_mut(&self.channel).is_some_and(|channel| {
            self.all.subscribe(&self.channel, channel, &self.nodes);
            !channel.hears_releases() && self.position(channel) == Some(0)
        })
    }
}

#[async_trait]
impl Watch for Waiter {
    async fn changed(&mut self, _: &[Ahead]) {
        if self.must_poll() {
            drop(timeout(POLL, self.notify.notified()).await);
        } else {
            self.notify.notified().await;
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let mut channels = locked(&self.all.channels);
        let Some(channel) = channels.get_mut(&self.channel) else {
            return;
        };
        let position = self.position(channel);
        position.and_then(|at| channel.waiters.remove(at));
        if position == Some(0) && channel.ticket.take().is_some() {
            self.leave_queue();
        }
        if channel.waiters.is_empty() {
            channels.remove(&self.channel);
            for node in &self.nodes {
                let unsubscribe = Command::Unsubscribe(self.channel.clone());
                node.each_connection(|to| to.send_if_connected(unsubscribe.clone()));
            }
        } else if position == Some(0) {
            channel.wake_first();
        }
    }
}
