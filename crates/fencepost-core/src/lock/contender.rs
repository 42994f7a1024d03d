//! Holders and waiters, as `list` shows them.

use std::time::Duration;

use super::queue::{Turn, turn};
use crate::backend::Listed;
use crate::{Mode, Token};

/// Where a [`Contender`] stands.
///
/// ```
/// # async fn example(store: fencepost::Store) -> fencepost::Result<()> {
/// let contenders = store.list("").await?;
/// let waiters = contenders.iter().filter(|one| one.state() == fencepost::ContenderState::Waiting);
/// println!("{} waiting", waiters.count());
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ContenderState {
    /// It is its turn.
    Holding,
    /// It is in the queue.
    Waiting,
    /// Its grant ended without a release, and its lock-delay keeps everyone out.
    Delaying,
}

/// One holder or waiter, from [`Store::list`](crate::Store::list).
///
/// ```
/// # async fn example(store: fencepost::Store) -> fencepost::Result<()> {
/// for one in store.list("cert:").await? {
///     println!("{}: {} on {}", one.lock(), one.mode(), one.host().unwrap_or("an unknown host"));
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Contender {
    pub(crate) listed: Listed,
    state: ContenderState,
}

impl Contender {
    /// The name of the lock.
    pub fn lock(&self) -> &str {
        self.listed.name.as_str()
    }

    /// Whether it holds or waits.
    pub fn state(&self) -> ContenderState {
        self.state
    }

    /// How it holds the lock, or wants to.
    pub fn mode(&self) -> Mode {
        self.listed.mode
    }

    /// The token that it has or will get, on stores that issue tokens.
    pub fn token(&self) -> Option<Token> {
        self.listed.token
    }

    /// The name that its host gave itself, where the store keeps that.
    pub fn host(&self) -> Option<&str> {
        self.listed.owner.as_ref().map(|owner| &*owner.host)
    }

    /// Its process id on that host.
    pub fn pid(&self) -> Option<u32> {
        self.listed.owner.as_ref().map(|owner| owner.pid)
    }

    /// What it tells others, from [`Lock::value`](crate::Lock::value).
    pub fn value(&self) -> Option<&str> {
        self.listed.value.as_deref()
    }

    /// The time since its grant, if it is [`ContenderState::Holding`]. For about the first tenth of
    /// a second of a grant, its wait still counts.
    pub fn held_for(&self) -> Option<Duration> {
        let age = self
            .age()
            .filter(|_| self.state == ContenderState::Holding)?;
        Some(age.saturating_sub(self.listed.waited))
    }

    /// How long it stays if its lease is not renewed, on stores that can tell.
    pub fn lease_left(&self) -> Option<Duration> {
        self.listed.lease_left
    }

    /// The time since it asked for the lock.
    pub fn age(&self) -> Option<Duration> {
        self.listed.age
    }

    /// What is left of its lock-delay, if it is [`ContenderState::Delaying`].
    pub fn delay_left(&self) -> Option<Duration> {
        self.listed.delay
    }

    /// Whether another tool made it, on a store that shares its keys with that tool.
    pub fn is_foreign(&self) -> bool {
        self.listed.foreign
    }
}

/// Sorts a store's listing by lock, and applies the queue rule to each.
pub(crate) fn contenders(mut listing: Vec<Listed>) -> Vec<Contender> {
    listing.sort_by(|a, b| (&a.name, a.delay.is_none()).cmp(&(&b.name, b.delay.is_none())));
    let states: Vec<ContenderState> = listing
        .chunk_by(|a, b| a.name == b.name)
        .flat_map(states)
        .collect();
    let pairs = listing.into_iter().zip(states);
    pairs
        .map(|(listed, state)| Contender { listed, state })
        .collect()
}

fn states(lock: &[Listed]) -> impl Iterator<Item = ContenderState> {
    let (delays, queue) = lock.split_at(lock.partition_point(|listed| listed.delay.is_some()));
    let holds = |&at: &usize| {
        let mode = queue[at].mode;
        // A contender that is compatible with the lost grant may already hold, so it is shown as holding.
        let beside = |lost: &Listed| turn(mode, [lost.mode]) == Turn::Holds;
        delays.iter().all(beside)
            && turn(mode, queue[..at].iter().rev().map(|ahead| ahead.mode)) == Turn::Holds
    };
    let holders = (0..queue.len()).take_while(holds).count();
    std::iter::repeat_n(ContenderState::Delaying, delays.len())
        .chain(std::iter::repeat_n(ContenderState::Holding, holders))
        .chain(std::iter::repeat_n(
            ContenderState::Waiting,
            queue.len() - holders,
        ))
}
