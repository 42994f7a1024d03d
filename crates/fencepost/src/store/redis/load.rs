//! Refuses new locks while renewing the held ones takes most of the time.
//!
//! Each key is renewed by itself, so a process can take more than it can keep. Renewals that fall
//! behind would lose them all. What is too many depends on the leases, the server and the network,
//! so it is measured.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use super::Redis;
use crate::sync::locked;
use crate::{Error, ErrorKind, Result};

/// With fewer locks, slow renewals are the network's or the server's doing.
const FEWEST_LOCKS: usize = 2000;

/// The rest is for the locks that were taken since the last renewals, and for slow moments.
const MOST_BUSY: f64 = 0.6;

/// The time constant of the average.
const MEMORY: Duration = Duration::from_secs(1);

pub(super) struct Load {
    /// The share of recent time in which a renewal was under way.
    busy: f64,
    as_of: Instant,
    under_way: usize,
}

/// A renewal counts as under way until this is dropped.
pub(super) struct Renewing<'a>(&'a Mutex<Load>);

impl Load {
    pub(super) fn new() -> Self {
        Self {
            busy: 0.0,
            as_of: Instant::now(),
            under_way: 0,
        }
    }

    fn until(&mut self, now: Instant) -> &mut Self {
        let kept = (-(now - self.as_of).div_duration_f64(MEMORY)).exp();
        let since = if self.under_way > 0 { 1.0 } else { 0.0 };
        self.busy = self.busy * kept + since * (1.0 - kept);
        self.as_of = now;
        self
    }
}

impl Drop for Renewing<'_> {
    fn drop(&mut self) {
        locked(self.0).until(Instant::now()).under_way -= 1;
    }
}

impl Redis {
    pub(super) fn begin_renewing(&self) -> Renewing<'_> {
        locked(&self.load).until(Instant::now()).under_way += 1;
        Renewing(&self.load)
    }

    /// The error is retried, so a burst of renewals only delays new locks.
    pub(super) fn check_room(&self) -> Result<()> {
        let held = locked(&self.state).entries.len();
        if held < FEWEST_LOCKS || locked(&self.load).until(Instant::now()).busy < MOST_BUSY {
            return Ok(());
        }
        let cause = format!("{self} can barely renew the {held} locks of this process in time");
        Err(Error::new(ErrorKind::Unreachable, cause)
            .hint("no more are taken, so that those are kept; use a longer lease, or hold fewer"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_average_follows_the_share_of_time_spent_renewing() {
        let mut load = Load::new();
        for tenths in [8, 2] {
            for step in 0..1000 {
                load.under_way = if step % 10 < tenths { 3 } else { 0 };
                let next = load.as_of + MEMORY / 100;
                load.until(next);
            }
            assert!((load.busy - f64::from(tenths) / 10.0).abs() < 0.02);
        }
    }
}
