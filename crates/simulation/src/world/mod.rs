//! One seeded run: a store, a network, some processes and a fenced counter for each lock.

mod checks;
mod counts;
mod engine;
mod faults;
mod recipes;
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
use crate::store::{Documents, Server};
use fencepost_core::runtime::locked;

const PROCESSES: usize = 3;
const LOCKS: [&str; 2] = ["a", "b"];

/// What a run puts to the test.
#[derive(Clone, Copy)]
pub(crate) enum Subject {
    /// Single locks, on a store that keeps the queues itself.
    Locks,
    /// Elections, sets of locks and the limit on holding, on the same store.
    Recipes,
    /// The document engine.
    Documents,
}

impl Subject {
    pub(crate) const ALL: [Self; 3] = [Self::Locks, Self::Recipes, Self::Documents];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Locks => "locks",
            Self::Recipes => "recipes",
            Self::Documents => "documents",
        }
    }
}

#[derive(Clone)]
pub(crate) struct World(Arc<Mutex<State>>);

struct State {
    rng: Rng,
    server: Server,
    documents: Documents,
    ledger: engine::Ledger,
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
pub(crate) fn run_seeds(subject: Subject, seeds: Range<u64>) -> Result<Counts, String> {
    let mut counts = Counts::default();
    for seed in seeds {
        let run = std::panic::catch_unwind(|| run(subject, seed, false)).unwrap_or_else(|_| Run {
            violation: Some("a panic".to_owned()),
            ..Run::default()
        });
        if let Some(violation) = run.violation {
            return Err(format!(
                "seed {seed}: {violation}\n  replay it with: cargo run -p simulation -- {} {seed}",
                subject.name()
            ));
        }
        counts.merge(&run.counts);
    }
    Ok(counts)
}

pub(crate) fn replay(subject: Subject, seed: u64) -> Run {
    run(subject, seed, true)
}

fn run(subject: Subject, seed: u64, tracing: bool) -> Run {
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
            documents: Documents::new(&mut rng.clone()),
            ledger: engine::Ledger::default(),
            rng,
            server: Server::new(),
            waiters: Vec::new(),
            history: History::default(),
            start: Instant::now(),
            tracing,
            run: Run::default(),
        })));
        match subject {
            Subject::Locks => workload::run(&world).await,
            Subject::Recipes => recipes::run(&world).await,
            Subject::Documents => engine::run(&world).await,
        }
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
        if state.server.entries.len() < before && !state.has_mishap() {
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

    fn check(subject: Subject, seeds: Range<u64>) -> Counts {
        run_seeds(subject, seeds).unwrap_or_else(|violation| panic!("{violation}"))
    }

    #[test]
    fn a_thousand_seeds_keep_every_guarantee() {
        check(Subject::Locks, 10_000..11_000);
    }

    #[test]
    fn elections_sets_and_limits_keep_theirs() {
        check(Subject::Recipes, 10_000..10_300);
    }

    #[test]
    fn the_document_engine_keeps_its_own() {
        check(Subject::Documents, 10_000..10_150);
    }

    #[test]
    #[ignore = "slow"]
    fn ten_thousand_seeds_keep_every_guarantee() {
        let check_all = |first: u64| {
            let mut counts = Counts::default();
            // A seed of the document engine takes ten times as long.
            for (subject, count) in Subject::ALL.into_iter().zip([5000, 2000, 1000]) {
                counts.merge(&check(subject, first..first + count));
            }
            assert!(counts.has_everything(), "some case never came up: {counts}");
        };
        let halves = [0, 5000].map(|first| std::thread::spawn(move || check_all(first)));
        halves.into_iter().for_each(|half| half.join().unwrap());
    }

    #[test]
    fn a_seed_repeats_exactly() {
        for (subject, seeds) in Subject::ALL.into_iter().zip([200, 50, 30]) {
            for seed in 0..seeds {
                assert_eq!(replay(subject, seed), replay(subject, seed));
            }
            assert_ne!(replay(subject, 1).trace, replay(subject, 2).trace);
        }
    }
}
