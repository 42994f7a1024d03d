//! The mark in memory, and the requests that are in flight.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::error::Problem;
use super::in_flight::CutOff;
use super::state::Saved;
use crate::fence::Mark;
use crate::{Error, ErrorKind, Result, Token};

const BLOCKERS_NAMED: usize = 5;
/// Well below a gate's connections, so that one holder's requests leave room for the next entry.
const MAX_RUNNING: usize = 1024;

pub(super) struct Tracker {
    pub(super) mark: Option<Mark>,
    /// Counts the moves of the mark. A request of an earlier epoch is an older holder's.
    pub(super) epoch: u64,
    pub(super) epoch_began: Instant,
    /// The epoch in which the mark last moved. Closing the fence also starts a new epoch.
    pub(super) mark_epoch: u64,
    /// The longest bound that this process has used. Clones of a fence can differ.
    pub(super) bound: Duration,
    /// The mark and the bound are on disk. No request starts until they are.
    pub(super) is_saved: bool,
    pub(super) on_disk: Saved,
    pub(super) is_refresh_queued: bool,
    pub(super) is_closed: bool,
    /// The earlier process can have left only requests of the mark's own grant.
    pub(super) inherits_only_its_own: bool,
    /// When this epoch's requests are cut off. It is set as the epoch ends.
    cut_off: watch::Sender<Option<Instant>>,
    /// By number, so the oldest is first.
    pub(super) running: BTreeMap<u64, Running>,
    admitted: u64,
}

pub(super) struct Running {
    pub(super) epoch: u64,
    token: Token,
    label: String,
    since: Instant,
}

impl Tracker {
    pub(super) fn new(saved: Saved) -> Self {
        Self {
            mark: saved.mark.clone(),
            epoch: 0,
            epoch_began: Instant::now(),
            mark_epoch: 0,
            bound: Duration::ZERO,
            is_refresh_queued: false,
            is_saved: true,
            is_closed: false,
            inherits_only_its_own: saved.alone,
            cut_off: watch::Sender::new(None),
            running: BTreeMap::new(),
            admitted: 0,
            on_disk: saved,
        }
    }

    pub(super) fn require_open(&self) -> Result<(), Problem> {
        if self.is_closed {
            return Err(Problem::unavailable("the fence is shutting down"));
        }
        Ok(())
    }

    pub(super) fn move_mark(&mut self, mark: Mark, bound: Duration) {
        self.end_epoch(bound);
        self.note_bound(bound);
        self.mark = Some(mark);
        self.mark_epoch = self.epoch;
        self.is_saved = false;
        self.inherits_only_its_own = false;
    }

    pub(super) fn note_bound(&mut self, bound: Duration) {
        if bound > self.bound {
            self.bound = bound;
            self.is_saved = false;
        }
    }

    pub(super) fn end_epoch(&mut self, bound: Duration) {
        self.epoch += 1;
        self.epoch_began = Instant::now();
        std::mem::take(&mut self.cut_off).send_replace(Some(Instant::now() + bound));
    }

    pub(super) fn start(&mut self, token: Token, label: String) -> Result<(u64, CutOff), Problem> {
        if self.running.len() >= MAX_RUNNING {
            let cause = format!("{MAX_RUNNING} requests are running, which is the limit");
            return Err(Problem::unavailable(&cause));
        }
        self.admitted += 1;
        let (epoch, since) = (self.epoch, Instant::now());
        let running = Running {
            epoch,
            token,
            label,
            since,
        };
        self.running.insert(self.admitted, running);
        Ok((self.admitted, CutOff::new(self.cut_off.subscribe())))
    }

    pub(super) fn older(&self) -> impl Iterator<Item = &Running> {
        let running = self.running.values();
        running.take_while(|request| request.epoch < self.epoch)
    }

    pub(super) fn require_no_older(&self) -> Result<()> {
        let cause = match self.older().count() {
            0 => return Ok(()),
            1 => "the service is still working on 1 earlier request".to_owned(),
            many => format!("the service is still working on {many} earlier requests"),
        };
        let name = |error: Error, request: &Running| {
            let Running { token, label, .. } = request;
            let age = request.since.elapsed();
            error.hint(format_args!("{label}, of token {token}, for {age:.1?}"))
        };
        let error = Error::new(ErrorKind::OutcomeUnknown, cause);
        Err(self.older().take(BLOCKERS_NAMED).fold(error, name))
    }
}
