//! What is recorded of one attempt.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::now;
use crate::id::Id;
use crate::once::{JobRecord, JobState, Period};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::once) struct Entry {
    #[serde(with = "StateWords")]
    pub(in crate::once) state: JobState,
    pub(in crate::once) host: String,
    pub(in crate::once) pid: u32,
    pub(super) updated: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) began: Option<i64>,
    /// Milliseconds by the monotonic clock, if it recorded its own ending.
    #[serde(skip_serializing_if = "Option::is_none")]
    took: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_code: Option<i32>,
    /// The attempts at its period before this one.
    #[serde(default, skip_serializing_if = "is_default")]
    earlier: u32,
    /// The attempts after this crash whose work never started.
    #[serde(default, skip_serializing_if = "is_default")]
    cancelled: u32,
    /// The id of its grant, until it has ended. Format 1 had none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) grant: Option<String>,
    /// It is `Started`, and known to have ended.
    #[serde(default, skip_serializing_if = "is_default")]
    crashed: bool,
    /// It crashed, and a later start has dealt with that.
    #[serde(default, skip_serializing_if = "is_default")]
    acknowledged: bool,
    /// For a forced attempt, what had settled its period. That stands unless the attempt succeeds.
    #[serde(skip_serializing_if = "Option::is_none")]
    settled: Option<StoredState>,
    /// When a key is forgotten.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(in crate::once) expires: Option<i64>,
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

/// Keeps serde out of the public type, and the stored words apart from its names.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct StoredState(#[serde(with = "StateWords")] pub(super) JobState);

#[derive(Serialize, Deserialize)]
#[serde(remote = "JobState", rename_all = "lowercase")]
enum StateWords {
    Started,
    Done,
    Failed,
    Skipped,
}

impl Entry {
    /// An attempt of which only the state is known.
    pub(super) fn anonymous(state: JobState) -> Self {
        Self {
            state,
            host: String::new(),
            pid: 0,
            updated: 0,
            began: None,
            took: None,
            exit_code: None,
            earlier: 0,
            cancelled: 0,
            grant: None,
            crashed: false,
            acknowledged: false,
            settled: None,
            expires: None,
            unknown: Map::new(),
        }
    }

    /// A state that this process records now.
    pub(super) fn by(state: JobState, (host, pid): (&str, u32)) -> Self {
        Self {
            host: host.to_owned(),
            pid,
            updated: now(),
            ..Self::anonymous(state)
        }
    }

    /// The start of the attempt that follows `last`.
    pub(in crate::once) fn start(owner: (&str, u32), grant: Id, last: Option<&Self>) -> Self {
        let settled = (last.map(Self::period_state))
            .filter(|state| matches!(state, JobState::Done | JobState::Skipped));
        let entry = Self::by(JobState::Started, owner);
        Self {
            began: Some(entry.updated),
            earlier: last.map_or(0, Self::attempts),
            grant: Some(grant.to_string()),
            settled: settled.map(StoredState),
            ..entry
        }
    }

    /// The ending of this attempt. One that stays `Started` has crashed.
    pub(in crate::once) fn ended(self, state: JobState, took: Duration, code: Option<i32>) -> Self {
        Self {
            state,
            updated: now(),
            took: Some(millis(took)),
            exit_code: code,
            grant: None,
            crashed: state == JobState::Started,
            ..self
        }
    }

    /// The decision to give this crash's period up.
    pub(in crate::once) fn skipped(&self, owner: (&str, u32)) -> Self {
        Self {
            earlier: self.earlier,
            cancelled: self.cancelled,
            ..Self::by(JobState::Skipped, owner)
        }
    }

    /// This crash, after one more attempt whose work never started.
    pub(in crate::once) fn after_cancel(self) -> Self {
        Self {
            cancelled: self.cancelled.saturating_add(1),
            crashed: true,
            grant: None,
            ..self
        }
    }

    /// This attempt, once a later holder has dealt with its crash, if it had one.
    pub(in crate::once) fn acknowledge(self) -> Self {
        let crashed = self.state == JobState::Started;
        Self {
            crashed,
            acknowledged: crashed,
            grant: None,
            ..self
        }
    }

    /// Makes it expire `keep` from now.
    pub(in crate::once) fn kept_for(self, keep: Option<Duration>) -> Self {
        Self {
            expires: keep.map(|keep| now().saturating_add(millis(keep))),
            ..self
        }
    }

    /// Its place among the attempts at its period, from 1.
    pub(in crate::once) fn number(&self) -> u32 {
        self.earlier.saturating_add(1)
    }

    /// How many attempts its period has had.
    pub(in crate::once) fn attempts(&self) -> u32 {
        self.number().saturating_add(self.cancelled)
    }

    /// Its own state, unless it was forced on a settled period and has not succeeded.
    pub(in crate::once) fn period_state(&self) -> JobState {
        match self.settled {
            Some(StoredState(settled)) if self.state != JobState::Done => settled,
            _ => self.state,
        }
    }

    /// Whether only its grant can tell if it is running or has crashed.
    pub(in crate::once) fn is_open(&self) -> bool {
        self.state == JobState::Started && !self.crashed
    }

    /// Whether it is running, or has crashed and no later start has dealt with that.
    pub(in crate::once) fn is_pending(&self) -> bool {
        self.period_state() == JobState::Started && !self.acknowledged
    }

    /// A crash is remembered until a later start has dealt with it, however long the job ran.
    pub(in crate::once) fn has_expired(&self, now: i64) -> bool {
        !self.is_pending() && self.expires.is_some_and(|expires| expires <= now)
    }

    pub(in crate::once) fn grant(&self) -> Option<Id> {
        Id::parse(self.grant.as_deref()?)
    }

    pub(in crate::once) fn is_same_start(&self, other: &Self) -> bool {
        (&self.grant, self.updated) == (&other.grant, other.updated)
    }

    /// `None` if its time is out of range.
    pub(in crate::once) fn show(&self, period: Period, is_running: bool) -> Option<JobRecord> {
        let took = self.took.and_then(|took| took.try_into().ok());
        Some(JobRecord {
            period,
            state: self.state,
            is_running: is_running && self.is_open(),
            number: self.number(),
            host: self.host.clone(),
            pid: self.pid,
            started: self.began.and_then(system_time),
            updated: system_time(self.updated)?,
            duration: took.map(Duration::from_millis),
            exit_code: self.exit_code,
        })
    }
}

fn system_time(millis: i64) -> Option<SystemTime> {
    Timestamp::from_millisecond(millis).ok()?.try_into().ok()
}

fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
