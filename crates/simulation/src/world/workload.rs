//! What the processes do: contend under faults, and then show that all has healed.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::faults::{self, LONGEST_FAULT};
use super::{Count, LOCKS, PROCESSES, World};
use crate::process::Runtime;
use crate::store::Client;
use fencepost_core::backend::Backend;
use fencepost_core::{ErrorKind, Guard, Lock, Mode, Store};

const TASKS: usize = 2;
pub(super) const ROUNDS: usize = 3;

/// The library's 10 s of retries, twice over.
pub(super) const RETRIES: Duration = Duration::from_secs(21);

#[derive(Clone)]
pub(super) struct Process {
    pub(super) world: World,
    pub(super) runtime: Runtime,
    pub(super) store: Store,
    pub(super) ttl: Duration,
}

pub(super) async fn run(world: &World) {
    let runtimes: Vec<Runtime> = (0..PROCESSES).map(Runtime::new).collect();
    let start = |runtime| Process::start(world, runtime);
    let processes: Vec<_> = runtimes.iter().map(start).collect();
    let ttl = processes[0].ttl;
    // While its process keeps the lease alive, a leaked entry would stay for good.
    let keep_alives = join_all(processes.iter().map(Process::keep_alive)).await;

    let tasks = processes.iter().cycle().take(PROCESSES * TASKS);
    let tasks = tasks.map(|process| process.runtime.spawn(process.clone().contend()));
    if !under_faults(world, tasks.collect(), faults::inject(world, &runtimes)).await {
        return;
    }

    sleep(ttl.mul_f64(LONGEST_FAULT + 2.0) + RETRIES / 2).await;
    world.state().check_leaks();
    join_all(
        processes
            .iter()
            .map(|process| process.advance_and_write(ttl * 4 + RETRIES)),
    )
    .await;

    drop(keep_alives);
    sleep(ttl * 2).await;
    let mut state = world.state();
    if !state.server.leases.is_empty() {
        state.violate(format_args!("a lease is still renewed with nothing on it"));
    }
}

/// Lets `tasks` run under `faults` for a while, and then in peace. False if they never finish.
pub(super) async fn under_faults(
    world: &World,
    tasks: Vec<JoinHandle<()>>,
    faults: impl Future<Output = ()>,
) -> bool {
    let (mut tasks, ttl) = (join_all(tasks), world.state().conditions.ttl);
    let finished = tokio::select! {
        biased;
        finished = timeout(ttl * 8, &mut tasks) => finished,
        () = faults => unreachable!("faults never end by themselves"),
    };
    world.state().conditions.clear();
    world.state().note(format_args!("the faults stop"));
    let finished = match finished {
        Ok(finished) => Ok(finished),
        Err(_) => timeout(ttl * 60 + RETRIES * 4, tasks).await,
    };
    let Ok(finished) = finished else {
        let violation = format_args!("contenders made no progress after the faults stopped");
        world.state().violate(violation);
        return false;
    };
    finished
        .into_iter()
        .for_each(|task| task.expect("a contender panicked"));
    true
}

impl Process {
    pub(super) fn start(world: &World, runtime: &Runtime) -> Self {
        let client = Client {
            world: world.clone(),
            process: runtime.number,
        };
        Self::new(world, runtime, Arc::new(client))
    }

    pub(super) fn new(world: &World, runtime: &Runtime, backend: Arc<dyn Backend>) -> Self {
        Self {
            world: world.clone(),
            runtime: runtime.clone(),
            store: Store::new(backend, Arc::new(runtime.clone())),
            ttl: world.state().conditions.ttl,
        }
    }

    pub(super) async fn keep_alive(&self) -> Option<Guard> {
        let lock = self
            .store
            .lock(&format!("keep-alive {}", self.runtime.number))
            .ttl(self.ttl);
        let wanted = self.world.state().rng.bool();
        if wanted {
            lock.try_acquire().await.ok()
        } else {
            None
        }
    }

    async fn contend(self) {
        for _ in 0..ROUNDS {
            let (number, lock, lock_delay) = self.next_lock().await;
            if let Some(guard) = self.acquire_somehow(&lock).await {
                let guard = self.work(number, guard, lock_delay).await;
                self.release_somehow(guard).await;
            }
        }
    }

