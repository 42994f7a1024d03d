//! Fencepost from a plain `fn main`: write [`.wait()`](Wait::wait) where async code has `.await`.
//!
//! The types are the same, so all locks, fences and jobs work this way. Leases are renewed on a
//! background thread, however long the caller blocks.
//!
//! ```
//! use fencepost::blocking::Wait;
//! use fencepost::{Store, fence::FileFence};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # std::env::set_current_dir(&folder)?;
//! let store = Store::open("sqlite:locks.db").wait()?;
//! let guard = store.lock("cert").acquire().wait()?;
//! let file = FileFence::new("cert.pem").enter(guard.sequencer()).wait()?;
//! file.write("the new certificate").wait()?;
//! guard.release().wait()?;
//! # Ok(()) }
//! ```
//!
//! If a store was opened this way, dropping one of its guards waits for the release, for at most
//! 3 s each. So a return from `main`, or a panic that unwinds it, releases. [`std::process::exit`]
//! drops nothing: those locks pass on when their lease ends.
//!
//! Nothing can interrupt code that blocks. Between its steps, ask
//! [`Guard::is_held`](crate::Guard::is_held).

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use super::background;

/// Blocks on a future. Every future has it.
pub trait Wait: IntoFuture {
    /// Runs the future on this thread until it ends. The future itself may block, and `wait`.
    ///
    /// ```
    /// use fencepost::blocking::Wait;
    /// use fencepost::once::{Outcome, Period};
    ///
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// # let store = fencepost::Store::open(&format!("sqlite:{}/l.db", folder.path().display())).wait()?;
    /// # fn send_notes() -> Result<(), Box<dyn std::error::Error>> { Ok(()) }
    /// let job = store.lock("release-notes").once(Period::key("v1.4")?);
    /// assert_eq!(job.run(async |_| send_notes()).wait()?, Outcome::Due(()));
    /// # Ok(()) }
    /// ```
    ///
    /// # Panics
    ///
    /// Inside a tokio runtime, where blocking could stop renewals or hang for ever. The message
    /// says what to write instead. Also if the system cannot start a thread.
    #[track_caller]
    fn wait(self) -> Self::Output;
}

impl<F: IntoFuture> Wait for F {
    fn wait(self) -> F::Output {
        assert!(
            background::may_block_here(),
            "Fencepost's `.wait()` was called inside a tokio runtime\n  \
             in async code, write `.await`; in `spawn_blocking`, `Handle::current().block_on(…)`"
        );
        // Not `block_on`, inside which a blocking client with a runtime of its own would panic.
        let _context = background::runtime().enter();
        let sleeper = Arc::new(Sleeper {
            thread: thread::current(),
            woken: AtomicBool::new(false),
        });
        let waker = Waker::from(sleeper.clone());
        let mut future = pin!(self.into_future());
        loop {
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return output;
            }
            while !sleeper.woken.swap(false, Ordering::Acquire) {
                thread::park();
            }
        }
    }
}

struct Sleeper {
    thread: Thread,
    /// A `wait` inside this one may use up the thread's own wake-up.
    woken: AtomicBool,
}

impl Wake for Sleeper {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, Ordering::Release);
        self.thread.unpark();
    }
}
