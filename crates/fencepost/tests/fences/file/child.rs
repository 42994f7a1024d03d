//! Real processes. A test runs itself again, and in that second run acts as a holder instead.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, ExitStatus, Stdio};

use fencepost::fence::FileFence;
use fencepost::{ErrorKind, Result};
use rustix::process::{Pid, Signal, kill_process};

use crate::file::site::{SHAPES, Shape};
use crate::grants::grant;

const TARGET: &str = "FILE_FENCE_TEST_TARGET";
const SHAPE: &str = "FILE_FENCE_TEST_SHAPE";
const TOKEN: &str = "FILE_FENCE_TEST_TOKEN";

pub(crate) const STALE: i32 = 77;
pub(crate) const OUTCOME_UNKNOWN: i32 = 70;
pub(crate) const IO: i32 = 69;

/// In the first run, runs `test`. In the second, runs `holder` on the target and exits.
pub(crate) fn with_child(
    holder: impl AsyncFnOnce(PathBuf) -> Result<()>,
    test: impl Future<Output = ()>,
) {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    // strace counts calls per thread.
    let runtime = builder
        .max_blocking_threads(1)
        .enable_all()
        .build()
        .unwrap();
    let Some(target) = env::var_os(TARGET) else {
        return runtime.block_on(test);
    };
    let outcome = runtime.block_on(holder(target.into()));
    process::exit(match outcome.map_err(|error| (error.kind(), error)) {
        Ok(()) => 0,
        Err((ErrorKind::Stale, _)) => STALE,
        Err((ErrorKind::OutcomeUnknown, _)) => OUTCOME_UNKNOWN,
        Err((ErrorKind::Io, _)) => IO,
        Err((_, error)) => panic!("{error:?}"),
    })
}

/// Runs `test` on a scratch directory, in a process that it shares with no other test.
pub(crate) fn in_own_process(test: impl AsyncFnOnce(PathBuf) -> Result<()>) {
    with_child(test, async {
        let scratch = tempfile::tempdir().unwrap();
        assert!(command(&[], scratch.path()).status().unwrap().success());
    });
}

/// The usual holder: enters, and writes its token.
pub(crate) async fn renewer(target: PathBuf) -> Result<()> {
    let shape = SHAPES[env::var(SHAPE).unwrap().parse::<usize>().unwrap()];
    let token = env::var(TOKEN).unwrap();
    let file = FileFence::new(target)
        .enter(&grant(token.parse().unwrap()))
        .await?;
    shape.write(&file, &token).await
}

/// The second run of the calling test, behind `wrapper` if that is not empty.
pub(crate) fn command(wrapper: &[&OsStr], target: &Path) -> Command {
    let mut command = match wrapper {
        // Works for a user who may not search the build directory.
        [] => Command::new("/proc/self/exe"),
        [program, arguments @ ..] => {
            let mut command = Command::new(program);
            command.args(arguments).arg(env::current_exe().unwrap());
            command
        }
    };
    let test = std::thread::current().name().unwrap().to_owned();
    command.args([&test, "--exact", "--include-ignored", "--nocapture"]);
    command
        .env(TARGET, target)
        .stdin(Stdio::null())
        .stdout(Stdio::null());
    command
}

pub(crate) fn renewal(wrapper: &[&OsStr], target: &Path, shape: Shape, token: i64) -> Command {
    let mut command = command(wrapper, target);
    command
        .env(SHAPE, (shape as usize).to_string())
        .env(TOKEN, token.to_string());
    command
}

/// Killed when dropped, so that a failed test leaves no stopped process.
pub(crate) struct Running(Child);

impl Running {
    pub(crate) fn start(mut command: Command) -> Self {
        let child = command.spawn();
        Self(
            child.unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program())),
        )
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }

    pub(crate) fn wait(&mut self) -> ExitStatus {
        testkit::wait_until("the process ends", || self.has_ended());
        self.0.wait().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
