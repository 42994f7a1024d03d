//! The document engine: processes contend, detach and run jobs, and then all must be cleared away.

mod checks;

use std::sync::{Arc, Weak};
use std::time::Duration;

use fencepost_core::document::Engine;
use fencepost_core::once::{Outcome, Period};
use fencepost_core::{Error, ErrorKind, Guard, Lock, Store};
use tokio::time::{Instant, sleep, timeout};

pub(super) use self::checks::Ledger;
use super::faults::LONGEST_FAULT;
use super::workload::{Process, ROUNDS, under_faults};
use super::{Count, LOCKS, PROCESSES, World};
use crate::process::Runtime;
use crate::store::DocumentClient;

/// A little over the time between two scans for what crashes have left.
const BETWEEN_SCANS: Duration = Duration::from_secs(800);

pub(super) async fn run(world: &World) {
    world.state().conditions.keep_asked_ttl();
    let runtimes: Vec<Runtime> = (0..PROCESSES).map(Runtime::new).collect();
    let processes = Vec::from_iter(runtimes.iter().map(|runtime| start(world, runtime)));
    let mut tasks = Vec::new();
    for (number, process) in processes.iter().enumerate() {
        let next = processes[(number + 1) % PROCESSES].store.clone();
        tasks.push(
            process
                .runtime
                .spawn(process.clone().contend_or_detach(next.clone())),
        );
        tasks.push(match world.state().rng.bool() {
            true => process
                .runtime
                .spawn(process.clone().contend_or_detach(next)),
            false => process.runtime.spawn(process.clone().run_jobs()),
        });
    }
    if !under_faults(world, tasks, inject(world, &processes)).await {
        return;
    }

    // Without a clock it takes a scan each to see a lease, end it, see that, and delete it.
    let Process { store, ttl, .. } = &processes[0];
    for _ in 0..5 {
        sleep(BETWEEN_SCANS).await;
        let cycle = async {
            store
                .lock(LOCKS[0])
                .ttl(*ttl)
                .acquire()
                .await?
                .release()
                .await
        };
        if !matches!(timeout(*ttl * 20, cycle).await, Ok(Ok(()))) {
            return world
                .state()
                .violate(format_args!("no progress after the faults stopped"));
        }
        store.flush().await;
    }
    // Without a clock, a lock-delay runs only from when a process first sees it.
    let listed = store.list("").await.expect("the faults have stopped");
    let is_listed = listed.iter().any(|one| one.delay_left().is_none());
    let mut state = world.state();
    if is_listed
        || state
            .documents
            .kept
            .iter()
            .any(|kept| kept.key.group() == "lease")
    {
        state.violate(format_args!("an entry or a lease was leaked"));
    }
}

fn start(world: &World, runtime: &Runtime) -> Process {
    let client = DocumentClient {
        world: world.clone(),
        process: runtime.clone(),
    };
    let seed = world.state().rng.u64(..);
    Process::new(world, runtime, Arc::new(Engine::with_seed(client, seed)))
}

#[derive(Clone, Copy)]
enum Fault {
    Pause,
    Partition,
    Revocation,
    JumpAhead,
    JumpBack,
    Sweep,
}

/// Goes on until it is dropped.
async fn inject(world: &World, processes: &[Process]) {
    use Fault::*;
    let all = [Pause, Partition, Revocation, JumpAhead, JumpBack, Sweep];
    let faults = Vec::from_iter(all.into_iter().filter(|_| world.state().rng.bool()));
    let mut jumps_back = 0;
    loop {
        let calm = world.state().span(1.0);
        sleep(calm).await;
        let mut state = world.state();
        let (process, span) = (
            &processes[state.rng.usize(..PROCESSES)],
            state.span(LONGEST_FAULT),
        );
        match state.rng.choice(&faults) {
            Some(Pause) => state.pause(&process.runtime, span),
            Some(Partition) => state.cut_off(&process.runtime, span),
            Some(Revocation) => {
                let Some(grant) = state.ledger.grants.last_mut() else {
                    continue;
                };
                grant.revoked_at.get_or_insert_with(Instant::now);
                let (name, token) = (grant.sequencer.name.clone(), grant.sequencer.token);
                state.count(Count::Revocations, format_args!("token {token} is revoked"));
                // The operator may die halfway.
                let (store, limit) = (process.store.clone(), state.span(0.1));
                process.runtime.spawn(async move {
                    drop(timeout(limit, store.revoke_token(name.as_str(), token)).await);
                });
            }
            Some(JumpAhead) if state.ledger.jumped_ahead_at.is_none() => {
                let span = span + Duration::from_secs(90) * u32::from(state.rng.bool());
                if let Some((clock, _)) = &mut state.documents.clock {
                    *clock += span;
                    state.ledger.jumped_ahead_at = Some(Instant::now());
                    state.count(
                        Count::ClockJumps,
                        format_args!("the clock jumps {span:.3?} ahead"),
                    );
                }
            }
            Some(JumpBack) if jumps_back < 3 => {
                jumps_back += 1;
                if let Some((clock, _)) = &mut state.documents.clock {
                    *clock -= Duration::from_millis(span.as_millis() as u64);
                    state.count(
                        Count::ClockJumps,
                        format_args!("the clock jumps {span:.3?} back"),
                    );
                }
            }
            Some(Sweep) => {
                // A new process that finds no note of the last scan makes one.
                state
                    .documents
                    .kept
                    .retain(|kept| kept.key.as_str() != "meta-sweep");
                drop(state);
                let Process { store, ttl, .. } = start(world, &process.runtime);
                process.runtime.spawn(async move {
                    drop(store.lock("sweeper").ttl(ttl).try_acquire().await);
                    store.flush().await;
                });
            }
            Some(JumpAhead | JumpBack) | None => {}
        }
    }
}

