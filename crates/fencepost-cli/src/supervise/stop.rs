//! Ends all descendants of this process, which must have adopted their orphans.

use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Signal, WaitOptions, wait};

use crate::sys::{self, Process};

/// How often to check whether they are gone, at first.
const FIRST_POLL: Duration = Duration::from_millis(5);
/// What outlives KILL is stuck in the kernel or is another user's, and may stay for long.
const SLOWEST_POLL: Duration = Duration::from_secs(1);

/// Sends TERM, and CONT so that a stopped process can act on it.
pub(super) fn terminate(spared: &[Process]) {
    signal_all(spared, &[Signal::TERM, Signal::CONT]);
}

/// Sends SIGSTOP to all first, so that no consumer takes its producer's death for the end of input.
fn signal_all(spared: &[Process], signals: &[Signal]) {
    let processes = sys::descendants(spared);
    for &signal in [Signal::STOP].iter().chain(signals) {
        processes.iter().for_each(|process| process.signal(signal));
    }
}

/// Blocks until none is left. From `kill_at` on, it sends KILL to all that it finds.
pub(super) fn finish(spared: &[Process], kill_at: Duration) {
    while any_left(spared) {
        let now = sys::since_boot();
        if now < kill_at {
            std::thread::sleep(FIRST_POLL.min(kill_at - now));
            continue;
        }
        signal_all(spared, &[Signal::KILL]);
        let overdue = now - kill_at;
        std::thread::sleep((overdue / 8).clamp(FIRST_POLL / 5, SLOWEST_POLL));
    }
}

/// Reaps children that have ended.
///
/// A scan of /proc can miss a process that forks and exits, but the kernel's "no children" is exact.
pub(super) fn any_left(spared: &[Process]) -> bool {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some(_)) | Err(Errno::INTR) => {}
            Ok(None) => return spared.is_empty() || !sys::descendants(spared).is_empty(),
            Err(_) => return false,
        }
    }
}
