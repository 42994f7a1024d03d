//! `run`'s handle on the supervisor process. It is forked before the wait, while `run` still has
//! one thread, which is much faster than starting this program again.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::panic::catch_unwind;
use std::sync::Arc;

use fencepost::{ErrorKind, Store};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::message::{Instruction, Setup, Start};
use super::{check_host, process, stop};
use crate::failure::{Failure, Result};
use crate::sys::{self, Process};

/// A supervisor that waits for its [`Start`]. Dropping this tells it to exit, and waits.
pub(crate) struct Supervisor {
    /// `None` once it has been reaped.
    pid: Option<Pid>,
    socket: UnixStream,
    /// The same socket, for [`Setup`] messages. `None` once COMMAND has been started.
    setup: Option<Arc<UnixStream>>,
    had_children: bool,
}

impl Supervisor {
    /// Call it before a store is opened or a signal is caught, so that the fork inherits neither.
    pub(crate) fn fork(command: &[OsString]) -> Result<Self> {
        check_host()?;
        Self::try_fork(command).map_err(|error| Failure::io("cannot start the supervisor", error))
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
            let code = catch_unwind(|| process::main(theirs, command));
            std::process::exit(code.unwrap_or(1).into());
        }
        sys::block_signals(false);
        Ok(Self {
            pid: forked?,
            setup: Some(Arc::new(ours.try_clone()?)),
            socket: ours,
            had_children,
        })
    }

    /// Tells the supervisor of each entry that is added to `store`, so that it can end them if this
    /// process is killed.
    ///
    /// That never blocks, as the supervisor may be stopped. An entry that it does not hear of ends
    /// with its lease.
    pub(crate) fn track(&self, store: &Store) {
        let Some(socket) = &self.setup else { return };
        let url = Setup::Store(store.url().to_owned());
        if socket.set_nonblocking(true).is_err() || url.write(&**socket).is_err() {
            return;
        }
        let socket = Arc::downgrade(socket);
        store.on_new_entry(move |lock, id| {
            if let Some(socket) = socket.upgrade() {
                let (lock, id) = (lock.to_owned(), id.to_owned());
                drop(Setup::Entry { lock, id }.write(&*socket));
            }
        });
    }

    /// Drops `work` if the supervisor dies first, since COMMAND could then never start.
    pub(crate) async fn while_alive<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        // It writes nothing before its start, so only its end makes the socket readable.
        let socket = self.for_tokio();
        let socket = socket.map_err(|error| Failure::io("cannot watch the supervisor", error))?;
        tokio::select! {
            biased;
            _ = socket.readable() => {}
            // The runtime may not have polled the socket yet.
            outcome = work => if !matches!((&self.socket).read(&mut [0]), Ok(0)) {
                return outcome;
            }
        }
        let cause = "the command was not started: its supervisor process died";
        Err(Failure::new(ErrorKind::Io, cause).hint("find what killed fp-warden"))
    }

    /// The descendants that this process inherited from a shell that `exec`ed it.
    pub(super) fn other_descendants(&self) -> Vec<Process> {
        match self.had_children {
            true => sys::descendants(self.pid.and_then(Process::find).as_slice()),
            false => Vec::new(),
        }
    }

    /// Has the supervisor start COMMAND, and returns the socket for all later messages.
    pub(super) fn start(&mut self, start: Start) -> io::Result<tokio::net::UnixStream> {
        // It is still in this process group, and may have been stopped with it.
        self.resume();
        self.socket.set_nonblocking(false)?;
        self.setup = None;
        Setup::Start(start).write(&self.socket)?;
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

    /// Without this, the supervisor would take the end of the stream for a kill.
    fn say_exit(&self) -> io::Result<()> {
        self.socket.set_nonblocking(false)?;
        match self.setup {
            Some(_) => Setup::Exit.write(&self.socket),
            None => (&self.socket).write_all(&Instruction::Exit.encode()),
        }
    }

    /// Waiting also counts COMMAND's CPU time towards this process's.
    pub(super) fn reap(&mut self) {
        if let Some(pid) = self.pid.take() {
            let _ = rustix::io::retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()));
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.resume();
        drop(self.say_exit());
        drop(self.socket.shutdown(Shutdown::Both));
        self.reap();
    }
}
