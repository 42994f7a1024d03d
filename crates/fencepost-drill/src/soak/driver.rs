//! Drives one worker through its rounds, injects faults, and replaces it when it is killed.
//!
//! A write is recorded before it is requested, and all else after it has happened. So if the history
//! has an entry ahead of a write, that entry was complete before the write began.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::schedule::{Moment, PlannedFault, below, part_of};
use super::state::SoakState;
use super::worker::{Answer, LONGEST_WAIT, Outcome, Request, Step};
use crate::child::Role;
use crate::error::{Error, Result};
use crate::events::{EventKind, Fault, Participant, WriteId};
use crate::process::{Process, STEP_LIMIT};
use crate::scratch::Scratch;

/// Short, since each pause outlasts it. A store may lengthen it.
const SHORTEST_LEASE: Duration = Duration::from_secs(1);
const LONGEST_LEASE: Duration = Duration::from_secs(8);
/// On a slow store, a lease of fewer round trips would be lost with no fault at all.
const TRIPS_PER_LEASE: u32 = 16;
/// What a successor is given beyond the lease, on a store that ends leases late.
const MARGIN: Duration = Duration::from_secs(10);
/// After a step that failed, so that a server in trouble is not hammered.
const BACKOFF: Duration = Duration::from_millis(250);
/// A stale worker's entry is rightly refused. This many in a row mean that tokens went backwards.
const REFUSALS_TO_WARN: u64 = 4;
/// The value keeps this many write ids. The history has the rest.
const IDS_KEPT: usize = 5;

pub(super) struct Driver<'a> {
    state: &'a SoakState<'a>,
    who: Participant,
    /// A fault that waits for its moment.
    planned: Option<PlannedFault>,
    /// Whether this round has had a fault, so that a failure is expected.
    had_fault: bool,
    /// How long each step last took, so that a fault can be timed to fall inside it.
    took: BTreeMap<Step, Duration>,
    lease_wanted: Duration,
    /// Of the last grant.
    lease: Duration,
}

/// Why a process has to be replaced.
enum End {
    Killed,
    Broken(Error),
}

impl From<Error> for End {
    fn from(error: Error) -> Self {
        Self::Broken(error)
    }
}

impl<'a> Driver<'a> {
    /// Dropping the future kills the worker.
    pub(super) async fn run(state: &'a SoakState<'a>, who: Participant) -> Infallible {
        let mut driver = Self {
            state,
            who,
            planned: None,
            had_fault: false,
            took: BTreeMap::new(),
            lease_wanted: SHORTEST_LEASE,
            lease: SHORTEST_LEASE,
        };
        loop {
            if let Err(End::Broken(error)) = driver.drive_one_process().await {
                state.warn("a worker is replaced", &error);
                sleep(BACKOFF).await;
            }
        }
    }

    async fn drive_one_process(&mut self) -> Result<Infallible, End> {
        let mut process = Process::start(self.state.scratch, Role::Worker)?;
        self.state.set_pid(self.who, process.pid());
        loop {
            self.round(&mut process).await?;
        }
    }

    async fn round(&mut self, process: &mut Process) -> Result<(), End> {
        self.had_fault = false;
        let (token, lease) = match self.step(process, Step::Acquire).await? {
            Ok(Outcome::Granted { token, lease }) => (token, lease),
            other => {
                self.warn("a worker cannot acquire the lock", other);
                self.want_lease(self.lease_wanted * 2);
                sleep(BACKOFF).await;
                return Ok(());
            }
        };
        self.record(EventKind::Granted { token, lease });
        self.lease = lease;
        self.planned = self.planned.or_else(|| self.state.next_fault());

        let went_well = self.enter(process).await? && self.change(process).await?;
        if self.step(process, Step::Release).await?.is_ok() {
            self.record(EventKind::Released);
        }
        if let Some(&trip) = self.took.get(&Step::Release) {
            self.want_lease(trip * TRIPS_PER_LEASE);
        }
        if !went_well {
            sleep(BACKOFF).await;
        }
        Ok(())
    }

    /// In whole seconds, since each new length takes a new lease.
    fn want_lease(&mut self, length: Duration) {
        self.lease_wanted =
            Duration::from_secs(length.as_secs()).clamp(SHORTEST_LEASE, LONGEST_LEASE);
    }

    async fn enter(&mut self, process: &mut Process) -> Result<bool, End> {
        if !self.state.scratch.storage.is_fenced() {
            return Ok(true);
        }
        match self.step(process, Step::Enter).await? {
            Ok(_) => {
                self.record(EventKind::Entered);
                return Ok(true);
            }
            Err(refusal) if refusal.is_refusal() => {
                let message = refusal.first_lines().join("; ");
                self.record(EventKind::EntryRefused { message });
                if self.state.counts().entries_refused >= REFUSALS_TO_WARN {
                    self.state.warn("the fence refuses all workers", &refusal);
                }
            }
            other => self.warn("a worker cannot enter the fence", other),
        }
        Ok(false)
    }

