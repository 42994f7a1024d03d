//! Which fault comes next, and when.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use super::worker::Step;
use crate::events::Fault;

/// The most writes that are acknowledged between two faults. With none, faults pile up.
const LONGEST_GAP: u64 = 12;

#[derive(Clone, Copy)]
pub(super) struct PlannedFault {
    pub(super) fault: Fault,
    pub(super) moment: Moment,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Moment {
    Before(Step),
    During(Step),
}

/// Spaces faults by writes and not by time, so that a slow store gets its work done too.
pub(super) struct FaultSchedule {
    /// With no fence there is nothing to enter.
    first_under_lock: Step,
    planned_so_far: usize,
    due_at_write: u64,
}

impl FaultSchedule {
    pub(super) fn new(fenced: bool) -> Self {
        Self {
            first_under_lock: if fenced { Step::Enter } else { Step::Read },
            planned_so_far: 0,
            due_at_write: 1,
        }
    }

    /// The kinds take turns, so that even a short soak has them all.
    pub(super) fn next_fault(&mut self, writes: u64) -> Option<PlannedFault> {
        if writes < self.due_at_write {
            return None;
        }
        let steps = [
            Step::Acquire,
            self.first_under_lock,
            Step::Read,
            Step::Write,
            Step::Release,
        ];
        let anywhere = Moment::During(steps[below(steps.len() as u64) as usize]);
        let round = [
            (Fault::Pause, Moment::Before(Step::Write)),
            (Fault::Revoke, Moment::Before(Step::Write)),
            (Fault::Cut, anywhere),
            (Fault::Kill, Moment::During(Step::Write)),
            (Fault::Pause, anywhere),
            (Fault::Revoke, Moment::Before(self.first_under_lock)),
            (Fault::Pause, Moment::Before(Step::Write)),
            (Fault::Cut, Moment::During(Step::Write)),
            (Fault::Pause, Moment::During(Step::Write)),
            (Fault::Kill, anywhere),
        ];
        let (fault, moment) = round[self.planned_so_far % round.len()];
        self.planned_so_far += 1;
        self.due_at_write = writes + below(LONGEST_GAP + 1);
        Some(PlannedFault { fault, moment })
    }
}

/// A random number under `limit`, which is not 0.
pub(super) fn below(limit: u64) -> u64 {
    RandomState::new().hash_one(()) % limit
}

/// A random part of `whole`.
pub(super) fn part_of(whole: Duration) -> Duration {
    whole * below(1000) as u32 / 1000
}
