//! Who holds a lock: the one rule, free of I/O.

use crate::Mode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Turn {
    Holds,
    Waits,
    /// An entry ahead counts on this other number of permits.
    Disagrees(u32),
}

/// An exclusive entry holds when it is first, a shared one when only shared ones are ahead, and
/// one of N permits when fewer than N are ahead, all of them permits. `ahead` is nearest first.
pub(crate) fn turn(own: Mode, ahead: impl IntoIterator<Item = Mode>) -> Turn {
    let mut permits_ahead = 0;
    for other in ahead.into_iter().filter(|&other| own.waits_for(other)) {
        match (own, other) {
            (Mode::Permits(ours), Mode::Permits(theirs)) if ours != theirs => {
                return Turn::Disagrees(theirs);
            }
            (Mode::Permits(ours), Mode::Permits(_)) if permits_ahead + 1 < ours => {
                permits_ahead += 1;
            }
            _ => return Turn::Waits,
        }
    }
    Turn::Holds
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Mode::{Exclusive, Permits, Shared};
    use super::*;

    #[test]
    fn each_mode_holds_when_it_should() {
        let cases: &[(Mode, &[Mode], Turn)] = &[
            (Exclusive, &[], Turn::Holds),
            (Exclusive, &[Shared], Turn::Waits),
            (Shared, &[Shared, Shared], Turn::Holds),
            (Shared, &[Shared, Exclusive], Turn::Waits),
            (Shared, &[Permits(2)], Turn::Waits),
            (Permits(2), &[Permits(2)], Turn::Holds),
            (Permits(2), &[Permits(2), Permits(2)], Turn::Waits),
            (Permits(2), &[Exclusive], Turn::Waits),
            (Permits(2), &[Permits(3)], Turn::Disagrees(3)),
        ];
        for &(own, ahead, expected) in cases {
            assert_eq!(
                turn(own, ahead.iter().copied()),
                expected,
                "{own} {ahead:?}"
            );
        }
    }

    fn modes() -> impl Strategy<Value = Mode> {
        prop_oneof![Just(Exclusive), Just(Shared), (1..4u32).prop_map(Permits)]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(33), ..Default::default() })]

        #[test]
        fn holders_never_conflict(queue in prop::collection::vec(modes(), 1..8)) {
            let holds = |&at: &usize| turn(queue[at], queue[..at].iter().rev().copied()) == Turn::Holds;
            let holders: Vec<usize> = (0..queue.len()).filter(holds).collect();
            prop_assert_eq!(&holders, &(0..holders.len().max(1)).collect::<Vec<_>>());
            prop_assert!(holders.iter().all(|&at| queue[at] == queue[0]));
            prop_assert!(queue[0] == Shared || holders.len() <= queue[0].capacity());
        }

        #[test]
        fn the_part_that_a_store_must_read_is_enough(
            own in modes(),
            ahead in prop::collection::vec(modes(), 0..8),
        ) {
            let part = ahead.iter().copied().filter(|&m| own.waits_for(m)).take(own.capacity());
            prop_assert_eq!(turn(own, part), turn(own, ahead.iter().copied()));
        }
    }
}
