//! The holder's own clock.

use std::time::Duration;

use tokio::time::Instant;

use crate::runtime::{Runtime, since_boot};

/// A moment on two clocks: tokio's, which drives the timers, and one that runs through suspend.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stamp {
    timer: Instant,
    boot: Option<Duration>,
}

impl Stamp {
    pub(super) fn now(runtime: &dyn Runtime) -> Self {
        Self {
            timer: Instant::now(),
            boot: runtime.has_real_clock().then(since_boot),
        }
    }

    /// By whichever clock has run further.
    pub(super) fn elapsed(self) -> Duration {
        let by_boot = self.boot.map(|boot| since_boot().saturating_sub(boot));
        self.timer.elapsed().max(by_boot.unwrap_or_default())
    }

    /// What is left of `span`, counted from this moment.
    pub(super) fn left_of(self, span: Duration) -> Duration {
        span.saturating_sub(self.elapsed())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_in_suspend_counts() {
        // Suspend stops the timer's clock and not the other.
        let before_suspend = Stamp {
            timer: Instant::now(),
            boot: Some(Duration::ZERO),
        };
        let uptime = since_boot();
        assert_eq!(before_suspend.left_of(uptime), Duration::ZERO);
    }
}
