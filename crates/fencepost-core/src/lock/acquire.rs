//! Adds an entry to a queue, and waits until it holds.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::entry::Entry;
use super::queue::{Turn, turn};
use super::requests::Answer;
use crate::backend::{
    ATTEMPT_LIMIT, Ahead, EntryKey, Handover, IssuedToken, NewEntry, Position, RETRY_LIMIT, Reply,
    Request, WaitLimit, Watch,
};
use crate::id::Id;
use crate::name::Name;
use crate::store::Shared;
use crate::{Error, ErrorKind, Mode, Result, Sequencer, Token};

/// A waiter reads its position at least this often, since a wake-up may be lost.
const SLOW_POLL: Duration = Duration::from_secs(2);

/// How many leases in a row may end before the store's first answer arrives.
const MOST_LOSSES_BEFORE_GRANT: u32 = 3;

/// A request for a lock, already checked.
#[derive(Clone)]
pub(super) struct Options {
    pub(super) name: Name,
    pub(super) mode: Mode,
    pub(super) ttl: Duration,
    pub(super) lock_delay: Duration,
    pub(super) value: Option<Arc<str>>,
    /// `None` waits for ever.
    pub(super) wait: Option<Duration>,
}

pub(super) struct Grant {
    pub(super) entry: Entry,
    pub(super) sequencer: Option<Sequencer>,
}

pub(super) async fn acquire(shared: &Shared, options: &Options) -> Result<Grant> {
    let busy = match wait_for_turn(shared, options).await {
        Err(error) if error.kind() == ErrorKind::Busy => error,
        outcome => return outcome,
    };
    let has_queue = shared.dispatcher.backend.capabilities().queue.is_ok();
    if has_queue || options.wait == Some(Duration::ZERO) {
        return Err(busy);
    }
    // Here the lock may be free, and kept for the turn of a waiter that is dead.
    let last_try = Options {
        wait: Some(Duration::ZERO),
        ..options.clone()
    };
    match Box::pin(wait_for_turn(shared, &last_try)).await {
        Err(error) if error.kind() == ErrorKind::Busy => Err(busy),
        outcome => outcome,
    }
}

async fn wait_for_turn(shared: &Shared, options: &Options) -> Result<Grant> {
    let limit = WaitLimit::starting_now(options.wait);
    let (mut losses, mut been_queued, mut outage) = (0, false, None);
    loop {
        let mut attempt = Attempt::new(shared, options, limit);
        let outcome = match outage.take() {
            None => attempt.run().await,
            Some(error) => tokio::select! {
                biased;
                outcome = Box::pin(attempt.run()) => outcome,
                () = limit.ended() => if attempt.has_waited() { Ok(None) } else { return Err(error) },
            },
        };
        been_queued |= attempt.has_waited();
        match outcome {
            Ok(Some(position)) => return Ok(attempt.into_grant(position.issued)),
            Ok(None) => {
                attempt.entry.withdraw().await?;
                return Err(busy(&options.name, options.wait));
            }
            // The entry is gone or cannot be trusted, so a new one goes to the back.
            Err(error) if error.kind() == ErrorKind::Lost => {
                losses = if attempt.has_waited() { 0 } else { losses + 1 };
                if losses < MOST_LOSSES_BEFORE_GRANT {
                    continue;
                }
                let context = format!("lock {} was lost as it was granted", options.name);
                return Err(error
                    .wrap(ErrorKind::Lost, context)
                    .hint("try a longer lease"));
            }
            Err(error) if limit.allows_retry(&error, been_queued) => outage = Some(error),
            Err(error) => return Err(error),
        }
    }
}

/// The life of one entry until it holds.
struct Attempt<'a> {
    shared: &'a Shared,
    options: &'a Options,
    limit: WaitLimit,
    entry: Entry,
    watch: Option<Box<dyn Watch>>,
    queued: bool,
    /// When the last read that found the entry was sent, and the token that it found.
    last_read: Option<(Instant, Token)>,
    waiting_since: Option<Instant>,
}

enum Progress {
    Holds(Position),
    Blocked(Obstacle),
}

struct Obstacle {
    blockers: Vec<Ahead>,
    delay: Option<Duration>,
}

