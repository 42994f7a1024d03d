//! Admits a request once its grant is the mark, the mark is on disk, and older requests have ended.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, timeout, timeout_at};

use super::check::{Check, confirm_grant, confirm_issuer};
use super::error::Problem;
use super::in_flight::InFlight;
use super::state::{Saved, StateFile};
use super::tracker::Tracker;
use crate::fence::Mark;
use crate::fence::file::blocking;
use crate::fence::rule::{may_enter, may_enter_by_writing};
use crate::name::Name;
use crate::{Error, ErrorKind, Issuer, Result, Sequencer};

const SAVE_LIMIT: Duration = Duration::from_secs(5);
/// What the service gets, after the bound, to notice that a request was cut off.
const GRACE: Duration = Duration::from_secs(2);

/// The fence rule, worded for an entry or for a write.
type Rule = fn(Option<&Mark>, &Sequencer) -> Result<()>;

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) bound: Duration,
    pub(super) check: Option<Arc<Check>>,
}

pub(super) struct Admission {
    name: Name,
    /// `None` for a drill's scratch fence.
    file: Option<StateFile>,
    /// When this process took over, if an earlier one may have left requests running.
    restarted: Option<Instant>,
    /// How long those requests may run.
    earlier_bound: Duration,
    saving: Arc<Mutex<()>>,
    tracker: watch::Sender<Tracker>,
}

impl Admission {
    pub(super) fn new(name: Name, file: Option<StateFile>, saved: Saved) -> Self {
        Self {
            name,
            file,
            restarted: saved.mark.is_some().then(Instant::now),
            earlier_bound: saved.bound,
            saving: Arc::default(),
            tracker: watch::Sender::new(Tracker::new(saved)),
        }
    }

    pub(super) fn name(&self) -> &Name {
        &self.name
    }

    /// A drill's refusals are deliberate, so they stay out of the logs and metrics.
    pub(super) fn report(&self, sequencer: Option<&Sequencer>, problem: &Problem) {
        if self.file.is_some() {
            problem.report(sequencer);
        }
    }

    pub(super) fn mark(&self) -> Option<Mark> {
        self.tracker.borrow().mark.clone()
    }

    /// `bound`, or what is left of the earlier process's if that is longer.
    pub(super) fn longest_wait(&self, bound: Duration) -> Duration {
        let left = |at: Instant| self.earlier_bound.saturating_sub(at.elapsed());
        bound.max(self.restarted.map(left).unwrap_or_default())
    }

    /// Fails if a newer grant would have to wait for more than an ordinary hand-over.
    pub(super) fn check_ready(&self, bound: Duration) -> Result<()> {
        let busy = |cause: &str| Err(Error::new(ErrorKind::Busy, cause));
        let tracker = self.tracker.borrow();
        let wait = self.earlier_bound.max(tracker.bound).max(bound);
        let left = self.restarted.and_then(|at| wait.checked_sub(at.elapsed()));
        match left {
            _ if tracker.is_closed => busy("the fence is shutting down"),
            Some(left) => busy(&format!(
                "the fence has restarted, and newer grants wait for another {left:.1?}"
            )),
            None if tracker.epoch_began.elapsed() > bound + GRACE => tracker.require_no_older(),
            None => Ok(()),
        }
    }

    /// Enters, and starts a request. `label` names it in the errors of requests that it blocks.
    pub(super) async fn admit(
        self: &Arc<Self>,
        sequencer: &Sequencer,
        settings: &Settings,
        label: String,
    ) -> Result<InFlight, Problem> {
        let epoch = self
            .wait_for_older(sequencer, settings, may_enter_by_writing)
            .await?;
        // The last check of the mark and the start of the request are one step.
        let (number, cut_off) = self.update(|tracker| {
            self.require_current(tracker, sequencer, epoch, may_enter_by_writing)?;
            tracker.start(sequencer.token, label)
        })?;
        Ok(InFlight::new(self.clone(), number, cut_off))
    }

