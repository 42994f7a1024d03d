//! Describes a lock before it is acquired.

use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use super::acquire::{Grant, Options, acquire};
use super::entry::Entry;
use crate::name::Name;
use crate::types::mode::MAX_PERMITS;
use crate::{
    Correctness, Efficiency, Error, ErrorKind, Guard, Mode, Purpose, Result, Store, telemetry,
};

pub(super) const DEFAULT_TTL: Duration = Duration::from_secs(30);
const TTLS: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(24 * 3600);
const MAX_LOCK_DELAY: Duration = Duration::from_secs(60);
const HOLD_LIMITS: RangeInclusive<Duration> =
    Duration::from_millis(1)..=Duration::from_secs(365 * 24 * 3600);
const MAX_VALUE_BYTES: usize = 1024;

/// A lock that can be acquired, any number of times. Made by [`Store::lock`].
///
/// It is not re-entrant: two tasks in one process exclude each other like two hosts, and a task
/// that asks for a lock that it holds waits for itself.
///
/// ```
/// # async fn example(store: fencepost::Store) -> fencepost::Result<()> {
/// let lock = store.lock("catalog").shared().ttl(std::time::Duration::from_secs(10));
/// let (first, second) = (lock.acquire().await?, lock.acquire().await?);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing is held until the lock is acquired"]
pub struct Lock<P: Purpose = Correctness> {
    pub(super) store: Store,
    pub(super) name: Result<Name>,
    pub(super) mode: Mode,
    pub(super) ttl: Duration,
    lock_delay: Duration,
    pub(super) max_hold: Option<Duration>,
    value: Option<Arc<str>>,
    purpose: PhantomData<P>,
}

impl Lock {
    pub(crate) fn new(store: Store, name: &str) -> Self {
        Self {
            store,
            name: Name::new(name),
            mode: Mode::Exclusive,
            ttl: DEFAULT_TTL,
            lock_delay: Duration::ZERO,
            max_hold: None,
            value: None,
            purpose: PhantomData,
        }
    }

    /// Says that the lock only saves work. Its guard has no token, and any store will do.
    pub fn for_efficiency(self) -> Lock<Efficiency> {
        Lock {
            store: self.store,
            name: self.name,
            mode: self.mode,
            ttl: self.ttl,
            lock_delay: self.lock_delay,
            max_hold: self.max_hold,
            value: self.value,
            purpose: PhantomData,
        }
    }
}

