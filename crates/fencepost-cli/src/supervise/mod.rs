//! Runs a command so that neither it nor its descendants outlive a guard.
//!
//! ```text
//! run ── renews the lease, and sends each new deadline to
//!  └─ the supervisor ── in a session of its own, so a STOP or KILL of the job misses it
//!      └─ COMMAND ── in the process group of `run`, with its terminal and descriptors
//! ```

mod handle;
mod held;
mod message;
mod orphans;
mod process;
mod stop;
mod terminal;

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use fencepost::ErrorKind;
use rustix::process::Signal;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::time::sleep;

pub(crate) use self::handle::Supervisor;
pub(crate) use self::held::Held;
use self::message::{Frame, Instruction, Report, Start};
use self::terminal::SavedModes;
use crate::failure::{Failure, Result, killed_by};
use crate::output::say;
use crate::signals::Signals;
use crate::sys::{self, Process};

const STOPPING: &str = "the lock is lost or about to be: stopping the command";
const OVER_LIMIT: &str = "--max-hold is reached: stopping the command";
pub(crate) const STOPPED: &str = "the command was stopped; any part of its work may have been done";

/// How to run the command.
pub(crate) struct Job {
    /// Changes to this process's environment. `None` unsets.
    pub(crate) variables: Vec<(&'static str, Option<OsString>)>,
    pub(crate) kill_after: Duration,
    /// When `--max-hold` is reached, as a time since boot.
    pub(crate) limit: Option<Duration>,
}

/// How a command ended while the lock was held.
pub(crate) enum Ended {
    /// With this exit code, as a shell gives it.
    Exited(u8),
    /// It was stopped at `--max-hold`, and all its descendants are gone.
    OverLimit,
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

/// Waits for a renewal if the grant came so late in a lease that TERM would soon be due.
pub(crate) async fn until_time_to_run(guard: &impl Held, kill_after: Duration) {
    let give_up = sys::since_boot() + guard.ttl();
    while guard.remaining() <= kill_after + guard.ttl() / 8 && sys::since_boot() < give_up {
        sleep(tick(guard)).await;
    }
}

/// Fails as lost if a stop began for any cause but the job's limit, and only once the job and all
/// its descendants are gone.
pub(crate) async fn run(
    supervisor: &mut Supervisor,
    job: Job,
    guard: &impl Held,
    signals: &mut Signals,
) -> Result<Ended> {
    tracing::debug!("starting the command");
    let modes = SavedModes::save();
    let mut session = Session::start(job, guard, supervisor)
        .map_err(|error| Failure::io("cannot start the supervisor", error))?;
    let ended = session.follow(signals).await;
    // After SIGPIPE the terminal's modes are left alone, since a pager may own them.
    let was_killed =
        |status: &ExitStatus| status.signal().is_some_and(|n| n != Signal::PIPE.as_raw());
    if let Some(modes) = modes
        && ended
            .as_ref()
            .ok()
            .and_then(Option::as_ref)
            .is_none_or(was_killed)
    {
        modes.restore();
    }
    let Some(status) = ended? else {
        return Ok(Ended::OverLimit);
    };
    tracing::debug!(
        code = status.code(),
        signal = status.signal(),
        "the command ended"
    );
    let code = status
        .signal()
        .map_or(status.code().unwrap_or(1) as u8, killed_by);
    signals.command_ended(code);
    Ok(Ended::Exited(code))
}

/// How often to check for a new deadline. With the longest `kill_after`, TERM is due 0.15 leases
/// after a renewal goes out.
fn tick(guard: &impl Held) -> Duration {
    (guard.ttl() / 32).min(Duration::from_secs(1))
}

/// The clock is read first, so a pause between the two can only make the deadline earlier.
fn deadline(guard: &impl Held) -> Duration {
    let now = sys::since_boot();
    now + guard.remaining()
}

/// `run`'s end of the connection to the supervisor, while COMMAND runs.
struct Session<'a, H> {
    guard: &'a H,
    kill_after: Duration,
    supervisor: &'a mut Supervisor,
    socket: UnixStream,
    /// The last deadline that the supervisor was sent.
    held_until: Duration,
    is_lost: bool,
    /// How COMMAND ended, if it did so before any stop.
    status: Option<ExitStatus>,
    /// Children that this process inherited from a shell that `exec`ed it.
    spared: Vec<Process>,
}

impl<'a, H: Held> Session<'a, H> {
    fn start(job: Job, guard: &'a H, supervisor: &'a mut Supervisor) -> io::Result<Self> {
        let spared = supervisor.other_descendants();
        let named = |(name, value): (&str, _)| (name.to_owned(), value);
        let held_until = deadline(guard);
        let start = Start {
            held_until,
            kill_after: job.kill_after,
            limit: job.limit,
            variables: job.variables.into_iter().map(named).collect(),
        };
        Ok(Self {
            guard,
            kill_after: job.kill_after,
            socket: supervisor.start(start)?,
            supervisor,
            held_until,
            is_lost: false,
            status: None,
            spared,
        })
    }