impl<'a> Attempt<'a> {
    fn new(shared: &'a Shared, options: &'a Options, limit: WaitLimit) -> Self {
        let key = EntryKey {
            name: options.name.clone(),
            id: Id::random(),
        };
        shared.entry_hook.announce(&key);
        let membership = shared.leases.join(&shared.dispatcher, &key, options.ttl);
        Self {
            shared,
            options,
            limit,
            entry: Entry::new(key, membership, shared.dispatcher.clone()),
            watch: None,
            queued: false,
            last_read: None,
            waiting_since: None,
        }
    }

    /// `None` means that the wait is over. The entry is added however short the wait.
    async fn run(&mut self) -> Result<Option<Position>> {
        self.entry.membership().opened().await?;
        if self.options.wait != Some(Duration::ZERO) {
            let (backend, lease) = (
                &self.shared.dispatcher.backend,
                &self.entry.membership().lease,
            );
            self.watch = backend.watch_without_request(&self.entry.key, lease.id);
        }
        let position = match self.read_position().await? {
            Progress::Holds(position) => position,
            Progress::Blocked(obstacle) => tokio::select! {
                biased;
                () = self.limit.ended() => return Ok(None),
                // Boxed, or every caller would carry and copy the state of a wait.
                position = Box::pin(self.wait(obstacle)) => position?,
            },
        };
        if !self.options.lock_delay.is_zero() {
            self.set_delay().await?;
        }
        self.entry.membership().remaining()?;
        Ok(Some(position))
    }

