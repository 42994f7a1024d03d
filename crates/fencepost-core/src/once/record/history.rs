//! A job's latest attempts, and its last success.

use serde::{Deserialize, Serialize};

use super::{Entry, Record, encode, stored_period};
use crate::once::period::{Kind, Span};
use crate::once::{JobRecord, JobState, Period};

const MOST_ATTEMPTS: usize = 24;

/// What every store can keep.
const MAX_RECORD_BYTES: usize = 16 * 1024;

/// An attempt, and what it was an attempt at.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Past {
    of: Subject,
    attempt: Entry,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum Subject {
    /// Start, end and zone.
    Time(i64, i64, Option<String>),
    Key(String),
}

impl Past {
    fn show(&self, is_running: bool) -> Option<JobRecord> {
        let period = match &self.of {
            Subject::Time(start, end, zone) => stored_period(*start, *end, zone.as_deref())?,
            Subject::Key(key) => Period::key(key).ok()?,
        };
        self.attempt.show(period, is_running)
    }
}

impl Record {
    /// Adds an attempt to the history.
    pub(in crate::once) fn note(&mut self, period: &Period, attempt: Entry) {
        let of = match &period.0 {
            Kind::Time(time) => Subject::Time(
                time.span.start.as_millisecond(),
                time.span.end.as_millisecond(),
                Some(time.zone.name().to_owned()),
            ),
            Kind::Key(key) => Subject::Key(key.to_string()),
        };
        self.push(of, attempt);
    }

    /// Replaces the newest attempt of the history with its ending.
    pub(in crate::once) fn note_ending(&mut self, period: &Period, ending: Entry) {
        self.history.pop_front();
        self.note(period, ending);
    }

    /// Newest first. Only that one can be running.
    pub(in crate::once) fn history(&self, is_running: bool) -> Vec<JobRecord> {
        let attempts = self.history.iter().enumerate();
        Vec::from_iter(attempts.filter_map(|(at, past)| past.show(is_running && at == 0)))
    }

    pub(in crate::once) fn last_success(&self) -> Option<JobRecord> {
        self.last_success.as_ref()?.show(false)
    }

    /// The latest period of time that is done.
    pub(in crate::once) fn done_span(&self) -> Option<Span> {
        let (start, end) = self.done_period?;
        Span::from_millis(start, end)
    }

    /// Gives a record without a history, as of format 1, the attempts that it knows of.
    pub(super) fn fill_history(&mut self) {
        if !self.history.is_empty() {
            return;
        }
        let period = self.period.as_ref().map(|period| {
            let of = Subject::Time(period.start, period.end, period.zone.clone());
            (of, period.attempt.clone())
        });
        let key =
            (self.key.as_ref()).map(|key| (Subject::Key(key.name.clone()), key.attempt.clone()));
        let oldest_first = match self.key_is_latest {
            true => [period, key],
            false => [key, period],
        };
        for (of, attempt) in oldest_first.into_iter().flatten() {
            self.push(of, attempt);
        }
    }

    /// Long keys, or the 256 keys of format 1, leave room for fewer attempts.
    pub(super) fn encode_within_limit(&mut self) -> String {
        loop {
            let text = encode(self);
            if text.len() < MAX_RECORD_BYTES
                || (self.history.pop_back().or_else(|| self.last_success.take())).is_none()
            {
                return text;
            }
        }
    }

    fn push(&mut self, of: Subject, mut attempt: Entry) {
        (attempt.grant, attempt.expires) = (None, None);
        let past = Past { of, attempt };
        if past.attempt.state == JobState::Done {
            if let Subject::Time(start, end, _) = past.of {
                self.done_period = Some((start, end));
            }
            self.last_success = Some(past.clone());
        }
        self.history.push_front(past);
        self.history.truncate(MOST_ATTEMPTS);
    }
}
