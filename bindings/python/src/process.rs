//! What happens to this module's state when the process forks or ends.

use std::sync::mpsc;
use std::time::Duration;

use fencepost::{Error, ErrorKind, Result};
use fencepost_core::runtime::background_runtime;
use fencepost_core::runtime::fork::{self, PerProcess};
use pyo3::exceptions::PyImportError;
use pyo3::prelude::*;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use crate::{hold, store};

/// How long a process that is ending waits for a store that does not answer.
const EXIT_LIMIT: Duration = Duration::from_secs(3);

/// Changes when the process is ending. Each task holds a receiver, so that the end can wait for it.
static ENDING: PerProcess<watch::Sender<()>> = PerProcess::new(watch::Sender::default);

/// A value that belongs to the process that made it. A forked child can neither use nor drop it.
pub(crate) struct Local<T> {
    value: Option<T>,
    generation: u64,
}

impl<T> Local<T> {
    pub(crate) fn new(value: T) -> Self {
        Self {
            value: Some(value),
            generation: fork::generation(),
        }
    }

    pub(crate) fn get(&self) -> Option<&T> {
        let is_ours = self.generation == fork::generation();
        self.value.as_ref().filter(|_| is_ours)
    }

    /// `what` names the value in the error that a child gets.
    pub(crate) fn require(&self, what: &str) -> Result<&T> {
        self.get().ok_or_else(|| {
            let cause = format!("{what} belongs to the process that this one was forked from");
            Error::new(ErrorKind::Lost, cause)
                .hint("a child can use its parent's store, but must acquire its own locks")
        })
    }
}

impl<T> Drop for Local<T> {
    fn drop(&mut self) {
        if self.get().is_none() {
            std::mem::forget(self.value.take());
        }
    }
}

/// Runs `work` in the background. The end of the process drops it.
pub(crate) fn spawn(work: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
    let mut ending = ENDING.get().subscribe();
    let task = background_runtime().spawn(async move {
        tokio::select! {
            biased;
            _ = ending.changed() => {}
            () = work => {}
        }
    });
    task.abort_handle()
}

/// Runs `work` in the background. The end of the process waits for it.
pub(crate) fn spawn_to_the_end(work: impl Future<Output = ()> + Send + 'static) {
    let running = ENDING.get().subscribe();
    background_runtime().spawn(async move {
        work.await;
        drop(running);
    });
}

#[allow(unsafe_code)]
pub(crate) fn install_handlers() -> PyResult<()> {
    extern "C" fn at_exit() {
        end();
    }
    fork::close_before_each_fork();
    // Later than `atexit`, so no handler or daemon thread can still be working under a lock.
    // SAFETY: the caller is attached to the interpreter, and the handler does not use it.
    match unsafe { pyo3::ffi::Py_AtExit(Some(at_exit)) } {
        0 => Ok(()),
        _ => Err(PyImportError::new_err(
            "Python has no room for Fencepost's exit handler",
        )),
    }
}

/// Does what a normal exit does, for a process that will end by `os._exit`.
#[pyfunction]
pub(crate) fn release_all(py: Python<'_>) {
    py.detach(end);
}

/// Ends all waits, releases all grants and closes idle leases.
fn end() {
    let Some(ending) = ENDING.existing() else {
        return;
    };
    let (running, ended) = mpsc::channel::<()>();
    background_runtime().spawn(async move {
        ending.send_replace(());
        hold::release_all();
        ending.closed().await;
        store::flush_all().await;
        drop(running);
    });
    let _ = ended.recv_timeout(EXIT_LIMIT);
}
