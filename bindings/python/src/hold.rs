//! A guard, a set of guards or an attempt, behind one type that threads can share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use fencepost::once::Attempt;
use fencepost::{Error, Guard, GuardSet, Purpose, Result};
use fencepost_core::runtime::fork::PerProcess;
use fencepost_core::runtime::locked;
use futures_util::future::BoxFuture;
use pyo3::prelude::*;
use tokio::sync::{RwLock, watch};

use crate::call::{Call, NONE, raise};
use crate::process::{self, Local};
use crate::request::duration;
use crate::store::Connection;

/// By address, for the end of the process.
static ALL: PerProcess<Mutex<HashMap<usize, Weak<Shared>>>> = PerProcess::new(Mutex::default);

/// How the work under a lock ended. Only an attempt records it.
#[derive(Clone, Copy)]
pub(crate) enum Ending {
    Succeeded,
    Failed,
    Interrupted,
}

pub(crate) trait Held: Send + Sync + 'static {
    fn remaining(&self) -> Duration;
    fn lost(&self) -> BoxFuture<'_, Error>;
    fn end(self: Box<Self>, ending: Ending) -> BoxFuture<'static, Result<()>>;
}

impl<P: Purpose> Held for Guard<P> {
    fn remaining(&self) -> Duration {
        Guard::remaining(self)
    }

    fn lost(&self) -> BoxFuture<'_, Error> {
        Box::pin(Guard::lost(self))
    }

    fn end(self: Box<Self>, _: Ending) -> BoxFuture<'static, Result<()>> {
        Box::pin(self.release())
    }
}

impl<P: Purpose> Held for GuardSet<P> {
    fn remaining(&self) -> Duration {
        GuardSet::remaining(self)
    }

    fn lost(&self) -> BoxFuture<'_, Error> {
        Box::pin(GuardSet::lost(self))
    }

    fn end(self: Box<Self>, _: Ending) -> BoxFuture<'static, Result<()>> {
        Box::pin(self.release())
    }
}

impl<P: Purpose> Held for Attempt<P> {
    fn remaining(&self) -> Duration {
        self.guard().remaining()
    }

    fn lost(&self) -> BoxFuture<'_, Error> {
        Box::pin(self.guard().lost())
    }

    fn end(self: Box<Self>, ending: Ending) -> BoxFuture<'static, Result<()>> {
        match ending {
            Ending::Succeeded => Box::pin(self.succeed()),
            Ending::Failed => Box::pin(self.fail()),
            Ending::Interrupted => Box::pin(self.crash()),
        }
    }
}

/// Dropping it releases in the background.
#[pyclass(frozen, module = "fencepost._native")]
pub(crate) struct Hold(Local<Arc<Shared>>);

struct Shared {
    held: RwLock<Option<Box<dyn Held>>>,
    /// Makes those who wait for a loss let go of `held`.
    ended: watch::Sender<bool>,
    connection: Arc<Connection>,
}

impl Hold {
    pub(crate) fn new(held: impl Held, connection: Arc<Connection>) -> Self {
        let shared = Arc::new(Shared {
            held: RwLock::new(Some(Box::new(held))),
            ended: watch::Sender::new(false),
            connection,
        });
        locked(ALL.get()).insert(shared.address(), Arc::downgrade(&shared));
        Self(Local::new(shared))
    }

    fn end(&self, ending: Ending) -> Call {
        let shared = self.0.get().cloned();
        let end = async move {
            match shared {
                Some(shared) => shared.end(ending).await.map(|()| NONE),
                None => Ok(NONE),
            }
        };
        Call::new(end).run_to_the_end()
    }
}

#[pymethods]
impl Hold {
    /// In seconds. Zero once it is lost or released, and in a forked child.
    fn remaining(&self) -> f64 {
        let remaining = self.0.get().and_then(|shared| {
            let held = shared.held.try_read().ok()?;
            Some(held.as_ref()?.remaining())
        });
        remaining.unwrap_or_default().as_secs_f64()
    }

    /// Raises in a forked child.
    fn require_own(&self) -> PyResult<()> {
        self.0.require("this grant").map(drop).map_err(raise)
    }

    /// True once it is lost or released, and false after `timeout` seconds.
    fn wait_lost(&self, timeout: Option<f64>) -> PyResult<Call> {
        let limit = timeout.map(duration).transpose()?.unwrap_or(Duration::MAX);
        let shared = self.0.get().cloned();
        Ok(Call::new(async move {
            let Some(shared) = shared else {
                return Ok(true);
            };
            Ok(tokio::time::timeout(limit, shared.lost()).await.is_ok())
        }))
    }

    fn succeed(&self) -> Call {
        self.end(Ending::Succeeded)
    }

    fn fail(&self) -> Call {
        self.end(Ending::Failed)
    }

    fn interrupt(&self) -> Call {
        self.end(Ending::Interrupted)
    }
}

impl Shared {
    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    async fn lost(&self) {
        let mut ended = self.ended.subscribe();
        if let Some(held) = &*self.held.read().await {
            tokio::select! {
                _ = ended.wait_for(|&ended| ended) => {}
                _ = held.lost() => {}
            }
        }
    }

    /// Only the first call does anything.
    async fn end(&self, ending: Ending) -> Result<()> {
        self.ended.send_replace(true);
        let held = self.held.write().await.take();
        match held {
            Some(held) => held.end(ending).await,
            None => Ok(()),
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        locked(ALL.get()).remove(&self.address());
        // Not here, where the drop of a guard would wait for the store with the GIL held.
        if let Some(held) = self.held.get_mut().take() {
            let connection = self.connection.clone();
            process::spawn_to_the_end(async move {
                drop(held.end(Ending::Interrupted).await);
                drop(connection);
            });
        }
    }
}

pub(crate) fn release_all() {
    let all: Vec<_> = locked(ALL.get()).values().cloned().collect();
    for shared in all.iter().filter_map(Weak::upgrade) {
        process::spawn_to_the_end(async move { drop(shared.end(Ending::Interrupted).await) });
    }
}
