//! Makes the warden ahead of time, as a fork. That takes a process with one thread, and is a
//! good deal faster than starting this program again.

use std::ffi::OsString;
use std::io::{self, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::panic::catch_unwind;

use fencepost::ErrorKind;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::message::Start;
use super::{check_host, stop, warden};
use crate::failure::{Failure, Result};
use crate::sys::{self, Process};

/// A warden that waits for its [`Start`]. Dropping this sends it home, or waits for its end.
pub(crate) struct Standby {
    /// `None` once it has been reaped.
    pid: Option<Pid>,
    socket: UnixStream,
    had_children: bool,
}

impl Standby {
    /// Call it before a store is opened or a signal is caught, so that the warden inherits neither.
    pub(crate) fn fork(command: &[OsString]) -> Result<Self> {
        check_host()?;
        Self::try_fork(command).map_err(|error| Failure::io("cannot start the warden", error))
    }

    fn try_fork(command: &[OsString]) -> io::Result<Self> {
        let had_children = stop::any_left(&[]);
        sys::adopt_orphans()?;
        let (ours, theirs) = UnixStream::pair()?;
        sys::block_signals(true);
        let forked = sys::fork();
        if let Ok(None) = forked {
            drop(ours);
            // Not even a panic may return into the code of `run`.
            let code = catch_unwind(|| warden::main(theirs, command));
            std::process::exit(code.unwrap_or(1).into());
        }
        sys::block_signals(false);
        Ok(Self {
            pid: forked?,
            socket: ours,
            had_children,
        })
    }

    /// Drops `work` if the warden dies first, since COMMAND could then never start.
    pub(crate) async fn outlasting<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        // It writes nothing before its start, so only its end makes the socket readable.
        let socket = self.for_tokio();
        let socket = socket.map_err(|error| Failure::io("cannot watch the warden", error))?;
        tokio::select! {
            biased;
            _ = socket.readable() => {}
            // The runtime may not have looked at the socket yet.
            outcome = work => if !matches!((&self.socket).read(&mut [0]), Ok(0)) {
                return outcome;
            }
        }
        let cause = "the command was not started: its warden process died";
        Err(Failure::new(ErrorKind::Io, cause).hint("find what killed fp-warden"))
    }

    /// This process's other descendants, from a shell that it replaced.
    pub(super) fn bystanders(&self) -> Vec<Process> {
        match self.had_children {
            true => sys::descendants(self.pid.and_then(Process::find).as_slice()),
            false => Vec::new(),
        }
    }

    /// Has the warden start COMMAND, and returns the socket for the rest of the talk.
    pub(super) fn start(&self, start: &Start) -> io::Result<tokio::net::UnixStream> {
        // It is still in this process group, and may have been stopped with it.
        self.resume();
        self.socket.set_nonblocking(false)?;
        start.write(&self.socket)?;
        self.for_tokio()
    }

    fn for_tokio(&self) -> io::Result<tokio::net::UnixStream> {
        self.socket.set_nonblocking(true)?;
        tokio::net::UnixStream::from_std(self.socket.try_clone()?)
    }

    pub(super) fn resume(&self) {
        if let Some(pid) = self.pid {
            let _ = kill_process(pid, Signal::CONT);
        }
    }

    /// Waiting also counts COMMAND's CPU time towards this process's.
    pub(super) fn reap(&mut self) {
        if let Some(pid) = self.pid.take() {
            let _ = rustix::io::retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()));
        }
    }
}

impl Drop for Standby {
    fn drop(&mut self) {
        drop(self.socket.shutdown(Shutdown::Both));
        self.resume();
        self.reap();
    }
}