    pub(super) async fn enter(
        self: &Arc<Self>,
        sequencer: &Sequencer,
        settings: &Settings,
    ) -> Result<(), Problem> {
        let epoch = self.wait_for_older(sequencer, settings, may_enter).await?;
        self.require_current(&self.tracker.borrow(), sequencer, epoch, may_enter)
    }

    /// Moves the mark if need be, and waits for older holders. It returns the epoch even if the wait
    /// timed out, so call `require_current` next.
    async fn wait_for_older(
        self: &Arc<Self>,
        sequencer: &Sequencer,
        settings: &Settings,
        rule: Rule,
    ) -> Result<u64, Problem> {
        let bound = settings.bound;
        let is_mark = self.apply_rule(&self.tracker.borrow(), sequencer, rule)?;
        if !is_mark && let Some(check) = &settings.check {
            confirm_grant(&**check, sequencer).await?;
        }
        let epoch = self.update(|tracker| {
            if !self.apply_rule(tracker, sequencer, rule)? {
                tracker.move_mark(Mark::of(sequencer), bound);
            }
            tracker.note_bound(bound);
            Ok::<_, Problem>(tracker.epoch)
        })?;
        let give_up = Instant::now() + bound + GRACE;
        self.save().await?;

        let mut tracker = self.tracker.subscribe();
        let restart_ends = self.restart_ends(&tracker.borrow());
        if let Some(end) = restart_ends {
            drop(timeout_at(end, tracker.wait_for(|tracker| tracker.epoch != epoch)).await);
            self.refresh();
        }
        let is_decided =
            |tracker: &Tracker| tracker.epoch != epoch || tracker.older().next().is_none();
        drop(timeout_at(give_up, tracker.wait_for(is_decided)).await);
        Ok(epoch)
    }

    fn require_current(
        &self,
        tracker: &Tracker,
        sequencer: &Sequencer,
        epoch: u64,
        rule: Rule,
    ) -> Result<(), Problem> {
        self.apply_rule(tracker, sequencer, rule)?;
        if tracker.epoch != epoch {
            let cause = "the fence was reset while this request waited";
            return Err(Problem::unavailable(cause));
        }
        tracker.require_no_older().map_err(Problem::blocked)
    }

    pub(super) fn end(self: &Arc<Self>, number: u64) {
        self.update(|tracker| tracker.running.remove(&number));
        self.refresh();
    }

    pub(super) async fn reset(
        self: &Arc<Self>,
        issuer: Issuer,
        settings: &Settings,
    ) -> Result<(), Problem> {
        if let Some(check) = &settings.check {
            confirm_issuer(&**check, &self.name, issuer).await?;
        }
        let (name, grant) = (self.name.clone(), None);
        let mark = Mark {
            name,
            issuer,
            grant,
        };
        self.update(|tracker| {
            tracker.require_open()?;
            tracker.move_mark(mark, settings.bound);
            Ok::<_, Problem>(())
        })?;
        self.save().await
    }

    pub(super) async fn close(self: &Arc<Self>, bound: Duration) -> Result<()> {
        self.update(|tracker| {
            tracker.is_closed = true;
            tracker.end_epoch(bound);
        });
        let mut tracker = self.tracker.subscribe();
        let ended = tracker.wait_for(|tracker| tracker.running.is_empty());
        drop(timeout(bound + GRACE, ended).await);
        // If this fails, the next process only waits longer than it must.
        drop(timeout(SAVE_LIMIT, self.clone().write()).await);
        self.tracker.borrow().require_no_older()
    }

    /// Fails if `sequencer` may not enter. Otherwise says whether it is the mark already.
    fn apply_rule(
        &self,
        tracker: &Tracker,
        sequencer: &Sequencer,
        rule: Rule,
    ) -> Result<bool, Problem> {
        tracker.require_open()?;
        // The rule would let any lock enter a fence without a mark, and advise a reset otherwise.
        if sequencer.name != self.name {
            return Err(self.other_lock(&sequencer.name));
        }
        rule(tracker.mark.as_ref(), sequencer).map_err(Problem::refusal)?;
        Ok(tracker.mark == Some(Mark::of(sequencer)))
    }

