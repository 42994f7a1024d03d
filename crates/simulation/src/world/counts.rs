//! How often each thing happened, to show that the checks had something to check.

use std::fmt;

#[derive(Clone, Copy)]
pub(super) enum Count {
    Seeds,
    Grants,
    Cancellations,
    Pauses,
    Partitions,
    LostMessages,
    LateMessages,
    EarlyExpiries,
    Revocations,
    Rollbacks,
    ClockJumps,
    Conflicts,
    Recreations,
    Deletions,
    Sets,
    Leaders,
    Limits,
    DetachedRenewals,
    Jobs,
    Losses,
    Writes,
    StaleWrites,
}

const NAMES: [&str; Count::StaleWrites as usize + 1] = [
    "seeds",
    "grants",
    "cancellations",
    "pauses",
    "partitions",
    "lost messages",
    "late messages",
    "early expiries",
    "revocations",
    "rollbacks",
    "clock jumps",
    "conflicts",
    "documents brought back",
    "documents deleted",
    "sets held",
    "leaders observed",
    "limits reached",
    "detached renewals",
    "jobs done",
    "locks lost",
    "writes kept",
    "stale writes refused",
];

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Counts([u64; NAMES.len()]);

impl Counts {
    pub(super) fn add(&mut self, what: Count) {
        self.0[what as usize] += 1;
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.0
            .iter_mut()
            .zip(other.0)
            .for_each(|(ours, theirs)| *ours += theirs);
    }

    pub(super) fn has_no_faults(&self) -> bool {
        let faults = &self.0[Count::Pauses as usize..=Count::ClockJumps as usize];
        faults.iter().all(|&count| count == 0)
    }

    #[cfg(test)]
    pub(super) fn has_everything(&self) -> bool {
        !self.0.contains(&0)
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<String> = self
            .0
            .iter()
            .zip(NAMES)
            .filter(|&(&count, _)| count > 0)
            .map(|(count, name)| format!("{count} {name}"))
            .collect();
        f.write_str(&parts.join(", "))
    }
}
