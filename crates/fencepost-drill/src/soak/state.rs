//! What the drivers of all workers share.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::schedule::{FaultSchedule, PlannedFault};
use crate::error::Error;
use crate::events::{Event, EventKind, History, Participant, WriteId};
use crate::scratch::Scratch;

const POLL: Duration = Duration::from_millis(2);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct SoakState<'a> {
    pub(super) scratch: &'a Scratch<'a>,
    pub(super) began: Instant,
    history: RefCell<History>,
    counts: Cell<Counts>,
    schedule: RefCell<FaultSchedule>,
    last_write: Cell<u64>,
    pids: RefCell<BTreeMap<Participant, u32>>,
    last_warnings: RefCell<HashMap<&'static str, Instant>>,
}

/// Running counts, which time the faults and show progress. The verdict does not use them.
#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub(super) faults: u64,
    pub(super) grants: u64,
    pub(super) reads: u64,
    pub(super) writes: u64,
    pub(super) refused: u64,
    /// Since the last entry that the fence allowed.
    pub(super) entries_refused: u64,
}

impl<'a> SoakState<'a> {
    pub(super) fn new(scratch: &'a Scratch<'a>) -> Self {
        Self {
            scratch,
            began: Instant::now(),
            history: RefCell::new(History::begin()),
            counts: Cell::default(),
            schedule: RefCell::new(FaultSchedule::new(scratch.storage.is_fenced())),
            last_write: Cell::new(0),
            pids: RefCell::default(),
            last_warnings: RefCell::default(),
        }
    }

    pub(super) fn record(&self, who: Participant, what: EventKind) {
        let mut counts = self.counts();
        match what {
            EventKind::Granted { .. } => counts.grants += 1,
            EventKind::Entered => counts.entries_refused = 0,
            EventKind::EntryRefused { .. } => counts.entries_refused += 1,
            EventKind::Read { .. } => counts.reads += 1,
            EventKind::WriteAcknowledged { .. } => counts.writes += 1,
            EventKind::WriteRefused { .. } => counts.refused += 1,
            EventKind::Paused
            | EventKind::Killed
            | EventKind::Revoked
            | EventKind::ConnectionsCut => counts.faults += 1,
            _ => {}
        }
        self.counts.set(counts);
        self.history.borrow_mut().record(who, what);
    }

    pub(super) fn counts(&self) -> Counts {
        self.counts.get()
    }

    /// Waits until `count` has risen, or for `limit`.
    pub(super) async fn until_more(&self, count: fn(Counts) -> u64, limit: Duration) {
        let before = count(self.counts());
        let risen = async {
            while count(self.counts()) == before {
                sleep(POLL).await;
            }
        };
        drop(timeout(limit, risen).await);
    }

    pub(super) fn next_fault(&self) -> Option<PlannedFault> {
        self.schedule.borrow_mut().next_fault(self.counts().writes)
    }

    pub(super) fn next_write(&self) -> WriteId {
        self.last_write.set(self.last_write.get() + 1);
        WriteId(self.last_write.get())
    }

    pub(super) fn set_pid(&self, who: Participant, pid: u32) {
        self.pids.borrow_mut().insert(who, pid);
    }

    pub(super) fn who_has(&self, pid: u32) -> Option<Participant> {
        let pids = self.pids.borrow();
        pids.iter()
            .find(|entry| *entry.1 == pid)
            .map(|entry| *entry.0)
    }

    /// Reports trouble that does not end the soak, unless the same was just reported.
    pub(super) fn warn(&self, trouble: &'static str, error: &Error) {
        let mut last = self.last_warnings.borrow_mut();
        if last
            .get(trouble)
            .is_none_or(|at| at.elapsed() > WARNING_INTERVAL)
        {
            last.insert(trouble, Instant::now());
            let text = format!("{trouble}, and the soak goes on: {error}");
            self.scratch.drill.observer.warning(&text);
        }
    }

    pub(super) fn into_events(self) -> Vec<Event> {
        self.history.into_inner().into_events()
    }
}
