//! Where the background work of a store runs.

mod background;
pub mod blocking;
pub mod fork;
mod sync;

use std::time::Duration;

use futures_util::future::BoxFuture;
use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

pub use self::background::runtime as background_runtime;
pub use self::sync::{OwnedTask, locked};

/// Runs a store's renewals and requests. It is tokio's, except in the simulation, which pauses them.
pub trait Runtime: Send + Sync + 'static {
    /// Starts a task.
    fn spawn(&self, task: BoxFuture<'static, ()>) -> JoinHandle<()>;

    /// Whether tokio's clock is the real one, which stands still during suspend.
    fn has_real_clock(&self) -> bool;

    /// Called with the release of a guard that was dropped. The release goes on without this.
    fn guard_dropped(&self, release: BoxFuture<'static, ()>);
}

impl Runtime for Handle {
    fn spawn(&self, task: BoxFuture<'static, ()>) -> JoinHandle<()> {
        Handle::spawn(self, task)
    }

    fn has_real_clock(&self) -> bool {
        true
    }

    fn guard_dropped(&self, release: BoxFuture<'static, ()>) {
        background::wait_for_release(self, release);
    }
}

/// A clock that never jumps, and that runs while the machine is suspended.
pub fn since_boot() -> Duration {
    #[cfg(target_os = "linux")]
    let now = clock_gettime(ClockId::Boottime);
    #[cfg(not(target_os = "linux"))]
    let now = clock_gettime(ClockId::Monotonic);
    Duration::try_from(now).unwrap_or_default()
}
