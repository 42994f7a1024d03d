//! The supervisor process: COMMAND's parent, which stops it in time whatever happens to `run`.
//!
//! It is a fork of `run`, with one thread and all signals blocked from the start. It opens the
//! store only if `run` is killed.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};

use super::message::{Frame, Instruction, Report, Setup, Start};
use super::orphans::Entries;
use super::stop;
use crate::failure::Failure;
use crate::signals::Caught;
use crate::sys::{self, Alarm};

struct Monitor {
    socket: UnixStream,
    child_endings: File,
    alarm: Alarm,
    kill_after: Duration,
    held_until: Duration,
    limit: Option<Duration>,
    /// The process group of `run`.
    group: Option<i32>,
    command: Option<Pid>,
    entries: Entries,
    run: Run,
}

/// What is known of `run`.
#[derive(Clone, Copy, PartialEq)]
enum Run {
    /// It may be paused.
    Alive,
    /// It needs nothing more from the supervisor.
    Done,
    Killed,
}

/// What to do with the processes that are left when monitoring ends.
enum Ending {
    Leave,
    Stop,
    StopAtLimit,
}

/// Returns the exit code.
pub(super) fn main(socket: UnixStream, command: &[OsString]) -> u8 {
    // With its own name, it survives `killall -9 fencepost` and can stop COMMAND.
    sys::rename_process(c"fp-warden");
    let served = Monitor::new(socket).and_then(|mut monitor| {
        let served = monitor.serve(command);
        if monitor.outlives_run() {
            monitor.entries.revoke();
        }
        served
    });
    match served {
        Ok(()) => 0,
        Err(error) => {
            let failure = Failure::io("cannot watch over the command", error);
            failure.tell();
            failure.exit_code()
        }
    }
}

impl Monitor {
    fn new(socket: UnixStream) -> io::Result<Self> {
        sys::adopt_orphans()?;
        // Left stopped and alone, it would keep the pipes of `run` open.
        sys::signal_when_orphaned(Signal::CONT)?;
        Ok(Self {
            socket,
            child_endings: sys::child_endings()?,
            alarm: Alarm::new()?,
            kill_after: Duration::ZERO,
            held_until: Duration::ZERO,
            limit: None,
            group: sys::group_of(process::getpid()),
            command: None,
            entries: Entries::default(),
            run: Run::Alive,
        })
    }

    fn serve(&mut self, command: &[OsString]) -> io::Result<()> {
        let (Some(start), [program, arguments @ ..]) = (self.await_start(), command) else {
            return Ok(());
        };
        self.socket.set_nonblocking(true)?;
        (self.held_until, self.kill_after) = (start.held_until, start.kill_after);
        self.limit = start.limit;
        let mut command = Command::new(program);
        for (name, value) in start.variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let watched = self.watch(command.args(arguments));
        match watched {
            Ok(Ending::Leave) => self.report(Report::Left),
            Ok(Ending::StopAtLimit) => {
                self.report(Report::OverLimit);
                self.stop();
            }
            Ok(Ending::Stop) | Err(_) => self.stop(),
        }
        watched.map(drop)
    }

    /// `None` if `run` ends without the lock.
    fn await_start(&mut self) -> Option<Start> {
        self.run = loop {
            match Setup::read(&self.socket) {
                Ok(Setup::Store(url)) => self.entries.url = url,
                Ok(Setup::Entry { lock, id }) => self.entries.ids.entry(lock).or_default().push(id),
                Ok(Setup::Start(start)) => return Some(start),
                Ok(Setup::Exit) => break Run::Done,
                Err(_) => break Run::Killed,
            }
        };
        None
    }

    /// Whether `run` was killed. After a stop it may be paused with the lock still held, so this
    /// waits for its end, up to the deadline.
    fn outlives_run(&mut self) -> bool {
        (self.limit, self.kill_after) = (None, Duration::ZERO);
        while self.run == Run::Alive {
            match self.next_instruction() {
                Some(Instruction::HeldUntil(moment)) => self.held_until = moment,
                Some(_) => {}
                None if self.due().is_some() || self.sleep().is_err() => break,
                None => {}
            }
        }
        self.run == Run::Killed
    }

    /// Goes on past COMMAND's end, until `run` answers: a KILL of the whole job may show here
    /// first as the end of COMMAND, and only then as the end of `run`.
    fn watch(&mut self, command: &mut Command) -> io::Result<Ending> {
        if let Some(ending) = self.start(command)? {
            return Ok(ending);
        }
        loop {
            self.sleep()?;
            // Reaped first, so that the check below covers all of COMMAND's life.
            let status = self.reap()?;
            if let Some(ending) = self.next_ending() {
                return Ok(ending);
            }
            let Some(status) = status else { continue };
            // A shell that is killed leaves its worker running, which must not outlive the lock.
            if status.signaled() && stop::any_left(&[]) {
                let kill_at = self.kill_at();
                stop::terminate(&[]);
                stop::finish(&[], kill_at);
            }
            self.report(Report::Ended(status.as_raw()));
        }
    }