    async fn wait(&mut self, mut obstacle: Obstacle) -> Result<Position> {
        self.waiting_since = Some(Instant::now());
        crate::telemetry::waiting(&self.options.name, self.options.mode);
        loop {
            if self.watch.is_some() || !self.start_watching().await {
                self.pause(&obstacle).await?;
            }
            let progress = match self.handed_over(&obstacle) {
                Some(position) => self.judge(position),
                None => self.read_position().await,
            };
            match progress {
                Ok(Progress::Holds(position)) => return Ok(position),
                Ok(Progress::Blocked(next)) => obstacle = next,
                // The entry is kept through an outage, for as long as the lease lasts.
                Err(error) if error.is_transient() => {
                    self.entry.membership().remaining()?;
                    self.watch = None;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// After this the waiter must read its position again: the release may have come before the watch.
    async fn start_watching(&mut self) -> bool {
        let lease = self.entry.membership().lease.id;
        let watch = self.shared.dispatcher.backend.watch(&self.entry.key, lease);
        self.watch = timeout(ATTEMPT_LIMIT, watch)
            .await
            .ok()
            .and_then(Result::ok);
        self.watch.is_some()
    }

    async fn pause(&mut self, obstacle: &Obstacle) -> Result<()> {
        let expiries = obstacle
            .blockers
            .iter()
            .filter_map(|blocker| blocker.ends_in);
        let next_read = expiries
            .chain(obstacle.delay)
            .fold(SLOW_POLL, Duration::min);
        let woken = async {
            match &mut self.watch {
                Some(watch) if !obstacle.blockers.is_empty() => {
                    watch.changed(&obstacle.blockers).await
                }
                _ => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            cause = self.entry.membership().lost() => Err(cause),
            () = woken => Ok(()),
            () = sleep(next_read + Duration::from_millis(1)) => Ok(()),
        }
    }

    /// The position that came with a wake-up. A waiter that has missed a poll, as in a pause, reads
    /// instead: its grant may have been revoked long ago.
    fn handed_over(&mut self, obstacle: &Obstacle) -> Option<Position> {
        let Handover { from, issued } = self.watch.as_mut()?.take_handover()?;
        let (sent, token) = self.last_read?;
        let counts = from == obstacle.blockers.first()?.handle
            && issued.token == token
            && sent.elapsed() < SLOW_POLL;
        counts.then(|| Position {
            mode: self.options.mode,
            issued: Some(issued),
            ahead: Vec::new(),
            delay: None,
        })
    }

    /// Adds the entry if the store does not have it, and learns where it stands.
    async fn read_position(&mut self) -> Result<Progress> {
        let (request, sent) = (self.next_request(), Instant::now());
        self.entry.may_be_stored = true;
        let pending = self.shared.dispatcher.submit(request, RETRY_LIMIT);
        let Answer { reply, repeated } = pending.answer().await?;
        let membership = self.entry.membership();
        membership.remaining()?;
        match reply {
            Reply::Queued(position) => {
                let token = position.token();
                self.last_read = token.map(|token| (sent, token));
                if !std::mem::replace(&mut self.queued, true) {
                    membership.stored(token.filter(|_| repeated));
                } else if membership
                    .resent_add_token()
                    .is_some_and(|own| token != Some(own))
                {
                    // It was revoked, and a late request has added it again.
                    return Err(super::lease::revoked());
                }
                self.judge(position)
            }
            Reply::Occupied(holder) => {
                self.entry.may_be_stored = false;
                Ok(Progress::Blocked(Obstacle {
                    blockers: vec![holder],
                    delay: None,
                }))
            }
            Reply::LeaseEnded => {
                membership.lease.end_early();
                Err(membership.lost().await)
            }
            Reply::Absent => Err(super::lease::revoked()),
            other => Err(self.shared.dispatcher.unexpected(&other)),
        }
    }

    fn next_request(&self) -> Request {
        let (key, mode) = (self.entry.key.clone(), self.options.mode);
        if self.queued {
            return Request::ReadPosition { key, quorum: false };
        }
        Request::Add(NewEntry {
            key,
            lease: self.entry.membership().lease.id,
            mode,
            owner: self.shared.owner.clone(),
            value: self.options.value.clone(),
            only_if_empty: mode == Mode::Exclusive && self.options.wait == Some(Duration::ZERO),
        })
    }

    fn judge(&self, position: Position) -> Result<Progress> {
        let Options { name, mode, .. } = self.options;
        match turn(*mode, position.ahead.iter().map(|other| other.mode)) {
            Turn::Disagrees(theirs) => {
                let cause = format!(
                    "lock {name} is in use with {theirs} permits, not {}",
                    mode.capacity()
                );
                Err(Error::invalid(cause).hint("give all contenders the same number"))
            }
            Turn::Holds if position.delay.is_none() => match position.issued {
                Some(issued) if issued.token.get() <= issued.floor => Err(Error::new(
                    ErrorKind::Lost,
                    "the store was advanced past its token",
                )),
                _ => Ok(Progress::Holds(position)),
            },
            Turn::Holds | Turn::Waits => {
                let waited_for = position
                    .ahead
                    .into_iter()
                    .filter(|other| mode.waits_for(other.mode));
                Ok(Progress::Blocked(Obstacle {
                    blockers: waited_for.take(mode.capacity()).collect(),
                    delay: position.delay,
                }))
            }
        }
    }

    async fn set_delay(&self) -> Result<()> {
        let (key, delay) = (self.entry.key.clone(), self.options.lock_delay);
        match self
            .shared
            .dispatcher
            .send(Request::SetDelay { key, delay })
            .await?
        {
            Reply::Done => Ok(()),
            Reply::Absent => Err(super::lease::revoked()),
            other => Err(self.shared.dispatcher.unexpected(&other)),
        }
    }

    fn into_grant(mut self, issued: Option<IssuedToken>) -> Grant {
        let (lock_delay, token) = (self.options.lock_delay, issued.map(|issued| issued.token));
        self.entry.granted(lock_delay, token);
        if let Some(since) = self.waiting_since {
            self.entry.note_wait(since.elapsed());
        }
        if let Some(IssuedToken { issuer, .. }) = issued
            && self.shared.named_issuer.get() != Some(&issuer)
        {
            issuer.name_store(&self.shared.dispatcher.backend);
            self.shared.named_issuer.get_or_init(|| issuer);
        }
        let sequencer = issued.map(|issued| Sequencer {
            name: self.options.name.clone(),
            mode: self.options.mode,
            token: issued.token,
            issuer: issued.issuer,
            grant: self.entry.key.id,
        });
        Grant {
            entry: self.entry,
            sequencer,
        }
    }

    fn has_waited(&self) -> bool {
        self.waiting_since.is_some()
    }
}

pub(super) fn busy(name: &Name, wait: Option<Duration>) -> Error {
    let cause = match wait.filter(|wait| !wait.is_zero()) {
        Some(wait) => format!("lock {name} is still busy after {wait:?}"),
        None => format!("lock {name} is busy"),
    };
    Error::new(ErrorKind::Busy, cause)
}
