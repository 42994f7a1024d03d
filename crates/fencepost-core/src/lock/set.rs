//! Several locks, held all or none.

use std::time::Duration;

use futures_util::future::{join_all, select_all};
use tokio::time::Instant;

use super::guard::while_held;
use crate::name::Name;
use crate::{Correctness, Error, ErrorKind, Guard, Lock, Purpose, Result};

const MOST_LOCKS: usize = 1000;

/// Locks that are acquired together, from [`Lock::and`] or collected from an iterator.
///
/// They are taken one by one in the order of their names, so sets cannot deadlock with each other
/// however they were put together. Each lock keeps its own mode and lease. A set has 1 to 1,000
/// locks, and a lock that is named twice counts once.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let store = fencepost::Store::open(&format!("sqlite:{}/l.db", folder.path().display())).await?;
/// let both = store.lock("account:7").and(store.lock("account:3")).acquire().await?;
/// for guard in both.guards() {
///     println!("{} has token {}", guard.lock(), guard.token());
/// }
/// both.release().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing is held until the locks are acquired"]
pub struct LockSet<P: Purpose = Correctness>(Vec<Lock<P>>);

impl<P: Purpose> Lock<P> {
    /// Describes this lock and `other`, to be held all or none.
    pub fn and(self, other: Self) -> LockSet<P> {
        LockSet(vec![self, other])
    }
}

impl<P: Purpose> FromIterator<Lock<P>> for LockSet<P> {
    fn from_iter<I: IntoIterator<Item = Lock<P>>>(locks: I) -> Self {
        Self(Vec::from_iter(locks))
    }
}

impl<P: Purpose> LockSet<P> {
    /// Adds one more lock.
    pub fn and(mut self, other: Lock<P>) -> Self {
        self.0.push(other);
        self
    }

    /// Waits for all the locks, for as long as it takes. Those that come first by name are held
    /// meanwhile; if one of them is lost, it starts again.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future releases what it had taken.
    pub async fn acquire(&self) -> Result<GuardSet<P>> {
        self.acquire_waiting(None).await
    }

    /// Takes the locks if all are free. Otherwise it fails with [`ErrorKind::Busy`], holding none.
    ///
    /// # Cancel safety
    ///
    /// As for [`acquire`](Self::acquire).
    pub async fn try_acquire(&self) -> Result<GuardSet<P>> {
        self.acquire_within(Duration::ZERO).await
    }

    /// Waits for all the locks. After `limit` it fails with [`ErrorKind::Busy`], holding none.
    ///
    /// # Cancel safety
    ///
    /// As for [`acquire`](Self::acquire).
    pub async fn acquire_within(&self, limit: Duration) -> Result<GuardSet<P>> {
        self.acquire_waiting(Some(limit)).await
    }

    async fn acquire_waiting(&self, wait: Option<Duration>) -> Result<GuardSet<P>> {
        let (locks, began) = (self.in_order()?, Instant::now());
        let left = || wait.map(|wait| wait.saturating_sub(began.elapsed()));
        let mut held = GuardSet(Vec::with_capacity(locks.len()));
        while let Some((name, lock)) = locks.get(held.0.len()) {
            let acquired = tokio::select! {
                biased;
                acquired = lock.acquire_without_limit(left()) => acquired,
                // `check` below finds it.
                loss = held.lost() => Err(loss),
            };
            let failure = match acquired {
                Ok(guard) => {
                    held.0.push(guard);
                    None
                }
                Err(error) => Some(error),
            };
            let error = match (held.check(), failure) {
                (Ok(()), None) => continue,
                (Ok(()), Some(error)) if error.kind() == ErrorKind::Busy => {
                    return Err(held.give_up(super::acquire::busy(name, wait)).await);
                }
                (Ok(()), Some(error)) => error,
                // To take the lost one again while later ones are held could deadlock.
                (Err(loss), _)
                    if loss.kind() == ErrorKind::Lost && left() != Some(Duration::ZERO) =>
                {
                    held.0.clear();
                    continue;
                }
                (Err(loss), _) => loss,
            };
            return Err(error);
        }
        // A limit counts from when all are held, or a long wait would use it up.
        for (guard, (_, lock)) in held.0.iter_mut().zip(&locks) {
            lock.start_limit(&mut guard.entry);
        }
        Ok(held)
    }

