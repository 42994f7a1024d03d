//! The options of a lock, and the ways to acquire it.

use std::sync::Arc;
use std::time::Duration;

use fencepost::{
    Correctness, Detached, Efficiency, Error, Guard, Lock, LockSet, Purpose, Result, Sequencer,
};
use pyo3::prelude::*;

use crate::call::{Call, raise};
use crate::hold::Hold;
use crate::store::{Connection, Store};
use crate::{process, records};

/// Lets one function serve both purposes, which are types in Rust and a flag in Python.
pub(crate) trait AnyPurpose: Purpose {
    fn declare(lock: Lock) -> Lock<Self>;
    fn sequencer(guard: &Guard<Self>) -> Option<&Sequencer>;
}

impl AnyPurpose for Correctness {
    fn declare(lock: Lock) -> Lock {
        lock
    }

    fn sequencer(guard: &Guard) -> Option<&Sequencer> {
        Some(guard.sequencer())
    }
}

impl AnyPurpose for Efficiency {
    fn declare(lock: Lock) -> Lock<Self> {
        lock.for_efficiency()
    }

    fn sequencer(_: &Guard<Self>) -> Option<&Sequencer> {
        None
    }
}

/// A grant's lock, lease in seconds, token and sequencer.
pub(crate) type Granted = (String, f64, Option<i64>, Option<String>);

pub(crate) fn granted<P: AnyPurpose>(guard: &Guard<P>) -> Granted {
    let sequencer = P::sequencer(guard);
    (
        guard.lock().to_owned(),
        guard.ttl().as_secs_f64(),
        sequencer.map(|sequencer| sequencer.token().get()),
        sequencer.map(Sequencer::to_string),
    )
}

pub(crate) fn duration(seconds: f64) -> PyResult<Duration> {
    Duration::try_from_secs_f64(seconds).map_err(|error| raise(Error::invalid(error)))
}

#[pyclass(frozen, module = "fencepost._native")]
#[derive(Clone)]
pub(crate) struct Request {
    ttl: Duration,
    pub(crate) wait: Option<Duration>,
    shared: bool,
    permits: Option<u32>,
    pub(crate) needs_token: bool,
    lock_delay: Duration,
    max_hold: Option<Duration>,
    value: String,
}

#[pymethods]
impl Request {
    #[new]
    #[allow(clippy::too_many_arguments)]
    fn new(
        ttl: f64,
        wait: Option<f64>,
        shared: bool,
        permits: Option<u32>,
        needs_token: bool,
        lock_delay: f64,
        max_hold: Option<f64>,
        value: String,
    ) -> PyResult<Self> {
        Ok(Self {
            ttl: duration(ttl)?,
            wait: wait.map(duration).transpose()?,
            shared,
            permits,
            needs_token,
            lock_delay: duration(lock_delay)?,
            max_hold: max_hold.map(duration).transpose()?,
            value,
        })
    }

    fn acquire(&self, store: &Store, name: String) -> Call {
        let (request, connection) = (self.clone(), store.connection());
        match self.needs_token {
            true => Call::new(request.one::<Correctness>(connection, name)),
            false => Call::new(request.one::<Efficiency>(connection, name)),
        }
    }

    fn acquire_all(&self, store: &Store, names: Vec<String>) -> Call {
        let (request, connection) = (self.clone(), store.connection());
        match self.needs_token {
            true => Call::new(request.all::<Correctness>(connection, names)),
            false => Call::new(request.all::<Efficiency>(connection, names)),
        }
    }

    fn acquire_detached(&self, store: &Store, name: String) -> Call {
        let (request, connection) = (self.clone(), store.connection());
        let acquire = async move {
            let store = connection.store().await?.clone();
            let lock = request.lock::<Correctness>(&store, &name);
            let grant = match request.needs_token {
                true => lock.acquire_detached(request.wait).await?,
                false => lock.for_efficiency().acquire_detached(request.wait).await?,
            };
            Ok(Unclaimed(store, Some(grant)))
        };
        Call::converting(acquire, |mut unclaimed, py| {
            let grant = unclaimed.1.take().map(|grant| records::detached(&grant));
            Ok(grant.into_pyobject(py)?.unbind())
        })
    }
}

impl Request {
    pub(crate) fn lock<P: AnyPurpose>(&self, store: &fencepost::Store, name: &str) -> Lock<P> {
        let mut lock = store.lock(name).ttl(self.ttl).value(&self.value);
        if self.shared {
            lock = lock.shared();
        }
        if let Some(count) = self.permits {
            lock = lock.permits(count);
        }
        if let Some(limit) = self.max_hold {
            lock = lock.max_hold(limit);
        }
        P::declare(lock.lock_delay(self.lock_delay))
    }

    async fn one<P: AnyPurpose>(
        self,
        connection: Arc<Connection>,
        name: String,
    ) -> Result<(Hold, Granted)> {
        let lock = self.lock::<P>(connection.store().await?, &name);
        let guard = match self.wait {
            Some(limit) => lock.acquire_within(limit).await?,
            None => lock.acquire().await?,
        };
        let granted = granted(&guard);
        Ok((Hold::new(guard, connection), granted))
    }

    async fn all<P: AnyPurpose>(
        self,
        connection: Arc<Connection>,
        names: Vec<String>,
    ) -> Result<(Hold, Vec<Granted>)> {
        let store = connection.store().await?;
        let locks: LockSet<P> = names.iter().map(|name| self.lock(store, name)).collect();
        let guards = match self.wait {
            Some(limit) => locks.acquire_within(limit).await?,
            None => locks.acquire().await?,
        };
        let granted = guards.guards().iter().map(granted).collect();
        Ok((Hold::new(guards, connection), granted))
    }
}

/// A detached grant on its way to the caller. If that is interrupted, no one has the handle.
struct Unclaimed(fencepost::Store, Option<Detached>);

impl Drop for Unclaimed {
    fn drop(&mut self) {
        if let Some(grant) = self.1.take() {
            let store = self.0.clone();
            process::spawn_to_the_end(async move { drop(store.release(&grant).await) });
        }
    }
}
