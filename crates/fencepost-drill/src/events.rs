//! The recorded history of a drill, and what a soak found in it.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Event {
    /// Since the act or soak began.
    pub(crate) at: Duration,
    pub(crate) who: Participant,
    pub(crate) what: EventKind,
}

/// A renewer's or worker's number. A process that replaces a killed one keeps its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Participant(pub(crate) u32);

/// Unique within a history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct WriteId(pub(crate) u64);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum EventKind {
    /// Some stores give no token.
    Granted {
        token: Option<i64>,
        lease: Duration,
    },
    Entered,
    EntryRefused {
        message: String,
    },
    /// `value` is for people to read: a long one may be summed up.
    Read {
        value: String,
    },
    WriteBegun {
        id: WriteId,
        value: String,
    },
    WriteAcknowledged {
        id: WriteId,
    },
    WriteRefused {
        id: WriteId,
        message: String,
    },
    WriteUnknown {
        id: WriteId,
    },
    Released,
    Paused,
    Resumed,
    Killed,
    Revoked,
    ConnectionsCut,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Fault {
    Pause,
    Kill,
    Revoke,
    Cut,
}

/// Records events as the drill sees them.
pub(crate) struct History {
    began: Instant,
    events: Vec<Event>,
}

/// What a soak did, and what its checker made of that.
#[derive(Clone, Debug, Default)]
pub(crate) struct Findings {
    /// In order of time.
    pub(crate) events: Vec<Event>,
    /// Less than was asked for, if the soak was cut short.
    pub(crate) elapsed: Duration,
    /// The scratch storage, as it is shown to people.
    pub(crate) storage: String,
    pub(crate) faults: BTreeMap<Fault, u64>,
    pub(crate) grants: u64,
    /// Those that were acknowledged.
    pub(crate) writes: u64,
    pub(crate) stale_refused: u64,
    pub(crate) unknown: u64,
    /// Acknowledged, but missing at the end.
    pub(crate) lost: Vec<WriteId>,
    pub(crate) stale_landed: Vec<WriteId>,
    /// How often a process was granted the lock while another still acted as its holder.
    pub(crate) overlaps: u64,
    pub(crate) verdict: Verdict,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Verdict {
    Held,
    Failed,
    /// Nothing went wrong, but no stale write was attempted.
    #[default]
    Inconclusive,
}

impl History {
    pub(crate) fn begin() -> Self {
        Self {
            began: Instant::now(),
            events: Vec::new(),
        }
    }

    pub(crate) fn record(&mut self, who: Participant, what: EventKind) {
        let at = self.began.elapsed();
        self.events.push(Event { at, who, what });
    }

    pub(crate) fn into_events(self) -> Vec<Event> {
        self.events
    }
}

/// A to Z, then A2 and so on.
impl fmt::Display for Participant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let letter = char::from(b'A' + (self.0 % 26) as u8);
        match self.0 / 26 {
            0 => write!(f, "{letter}"),
            round => write!(f, "{letter}{}", round + 1),
        }
    }
}

impl fmt::Display for WriteId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
