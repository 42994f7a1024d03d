//! What is built on locks: elections, sets of locks and the limit on holding.

use std::sync::Arc;
use std::time::Duration;

use fencepost_core::{ErrorKind, Guard, LockSet, Token};
use futures_util::future::join_all;
use tokio::time::sleep;

use super::faults::{self, LONGEST_FAULT};
use super::workload::{Process, RETRIES, ROUNDS, under_faults};
use super::{Count, PROCESSES, World};
use crate::process::Runtime;

const ELECTION: &str = "leader";
const SET: [&str; 3] = ["c", "d", "e"];

pub(super) async fn run(world: &World) {
    let runtimes: Vec<Runtime> = (0..PROCESSES).map(Runtime::new).collect();
    let processes = Vec::from_iter(
        runtimes
            .iter()
            .map(|runtime| Process::start(world, runtime)),
    );
    let keep_alives = join_all(processes.iter().map(Process::keep_alive)).await;
    let observer = runtimes[0].spawn(processes[0].clone().observe());
    let mut tasks = Vec::new();
    for process in &processes {
        tasks.push(process.runtime.spawn(process.clone().campaign()));
        tasks.push(process.runtime.spawn(process.clone().take_sets()));
    }
    let has_finished = under_faults(world, tasks, faults::inject(world, &runtimes)).await;
    observer.abort();
    if has_finished {
        sleep(processes[0].ttl.mul_f64(LONGEST_FAULT + 2.0) + RETRIES / 2).await;
        world.state().check_leaks();
    }
    // Releases that are still on their way at the end would be sent in real time.
    drop(keep_alives);
    sleep(RETRIES).await;
}

impl Process {
    /// Some leaders hang, and have a limit on holding instead of resigning.
    async fn campaign(self) {
        for round in 0..ROUNDS {
            let (value, (way, term)) = (format!("{}.{round}", self.runtime.number), self.choose(3));
            if way > 0 {
                let election = self.store.election(ELECTION).ttl(self.ttl);
                if let Ok(guard) = election.campaign(&value).await {
                    let _term = self.checked(guard);
                    sleep(term).await;
                }
                continue;
            }
            let lock = self.store.lock(ELECTION).ttl(self.ttl).value(&value);
            if let Ok(guard) = lock.max_hold(self.ttl / 2).acquire().await {
                let guard = self.checked(guard);
                sleep(self.ttl).await;
                let (mut state, token) = (self.world.state(), guard.token());
                state.count(
                    Count::Limits,
                    format_args!("token {token} is past its limit"),
                );
                let is_stored = state.server.position(guard.sequencer().grant).is_some();
                if guard.is_held() || (is_stored && state.run.counts.has_no_faults()) {
                    state.violate(format_args!("token {token} outlasted its limit on holding"));
                }
            }
        }
    }

    fn checked(&self, guard: Guard) -> Arc<Guard> {
        let (guard, mut state) = (Arc::new(guard), self.world.state());
        let weak = Arc::downgrade(&guard);
        state.granted(self.runtime.number, weak, guard.sequencer(), Duration::ZERO);
        guard
    }

    async fn observe(self) {
        let mut observer = self.store.election(ELECTION).observe();
        let mut newest: Option<(Option<Token>, String)> = None;
        loop {
            let Ok(Some(leader)) = observer.next().await else {
                continue;
            };
            let seen = (
                leader.token(),
                leader.value().unwrap_or_default().to_owned(),
            );
            let mut state = self.world.state();
            state.count(Count::Leaders, format_args!("the observer sees {seen:?}"));
            if let Some(before) = newest.replace(seen.clone())
                && before != seen
                && seen.0 <= before.0
            {
                state.violate(format_args!(
                    "the observer went back from {before:?} to {seen:?}"
                ));
            }
        }
    }

    async fn take_sets(self) {
        for round in 0..ROUNDS {
            let (value, (way, limit)) = (
                format!("set {}.{round}", self.runtime.number),
                self.choose(5),
            );
            let mut names = SET;
            self.world.state().rng.shuffle(&mut names);
            let named = names.iter().take(2 + round % 2);
            let set: LockSet = named
                .map(|name| self.store.lock(name).ttl(self.ttl).value(&value))
                .collect();
            let outcome = match way {
                0 => Some(set.try_acquire().await),
                1 => Some(set.acquire_within(limit).await),
                2 => self.cancel_after(limit, set.acquire()).await,
                _ => Some(set.acquire().await),
            };
            let span = {
                let mut state = self.world.state();
                match &outcome {
                    Some(Ok(held)) => {
                        state.count(Count::Sets, format_args!("{value} is held"));
                        held.guards()
                            .iter()
                            .for_each(|guard| state.check_deadline(guard));
                    }
                    // After a fault, an entry may stay until the next renewal.
                    Some(Err(error))
                        if error.kind() == ErrorKind::Busy && state.run.counts.has_no_faults() =>
                    {
                        let mut entries = state.server.entries.iter();
                        if entries.any(|entry| entry.value.as_deref() == Some(value.as_str())) {
                            state.violate(format_args!("{value} is busy, yet holds a lock"));
                        }
                    }
                    _ => {}
                }
                state.span(0.7)
            };
            sleep(span).await;
        }
    }
}
