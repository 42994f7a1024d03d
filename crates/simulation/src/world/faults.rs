//! What goes wrong. Each seed turns on its own mix, so that rare faults also get calm runs.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, sleep};

use super::{Count, PROCESSES, State, World};
use crate::process::Runtime;
use crate::store::Server;

/// The longest that a late message, a pause or a partition lasts, in leases.
pub(super) const LONGEST_FAULT: f64 = 2.5;

/// The fate of one message.
pub(crate) enum Delivery {
    Takes(Duration),
    Vanishes,
    Reset,
}

#[derive(Clone, Copy)]
enum Fault {
    Pause,
    Partition,
    EarlyExpiry,
    Revocation,
    Rollback,
}

pub(super) struct Conditions {
    /// What the workload asks for. The library's time-outs are fixed, so this shifts them.
    pub(super) ttl: Duration,
    /// What the store makes of it.
    ttl_factor: f64,
    faults: Vec<Fault>,
    /// The share of messages that are lost or late.
    mishaps: f64,
    cut_off_until: [Instant; PROCESSES],
}

impl Conditions {
    pub(super) fn new(rng: &mut Rng) -> Self {
        use Fault::*;
        Self {
            ttl: Duration::from_secs([1, 4, 12][rng.usize(..3)]),
            ttl_factor: [1.0, 1.0, 0.5, 1.5][rng.usize(..4)],
            faults: [Pause, Partition, EarlyExpiry, Revocation, Rollback]
                .into_iter()
                .filter(|_| rng.bool())
                .collect(),
            mishaps: [0.0, 0.02, 0.15][rng.usize(..3)],
            cut_off_until: [Instant::now(); PROCESSES],
        }
    }

    pub(super) fn granted_ttl(&self) -> Duration {
        self.ttl.mul_f64(self.ttl_factor)
    }

    pub(super) fn keep_asked_ttl(&mut self) {
        self.ttl_factor = 1.0;
    }

    pub(super) fn clear(&mut self) {
        self.mishaps = 0.0;
    }
}

impl World {
    pub(crate) fn granted_ttl(&self) -> Duration {
        self.state().conditions.granted_ttl()
    }

    pub(crate) fn delivery(&self, process: usize) -> Delivery {
        let mut state = self.state();
        if state.conditions.cut_off_until[process] > Instant::now() {
            return state.lose_message(process);
        }
        if state.rng.f64() >= state.conditions.mishaps {
            return Delivery::Takes(Duration::from_millis(state.rng.u64(..6).saturating_sub(3)));
        }
        if state.rng.bool() {
            return state.lose_message(process);
        }
        let delay = state.span(LONGEST_FAULT);
        state.count(
            Count::LateMessages,
            format_args!("process {process}: a message takes {delay:.3?}"),
        );
        Delivery::Takes(delay)
    }
}

/// Goes on until it is dropped.
pub(super) async fn inject(world: &World, processes: &[Runtime]) {
    let mut backup = world.state().server.clone();
    loop {
        let calm = world.state().span(2.0);
        sleep(calm).await;
        let state = &mut *world.state();
        let process = &processes[state.rng.usize(..PROCESSES)];
        if let Some(&fault) = state.rng.choice(&state.conditions.faults) {
            state.inject_fault(fault, process, &backup);
        }
        if state.rng.bool() {
            backup = state.server.clone();
        }
    }
}

impl State {
    pub(super) fn has_mishap(&mut self) -> bool {
        self.rng.f64() < self.conditions.mishaps
    }

    fn lose_message(&mut self, process: usize) -> Delivery {
        self.count(
            Count::LostMessages,
            format_args!("process {process}: a message is lost"),
        );
        if self.rng.bool() {
            Delivery::Vanishes
        } else {
            Delivery::Reset
        }
    }

    pub(super) fn pause(&mut self, process: &Runtime, span: Duration) {
        let number = process.number;
        process.pause(span);
        self.count(
            Count::Pauses,
            format_args!("process {number} is paused for {span:.3?}"),
        );
    }

    pub(super) fn cut_off(&mut self, process: &Runtime, span: Duration) {
        let number = process.number;
        self.conditions.cut_off_until[number] = Instant::now() + span;
        self.count(
            Count::Partitions,
            format_args!("process {number} is cut off for {span:.3?}"),
        );
    }

    fn inject_fault(&mut self, fault: Fault, process: &Runtime, backup: &Server) {
        let span = self.span(LONGEST_FAULT);
        let victim = self.rng.choice(0..self.server.entries.len());
        match (fault, victim) {
            (Fault::Pause, _) => self.pause(process, span),
            (Fault::Partition, _) => self.cut_off(process, span),
            (Fault::EarlyExpiry, Some(at)) => {
                let (lease, token) = (self.server.entries[at].lease, self.server.entries[at].token);
                let on_lease = self
                    .server
                    .entries
                    .iter()
                    .filter(|entry| entry.lease == lease);
                self.history
                    .wronged
                    .extend(on_lease.map(|entry| entry.key.id));
                self.server.end_lease(lease);
                self.count(
                    Count::EarlyExpiries,
                    format_args!("the lease of token {token} ends early"),
                );
            }
            (Fault::Revocation, Some(at)) => {
                let token = self.server.entries[at].token;
                self.history.wronged.push(self.server.entries[at].key.id);
                self.server.revoke(at);
                self.hint();
                self.count(Count::Revocations, format_args!("token {token} is revoked"));
            }
            (Fault::Rollback, _) => {
                self.history.rolled_back(&self.server, backup);
                self.server = backup.clone();
                self.count(Count::Rollbacks, format_args!("the store rolls back"));
            }
            (Fault::EarlyExpiry | Fault::Revocation, None) => {}
        }
    }
}
