//! A child process, as the drill starts, pauses and talks to it.

use std::fs;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use fencepost::ErrorKind;
use rustix::process::{Pid, Signal, kill_process};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::ChildStdout;
use tokio::time::{sleep, timeout};

use crate::child::{CHILD_ARGUMENT, Role, Setup};
use crate::error::{Error, Result};
use crate::scratch::Scratch;

/// Longer than the few store and fence calls in any one step, which each give up within 10 s.
pub(crate) const STEP_LIMIT: Duration = Duration::from_secs(40);
const POLL: Duration = Duration::from_millis(1);

/// This program, even after an upgrade has replaced its file.
const OWN_PROGRAM: &str = "/proc/self/exe";

/// Dropping it kills the process, stopped or not.
pub(crate) struct Process {
    child: Reaped,
    replies: Lines<BufReader<ChildStdout>>,
}

/// It is reaped only when dropped, so until then no other process can have its pid.
struct Reaped(Child);

impl Drop for Reaped {
    fn drop(&mut self) {
        drop(self.0.kill());
        drop(self.0.wait());
    }
}

impl Reaped {
    fn signal(&self, signal: Signal) {
        let _ = kill_process(Pid::from_child(&self.0), signal);
    }

    /// The text of `file` for each entry of a folder under /proc/PID.
    fn read_each(&self, folder: &str, file: &'static str) -> impl Iterator<Item = String> {
        let entries = fs::read_dir(format!("/proc/{}/{folder}", self.0.id()));
        entries
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(move |entry| {
                fs::read_to_string(format!("{}{file}", entry.path().display())).ok()
            })
    }

    /// Its threads stop one by one.
    fn is_stopped(&self) -> bool {
        let mut threads = self.read_each("task", "/status").peekable();
        threads.peek().is_some() && threads.all(|status| status.contains("\nState:\tT"))
    }

    /// Whether it keeps other processes out of a file, as in the middle of a write to SQLite.
    /// Only POSIX locks count: one that `flock` took around the drill is inherited, and never ends.
    fn holds_a_write_lock(&self) -> bool {
        let is_write_lock = |line: &str| {
            line.starts_with("lock:") && line.contains(" POSIX ") && line.contains(" WRITE ")
        };
        let mut descriptors = self.read_each("fdinfo", "");
        descriptors.any(|info| info.lines().any(is_write_lock))
    }
}

impl Process {
    pub(crate) fn start(scratch: &Scratch<'_>, role: Role) -> Result<Self> {
        let mut process =
            Self::spawn().map_err(|error| Error::io("the drill cannot start a process", error))?;
        process.send(&Setup {
            role,
            store_url: scratch.drill.store.url().to_owned(),
            lock: scratch.lock.clone(),
            storage: scratch.storage.clone(),
        })?;
        Ok(process)
    }

    fn spawn() -> io::Result<Self> {
        let mut command = Command::new(OWN_PROGRAM);
        command.arg0("fencepost").arg(CHILD_ARGUMENT);
        // In a group of its own, neither Ctrl-C nor a shell's `fg` reaches it.
        command.process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = Reaped(command.spawn()?);
        let stdout = child.0.stdout.take().ok_or(io::ErrorKind::NotFound)?;
        let replies = BufReader::new(ChildStdout::from_std(stdout)?).lines();
        Ok(Self { child, replies })
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.0.id()
    }

    pub(crate) async fn pause(&self) -> Result<()> {
        timeout(STEP_LIMIT, stop_outside_a_write(&self.child))
            .await
            .map_err(|_| self.failed("did not stop"))
    }

    pub(crate) fn resume(&self) {
        self.child.signal(Signal::CONT);
    }

    /// Waits until it has released the lock and ended.
    pub(crate) async fn finish(mut self) -> Result<()> {
        match timeout(STEP_LIMIT, self.replies.next_line()).await {
            Ok(Ok(None)) => Ok(()),
            _ => Err(self.failed("did not end")),
        }
    }

    pub(crate) fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let sent = serde_json::to_string(message)
            .ok()
            .zip(self.child.0.stdin.as_mut());
        let sent = sent.and_then(|(line, stdin)| writeln!(stdin, "{line}").ok());
        sent.ok_or_else(|| self.failed("ended early"))
    }

    /// Cancel-safe.
    pub(crate) async fn receive<T: DeserializeOwned>(&mut self, limit: Duration) -> Result<T> {
        let line = match timeout(limit, self.replies.next_line()).await {
            Ok(Ok(Some(line))) => line,
            Ok(_) => return Err(self.failed("ended early")),
            Err(_) => return Err(self.failed("did not answer in time")),
        };
        serde_json::from_str(&line).map_err(|_| self.failed("gave an unreadable answer"))
    }

    fn failed(&self, how: &str) -> Error {
        let cause = format!("the drill's process with pid {} {how}", self.pid());
        Error::new(ErrorKind::Io, cause)
    }
}

/// A process that is stopped inside a write to SQLite would stall all users of that file. So it is
/// resumed at once, and stopped a little later.
async fn stop_outside_a_write(child: &Reaped) {
    loop {
        child.signal(Signal::STOP);
        while !child.is_stopped() {
            sleep(POLL).await;
        }
        if !child.holds_a_write_lock() {
            return;
        }
        child.signal(Signal::CONT);
        sleep(POLL).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    #[ignore = "needs Python"]
    async fn a_process_is_not_left_stopped_while_it_locks_a_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let script = "import fcntl, sys
file = open(sys.argv[1], 'w')
fcntl.flock(file, fcntl.LOCK_EX)
fcntl.lockf(file, fcntl.LOCK_EX)
input()
fcntl.lockf(file, fcntl.LOCK_UN)
input()";
        let mut python = Command::new("python3");
        python.args(["-c", script]).arg(file.path());
        let mut child = Reaped(python.stdin(Stdio::piped()).spawn().unwrap());
        let mut stdin = child.0.stdin.take().unwrap();
        let locked = async {
            while !child.holds_a_write_lock() {
                sleep(POLL).await;
            }
        };
        timeout(STEP_LIMIT, locked).await.unwrap();

        let mut stopping = std::pin::pin!(stop_outside_a_write(&child));
        assert!(timeout(POLL * 100, &mut stopping).await.is_err());
        writeln!(stdin).unwrap();
        timeout(STEP_LIMIT, stopping).await.unwrap();
        assert!(child.is_stopped() && !child.holds_a_write_lock());
    }
}
