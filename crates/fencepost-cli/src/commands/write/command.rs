//! `fencepost write TARGET -- COMMAND…`

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};

use fencepost::ErrorKind;
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};

use super::stream::{Destination, unreadable};
use crate::failure::{Failure, Result, killed_by};
use crate::signals::{Caught, Signals};

/// Runs the command, and publishes its stdout if it exits 0. The command never outlives this call.
///
/// A signal cancels the write whatever the command then does: one that traps TERM may exit 0 with
/// half of its output.
pub(super) async fn write_output(
    destination: &Destination<'_>,
    program: &OsStr,
    arguments: &[OsString],
) -> Result<()> {
    let mut signals = Signals::catch()?;
    let mut child = Command::new(program)
        .args(arguments)
        .stdout(Stdio::piped())
        .spawn()
        .map_err(|error| cannot_start(program, error))?;
    let stdout = child.stdout.take().expect("stdout is piped");

    let mut caught = None;
    let interrupted = async { Failure::interrupted(caught.insert(signals.next().await).signal) };
    let succeeds = async { require_success(child.wait().await.map_err(unreadable)?) };
    let outcome = destination.write(stdout, succeeds, interrupted).await;

    // If the command is still running, the write was interrupted or has failed.
    let mut caught = caught.unwrap_or(Caught {
        signal: Signal::TERM,
        to_group: false,
    });
    loop {
        forward(&child, caught);
        tokio::select! {
            _ = child.wait() => return outcome,
            next = signals.next() => caught = next,
        }
    }
}

fn forward(child: &Child, caught: Caught) {
    // A child that has been reaped has no id, so this cannot reach a process that reuses its pid.
    let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    if let Some(pid) = pid.filter(|_| !caught.to_group) {
        let _ = kill_process(pid, caught.signal);
    }
}

fn require_success(status: ExitStatus) -> Result<()> {
    let (how, code) = match (status.code(), status.signal().unwrap_or_default()) {
        (Some(0), _) => return Ok(()),
        (Some(code), _) => (format!("exited with code {code}"), code as u8),
        (None, signal) => (format!("was killed by signal {signal}"), killed_by(signal)),
    };
    let cause = format!("the command {how}, so nothing was written");
    Err(Failure::new(ErrorKind::Io, cause).exiting_with(code))
}

/// Has the exit codes of a shell.
fn cannot_start(program: &OsStr, error: io::Error) -> Failure {
    let code = match error.kind() {
        io::ErrorKind::NotFound => 127,
        _ => 126,
    };
    // A whole shell line given as one argument may hold a secret.
    let text = program.to_string_lossy();
    let (name, hint) = match text.split_once(' ') {
        Some(_) => ("the command", "; for a shell line, give `-- sh -c 'LINE'`"),
        None => (&*text, ""),
    };
    Failure::io(format_args!("cannot run {name}"), error)
        .hint(format_args!("nothing was written{hint}"))
        .exiting_with(code)
}