    /// `None` means that COMMAND was stopped at its limit.
    async fn follow(&mut self, signals: &mut Signals) -> Result<Option<ExitStatus>> {
        let (mut has_started, mut is_over_limit) = (false, false);
        loop {
            tokio::select! {
                biased;
                report = next_report(&mut self.socket) => match (report, self.status) {
                    (Some(Report::Started), _) => has_started = true,
                    (Some(Report::Ended(status)), _) => {
                        self.status = Some(ExitStatus::from_raw(status));
                        self.send_status();
                    }
                    // The supervisor reports an end only if it came in time.
                    (Some(Report::Left | Report::Stopped), Some(status)) => break Ok(Some(status)),
                    (Some(Report::OverLimit), _) => is_over_limit = true,
                    (Some(Report::Stopping), Some(_)) => {}
                    (Some(Report::Stopping), None) => say(if is_over_limit { OVER_LIMIT } else { STOPPING }),
                    (Some(Report::Stopped), None) if is_over_limit && self.guard.is_held() => break Ok(None),
                    (Some(Report::Stopped), None) => break Err(self.stopped().await),
                    (Some(Report::Left) | None, _) => break Err(self.take_over().await),
                },
                _ = self.guard.lost(), if !self.is_lost => self.send_status(),
                mut caught = signals.next() => {
                    caught.to_group &= has_started;
                    self.send(Instruction::Forward(caught));
                    // A stream of signals would otherwise keep restarting the timer below.
                    self.send_status();
                }
                () = sleep(tick(self.guard)) => self.send_status(),
            }
        }
    }

    /// Never blocks, as the supervisor may be stopped. Returns whether it was sent.
    fn send(&self, instruction: Instruction) -> bool {
        rustix::io::write(&self.socket, &instruction.encode()).is_ok()
    }

    /// Sends the supervisor the lock's state. What cannot be sent now is sent at the next tick.
    fn send_status(&mut self) {
        let moment = deadline(self.guard);
        self.is_lost = !self.guard.is_held();
        if self.is_lost {
            self.send(Instruction::Stop);
            self.supervisor.resume();
        } else if self.status.is_some() {
            self.send(Instruction::Leave);
        } else if moment > self.held_until + tick(self.guard)
            && self.send(Instruction::HeldUntil(moment))
        {
            self.held_until = moment;
        }
    }

    async fn stopped(&mut self) -> Failure {
        let failure = match self.guard.is_held() {
            true => {
                let cause = "the lock was as good as lost: its lease was not renewed in time";
                let why = self.guard.renewal_error().map(|error| error.to_string());
                let why = why
                    .as_deref()
                    .unwrap_or("the store was slow or silent, or this process was paused");
                Failure::from_lines(ErrorKind::Lost, [cause].into_iter().chain(why.lines()))
            }
            false => self.guard.lost().await.into(),
        };
        failure.hint(STOPPED)
    }

    /// Stops the command after the supervisor has died. Its children are now this process's.
    async fn take_over(&mut self) -> Failure {
        self.supervisor.reap();
        let kill_at = self.held_until.min(sys::since_boot() + self.kill_after);
        let spared = std::mem::take(&mut self.spared);
        stop::terminate(&spared);
        drop(tokio::task::spawn_blocking(move || stop::finish(&spared, kill_at)).await);
        Failure::new(
            ErrorKind::Lost,
            "the lock was given up: the command's supervisor process died",
        )
        .hint(STOPPED)
    }
}

/// `None` if the supervisor has died. Cancel-safe, since a frame is read in one piece.
async fn next_report(socket: &mut UnixStream) -> Option<Report> {
    let mut frame = Frame::default();
    socket.read_exact(&mut frame).await.ok()?;
    Report::decode(frame)
}