    pub(super) fn other_lock(&self, given: &Name) -> Problem {
        let cause = format!("it belongs to lock {}, not {given}", self.name);
        Problem::refusal(
            Error::new(ErrorKind::Refused, cause)
                .hint("check the name; an HTTP fence keeps the lock that it was started with"),
        )
    }

    /// Until when an older holder's request from before the restart is taken to be running.
    fn restart_ends(&self, tracker: &Tracker) -> Option<Instant> {
        let end = self.restarted? + self.earlier_bound.max(tracker.bound);
        (!tracker.inherits_only_its_own && Instant::now() < end).then_some(end)
    }

    /// Returns once the present mark and bound, or later ones, are on disk.
    ///
    /// If that fails the mark stays moved in memory: the older holder is stale in any case, and the
    /// newer one is not let in until one of its requests has saved the mark.
    async fn save(self: &Arc<Self>) -> Result<(), Problem> {
        if self.tracker.borrow().is_saved {
            return Ok(());
        }
        // A task, so that a client that leaves does not leave the mark unsaved.
        let saving = tokio::spawn(self.clone().write());
        let cause = match timeout(SAVE_LIMIT, saving).await {
            Ok(Ok(Ok(()))) => return Ok(()),
            Ok(Ok(Err(error))) => error,
            Ok(Err(_)) => Error::new(ErrorKind::Io, "the fence is shutting down"),
            Err(_) => Error::new(ErrorKind::Io, format!("the disk took over {SAVE_LIMIT:?}")),
        };
        Err(Problem::unavailable_for("the mark is not saved", cause))
    }

    /// Brings the state up to date in the background, which spares the next process a wait.
    fn refresh(self: &Arc<Self>) {
        // Nothing that is waited for changes, so no one is woken.
        let mut is_due = false;
        self.tracker.send_if_modified(|tracker| {
            is_due = !tracker.is_refresh_queued && self.state(tracker) != tracker.on_disk;
            tracker.is_refresh_queued |= is_due;
            false
        });
        if is_due && let Ok(runtime) = Handle::try_current() {
            runtime.spawn(self.clone().write());
        }
    }

    /// What the next process would need to know if this one ended now.
    fn state(&self, tracker: &Tracker) -> Saved {
        let oldest = tracker.running.values().next();
        let is_finished = tracker.is_closed && oldest.is_none();
        let own = if is_finished {
            Duration::ZERO
        } else {
            tracker.bound
        };
        let inherited = self
            .restarted
            .filter(|at| at.elapsed() < self.earlier_bound);
        Saved {
            mark: tracker.mark.clone(),
            alone: oldest.is_none_or(|request| request.epoch >= tracker.mark_epoch)
                && self.restart_ends(tracker).is_none(),
            bound: inherited.map_or(own, |_| own.max(self.earlier_bound)),
        }
    }

    async fn write(self: Arc<Self>) -> Result<()> {
        let one_at_a_time = self.saving.clone().lock_owned().await;
        blocking(move || {
            let _held = one_at_a_time;
            // A request that ends during a write can leave that write out of date.
            while self.write_once()? {}
            Ok(())
        })
        .await
    }

    /// Returns false if there was nothing to write.
    fn write_once(&self) -> Result<bool> {
        let due = self.update(|tracker| {
            tracker.is_refresh_queued = false;
            let state = self.state(tracker);
            let is_due = !tracker.is_saved || state != tracker.on_disk;
            is_due.then_some((state, (tracker.mark_epoch, tracker.bound)))
        });
        let Some((state, version)) = due else {
            return Ok(false);
        };
        if let Some(file) = &self.file {
            file.save(&self.name, &state)?;
        }
        self.update(|tracker| {
            tracker.is_saved |= (tracker.mark_epoch, tracker.bound) == version;
            tracker.on_disk = state;
        });
        Ok(true)
    }

    fn update<T>(&self, change: impl FnOnce(&mut Tracker) -> T) -> T {
        let mut outcome = None;
        self.tracker
            .send_modify(|tracker| outcome = Some(change(tracker)));
        outcome.expect("`send_modify` always calls its argument")
    }
}
