//! Acquires locks in each way that the library can.

use std::time::Duration;

use fencepost::{Correctness, Efficiency, Guard, Lock, LockSet, Purpose, Result, Sequencer, Store};
use serde::Deserialize;
use serde_json::Value;

use crate::bridge::Call;
use crate::jobs::Job;
use crate::{held, view};

/// Durations are in milliseconds.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Acquire {
    how: How,
    for_efficiency: bool,
    wait: Option<u64>,
    ttl: Option<u64>,
    lock_delay: Option<u64>,
    max_hold: Option<u64>,
    value: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum How {
    One(Named),
    All(Vec<Named>),
    Detached(Named),
    Once(Named, Job),
}

#[derive(Deserialize)]
struct Named {
    name: String,
    #[serde(default)]
    shared: bool,
    permits: Option<u32>,
}

/// Lets one function serve both purposes, which are types in Rust and values in JavaScript.
pub(crate) trait AnyPurpose: Purpose {
    fn convert(lock: Lock) -> Lock<Self>;
    fn sequencer(guard: &Guard<Self>) -> Option<&Sequencer>;
}

impl AnyPurpose for Correctness {
    fn convert(lock: Lock) -> Lock {
        lock
    }

    fn sequencer(guard: &Guard) -> Option<&Sequencer> {
        Some(guard.sequencer())
    }
}

impl AnyPurpose for Efficiency {
    fn convert(lock: Lock) -> Lock<Self> {
        lock.for_efficiency()
    }

    fn sequencer(_: &Guard<Self>) -> Option<&Sequencer> {
        None
    }
}

impl Acquire {
    pub(crate) async fn execute(&self, call: &Call) -> Result<Value> {
        match self.for_efficiency {
            true => self.acquire::<Efficiency>(call).await,
            false => self.acquire::<Correctness>(call).await,
        }
    }

    async fn acquire<P: AnyPurpose>(&self, call: &Call) -> Result<Value> {
        let (store, wait) = (call.store()?, self.wait.map(Duration::from_millis));
        let describe = |named: &Named| P::convert(self.describe(&store, named));
        match &self.how {
            How::One(named) => {
                let lock = describe(named);
                let guard = match wait {
                    Some(limit) => lock.acquire_within(limit).await?,
                    None => lock.acquire().await?,
                };
                let reply = view::guard(&guard);
                held::keep(call, guard);
                Ok(reply)
            }
            How::All(names) => {
                let locks: LockSet<P> = names.iter().map(describe).collect();
                let guards = match wait {
                    Some(limit) => locks.acquire_within(limit).await?,
                    None => locks.acquire().await?,
                };
                let reply = guards.guards().iter().map(view::guard).collect();
                held::keep(call, guards);
                Ok(reply)
            }
            How::Detached(named) => {
                let grant = describe(named).acquire_detached(wait).await?;
                Ok(view::detached(&grant))
            }
            How::Once(named, job) => Box::pin(job.begin(call, describe(named), wait)).await,
        }
    }

    fn describe(&self, store: &Store, named: &Named) -> Lock {
        let mut lock = store.lock(&named.name);
        if named.shared {
            lock = lock.shared();
        }
        if let Some(count) = named.permits {
            lock = lock.permits(count);
        }
        if let Some(ttl) = self.ttl {
            lock = lock.ttl(Duration::from_millis(ttl));
        }
        if let Some(delay) = self.lock_delay {
            lock = lock.lock_delay(Duration::from_millis(delay));
        }
        if let Some(limit) = self.max_hold {
            lock = lock.max_hold(Duration::from_millis(limit));
        }
        lock.value(self.value.as_deref().unwrap_or_default())
    }
}
