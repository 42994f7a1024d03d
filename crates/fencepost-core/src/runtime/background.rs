//! The thread that does the background work of programs that have no async runtime.

use std::sync::mpsc;
use std::thread::{self, ThreadId};
use std::time::Duration;

use tokio::runtime::{Builder, Handle};

use super::fork::PerProcess;

/// How long a drop waits for the store.
const DROP_LIMIT: Duration = Duration::from_secs(3);

static BACKGROUND: PerProcess<(Handle, ThreadId)> = PerProcess::new(|| {
    start().unwrap_or_else(|error| panic!("cannot start Fencepost's thread: {error}"))
});

/// Starts the thread at first use, and again in a forked child. It runs until the process ends.
pub fn runtime() -> &'static Handle {
    &BACKGROUND.get().0
}

fn start() -> std::io::Result<(Handle, ThreadId)> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    let drive = move || runtime.block_on(std::future::pending::<()>());
    let thread = thread::Builder::new()
        .name("fencepost".to_owned())
        .spawn(drive)?;
    Ok((handle, thread.thread().id()))
}

/// False on a thread of the application's own runtime, and on the background thread.
pub(crate) fn may_block_here() -> bool {
    let Ok(current) = Handle::try_current() else {
        return true;
    };
    BACKGROUND
        .existing()
        .is_some_and(|(own, thread)| own.id() == current.id() && *thread != thread::current().id())
}

/// Blocks until `release` ends, if `runtime` is this thread's. That one is never shut down, so
/// nothing else would keep `main` from returning first.
pub(crate) fn wait_for_release(runtime: &Handle, release: impl Future + Send + 'static) {
    let Some((own, thread)) = BACKGROUND.existing() else {
        return;
    };
    if own.id() != runtime.id() || *thread == thread::current().id() {
        return;
    }
    // Not `block_on`, which panics if a guard is dropped inside a future.
    let (running, ended) = mpsc::channel::<()>();
    own.spawn(async move {
        release.await;
        drop(running);
    });
    let _ = ended.recv_timeout(DROP_LIMIT);
}