    /// Checks every lock before any is taken.
    fn in_order(&self) -> Result<Vec<(Name, &Lock<P>)>> {
        let named = self.0.iter().map(|lock| Ok((lock.checked_name()?, lock)));
        let mut locks = named.collect::<Result<Vec<_>>>()?;
        locks.sort_by(|a, b| a.0.cmp(&b.0));
        locks.dedup_by(|a, b| a.0 == b.0 && a.1.asks_the_same_as(b.1));
        if let Some(twice) = locks.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            let cause = format!(
                "lock {} is named twice, with different settings",
                twice[0].0
            );
            return Err(Error::invalid(cause).hint("name it once, or it would wait for itself"));
        }
        if !(1..=MOST_LOCKS).contains(&locks.len()) {
            let cause = format!("a set of {} locks is out of range", locks.len());
            return Err(
                Error::invalid(cause).hint(format_args!("it can be from 1 to {MOST_LOCKS}"))
            );
        }
        Ok(locks)
    }
}

/// The grants of a [`LockSet`]. To lose one is to lose the set. Dropping it releases them all.
#[derive(Debug)]
#[must_use = "the locks are released when the guard is dropped"]
pub struct GuardSet<P: Purpose = Correctness>(Vec<Guard<P>>);

impl<P: Purpose> GuardSet<P> {
    /// One guard for each lock, in the order of their names.
    pub fn guards(&self) -> &[Guard<P>] {
        &self.0
    }

    /// The guard of the lock with this name.
    pub fn get(&self, lock: &str) -> Option<&Guard<P>> {
        self.0.iter().find(|guard| guard.lock() == lock)
    }

    /// The shortest [`Guard::remaining`].
    pub fn remaining(&self) -> Duration {
        let each = self.0.iter().map(Guard::remaining);
        each.min().unwrap_or_default()
    }

    /// Whether all the locks are held, as far as this process knows.
    pub fn is_held(&self) -> bool {
        self.0.iter().all(Guard::is_held)
    }

    /// Waits until any of the locks is lost. See [`Guard::lost`].
    ///
    /// # Cancel safety
    ///
    /// It only waits, and can be called again.
    pub async fn lost(&self) -> Error {
        if self.0.is_empty() {
            return std::future::pending().await;
        }
        let each = self.0.iter().map(|guard| Box::pin(guard.lost()));
        select_all(each).await.0
    }

    /// Runs `work` until it ends or any of the locks is lost. See [`Guard::while_held`].
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops `work`. The locks stay held.
    pub async fn while_held<T>(&self, work: impl IntoFuture<Output = T>) -> Result<T> {
        while_held(|| self.check(), self.lost(), work).await
    }

    /// Releases all the locks, also if some fail. A loss is reported before any other failure. See
    /// [`Guard::release`].
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the releases go on in the background.
    pub async fn release(self) -> Result<()> {
        worst(join_all(self.0.into_iter().map(Guard::release)).await)
    }

    /// Like [`release`](Self::release), but each lock's lock-delay follows. See [`Guard::abandon`].
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, it goes on in the background.
    pub async fn abandon(self) -> Result<()> {
        worst(join_all(self.0.into_iter().map(Guard::abandon)).await)
    }

    fn check(&self) -> Result<()> {
        self.0.iter().try_for_each(Guard::check)
    }

    /// "Busy" promises that nothing is held, so it is returned only once the store agrees.
    async fn give_up(self, busy: Error) -> Error {
        let outcomes = join_all(self.0.into_iter().map(|guard| guard.entry.withdraw())).await;
        outcomes.into_iter().find_map(Result::err).unwrap_or(busy)
    }
}

fn worst(outcomes: Vec<Result<()>>) -> Result<()> {
    let errors = outcomes.into_iter().filter_map(Result::err);
    let worst = errors.min_by_key(|error| error.kind() != ErrorKind::Lost);
    worst.map_or(Ok(()), Err)
}
