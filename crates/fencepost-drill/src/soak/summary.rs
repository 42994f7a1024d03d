//! The counts and the verdict, in words.

use crate::Drill;
use crate::duration::show_roughly;
use crate::error::{Error, Reason, Result};
use crate::events::{Fault, Findings, Verdict, WriteId};

const IDS_SHOWN: usize = 5;

pub(super) fn say_counts(drill: &Drill<'_>, found: &Findings) -> Result<()> {
    let faults = |fault| found.faults.get(&fault).copied().unwrap_or_default();
    let counts = [
        ("pauses", faults(Fault::Pause)),
        ("kills", faults(Fault::Kill)),
        ("revocations", faults(Fault::Revoke)),
        ("connection cuts", faults(Fault::Cut)),
        ("grants", found.grants),
        ("overlapping holders", found.overlaps),
        ("writes acknowledged", found.writes),
        ("writes of unknown outcome", found.unknown),
        ("stale writes refused", found.stale_refused),
        ("stale writes landed", found.stale_landed.len() as u64),
        ("writes lost", found.lost.len() as u64),
    ];
    drill.say_apart(format_args!("After {}", show_roughly(found.elapsed)))?;
    counts
        .iter()
        .try_for_each(|(name, count)| drill.say(format_args!("  {name:<26}{count:>7}")))
}

pub(super) fn conclude(drill: &Drill<'_>, found: &Findings, fenced: bool) -> Result<()> {
    match found.verdict {
        Verdict::Held => drill.say_apart(
            "The fence held: every acknowledged write is kept, and no stale one landed.",
        ),
        Verdict::Inconclusive => {
            let cause = match found.writes {
                0 => "the soak is inconclusive: no write was acknowledged",
                _ => "the soak is inconclusive: no stale write was put to the test",
            };
            Err(Error::of(Reason::Inconclusive)
                .hint(cause)
                .hint("run it for longer, such as `--soak 1m`"))
        }
        Verdict::Failed => {
            let (cause, way_out) = match fenced {
                true => (
                    "the fence did not hold",
                    "do not rely on this fence until a soak passes",
                ),
                false => (
                    "the lock alone did not protect the value",
                    "no lock can: that takes a fence, and a store with tokens",
                ),
            };
            let (lost, landed) = (some_of(&found.lost), some_of(&found.stale_landed));
            Err(Error::of(Reason::Failed)
                .hint(cause)
                .hint(format_args!(
                    "lost writes: {lost}; stale writes that landed: {landed}"
                ))
                .hint(way_out))
        }
    }
}

fn some_of(ids: &[WriteId]) -> String {
    let shown = Vec::from_iter(ids.iter().take(IDS_SHOWN).map(|id| format!("#{id}"))).join(", ");
    match ids.len() {
        0 => "none".to_owned(),
        1..=IDS_SHOWN => shown,
        count => format!("{shown} and {} more", count - IDS_SHOWN),
    }
}
