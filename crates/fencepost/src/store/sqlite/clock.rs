//! The two clocks that a transaction reads.
//!
//! Leases run on the time since boot, which nothing can set. The tables also keep each end by the
//! wall clock, and [`Tables::expire`](super::tables::Tables::expire) corrects that after a step.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

/// Empty where the system does not tell.
pub(super) static BOOT_ID: LazyLock<String> = LazyLock::new(|| {
    let id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
    id.unwrap_or_default().trim().to_owned()
});

/// How far a container's time namespace moves the boot clock, in milliseconds.
static NAMESPACE_OFFSET: LazyLock<i64> = LazyLock::new(|| {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets");
    boot_offset(&offsets.unwrap_or_default()).unwrap_or(0)
});

/// One moment, in milliseconds.
#[derive(Clone, Copy)]
pub(super) struct Now {
    /// Since 1970.
    pub(super) wall: i64,
    /// Since the host's boot.
    pub(super) uptime: i64,
}

impl Now {
    pub(super) fn read() -> Self {
        Self {
            wall: millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()),
            uptime: millis(fencepost_core::runtime::since_boot()) - *NAMESPACE_OFFSET,
        }
    }

    /// The time of boot, by the wall clock as it is set now.
    pub(super) fn booted_at(self) -> i64 {
        self.wall - self.uptime
    }
}

fn boot_offset(offsets: &str) -> Option<i64> {
    let line = offsets
        .lines()
        .find_map(|line| line.strip_prefix("boottime"))?;
    let mut numbers = line
        .split_whitespace()
        .map(|number| number.parse::<i64>().ok());
    Some(numbers.next()?? * 1000 + numbers.next()?? / 1_000_000)
}

pub(super) fn millis(span: Duration) -> i64 {
    i64::try_from(span.as_micros().div_ceil(1000)).unwrap_or(i64::MAX)
}

pub(super) fn between(earlier: i64, later: i64) -> Duration {
    Duration::from_millis(later.saturating_sub(earlier).try_into().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_namespace_is_taken_off_the_boot_clock() {
        let offsets = "monotonic           5         0\nboottime          -61 500000000\n";
        assert_eq!(boot_offset(offsets), Some(-60_500));
        assert_eq!(boot_offset(""), None);
    }
}
