//! Decides when to delete expired keys.
//!
//! A sweep reads all of a job's keys. To keep its cost per key constant, the next one waits until
//! as many keys have been added as the last one left, or until half of those have expired.

use serde::{Deserialize, Serialize};

/// Keeps a job with few keys from sweeping after each one.
const MIN_KEYS_BETWEEN_SWEEPS: usize = 8;

/// The next sweep is due at whichever limit comes first.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct NextSweep {
    after_keys: usize,
    /// Milliseconds since 1970.
    at: i64,
}

impl NextSweep {
    /// Plans from the expiry times of the keys that a sweep left. Keys that never expire count too,
    /// since each sweep reads them.
    pub(super) fn plan(left: impl Iterator<Item = Option<i64>>) -> Option<Self> {
        let mut times = Vec::from_iter(left.map(|expires| expires.unwrap_or(i64::MAX)));
        let count = times.len();
        (count > 0).then(|| Self {
            after_keys: count.max(MIN_KEYS_BETWEEN_SWEEPS),
            at: *times.select_nth_unstable((count - 1) / 2).1,
        })
    }

    /// Counts a new key that expires.
    pub(super) fn count_key(next: &mut Option<Self>, expires: i64) {
        match next {
            Some(next) => next.after_keys = next.after_keys.saturating_sub(1),
            None => *next = Self::plan([Some(expires)].into_iter()),
        }
    }

    pub(super) fn is_due(self, now: i64) -> bool {
        self.after_keys == 0 || self.at <= now
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn one_expiring_key_does_not_cause_a_sweep_of_many_permanent_ones() {
        let mut next = NextSweep::plan(std::iter::repeat_n(None, 1000));
        NextSweep::count_key(&mut next, 5);
        assert!(!next.unwrap().is_due(10));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(33), cases: 60, ..Default::default() })]

        /// Each burst has a number of keys, the time between them, and how long they are kept.
        #[test]
        fn sweeps_cost_a_constant_per_key_and_keep_up(
            bursts in prop::collection::vec((1..500usize, 0..20i64, prop::option::weighted(0.8, 1..3000i64)), 1..8),
        ) {
            let (mut stored, mut next) = (Vec::new(), None);
            let (mut now, mut added, mut read, mut most_live) = (0, 0, 0, 0);
            for (count, gap, keep) in bursts {
                for _ in 0..count {
                    now += gap;
                    added += 1;
                    stored.push(keep.map(|keep| now + keep));
                    if let Some(keep) = keep {
                        NextSweep::count_key(&mut next, now + keep);
                    }
                    let is_live = |expires: &Option<i64>| expires.is_none_or(|at| at > now);
                    if next.is_some_and(|next| next.is_due(now)) {
                        read += stored.len();
                        stored.retain(is_live);
                        next = NextSweep::plan(stored.iter().copied());
                    }
                    most_live = most_live.max(stored.iter().filter(|key| is_live(key)).count());
                    prop_assert!(stored.len() <= 3 * most_live + MIN_KEYS_BETWEEN_SWEEPS);
                }
            }
            prop_assert!(read <= 5 * added, "{read} reads for {added} keys");
        }
    }
}
