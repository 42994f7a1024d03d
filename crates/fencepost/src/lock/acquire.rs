//! Walks an entry to the front of its queue.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::dispatch::Answer;
use super::handle::Shared;
use super::place::Place;
use super::queue::{Turn, turn};
use crate::id::Id;
use crate::name::Name;
use crate::store::{ATTEMPT, Ahead, EntryKey, NewEntry, Reply, Request, Standing, Ticket, Watch};
use crate::{Error, ErrorKind, Mode, Result, Sequencer};

/// Stands behind the store's wake-ups, which may be lost.
const SLOW_POLL: Duration = Duration::from_secs(2);

/// How many leases in a row may end before the store's first answer arrives.
const LATE_ANSWERS: u32 = 3;

/// A request for a lock, already checked.
pub(super) struct Wish {
    pub(super) name: Name,
    pub(super) mode: Mode,
    pub(super) ttl: Duration,
    pub(super) lock_delay: Duration,
    /// `None` waits for ever.
    pub(super) wait: Option<Duration>,
}

pub(super) struct Grant {
    pub(super) place: Place,
    pub(super) sequencer: Option<Sequencer>,
}

pub(super) async fn acquire(shared: &Shared, wish: &Wish) -> Result<Grant> {
    let give_up = wish.wait.and_then(|wait| Instant::now().checked_add(wait));
    let mut late_answers = 0;
    loop {
        let mut attempt = Attempt::new(shared, wish, give_up);
        match attempt.run().await {
            Ok(Some(standing)) => return Ok(attempt.into_grant(standing.ticket)),
            Ok(None) => return Err(attempt.withdraw().await),
            // The entry is gone or cannot be trusted, so a new one goes to the back.
            Err(error) if error.kind() == ErrorKind::Lost => {
                late_answers = if attempt.has_waited {
                    0
                } else {
                    late_answers + 1
                };
                if late_answers == LATE_ANSWERS {
                    let context = format!("lock {} was lost as it was granted", wish.name);
                    return Err(error
                        .wrap(ErrorKind::Lost, context)
                        .hint("try a longer lease"));
                }
            }
            Err(error) => return Err(error),
        }
    }
}

/// The life of one entry until it holds.
struct Attempt<'a> {
    shared: &'a Shared,
    wish: &'a Wish,
    give_up: Option<Instant>,
    place: Place,
    watch: Option<Box<dyn Watch>>,
    queued: bool,
    has_waited: bool,
}

enum Progress {
    Holds(Standing),
    Blocked(Obstacle),
}

struct Obstacle {
    blockers: Vec<Ahead>,
    delay: Option<Duration>,
}

impl<'a> Attempt<'a> {
    fn new(shared: &'a Shared, wish: &'a Wish, give_up: Option<Instant>) -> Self {
        let key = EntryKey {
            name: wish.name.clone(),
            id: Id::random(),
        };
        let membership = shared.leases.join(&shared.dispatcher, &key, wish.ttl);
        Self {
            shared,
            wish,
            give_up,
            place: Place::new(key, membership, shared.dispatcher.clone()),
            watch: None,
            queued: false,
            has_waited: false,
        }
    }

    /// `None` means that the wait is over. The first question is asked however short the wait.
    async fn run(&mut self) -> Result<Option<Standing>> {
        self.place.membership().opened().await?;
        if self.wish.wait != Some(Duration::ZERO) {
            let (backend, lease) = (
                &self.shared.dispatcher.backend,
                &self.place.membership().lease,
            );
            self.watch = backend.watch_at_once(&self.place.key, lease.id);
        }
        let standing = match self.ask().await? {
            Progress::Holds(standing) => standing,
            Progress::Blocked(obstacle) => tokio::select! {
                biased;
                () = until(self.give_up) => return Ok(None),
                // Boxed, or every caller would carry and copy the state of a wait.
                standing = Box::pin(self.wait(obstacle)) => standing?,
            },
        };
        if !self.wish.lock_delay.is_zero() {
            self.arm().await?;
        }
        self.place.membership().remaining()?;
        Ok(Some(standing))
    }