    /// Reads the value, and writes it back with a new id at its end.
    async fn change(&mut self, process: &mut Process) -> Result<bool, End> {
        let read = match self.step(process, Step::Read).await? {
            Ok(Outcome::Read(value)) => value,
            other => {
                self.warn("a worker cannot read", other);
                return Ok(false);
            }
        };
        self.record(EventKind::Read {
            value: read.clone(),
        });
        self.inject_before(process, Step::Write).await?;

        let id = self.state.next_write();
        let value = append(&read, id);
        self.record(EventKind::WriteBegun {
            id,
            value: value.clone(),
        });
        match self.request(process, Step::Write, value).await {
            Ok(Ok(_)) => self.record(EventKind::WriteAcknowledged { id }),
            Ok(Err(refusal)) if refusal.is_refusal() => {
                let message = refusal.first_lines().join("; ");
                self.record(EventKind::WriteRefused { id, message });
            }
            other => {
                self.record(EventKind::WriteUnknown { id });
                self.warn("a worker cannot write", other?);
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn step(&mut self, process: &mut Process, step: Step) -> Result<Result<Outcome>, End> {
        self.inject_before(process, step).await?;
        self.request(process, step, String::new()).await
    }

    async fn inject_before(&mut self, process: &Process, step: Step) -> Result<(), End> {
        match self.planned {
            Some(planned) if planned.moment == Moment::Before(step) => {
                self.inject(process, planned.fault, step).await
            }
            _ => Ok(()),
        }
    }

    /// The inner error is the step's own.
    async fn request(
        &mut self,
        process: &mut Process,
        step: Step,
        value: String,
    ) -> Result<Result<Outcome>, End> {
        let due = self
            .planned
            .filter(|planned| planned.moment == Moment::During(step));
        let due = due.map(|planned| planned.fault);
        let delay = part_of(self.took.get(&step).copied().unwrap_or_default());
        let cut_after = (due == Some(Fault::Cut)).then_some(delay);
        let (began, limit) = (Instant::now(), LONGEST_WAIT + STEP_LIMIT);
        process.send(&Request {
            step,
            value,
            lease: self.lease_wanted,
            cut_after,
        })?;

        let answer: Answer = match due {
            None | Some(Fault::Cut) => process.receive(limit).await?,
            // If the step ends first, the fault is kept for the next round.
            Some(fault) => match timeout(delay, process.receive(limit)).await {
                Ok(answer) => answer?,
                Err(_) => {
                    self.inject(process, fault, step).await?;
                    process.receive(limit).await?
                }
            },
        };
        if cut_after.is_some() {
            self.planned = None;
        }
        if answer.connections_cut > 0 {
            self.had_fault = true;
            self.record(EventKind::ConnectionsCut);
        }
        if !self.had_fault {
            self.took.insert(step, began.elapsed().min(SHORTEST_LEASE));
        }
        Ok(answer.outcome)
    }

    async fn inject(&mut self, process: &Process, fault: Fault, step: Step) -> Result<(), End> {
        (self.planned, self.had_fault) = (None, true);
        match fault {
            Fault::Pause => {
                process.pause().await?;
                self.record(EventKind::Paused);
                match step {
                    // It may not hold the lock, so there may be no successor to wait for.
                    Step::Acquire | Step::Release => sleep(self.lease * 3 / 2).await,
                    _ => self.until_overtaken().await,
                }
                process.resume();
                self.record(EventKind::Resumed);
            }
            Fault::Kill => {
                self.record(EventKind::Killed);
                return Err(End::Killed);
            }
            Fault::Revoke => self.revoke().await,
            // The worker does that itself.
            Fault::Cut => {}
        }
        Ok(())
    }

    async fn revoke(&self) {
        let Scratch { drill, lock, .. } = self.state.scratch;
        match drill.store.revoke(lock).await {
            Ok(holders) if holders.is_empty() => {}
            Ok(holders) => {
                for holder in holders {
                    let who = holder.pid().and_then(|pid| self.state.who_has(pid));
                    self.state
                        .record(who.unwrap_or(self.who), EventKind::Revoked);
                }
                self.until_overtaken().await;
            }
            Err(error) => self.state.warn("the lock cannot be revoked", &error.into()),
        }
    }

    /// Ends when a successor has been granted the lock, has read or has written. The stale worker
    /// then races its entry, races its write, or comes after both.
    async fn until_overtaken(&self) {
        let limit = self.lease + MARGIN;
        match below(4) {
            0 => self.state.until_more(|counts| counts.grants, limit).await,
            1 => self.state.until_more(|counts| counts.reads, limit).await,
            _ => self.state.until_more(|counts| counts.writes, limit).await,
        }
    }

    fn record(&self, what: EventKind) {
        self.state.record(self.who, what);
    }

    fn warn(&self, trouble: &'static str, outcome: Result<Outcome>) {
        if let Err(error) = outcome
            && !self.had_fault
        {
            self.state.warn(trouble, &error);
        }
    }
}

fn append(value: &str, id: WriteId) -> String {
    let id = id.to_string();
    let ids: Vec<&str> = value.split_whitespace().chain([id.as_str()]).collect();
    ids[ids.len().saturating_sub(IDS_KEPT)..].join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_value_keeps_only_the_newest_ids() {
        let value = (1..=1000).fold("0".to_owned(), |value, id| append(&value, WriteId(id)));
        assert_eq!(value, "996 997 998 999 1000");
    }
}
