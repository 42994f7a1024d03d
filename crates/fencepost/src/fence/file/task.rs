//! Keeps file system calls off the async runtime's threads.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::runtime::Handle;

use crate::{Error, ErrorKind, Result};

pub(in crate::fence) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    match tokio::task::spawn_blocking(work).await {
        Ok(outcome) => outcome,
        Err(error) => match error.try_into_panic() {
            Ok(panic) => std::panic::resume_unwind(panic),
            // Blocking work is only ever cancelled before it starts.
            Err(_) => Err(Error::new(ErrorKind::Io, "the runtime is shutting down")),
        },
    }
}

/// Wraps a value whose `drop` blocks, so that async code drops it on a blocking thread.
pub(super) struct BlockingDrop<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> BlockingDrop<T> {
    pub(super) fn new(value: T) -> Self {
        Self(Some(value))
    }

    pub(super) fn into_inner(mut self) -> T {
        self.0.take().expect("only `drop` leaves this empty")
    }
}

impl<T: Send + 'static> Drop for BlockingDrop<T> {
    fn drop(&mut self) {
        if let (Some(value), Ok(runtime)) = (self.0.take(), Handle::try_current()) {
            runtime.spawn_blocking(move || drop(value));
        }
    }
}

/// Tells blocking work that the future that started it was dropped.
#[derive(Clone, Default)]
pub(super) struct Cancellation {
    is_cancelled: Arc<AtomicBool>,
}

/// The future holds this, so dropping the future cancels its blocking work.
#[derive(Default)]
pub(super) struct CancelOnDrop(Cancellation);

impl CancelOnDrop {
    pub(super) fn cancellation(&self) -> Cancellation {
        self.0.clone()
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.is_cancelled.store(true, Ordering::SeqCst);
    }
}

impl Cancellation {
    pub(super) fn check(&self) -> Result<()> {
        if self.is_cancelled.load(Ordering::SeqCst) {
            return Err(Error::new(ErrorKind::Io, "the write was cancelled"));
        }
        Ok(())
    }
}