    async fn wait(&mut self, mut obstacle: Obstacle) -> Result<Standing> {
        self.has_waited = true;
        crate::telemetry::waiting(&self.wish.name, self.wish.mode);
        loop {
            if self.watch.is_some() || !self.start_watching().await {
                self.pause(&obstacle).await?;
            }
            match self.ask().await {
                Ok(Progress::Holds(standing)) => return Ok(standing),
                Ok(Progress::Blocked(next)) => obstacle = next,
                // The place is kept through an outage, for as long as the lease lasts.
                Err(error) if error.kind() == ErrorKind::Unreachable => {
                    self.place.membership().remaining()?;
                    self.watch = None;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// After this the waiter must look again: the release may have come before the watch.
    async fn start_watching(&mut self) -> bool {
        let lease = self.place.membership().lease.id;
        let watch = self.shared.dispatcher.backend.watch(&self.place.key, lease);
        self.watch = timeout(ATTEMPT, watch).await.ok().and_then(Result::ok);
        self.watch.is_some()
    }

    async fn pause(&mut self, obstacle: &Obstacle) -> Result<()> {
        let expiries = obstacle
            .blockers
            .iter()
            .filter_map(|blocker| blocker.ends_in);
        let next_look = expiries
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
            cause = self.place.membership().lost() => Err(cause),
            () = woken => Ok(()),
            () = sleep(next_look + Duration::from_millis(1)) => Ok(()),
        }
    }

    /// Adds the entry if the store does not have it, and learns where it stands.
    async fn ask(&mut self) -> Result<Progress> {
        let request = self.next_request();
        self.place.may_be_stored = true;
        let pending = self.shared.dispatcher.submit(request, None);
        let Answer { reply, repeated } = pending.answer().await?;
        let membership = self.place.membership();
        membership.remaining()?;
        match reply {
            Reply::Queued(standing) => {
                let token = standing.token();
                if !std::mem::replace(&mut self.queued, true) {
                    membership.stored(token.filter(|_| repeated));
                } else if membership.repeated().is_some_and(|own| token != Some(own)) {
                    // It was revoked, and a late request has added it again.
                    return Err(super::lease::revoked());
                }
                self.judge(standing)
            }
            Reply::Occupied(holder) => {
                self.place.may_be_stored = false;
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
        let (key, mode) = (self.place.key.clone(), self.wish.mode);
        if self.queued {
            return Request::Look { key, quorum: false };
        }
        Request::Add(NewEntry {
            key,
            lease: self.place.membership().lease.id,
            mode,
            owner: self.shared.owner.clone(),
            only_if_empty: mode == Mode::Exclusive && self.wish.wait == Some(Duration::ZERO),
        })
    }

    fn judge(&self, standing: Standing) -> Result<Progress> {
        let Wish { name, mode, .. } = self.wish;
        match turn(*mode, standing.ahead.iter().map(|other| other.mode)) {
            Turn::Disagrees(theirs) => {
                let cause = format!(
                    "lock {name} is in use with {theirs} permits, not {}",
                    mode.capacity()
                );
                Err(Error::invalid(cause).hint("give all contenders the same number"))
            }
            Turn::Holds if standing.delay.is_none() => match standing.ticket {
                Some(ticket) if ticket.token.get() <= ticket.floor => Err(Error::new(
                    ErrorKind::Lost,
                    "the store was advanced past its token",
                )),
                _ => Ok(Progress::Holds(standing)),
            },
            Turn::Holds | Turn::Waits => {
                let waited_for = standing
                    .ahead
                    .into_iter()
                    .filter(|other| mode.waits_for(other.mode));
                Ok(Progress::Blocked(Obstacle {
                    blockers: waited_for.take(mode.capacity()).collect(),
                    delay: standing.delay,
                }))
            }
        }
    }

    async fn arm(&self) -> Result<()> {
        let (key, delay) = (self.place.key.clone(), self.wish.lock_delay);
        match self
            .shared
            .dispatcher
            .send(Request::Arm { key, delay })
            .await?
        {
            Reply::Done => Ok(()),
            Reply::Absent => Err(super::lease::revoked()),
            other => Err(self.shared.dispatcher.unexpected(&other)),
        }
    }

    fn into_grant(mut self, ticket: Option<Ticket>) -> Grant {
        self.place.delays = !self.wish.lock_delay.is_zero();
        let sequencer = ticket.map(|ticket| Sequencer {
            name: self.wish.name.clone(),
            mode: self.wish.mode,
            token: ticket.token,
            issuer: ticket.issuer,
            grant: self.place.key.id,
        });
        Grant {
            place: self.place,
            sequencer,
        }
    }

    /// "Busy" promises that nothing is held, so it waits until the entry is gone.
    async fn withdraw(self) -> Error {
        let name = &self.wish.name;
        if let Some(removal) = self.place.leave()
            && let Err(error) = removal.answer().await
        {
            let kind = error.kind();
            return error
                .wrap(kind, format_args!("cannot leave the queue of lock {name}"))
                .hint("the entry is removed when the store is back, or ends with its lease");
        }
        match self.wish.wait.filter(|wait| !wait.is_zero()) {
            Some(wait) => Error::new(
                ErrorKind::Busy,
                format_args!("lock {name} is still busy after {wait:?}"),
            ),
            None => Error::new(ErrorKind::Busy, format_args!("lock {name} is busy")),
        }
    }
}

/// A moment that has passed counts at once, where a timer would wait for its next tick.
async fn until(moment: Option<Instant>) {
    match moment {
        Some(moment) if moment <= Instant::now() => {}
        Some(moment) => sleep_until(moment).await,
        None => std::future::pending().await,
    }
}
