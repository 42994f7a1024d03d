//! The part of a soak's history that is worth showing. Its size does not depend on the soak's.

use std::collections::{BTreeSet, HashSet};
use std::ops::RangeInclusive;

use crate::events::{Event, EventKind, Findings, WriteId};

/// How many events are kept from each end of a long grant.
const EACH_END: usize = 5;
/// How far past the last write that it shows the excerpt goes, in events.
const AFTER: usize = 6;

/// All numbers are indexes into the history.
pub(super) struct Excerpt {
    /// The write with the worst outcome comes first. A lost write may come with a stale one.
    pub(super) writes: Vec<(usize, Fate)>,
    /// The grants that tell the story.
    pub(super) grants: BTreeSet<usize>,
    /// The events of those grants.
    pub(super) told: BTreeSet<usize>,
    pub(super) span: RangeInclusive<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Lost,
    Landed,
    Refused,
}

impl Excerpt {
    /// `None` if no write was lost, stale or refused.
    pub(super) fn of(findings: &Findings) -> Option<Self> {
        let events = &findings.events[..];
        let writes = writes_of_note(findings)?;
        let mut grants: BTreeSet<_> = writes.iter().map(|&(at, _)| grant_of(events, at)).collect();
        let (first, last) = (*grants.first()?, writes.iter().map(|write| write.0).max()?);
        let is_successor =
            |&at: &usize| is_grant(&events[at]) && events[at].who != events[first].who;
        grants.extend((first..last).find(is_successor));
        let end = (last + AFTER).min(events.len() - 1);

        let mut told: BTreeSet<_> = writes.iter().map(|&(at, _)| at).collect();
        for &grant in &grants {
            let own: Vec<_> = under(&events[..=end], grant).collect();
            told.extend(own.iter().take(EACH_END));
            told.extend(own.iter().rev().take(EACH_END));
        }
        Some(Self {
            span: first..=*told.last()?,
            writes,
            grants,
            told,
        })
    }

    pub(super) fn fate(&self, at: usize) -> Option<Fate> {
        let write = self.writes.iter().find(|write| write.0 == at)?;
        Some(write.1)
    }
}

fn writes_of_note(findings: &Findings) -> Option<Vec<(usize, Fate)>> {
    let events = &findings.events[..];
    let ends_of = |ids: &[WriteId]| {
        let ids: HashSet<_> = ids.iter().copied().collect();
        (0..events.len())
            .filter(move |&at| answered(&events[at]).is_some_and(|id| ids.contains(&id)))
    };
    if let Some(lost) = ends_of(&findings.lost).next() {
        // The two grants overlap, but the answers to their writes may come in either order.
        let grant = grant_of(events, lost);
        let mut stale = ends_of(&findings.stale_landed);
        let stale = stale.find(|&at| at != lost && at > grant && grant_of(events, at) < lost);
        let mut writes = vec![(lost, Fate::Lost)];
        writes.extend(stale.map(|at| (at, Fate::Landed)));
        return Some(writes);
    }
    if let Some(stale) = ends_of(&findings.stale_landed).next() {
        return Some(vec![(stale, Fate::Landed)]);
    }
    let is_refusal = |&at: &usize| matches!(events[at].what, EventKind::WriteRefused { .. });
    let follows_pause = |&at: &usize| {
        under(&events[..at], grant_of(events, at)).any(|own| events[own].what == EventKind::Paused)
    };
    let mut refusals = (0..events.len()).filter(is_refusal);
    let refused = refusals
        .clone()
        .find(follows_pause)
        .or_else(|| refusals.next())?;
    Some(vec![(refused, Fate::Refused)])
}

/// The write whose outcome this is.
fn answered(event: &Event) -> Option<WriteId> {
    match event.what {
        EventKind::WriteAcknowledged { id }
        | EventKind::WriteRefused { id, .. }
        | EventKind::WriteUnknown { id } => Some(id),
        _ => None,
    }
}

fn is_grant(event: &Event) -> bool {
    matches!(event.what, EventKind::Granted { .. })
}

/// The grant under which an event happened, or the event itself if none was recorded.
fn grant_of(events: &[Event], at: usize) -> usize {
    let is_own_grant = |event: &Event| event.who == events[at].who && is_grant(event);
    events[..at].iter().rposition(is_own_grant).unwrap_or(at)
}

/// A grant, and the events of its process until the next.
pub(super) fn under(events: &[Event], grant: usize) -> impl Iterator<Item = usize> {
    (grant..events.len())
        .filter(move |&at| events[at].who == events[grant].who)
        .take_while(move |&at| at == grant || !is_grant(&events[at]))
}
