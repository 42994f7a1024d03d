//! The signals that ask a command to end, as events.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::{Poll, ready};
use std::time::Duration;

use rustix::process::Signal;
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::siginfo::{Cause, Origin};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep_until};

use crate::failure::{Failure, Result, killed_by};
use crate::sys;

const CAUGHT: [Signal; 6] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
];

/// How long a signal still waits for a release that the store is slow to confirm.
const WIND_UP: Duration = Duration::from_secs(3);

/// The signals that this process has caught, one bit for each number.
static RECEIVED: AtomicU64 = AtomicU64::new(0);
/// An INT came when there was no command left to pass it to.
static UNHANDLED_INT: AtomicBool = AtomicBool::new(false);

/// Ends this process by the signal that `code` stands for, if it caught that one; else gives `code`.
///
/// A shell shows both as 128+n, but bash ends a loop on Ctrl-C only if its child died of the signal.
pub(crate) fn exit(code: u8) -> ExitCode {
    let unhandled = UNHANDLED_INT.load(Ordering::Relaxed).then_some(Signal::INT);
    if let Some(signal) = cause_of(code).or(unhandled) {
        sys::die_of(signal);
    }
    ExitCode::from(code)
}

/// The signal that this exit code stands for, if this process has caught it.
fn cause_of(code: u8) -> Option<Signal> {
    let received = RECEIVED.load(Ordering::Relaxed);
    let mut signals = CAUGHT.into_iter();
    signals.find(|it| received & (1 << it.as_raw()) != 0 && killed_by(it.as_raw()) == code)
}

/// While this exists, those signals do not end the process.
pub(crate) struct Signals {
    delivery: SignalDelivery<UnixStream, WithOrigin>,
    queue: VecDeque<Caught>,
    /// The signal that ended the wait or the command.
    interrupted_by: Option<Signal>,
    give_up_at: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Caught {
    pub(crate) signal: Signal,
    /// The terminal sent it, to this whole process group.
    pub(crate) to_group: bool,
}

impl Signals {
    /// A signal that was ignored on entry, as under nohup, stays ignored, for children too.
    pub(crate) fn catch() -> Result<Self> {
        let listen = || -> io::Result<_> {
            let (reader, writer) = std::os::unix::net::UnixStream::pair()?;
            reader.set_nonblocking(true)?;
            let reader = UnixStream::from_std(reader)?;
            let wanted = CAUGHT
                .into_iter()
                .filter(|&signal| !sys::is_ignored(signal));
            let wanted = wanted.map(Signal::as_raw);
            SignalDelivery::with_pipe(reader, writer, WithOrigin::default(), wanted)
        };
        let delivery = listen().map_err(|error| Failure::io("cannot catch signals", error))?;
        sys::block_signals(false);
        Ok(Self {
            delivery,
            queue: VecDeque::new(),
            interrupted_by: None,
            give_up_at: None,
        })
    }

    /// Cancel-safe.
    pub(crate) async fn next(&mut self) -> Caught {
        loop {
            if let Some(caught) = self.queue.pop_front() {
                return caught;
            }
            self.until_queued().await;
        }
    }

    /// Asks the handler on every poll, since the runtime may notice its wake-up late. Otherwise
    /// `write` could see the end of its input first, and publish half of a stopped pipeline.
    async fn until_queued(&mut self) {
        poll_fn(|context| {
            loop {
                self.collect();
                if !self.queue.is_empty() {
                    return Poll::Ready(());
                }
                // The handler writes a byte for each signal. Reading fails only as the runtime ends.
                let byte = pin!(self.delivery.get_read_mut().read_u8());
                if ready!(byte.poll(context)).is_err() {
                    return Poll::Pending;
                }
            }
        })
        .await;
    }

    fn collect(&mut self) {
        for caught in self.delivery.pending().filter_map(Caught::from_origin) {
            RECEIVED.fetch_or(1 << caught.signal.as_raw(), Ordering::Relaxed);
            self.queue.push_back(caught);
        }
    }

    /// Notes that the command ended with `code`. The signals so far were the command's to handle.
    pub(crate) fn command_ended(&mut self, code: u8) {
        self.collect();
        self.queue.clear();
        self.interrupted_by = cause_of(code);
    }

    /// Runs `work` that frees a lock. After a signal, it gets only a few more seconds.
    pub(crate) async fn winding_up<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        let give_up = async {
            let signal = match self.interrupted_by {
                Some(signal) => signal,
                None => {
                    self.until_queued().await;
                    self.queue[0].signal
                }
            };
            sleep_until(
                *self
                    .give_up_at
                    .get_or_insert_with(|| Instant::now() + WIND_UP),
            )
            .await;
            Failure::interrupted(signal).hint(
                "interrupted before the store answered: the lock may stay until its lease ends",
            )
        };
        tokio::select! {
            biased;
            outcome = work => Ok(outcome),
            failure = give_up => Err(failure),
        }
    }

    /// Drops `work` if a signal comes first.
    pub(crate) async fn interrupt<T>(
        &mut self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        tokio::select! {
            biased;
            caught = self.next() => Err(Failure::interrupted(*self.interrupted_by.insert(caught.signal))),
            outcome = work => outcome,
        }
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        self.collect();
        if self.queue.iter().any(|caught| caught.signal == Signal::INT) {
            UNHANDLED_INT.store(true, Ordering::Relaxed);
        }
    }
}

impl Caught {
    fn from_origin(origin: Origin) -> Option<Self> {
        let signal = Signal::from_named_raw(origin.signal)?;
        // A terminal that hangs up tells the leader of its session, and no one else.
        let to_leader = signal == Signal::HUP && sys::leads_session();
        Some(Self {
            signal,
            to_group: origin.cause == Cause::Kernel && !to_leader,
        })
    }
}