    /// COMMAND stays in the process group of `run`, and runs only once the supervisor has left it.
    ///
    /// The supervisor takes a session of its own, not just a group. The kernel treats a parent in
    /// another group of the same session as a job-control shell, and would let Ctrl-Z stop a job
    /// that no shell can resume.
    ///
    /// Returns an ending if there was no time left to start it.
    fn start(&mut self, command: &mut Command) -> io::Result<Option<Ending>> {
        let ignores_children = sys::is_ignored(Signal::CHILD);
        sys::set_ignored(Signal::CHILD, false);
        let (mut wait_for_go, mut go) = io::pipe()?;
        self.command = sys::fork()?;
        if self.command.is_none() {
            drop(go);
            if sys::signal_when_orphaned(Signal::KILL).is_ok()
                && wait_for_go.read_exact(&mut [0]).is_ok()
            {
                sys::set_ignored(Signal::CHILD, ignores_children);
                sys::block_signals(false);
                let failure = cannot_run(command.exec(), command.get_program());
                failure.tell();
                std::process::exit(failure.exit_code().into());
            }
            std::process::exit(126);
        }
        process::setsid()?;
        // Checked after `setsid`, when a STOP of the job can no longer delay the start.
        if let Some(ending) = self.due() {
            return Ok(Some(ending));
        }
        self.report(Report::Started);
        go.write_all(&[0]).map(|()| None)
    }

    fn terminate_at(&self) -> Duration {
        self.held_until.saturating_sub(self.kill_after)
    }

    /// The stop whose time has come, if any.
    fn due(&self) -> Option<Ending> {
        let now = sys::since_boot();
        if now >= self.terminate_at() {
            return Some(Ending::Stop);
        }
        (now >= self.limit?).then_some(Ending::StopAtLimit)
    }

    /// When KILL is due, if TERM goes out now.
    fn kill_at(&self) -> Duration {
        self.held_until.min(sys::since_boot() + self.kill_after)
    }

    fn sleep(&mut self) -> io::Result<()> {
        let limit = self.limit.unwrap_or(Duration::MAX);
        self.alarm.set(self.terminate_at().min(limit))?;
        let mut sources = [
            PollFd::new(&self.socket, PollFlags::IN),
            PollFd::new(&self.child_endings, PollFlags::IN),
            PollFd::new(&self.alarm, PollFlags::IN),
        ];
        rustix::io::retry_on_intr(|| poll(&mut sources, None))?;
        // Only clears the event: `reap` finds out who ended.
        drop(self.child_endings.read(&mut [0; 512]));
        Ok(())
    }

    /// Reaps orphans too, and returns COMMAND's wait status if it has ended.
    fn reap(&mut self) -> io::Result<Option<WaitStatus>> {
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if Some(pid) == self.command => {
                    self.command = None;
                    return Ok(Some(status));
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) | Err(Errno::CHILD) => return Ok(None),
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Handles the instructions that have come, and checks the deadline. `None` means to go on.
    fn next_ending(&mut self) -> Option<Ending> {
        while let Some(instruction) = self.next_instruction() {
            match instruction {
                Instruction::HeldUntil(moment) => self.held_until = moment,
                Instruction::Forward(caught) => self.forward(caught),
                Instruction::Stop | Instruction::Exit => return Some(Ending::Stop),
                Instruction::Leave => return Some(Ending::Leave),
            }
        }
        self.due()
    }

    /// The end of the stream means that `run` was killed, so COMMAND must stop.
    fn next_instruction(&mut self) -> Option<Instruction> {
        let mut frame = Frame::default();
        let instruction = match self.socket.read_exact(&mut frame) {
            Ok(()) => Instruction::decode(frame).unwrap_or(Instruction::Stop),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return None,
            Err(_) => {
                self.run = Run::Killed;
                Instruction::Stop
            }
        };
        if matches!(instruction, Instruction::Leave | Instruction::Exit) {
            self.run = Run::Done;
        }
        Some(instruction)
    }

    fn forward(&self, caught: Caught) {
        let Some(command) = self.command else { return };
        let has_it_already = caught.to_group && sys::group_of(command) == self.group;
        if !has_it_already {
            let _ = process::kill_process(command, caught.signal);
        }
    }

    fn stop(&mut self) {
        let kill_at = self.kill_at();
        stop::terminate(&[]);
        self.report(Report::Stopping);
        stop::finish(&[], kill_at);
        self.report(Report::Stopped);
    }

    fn report(&mut self, report: Report) {
        // If `run` is gone, no one needs to know.
        drop(self.socket.write_all(&report.encode()));
    }
}

fn cannot_run(error: io::Error, program: &OsStr) -> Failure {
    let code = match error.kind() {
        io::ErrorKind::NotFound => 127,
        _ => 126,
    };
    Failure::io(format_args!("cannot run {}", program.display()), error).exiting_with(code)
}
