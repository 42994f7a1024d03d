//! A held lock.

use std::fmt;
use std::time::Duration;

use super::entry::Entry;
use super::lease::revoked;
use super::requests::Answer;
use crate::backend::Reply;
use crate::name::Name;
use crate::telemetry::Hold;
use crate::{Correctness, Error, ErrorKind, Purpose, Result, Sequencer, Token};

/// One grant of a lock. Its lease is renewed in the background until it is released or dropped.
///
/// Holding a guard does not prove that the lock is still held: this process can be paused
/// between any check and the next line. Only a [fence](crate::fence) makes a write safe.
///
/// Dropping a guard releases the lock in the background, on any thread. Call
/// [`release`](Guard::release) to learn whether it was held to the end. A guard that is
/// dropped as the runtime shuts down gets one try, of at most 3 s, and then runs out with its lease.
/// On a store that was opened through [`blocking`](crate::runtime::blocking), the drop waits for the release.
///
/// ```
/// # async fn example(lock: fencepost::Lock) -> fencepost::Result<()> {
/// let guard = lock.acquire().await?;
/// println!("{} is ours, with token {}", guard.lock(), guard.token());
/// guard.release().await?;
/// # Ok(()) }
/// ```
#[must_use = "the lock is released when the guard is dropped"]
pub struct Guard<P: Purpose = Correctness> {
    pub(super) entry: Entry,
    proof: P::Proof,
}

impl Guard {
    /// The grant's token.
    pub fn token(&self) -> Token {
        self.proof.token
    }

    /// What to show to a fence.
    pub fn sequencer(&self) -> &Sequencer {
        &self.proof
    }
}

impl<P: Purpose> Guard<P> {
    pub(super) fn new(entry: Entry, proof: P::Proof) -> Self {
        Self { entry, proof }
    }

    /// The name of the lock.
    pub fn lock(&self) -> &str {
        self.entry.key.name.as_str()
    }

    /// The lease that the store gave, which a server may have made longer or shorter than asked.
    pub fn ttl(&self) -> Duration {
        self.entry.ttl()
    }

    /// How long the lock stays held if no further renewal gets through. Zero once it is lost.
    ///
    /// This deadline is nine tenths of a lease after the last good renewal was sent, so it comes
    /// before the store's. Renewals are sent four times a lease.
    pub fn remaining(&self) -> Duration {
        self.entry.membership().remaining().unwrap_or_default()
    }

    /// Whether the lock is held, as far as this process knows. Once false, it stays false.
    pub fn is_held(&self) -> bool {
        self.entry.membership().remaining().is_ok()
    }

    /// Why the last renewal failed, if it did.
    #[doc(hidden)]
    pub fn renewal_error(&self) -> Option<Error> {
        self.entry.membership().lease.last_error()
    }

    /// Waits until the lock is lost, and returns why, as an error of kind [`ErrorKind::Lost`].
    ///
    /// If the store falls silent, this returns before anyone else can be granted the lock. If the
    /// grant is revoked, it returns with the next renewal.
    ///
    /// ```
    /// # async fn example(guard: fencepost::Guard) -> fencepost::Result<()> {
    /// tokio::select! {
    ///     error = guard.lost() => return Err(error),
    ///     _ = tokio::signal::ctrl_c() => {}
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// It only waits, and can be called again.
    pub async fn lost(&self) -> Error {
        self.lose(self.entry.membership().lost().await)
    }

    /// Runs `work` until it ends or the lock is lost, in which case `work` is dropped.
    ///
    /// `work` is never polled once the loss is known. `Ok` means that no loss was known when it
    /// ended; after [`ErrorKind::Lost`], any part of it may have been done.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// # let store = fencepost::Store::open(&format!("sqlite:{}/l.db", folder.path().display())).await?;
    /// let guard = store.lock("report").acquire().await?;
    /// assert_eq!(guard.while_held(async { 6 * 7 }).await?, 42);
    /// guard.release().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops `work`. The lock stays held.
    pub async fn while_held<T>(&self, work: impl IntoFuture<Output = T>) -> Result<T> {
        while_held(|| self.check(), self.lost(), work).await
    }