impl<P: Purpose> Lock<P> {
    /// Sets the lease: how long a holder that has died or fallen silent keeps the lock.
    ///
    /// From 100 ms to 24 h; 30 s by default. It does not limit the work, since the lease is
    /// renewed in the background. A server may change it: see [`Guard::ttl`].
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = ttl;
        self
    }

    /// Holds the lock beside other shared holders. One that comes after a waiting exclusive
    /// contender waits behind it.
    pub fn shared(mut self) -> Self {
        self.mode = Mode::Shared;
        self
    }

    /// Holds one of `count` permits, from 1 to 1,000. All contenders must give the same count.
    pub fn permits(mut self, count: u32) -> Self {
        self.mode = Mode::Permits(count);
        self
    }

    /// Keeps everyone out for this long, at most 60 s, if the grant ends without a release.
    ///
    /// It gives a lost holder's requests time to drain from a resource that has no fence. It is
    /// no guarantee: a holder can be paused for longer.
    pub fn lock_delay(mut self, delay: Duration) -> Self {
        self.lock_delay = delay;
        self
    }

    /// Ends the grant after this long, so that a holder that hangs does not keep the lock for ever.
    ///
    /// The guard then reports [`ErrorKind::Lost`], and the lock passes on, after its lock-delay if it
    /// has one. Work that is not run by [`Guard::while_held`] goes on, and only a fence stops it.
    pub fn max_hold(mut self, limit: Duration) -> Self {
        self.max_hold = Some(limit);
        self
    }

    /// Sets what this contender tells others, such as its address. [`Store::list`] shows it.
    ///
    /// It is up to 1,024 bytes with no control characters. Anyone who can read the store sees it.
    pub fn value(mut self, value: &str) -> Self {
        self.value = (!value.is_empty()).then(|| value.into());
        self
    }

    /// Waits for the lock, for as long as it takes. On stores with a queue, which is all but
    /// Redis and Redlock, it is first come, first served.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// # let url = format!("sqlite:{}/locks.db", folder.path().display());
    /// let store = fencepost::Store::open(&url).await?;
    /// let first = store.lock("cert").acquire().await?;
    /// let earlier = first.token();
    /// first.release().await?;
    /// assert!(store.lock("cert").acquire().await?.token() > earlier);
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the future gives up the place in the queue, or the grant if it had just come.
    pub async fn acquire(&self) -> Result<Guard<P>> {
        self.acquire_waiting(None).await
    }

    /// Takes the lock if it is free, and fails with [`ErrorKind::Busy`] if not.
    ///
    /// ```
    /// # async fn example(lock: fencepost::Lock) -> fencepost::Result<()> {
    /// let guard = lock.try_acquire().await?;
    /// assert_eq!(lock.try_acquire().await.unwrap_err().kind(), fencepost::ErrorKind::Busy);
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// As for [`acquire`](Lock::acquire).
    pub async fn try_acquire(&self) -> Result<Guard<P>> {
        self.acquire_within(Duration::ZERO).await
    }

    /// Waits for the lock, and fails with [`ErrorKind::Busy`] after `limit`.
    ///
    /// A free lock is granted however short the limit. `Busy` means that nothing is held and
    /// that the queue has been left, so a slow store can make this return later than `limit`.
    ///
    /// ```
    /// # async fn example(lock: fencepost::Lock) -> fencepost::Result<()> {
    /// let guard = lock.acquire_within(std::time::Duration::from_secs(5)).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// As for [`acquire`](Lock::acquire).
    pub async fn acquire_within(&self, limit: Duration) -> Result<Guard<P>> {
        self.acquire_waiting(Some(limit)).await
    }

    pub(crate) async fn acquire_waiting(&self, wait: Option<Duration>) -> Result<Guard<P>> {
        let mut guard = self.acquire_without_limit(wait).await?;
        self.start_limit(&mut guard.entry);
        Ok(guard)
    }

    pub(super) async fn acquire_without_limit(&self, wait: Option<Duration>) -> Result<Guard<P>> {
        let grant = self.grant(wait).await?;
        let proof =
            P::proof(grant.sequencer).ok_or_else(|| self.store.no_tokens("it sent none"))?;
        Ok(Guard::new(grant.entry, proof))
    }

    pub(super) fn start_limit(&self, entry: &mut Entry) {
        if let Some(limit) = self.max_hold {
            entry.end_after(limit);
        }
    }

    pub(super) async fn grant(&self, wait: Option<Duration>) -> Result<Grant> {
        let options = Options {
            name: self.checked_name()?,
            mode: self.mode,
            ttl: self.ttl,
            lock_delay: self.lock_delay,
            value: self.value.clone(),
            wait,
        };
        let mut wait = telemetry::Wait::begin();
        let grant = acquire(self.store.shared(), &options).await;
        let grant = grant.inspect_err(|error| wait.failed(error))?;
        let token = grant.sequencer.as_ref().map(|sequencer| sequencer.token);
        let hold = wait.granted(
            &options.name,
            options.mode,
            token.filter(|_| P::NEEDS_TOKEN),
        );
        grant.entry.membership().granted(hold);
        Ok(grant)
    }

    /// Whether the two differ in nothing but, perhaps, their names.
    pub(super) fn asks_the_same_as(&self, other: &Self) -> bool {
        let settings = |lock: &Self| (lock.mode, lock.ttl, lock.lock_delay, lock.max_hold);
        std::ptr::eq(self.store.shared(), other.store.shared())
            && (settings(self), &self.value) == (settings(other), &other.value)
    }

    /// The name, once all that was asked for is known to be valid on this store.
    pub(super) fn checked_name(&self) -> Result<Name> {
        let name = self.name.clone()?;
        self.check_limits()?;
        self.check_store()?;
        Ok(name)
    }

    fn check_limits(&self) -> Result<()> {
        let Self {
            ttl, lock_delay, ..
        } = self;
        let value = self.value.as_deref().unwrap_or_default();
        if value.chars().any(char::is_control) {
            return Err(Error::invalid("the value has a control character")
                .hint("it is shown to others as one line of text"));
        }
        let max_hold = self.max_hold.unwrap_or(*HOLD_LIMITS.end());
        let (what, limit) = match self.mode {
            _ if value.len() > MAX_VALUE_BYTES => {
                (format!("a value of {} bytes", value.len()), "at most 1024")
            }
            _ if !HOLD_LIMITS.contains(&max_hold) => (
                format!("a limit on holding of {max_hold:?}"),
                "from 1ms to 365d",
            ),
            _ if !TTLS.contains(ttl) => (format!("a lease of {ttl:?}"), "from 100ms to 24h"),
            _ if *lock_delay > MAX_LOCK_DELAY => {
                (format!("a lock-delay of {lock_delay:?}"), "at most 60s")
            }
            Mode::Permits(count) if !(1..=MAX_PERMITS).contains(&count) => {
                (format!("a count of {count} permits"), "from 1 to 1000")
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(format_args!("{what} is out of range"))
            .hint(format_args!("it can be {limit}")))
    }

    fn check_store(&self) -> Result<()> {
        let backend = &self.store.shared().dispatcher.backend;
        let asked = match self.mode {
            Mode::Shared => Some("shared locks"),
            Mode::Permits(_) => Some("permits"),
            Mode::Exclusive => (!self.lock_delay.is_zero()).then_some("lock-delay"),
        };
        if let (Some(asked), Err(reason)) = (asked, backend.capabilities().modes) {
            let cause = format!("{backend} cannot do {asked}: {reason}");
            return Err(Error::new(ErrorKind::Unfit, cause).hint(
                "ask for a plain exclusive lock, or use a store with Fencepost's own queue",
            ));
        }
        if P::NEEDS_TOKEN {
            let hint =
                "if the lock only saves work, say so: `--for efficiency`, or `for_efficiency()`";
            let has_tokens = self.store.require_tokens();
            has_tokens.map_err(|error| error.hint(hint))?;
        }
        Ok(())
    }
}
