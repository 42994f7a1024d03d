//! A scratch folder and store for each test, and processes that do not outlive it.

use std::ffi::OsStr;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};
use testkit::wait_until;

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_fencepost");

/// Shell functions for all scripts. `await FILE` also ends when the test's folder is removed.
const PRELUDE: &str = r#"
await() { while [ ! -e "$1" ]; do [ -e "$SCRATCH" ] || exit 1; sleep 0.02; done; }
note() { echo "$2" > "$1.part"; mv "$1.part" "$1"; }
"#;

pub(crate) struct Scratch {
    folder: TempDir,
    pub(crate) store: String,
}

impl Scratch {
    pub(crate) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = format!("sqlite:{}/locks.db", folder.path().display());
        fs::write(folder.path().join("lib"), PRELUDE).unwrap();
        Self { folder, store }
    }

    pub(crate) fn on(store: String) -> Self {
        Self {
            store,
            ..Self::new()
        }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `program`, in the folder, with nothing of this process's environment but PATH.
    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut path = vec![Path::new(BINARY).parent().unwrap().to_owned()];
        path.extend(env::split_paths(&env::var_os("PATH").unwrap()));
        // A test runner that was started in the background ignores INT and QUIT.
        let mut command = Command::new("env");
        command.arg("--default-signal").arg(program);
        command
            .current_dir(&self.folder)
            .env_clear()
            .stdin(Stdio::null());
        command.env("PATH", env::join_paths(path).unwrap());
        command.env("FENCEPOST_STORE", &self.store);
        for name in ["HOME", "XDG_STATE_HOME", "TMPDIR", "SCRATCH"] {
            command.env(name, self.folder.path());
        }
        command
    }

    /// The binary, with arguments that are split at spaces.
    pub(crate) fn fencepost(&self, arguments: &str) -> Command {
        let mut command = self.command(BINARY);
        command.args(arguments.split_whitespace());
        command
    }

    /// `fencepost run ARGUMENTS -- sh -c SCRIPT`
    pub(crate) fn run(&self, arguments: &str, script: &str) -> Command {
        let mut command = self.fencepost(&format!("run {arguments} -- sh -c"));
        command.arg(format!(". ./lib; {script}"));
        command
    }

    pub(crate) fn shell(&self, script: &str) -> Command {
        let mut command = self.command("sh");
        command.arg("-c").arg(format!(". ./lib; {script}"));
        command
    }

    /// A run that holds until it is dropped or `done` exists.
    pub(crate) fn holder(&self, arguments: &str) -> Running {
        let name = testkit::unique("held");
        let script = format!("note {name} \"$FENCEPOST_SEQUENCER\"; await done");
        let mut running = self.run(arguments, &script).start();
        running.sequencer = self.awaited(&name);
        running
    }

    /// Stops a job at a moment when it does not stall the SQLite store for all others.
    pub(crate) fn pause_outside_a_write(&self, job: &Running) {
        wait_until("a pause outside a write", || {
            job.signal_group(Signal::STOP);
            wait_until("the pause", || state(job.pid()) == Some('T'));
            let is_free = self.run("probe", "true").output().unwrap().status.success();
            if !is_free {
                job.signal_group(Signal::CONT);
            }
            is_free
        });
    }

    pub(crate) fn touch(&self, name: &str) {
        fs::write(self.path(name), "").unwrap();
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.path(name).exists()
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name))
            .unwrap()
            .trim_end()
            .to_owned()
    }

    #[track_caller]
    pub(crate) fn awaited(&self, name: &str) -> String {
        wait_until(name, || self.has(name));
        self.read(name)
    }

    #[track_caller]
    pub(crate) fn awaited_pid(&self, name: &str) -> Pid {
        Pid::from_raw(self.awaited(name).parse().unwrap()).unwrap()
    }

    pub(crate) fn json(&self, arguments: &str) -> Vec<Value> {
        serde_json::from_str(&self.fencepost(arguments).exits(0).stdout).unwrap()
    }

    pub(crate) fn contenders(&self) -> Vec<Value> {
        self.json("list --json")
    }

    pub(crate) fn await_contenders(&self, count: usize) {
        wait_until("the contenders", || self.contenders().len() == count);
    }
}

pub(crate) trait Launch {
    /// Starts it in a process group of its own.
    fn start(&mut self) -> Running;

    #[track_caller]
    fn exits(&mut self, code: i32) -> Ended {
        self.start().exits(code)
    }
}

impl Launch for Command {
    fn start(&mut self) -> Running {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        self.stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap());
        let child = self.process_group(0).spawn().unwrap();
        Running {
            child,
            stdout,
            stderr,
            sequencer: String::new(),
        }
    }
}

pub(crate) struct Running {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    /// Set by [`Scratch::holder`].
    pub(crate) sequencer: String,
}

impl Running {
    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub(crate) fn signal_group(&self, signal: Signal) {
        kill_process_group(self.pid(), signal).unwrap();
    }

    pub(crate) fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into_owned()
    }

    fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into_owned()
    }

    #[track_caller]
    pub(crate) fn await_stderr(&self, words: &str) {
        wait_until(words, || self.stderr().contains(words));
    }

    #[track_caller]
    pub(crate) fn exits(mut self, code: i32) -> Ended {
        wait_until("the exit", || self.child.try_wait().unwrap().is_some());
        let ended = Ended {
            stdout: self.stdout(),
            stderr: self.stderr(),
        };
        // What a shell would see.
        let status = self.child.wait().unwrap();
        let seen = status.code().or(status.signal().map(|signal| 128 + signal));
        assert_eq!(seen, Some(code), "{ended:#?}");
        ended
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = kill_process_group(self.pid(), Signal::KILL);
            drop(self.child.wait());
        }
    }
}

#[derive(Debug)]
pub(crate) struct Ended {
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Ended {
    #[track_caller]
    pub(crate) fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "no {words:?} in {self:#?}");
        self
    }

    #[track_caller]
    pub(crate) fn prints(self, words: &str) -> Self {
        assert!(self.stdout.contains(words), "no {words:?} in {self:#?}");
        self
    }
}

/// The letter that `ps` shows, or `None` once it is gone.
pub(crate) fn state(pid: Pid) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?;
    stat.rsplit_once(") ")?.1.chars().next()
}

pub(crate) fn is_alive(pid: Pid) -> bool {
    state(pid).is_some_and(|state| state != 'Z')
}
