//! Runs a command so that neither it nor its descendants outlive a guard.
//!
//! ```text
//! run ── renews the lease, and sends each new deadline to
//!  └─ the warden ── in a session of its own, so a STOP or KILL of the job misses it
//!      └─ COMMAND ── in the process group of `run`, with its terminal and descriptors
//! ```

mod message;
mod standby;
mod stop;
mod terminal;
mod warden;

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use fencepost::{ErrorKind, Guard, Purpose};
use rustix::process::Signal;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::time::sleep;

use self::message::{Frame, Order, Report, Start};
pub(crate) use self::standby::Standby;
use self::terminal::SavedModes;
use crate::failure::{Failure, Result, killed_by};
use crate::output::say;
use crate::signals::Signals;
use crate::sys::{self, Process};

const STOPPING: &str = "the lock is lost or about to be: stopping the command";
const STOPPED: &str = "the command was stopped; any part of its work may have been done";

/// How to run the command.
pub(crate) struct Job {
    /// Changes to this process's environment. `None` unsets.
    pub(crate) variables: Vec<(&'static str, Option<OsString>)>,
    pub(crate) kill_after: Duration,
}

/// Fails if a command's descendants could not be found here.
pub(crate) fn check_host() -> Result<()> {
    if sys::can_see_processes() {
        return Ok(());
    }
    Err(
        Failure::new(ErrorKind::Unfit, "/proc does not show this process")
            .hint("mount it: a command could not be stopped without it"),
    )
}

/// A grant can come late in a lease, so that TERM would be due before the next renewal.
pub(crate) async fn until_time_to_run<P: Purpose>(guard: &Guard<P>, kill_after: Duration) {
    let give_up = sys::since_boot() + guard.ttl();
    while guard.remaining() <= kill_after + guard.ttl() / 8 && sys::since_boot() < give_up {
        sleep(tick(guard)).await;
    }
}

/// Returns the job's exit code, as a shell gives it.
///
/// Fails as lost if a stop began, and only once the job and all its descendants are gone.
pub(crate) async fn run<P: Purpose>(
    warden: &mut Standby,
    job: Job,
    guard: &Guard<P>,
    signals: &mut Signals,
) -> Result<u8> {
    tracing::debug!("starting the command");
    let modes = SavedModes::save();
    let mut watch = Watch::start(job, guard, warden)
        .map_err(|error| Failure::io("cannot start the warden", error))?;
    let ended = watch.follow(signals).await;
    // After SIGPIPE the modes are likely a pager's, further down the pipeline.
    let was_killed =
        |status: &ExitStatus| status.signal().is_some_and(|n| n != Signal::PIPE.as_raw());
    if let Some(modes) = modes
        && ended.as_ref().ok().is_none_or(was_killed)
    {
        modes.restore();
    }
    let status = ended?;
    tracing::debug!(
        code = status.code(),
        signal = status.signal(),
        "the command ended"
    );
    Ok(status
        .signal()
        .map_or(status.code().unwrap_or(1) as u8, killed_by))
}

/// How often to look for a new deadline. With the longest `kill_after`, TERM is due 0.15 leases
/// after a renewal goes out.
fn tick<P: Purpose>(guard: &Guard<P>) -> Duration {
    (guard.ttl() / 32).min(Duration::from_secs(1))
}

/// The clock is read first, so a pause between the two can only make the deadline earlier.
fn deadline<P: Purpose>(guard: &Guard<P>) -> Duration {
    let now = sys::since_boot();
    now + guard.remaining()
}

/// The side of `run` in the talk with the warden.
struct Watch<'a, P: Purpose> {
    guard: &'a Guard<P>,
    kill_after: Duration,
    warden: &'a mut Standby,
    socket: UnixStream,
    /// The last deadline that the warden was sent.
    held_until: Duration,
    is_lost: bool,
    /// How COMMAND ended, if it did so before any stop.
    status: Option<ExitStatus>,
    /// Children that this process had before, from a shell that it replaced.
    spared: Vec<Process>,
}