    /// Idles, and then picks a lock, with its number and its lock-delay.
    pub(super) async fn next_lock(&self) -> (usize, Lock, Duration) {
        let (number, mode, lock_delay, idle) = {
            let mut state = self.world.state();
            let modes = [
                Mode::Exclusive,
                Mode::Exclusive,
                Mode::Shared,
                Mode::Permits(2),
                Mode::Permits(2),
            ];
            // The first lock is always exclusive, so that its fence is busy.
            let number = state.rng.usize(..LOCKS.len());
            let mode = modes[state.rng.usize(..modes.len()) * number];
            let lock_delay = if state.rng.u8(..4) == 0 {
                state.span(1.0)
            } else {
                Duration::ZERO
            };
            (number, mode, lock_delay, state.span(0.5))
        };
        sleep(idle).await;
        let lock = self
            .store
            .lock(LOCKS[number])
            .ttl(self.ttl)
            .lock_delay(lock_delay);
        let lock = match mode {
            Mode::Shared => lock.shared(),
            Mode::Permits(count) => lock.permits(count),
            _ => lock,
        };
        (number, lock, lock_delay)
    }

    pub(super) async fn acquire_somehow(&self, lock: &Lock) -> Option<Guard> {
        let (way, limit) = self.choose(6);
        let outcome = match way {
            0 => lock.try_acquire().await,
            1 => lock.acquire_within(limit).await,
            2 => self.cancel_after(limit, lock.acquire()).await?,
            _ => lock.acquire().await,
        };
        let (mut state, number) = (self.world.state(), self.runtime.number);
        let refused = |error: fencepost_core::Error| match error.kind() {
            ErrorKind::Busy if way < 2 => state.note(format_args!("process {number}: {error}")),
            ErrorKind::Unreachable | ErrorKind::Lost => {
                state.note(format_args!("process {number}: {error}"))
            }
            _ => state.violate(format_args!("acquiring failed with {error:?}")),
        };
        outcome.map_err(refused).ok()
    }

    /// Writes without looking at the guard, as a process does that is paused after its check.
    async fn work(&self, lock: usize, guard: Guard, lock_delay: Duration) -> Guard {
        let (guard, granted_at) = (Arc::new(guard), Instant::now());
        let sequencer = guard.sequencer();
        let (seen, span) = {
            let mut state = self.world.state();
            state.granted(
                self.runtime.number,
                Arc::downgrade(&guard),
                sequencer,
                lock_delay,
            );
            state.check_deadline(&guard);
            let counter = &mut state.history.counters[lock];
            (
                counter.enter(sequencer).then_some(counter.value),
                state.span(0.7),
            )
        };
        for _ in 0..2 {
            sleep(span).await;
            let mut state = self.world.state();
            state.check_deadline(&guard);
            state.check_notice(&guard, granted_at);
        }
        if let Some(seen) = seen {
            self.world.state().write(lock, sequencer, seen + 1);
        }
        Arc::into_inner(guard).expect("the checks keep only a weak reference")
    }

    pub(super) async fn release_somehow(&self, guard: Guard) {
        let (token, (way, limit)) = (guard.token(), self.choose(4));
        self.world
            .state()
            .note(format_args!("token {token} lets go"));
        let outcome = match way {
            0 => return drop(guard),
            1 => self.cancel_after(limit, guard.release()).await,
            _ => Some(guard.release().await),
        };
        if let Some(Err(error)) = outcome {
            self.world
                .state()
                .count(Count::Losses, format_args!("token {token}: {error}"));
        }
    }

    /// One of `ways`, and a time limit that often falls inside a request.
    pub(super) fn choose(&self, ways: u8) -> (u8, Duration) {
        let mut state = self.world.state();
        let limit = if state.rng.bool() {
            state.span(1.5)
        } else {
            Duration::from_millis(state.rng.u64(..5))
        };
        (state.rng.u8(..ways), limit)
    }

    pub(super) async fn cancel_after<T>(
        &self,
        limit: Duration,
        call: impl Future<Output = T>,
    ) -> Option<T> {
        let outcome = timeout(limit, call).await.ok();
        if outcome.is_none() {
            let number = self.runtime.number;
            self.world.state().count(
                Count::Cancellations,
                format_args!("process {number} drops a call"),
            );
        }
        outcome
    }

    /// Once the faults have stopped, `advance` must be all that a write still needs.
    async fn advance_and_write(&self, limit: Duration) {
        let write = async {
            let marked = self.world.state().history.counters[0].marked_token();
            if let Some(marked) = marked {
                self.store.advance(marked).await.ok()?;
            }
            let guard = self
                .store
                .lock(LOCKS[0])
                .ttl(self.ttl)
                .acquire()
                .await
                .ok()?;
            let mut state = self.world.state();
            let counter = &mut state.history.counters[0];
            let value = counter
                .enter(guard.sequencer())
                .then_some(counter.value + 1)?;
            state.write(0, guard.sequencer(), value).then_some(())
        };
        if timeout(limit, write).await.ok().flatten().is_none() {
            self.world.state().violate(format_args!(
                "no write got through after the faults stopped"
            ));
        }
    }
}