impl Process {
    async fn contend_or_detach(self, other: Store) {
        for _ in 0..ROUNDS {
            let (number, lock, lock_delay) = self.next_lock().await;
            let (way, _) = self.choose(5);
            if way == 0 {
                self.detach(&lock, lock_delay, &other).await;
            } else if let Some(guard) = self.acquire_somehow(&lock).await {
                let guard = self.hold(number, guard, lock_delay).await;
                self.release_somehow(guard).await;
            }
            if way == 1 {
                self.store.flush().await;
            }
        }
    }

    async fn hold(&self, lock: usize, guard: Guard, lock_delay: Duration) -> Guard {
        let guard = Arc::new(guard);
        let sequencer = guard.sequencer();
        let (number, seen, span) = {
            let mut state = self.world.state();
            let number = state.note_grant(sequencer, Arc::downgrade(&guard), lock_delay);
            let counter = &mut state.history.counters[lock];
            let seen = counter.enter(sequencer).then_some(counter.value);
            (number, seen, state.span(0.4))
        };
        for _ in 0..4 {
            sleep(span).await;
            self.world.state().check_grants();
        }
        let mut state = self.world.state();
        if let Some(seen) = seen {
            state.write(lock, sequencer, seen + 1);
        }
        let grant = &mut state.ledger.grants[number];
        grant.is_released = guard.is_held();
        grant.sure_until = grant.sure_until.min(Instant::now());
        Arc::into_inner(guard).expect("the checks keep only a weak reference")
    }

    /// Another process renews the grant, and then releases it or leaves it to run out.
    async fn detach(&self, lock: &Lock, lock_delay: Duration, other: &Store) {
        let handle = match lock.acquire_detached(None).await {
            Ok(handle) => handle,
            Err(error) => return self.failed(&error),
        };
        let sequencer = handle.sequencer().expect("it is for correctness");
        let number = self
            .world
            .state()
            .note_grant(sequencer, Weak::new(), lock_delay);
        for _ in 0..2 {
            let span = self.world.state().span(1.3);
            sleep(span).await;
            let sent = Instant::now();
            match other.renew(&handle).await {
                Ok(()) => {
                    let mut state = self.world.state();
                    state.ledger.grants[number].sure_until = sent + self.ttl;
                    state.count(
                        Count::DetachedRenewals,
                        format_args!("a detached grant is renewed"),
                    );
                    state.check_grants();
                }
                Err(error) => self.failed(&error),
            }
        }
        if self.choose(2).0 == 0 {
            self.world.state().ledger.grants[number].is_released = true;
            other
                .release(&handle)
                .await
                .unwrap_or_else(|error| self.failed(&error));
        }
    }

    /// A key's record moves to a document of its own when the next key starts.
    async fn run_jobs(self) {
        for _ in 0..ROUNDS {
            let (key, idle) = self.choose(4);
            sleep(idle).await;
            let was_done = self.world.state().ledger.done.contains(&key);
            let period = Period::key(&key.to_string()).expect("it is a valid key");
            let job = self.store.lock("job").ttl(self.ttl).once(period);
            let outcome = match job.begin().await {
                Ok(Outcome::Due(_)) if was_done => {
                    return self
                        .world
                        .state()
                        .violate(format_args!("key {key} is due after its success"));
                }
                Ok(Outcome::Due(attempt)) => attempt.succeed().await,
                Ok(Outcome::Settled(_)) => continue,
                Err(error) => Err(error),
            };
            match outcome {
                Ok(()) => {
                    let mut state = self.world.state();
                    state.ledger.done.push(key);
                    state.count(Count::Jobs, format_args!("key {key} succeeds"));
                }
                Err(error) => self.failed(&error),
            }
        }
    }

    fn failed(&self, error: &Error) {
        let (mut state, number) = (self.world.state(), self.runtime.number);
        match error.kind() {
            kind @ (ErrorKind::Unreachable | ErrorKind::Lost | ErrorKind::OutcomeUnknown) => {
                state.note(format_args!("process {number}: {kind:?}"));
            }
            _ => state.violate(format_args!("a call failed with {error:?}")),
        }
    }
}