    /// Releases the lock, and waits until the store has taken note.
    ///
    /// Fails with [`ErrorKind::Lost`] if the lock was not held to the end, and with
    /// [`ErrorKind::OutcomeUnknown`] if the store does not confirm that it was. Either way it is
    /// not renewed again, so it passes on within one lease, plus its lock-delay. A store that is
    /// down is tried until the holder's [deadline](Guard::remaining), and for at least 10 s.
    ///
    /// ```
    /// # async fn example(guard: fencepost::Guard) -> fencepost::Result<()> {
    /// if let Err(error) = guard.release().await {
    ///     eprintln!("another holder may have overlapped with this one: {error}");
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the release goes on in the background.
    pub async fn release(self) -> Result<()> {
        self.check()?;
        // The removal would succeed as well on an entry that a late request has made again.
        let mut verified = Ok(());
        if let Some(token) = self.entry.membership().resent_add_token() {
            verified = Box::pin(self.entry.verify(token)).await;
            self.check()?;
        }
        let releasing = Releasing {
            name: self.entry.key.name.clone(),
            hold: self.entry.membership().take_hold(),
        };
        let (name, lock_delay) = (&releasing.name, self.entry.lock_delay());
        let Some(removal) = self.entry.leave() else {
            return Err(releasing.revoked());
        };
        let answer = match verified {
            Ok(()) => removal.answer().await,
            Err(error) => Err(error),
        };
        match answer {
            Ok(answer) => released(name, &answer).unwrap_or_else(|| Err(releasing.revoked())),
            Err(error) => {
                let error = unconfirmed_release(name, error);
                Err(match lock_delay {
                    Duration::ZERO => error.hint("the lock passes on within one lease"),
                    delay => error.hint(format_args!(
                        "the lock passes on within one lease plus its lock-delay of {delay:?}"
                    )),
                })
            }
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        match self.entry.membership().remaining() {
            Ok(_) => Ok(()),
            Err(cause) => Err(self.lose(cause)),
        }
    }

    /// Reports the loss, unless that has been done, and returns it as an error.
    pub(super) fn lose(&self, cause: Error) -> Error {
        let name = &self.entry.key.name;
        if let Some(hold) = self.entry.membership().take_hold() {
            hold.lost(name, &cause);
        }
        lost(name, cause)
    }
}

/// A grant that is being released. It counts as released unless the store says otherwise.
struct Releasing {
    name: Name,
    hold: Option<Hold>,
}

impl Releasing {
    fn revoked(mut self) -> Error {
        let cause = revoked();
        if let Some(hold) = self.hold.take() {
            hold.lost(&self.name, &cause);
        }
        lost(&self.name, cause)
    }
}

impl Drop for Releasing {
    fn drop(&mut self) {
        if let Some(hold) = self.hold.take() {
            hold.released(&self.name);
        }
    }
}

pub(super) async fn while_held<T>(
    check: impl Fn() -> Result<()>,
    lost: impl Future<Output = Error>,
    work: impl IntoFuture<Output = T>,
) -> Result<T> {
    let mut work = std::pin::pin!(work.into_future());
    // The clock is read before each poll, as the timer behind `lost` may not have fired yet.
    let checked_work = std::future::poll_fn(|context| {
        check()?;
        work.as_mut().poll(context).map(Ok)
    });
    tokio::select! {
        biased;
        error = lost => Err(error),
        output = checked_work => check().and(output),
    }
}

/// What the answer to a removal means for a release. `None` if the grant had already ended.
pub(super) fn released(name: &Name, answer: &Answer) -> Option<Result<()>> {
    match answer.reply {
        Reply::Absent if !answer.repeated => None,
        // Our own first attempt may have removed the entry, or a revocation before it.
        Reply::Absent => {
            let cause = format!(
                "lock {name} is released, but it is not known whether it was held to the end"
            );
            let error = Error::new(ErrorKind::OutcomeUnknown, cause);
            Some(Err(error.hint("the store's first reply was lost")))
        }
        _ => Some(Ok(())),
    }
}

pub(super) fn unconfirmed_release(name: &Name, cause: Error) -> Error {
    let context = format!("the release of lock {name} was not confirmed");
    cause.wrap(ErrorKind::OutcomeUnknown, context)
}

pub(super) fn lost(name: &Name, cause: Error) -> Error {
    cause.wrap(ErrorKind::Lost, format_args!("lock {name} was lost"))
}

impl<P: Purpose> fmt::Debug for Guard<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard")
            .field("lock", &self.lock())
            .field("proof", &self.proof)
            .field("remaining", &self.remaining())
            .finish()
    }
}
