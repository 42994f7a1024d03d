//! One operation of the library, which Python blocks on or awaits.
//!
//! It costs two hand-overs between threads: to the background thread and back. Polling it on the
//! caller's thread would cost as many, and a caller that waits for the GIL could then hold up a
//! connection that renewals need.

use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use fencepost::{Error, ErrorKind, Result};
use fencepost_core::runtime::locked;
use futures_util::future::BoxFuture;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tokio::task::AbortHandle;

use crate::notifier::{Notifier, NotifyOnDrop};
use crate::process::{self, Local};

/// How often a blocked call lets Python run its signal handlers.
const SIGNAL_CHECK: Duration = Duration::from_millis(50);

/// The result of a call that has none. Python would see `()` as a tuple.
pub(crate) const NONE: Option<bool> = None;

/// A result that becomes a Python object once the caller has the GIL.
type Reply = Box<dyn for<'py> FnOnce(Python<'py>) -> PyResult<Py<PyAny>> + Send>;
type Work = BoxFuture<'static, Result<Reply>>;

/// An operation that has not started. It can be run once.
#[pyclass(frozen, generic, module = "fencepost._native")]
pub(crate) struct Call {
    work: Mutex<Option<Work>>,
    can_stop: bool,
    started: Mutex<Option<Local<Running>>>,
}

/// Dropping it stops the operation, if that can be stopped.
struct Running {
    reply: Mutex<Receiver<Result<Reply>>>,
    task: Option<AbortHandle>,
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(task) = &self.task {
            task.abort();
        }
    }
}

impl Call {
    pub(crate) fn new<T>(work: impl Future<Output = Result<T>> + Send + 'static) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        Self::converting(work, |value, py| value.into_py_any(py))
    }

    pub(crate) fn converting<T: Send + 'static>(
        work: impl Future<Output = Result<T>> + Send + 'static,
        convert: fn(T, Python<'_>) -> PyResult<Py<PyAny>>,
    ) -> Self {
        let work = async move {
            let value = work.await?;
            Ok(Box::new(move |py: Python<'_>| convert(value, py)) as Reply)
        };
        Self {
            work: Mutex::new(Some(Box::pin(work))),
            can_stop: true,
            started: Mutex::new(None),
        }
    }

    /// Makes it go on in the background if its caller is interrupted.
    pub(crate) fn run_to_the_end(mut self) -> Self {
        self.can_stop = false;
        self
    }

    fn spawn(&self, notify: Option<NotifyOnDrop>) -> PyResult<Local<Running>> {
        let work = locked(&self.work).take().ok_or_else(misused)?;
        let (sender, reply) = mpsc::sync_channel(1);
        let work = async move {
            drop(sender.send(work.await));
            drop(notify);
        };
        let task = if self.can_stop {
            Some(process::spawn(work))
        } else {
            process::spawn_to_the_end(work);
            None
        };
        let reply = Mutex::new(reply);
        Ok(Local::new(Running { reply, task }))
    }
}

#[pymethods]
impl Call {
    /// Runs it, and blocks without the GIL. An exception from a signal handler stops it.
    fn wait(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let running = self.spawn(None)?;
        loop {
            // A signal handler may have forked.
            let reply = &running.require("this call").map_err(raise)?.reply;
            match py.detach(|| locked(reply).recv_timeout(SIGNAL_CHECK)) {
                Ok(outcome) => return outcome.map_err(raise)?(py),
                Err(RecvTimeoutError::Timeout) => py.check_signals()?,
                Err(RecvTimeoutError::Disconnected) => return Err(cut_short()),
            }
        }
    }

    /// Starts it. `notifier` gets `key` once `result` can be called.
    fn start(&self, notifier: &Notifier, key: u64) -> PyResult<()> {
        let running = self.spawn(Some(notifier.on_drop(key)?))?;
        *locked(&self.started) = Some(running);
        Ok(())
    }

    fn result(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let running = locked(&self.started).take().ok_or_else(misused)?;
        let reply = &running.require("this call").map_err(raise)?.reply;
        let outcome = locked(reply).try_recv().map_err(|_| cut_short())?;
        outcome.map_err(raise)?(py)
    }

    /// Stops it, and gives up a result that has not been taken.
    fn cancel(&self) {
        locked(&self.started).take();
    }
}

fn misused() -> PyErr {
    PyRuntimeError::new_err("a call runs only once")
}

fn cut_short() -> PyErr {
    let cause = "the call was cut short, by the end of the process or by a bug in Fencepost";
    raise(Error::new(ErrorKind::OutcomeUnknown, cause))
}

/// The exception for an error. Call it only on a thread of Python's.
pub(crate) fn raise(error: Error) -> PyErr {
    let class = match error.kind() {
        ErrorKind::InvalidInput => "InvalidInput",
        ErrorKind::Busy => "Busy",
        ErrorKind::Lost => "Lost",
        ErrorKind::Stale => "Stale",
        ErrorKind::Refused => "Refused",
        ErrorKind::Unreachable => "Unreachable",
        ErrorKind::Denied => "Denied",
        ErrorKind::OutcomeUnknown => "OutcomeUnknown",
        ErrorKind::Unfit => "Unfit",
        ErrorKind::Io => "IoError",
        _ => "Error",
    };
    let message = error.to_string().replace(
        "`--for efficiency`, or `for_efficiency()`",
        "purpose=\"efficiency\"",
    );
    Python::attach(|py| {
        let errors = py.import("fencepost._errors");
        match errors.and_then(|errors| errors.call_method1(class, (message,))) {
            Ok(exception) => PyErr::from_value(exception),
            Err(error) => error,
        }
    })
}
