//! One seeded run: a store, a network, some processes and a fenced counter for each lock.

mod checks;
mod counts;
mod faults;
mod workload;

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use fastrand::Rng;
use tokio::sync::Notify;
use tokio::time::Instant;

use self::checks::History;
use self::counts::{Count, Counts};
use self::faults::Conditions;
pub(crate) use self::faults::Delivery;
use crate::store::Server;
use fencepost_core::runtime::locked;

const PROCESSES: usize = 3;
const LOCKS: [&str; 2] = ["a", "b"];

#[derive(Clone)]
pub(crate) struct World(Arc<Mutex<State>>);

struct State {
    rng: Rng,
    server: Server,
    /// Not a `watch` channel, which wakes its receivers in a random order.
    waiters: Vec<Weak<Notify>>,
    conditions: Conditions,
    history: History,
    start: Instant,
    tracing: bool,
    run: Run,
}

#[derive(Default, PartialEq, Debug)]
pub(crate) struct Run {
    pub(crate) violation: Option<String>,
    pub(crate) counts: Counts,
    pub(crate) trace: Vec<String>,
}

/// Stops at the first seed that fails, and names it.
pub(crate) fn run_seeds(seeds: Range<u64>) -> Result<Counts, String> {
    let mut counts = Counts::default();
    for seed in seeds {
        let run = std::panic::catch_unwind(|| run(seed, false)).unwrap_or_else(|_| Run {
            violation: Some("a panic".to_owned()),
            ..Run::default()
        });
        if let Some(violation) = run.violation {
            return Err(format!(
                "seed {seed}: {violation}\n  replay it with: cargo run -p simulation -- {seed}"
            ));
        }
        counts.merge(&run.counts);
    }
    Ok(counts)
}

pub(crate) fn replay(seed: u64) -> Run {
    run(seed, true)
}

fn run(seed: u64, tracing: bool) -> Run {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime
        .enable_time()
        .start_paused(true)
        .build()
        .expect("it needs no resources");
    runtime.block_on(async {
        let mut rng = Rng::with_seed(seed);
        let world = World(Arc::new(Mutex::new(State {
            conditions: Conditions::new(&mut rng),
            rng,
            server: Server::new(),
            waiters: Vec::new(),
            history: History::default(),
            start: Instant::now(),
            tracing,
            run: Run::default(),
        })));
        workload::run(&world).await;
        let mut state = world.state();
        state.run.counts.add(Count::Seeds);
        std::mem::take(&mut state.run)
    })
}

impl World {
    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = locked(&self.0);
        state.server.expire();
        state
    }

    pub(crate) fn at_store<T>(&self, request: impl FnOnce(&mut Server) -> T) -> T {
        let mut state = self.state();
        let before = state.server.entries.len();
        let answer = request(&mut state.server);
        if state.server.entries.len() < before && !state.loses_hint() {
            state.hint();
        }
        answer
    }

    pub(crate) fn hints(&self) -> Arc<Notify> {
        let hints = Arc::default();
        self.state().waiters.push(Arc::downgrade(&hints));
        hints
    }
}

impl State {
    fn hint(&mut self) {
        self.waiters
            .retain(|waiter| waiter.upgrade().map(|waiter| waiter.notify_one()).is_some());
    }

    fn note(&mut self, event: fmt::Arguments<'_>) {
        if self.tracing {
            self.run.trace.push(format!(
                "{:9.3} {event}",
                self.start.elapsed().as_secs_f64()
            ));
        }
    }

    fn count(&mut self, what: Count, event: fmt::Arguments<'_>) {
        self.run.counts.add(what);
        self.note(event);
    }

    fn violate(&mut self, violation: fmt::Arguments<'_>) {
        self.note(format_args!("VIOLATION: {violation}"));
        self.run
            .violation
            .get_or_insert_with(|| violation.to_string());
    }

    /// Up to `leases` lease lengths, with short spans the likelier.
    fn span(&mut self, leases: f64) -> Duration {
        self.conditions.ttl.mul_f64(leases * self.rng.f64().powi(2))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thousand_seeds_keep_every_guarantee() {
        run_seeds(10_000..11_000).unwrap_or_else(|violation| panic!("{violation}"));
    }

    #[test]
    #[ignore = "slow"]
    fn ten_thousand_seeds_keep_every_guarantee() {
        let halves = [0..5000, 5000..10_000].map(|seeds| std::thread::spawn(|| run_seeds(seeds)));
        for half in halves {
            let counts = half
                .join()
                .unwrap()
                .unwrap_or_else(|violation| panic!("{violation}"));
            assert!(counts.has_everything(), "some case never came up: {counts}");
        }
    }

    #[test]
    fn a_seed_repeats_exactly() {
        for seed in 0..200 {
            assert_eq!(replay(seed), replay(seed));
        }
        assert_ne!(replay(1).trace, replay(2).trace);
    }
}