impl<'a, P: Purpose> Watch<'a, P> {
    fn start(job: Job, guard: &'a Guard<P>, warden: &'a mut Standby) -> io::Result<Self> {
        let spared = warden.bystanders();
        let named = |(name, value): (&str, _)| (name.to_owned(), value);
        let start = Start {
            held_until: deadline(guard),
            kill_after: job.kill_after,
            variables: job.variables.into_iter().map(named).collect(),
        };
        Ok(Self {
            guard,
            kill_after: job.kill_after,
            socket: warden.start(&start)?,
            warden,
            held_until: start.held_until,
            is_lost: false,
            status: None,
            spared,
        })
    }

    async fn follow(&mut self, signals: &mut Signals) -> Result<ExitStatus> {
        let mut has_started = false;
        loop {
            tokio::select! {
                biased;
                report = next_report(&mut self.socket) => match (report, self.status) {
                    (Some(Report::Started), _) => has_started = true,
                    (Some(Report::Ended(status)), _) => {
                        self.status = Some(ExitStatus::from_raw(status));
                        self.send_news();
                    }
                    // The warden reports an end only if it came in time.
                    (Some(Report::Left | Report::Stopped), Some(status)) => break Ok(status),
                    (Some(Report::Stopping), Some(_)) => {}
                    (Some(Report::Stopping), None) => say(STOPPING),
                    (Some(Report::Stopped), None) => break Err(self.stopped().await),
                    (Some(Report::Left) | None, _) => break Err(self.take_over().await),
                },
                _ = self.guard.lost(), if !self.is_lost => self.send_news(),
                mut caught = signals.next() => {
                    caught.to_group &= has_started;
                    self.send(Order::Forward(caught));
                    // Signals may come too often for the tick below ever to end.
                    self.send_news();
                }
                () = sleep(tick(self.guard)) => self.send_news(),
            }
        }
    }

    /// Never blocks, as the warden may be stopped. Returns whether it was sent.
    fn send(&self, order: Order) -> bool {
        rustix::io::write(&self.socket, &order.encode()).is_ok()
    }

    /// Tells the warden where the lock stands. What cannot be sent now is sent at the next tick.
    fn send_news(&mut self) {
        let moment = deadline(self.guard);
        self.is_lost = !self.guard.is_held();
        if self.is_lost {
            self.send(Order::Stop);
            self.warden.resume();
        } else if self.status.is_some() {
            self.send(Order::Leave);
        } else if moment > self.held_until + tick(self.guard) && self.send(Order::HeldUntil(moment))
        {
            self.held_until = moment;
        }
    }

    async fn stopped(&mut self) -> Failure {
        let failure = match self.guard.is_held() {
            true => Failure::new(
                ErrorKind::Lost,
                "the lock was as good as lost: its lease was not renewed in time",
            )
            .hint("the store was slow or silent, or this process was paused"),
            false => self.guard.lost().await.into(),
        };
        failure.hint(STOPPED)
    }

    /// Does the warden's last job after its death, which has made its children ours.
    async fn take_over(&mut self) -> Failure {
        self.warden.reap();
        let kill_at = self.held_until.min(sys::since_boot() + self.kill_after);
        let spared = std::mem::take(&mut self.spared);
        stop::terminate(&spared);
        drop(tokio::task::spawn_blocking(move || stop::finish(&spared, kill_at)).await);
        Failure::new(
            ErrorKind::Lost,
            "the lock was given up: the command's warden process died",
        )
        .hint(STOPPED)
    }
}

/// `None` if the warden has died. Cancel-safe, since a frame is read in one piece.
async fn next_report(socket: &mut UnixStream) -> Option<Report> {
    let mut frame = Frame::default();
    socket.read_exact(&mut frame).await.ok()?;
    Report::decode(frame)
}
