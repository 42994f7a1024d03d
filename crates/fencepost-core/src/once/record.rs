//! A job's records as they are stored, and what they say about a period. No I/O happens here.
//!
//! Times are milliseconds since 1970. Unknown fields are kept, so that a later version can add
//! some without a new format.

mod entry;
mod format1;
mod history;

use std::collections::VecDeque;
use std::fmt;

use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(super) use self::entry::Entry;
use self::entry::StoredState;
use self::history::Past;
use super::period::{Kind, Period, Span, Time};
use super::sweep::NextSweep;
use super::zone::Zone;
use super::{JobRecord, JobState};
use crate::id::Id;
use crate::name::Name;
use crate::{Error, ErrorKind, Result};

const FORMAT: u32 = 2;

/// A record may start this far ahead of the caller's clock, or two periods if that is more.
const PLAUSIBLE_LEAD: SignedDuration = SignedDuration::from_hours(1);

/// The job's main record: JSON, under 16 KiB.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Record {
    format: u32,
    /// Random for each write, so that a delayed write never finds the text that it expects.
    revision: String,
    /// Random for each new record. Key records of another generation are from before a clear.
    generation: String,
    period: Option<LatestPeriod>,
    /// It moves to a [`KeyRecord`] when another key starts.
    key: Option<LatestKey>,
    /// Whether `key` was written after `period`.
    key_is_latest: bool,
    /// Idempotency keys carried over from a record of format 1.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    old_keys: Vec<(String, StoredState)>,
    /// Set while there are keys that expire.
    pub(super) next_sweep: Option<NextSweep>,
    /// The latest attempts, newest first.
    #[serde(default)]
    history: VecDeque<Past>,
    /// It stays when it leaves the history.
    last_success: Option<Past>,
    /// The start and end of the latest period of time that is done.
    done_period: Option<(i64, i64)>,
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

#[derive(Debug, Serialize, Deserialize)]
struct LatestPeriod {
    start: i64,
    end: i64,
    /// `None` in a record of format 1.
    zone: Option<String>,
    attempt: Entry,
}

#[derive(Debug, Serialize, Deserialize)]
struct LatestKey {
    name: String,
    attempt: Entry,
}

/// The item record of a key, stored under its idempotency key.
#[derive(Serialize, Deserialize)]
struct KeyRecord {
    format: u32,
    revision: String,
    generation: String,
    attempt: Entry,
}

/// What the records say about the period that a caller asks for.
pub(super) struct Status {
    /// The recorded period, if that has not ended yet. Otherwise the caller's.
    pub(super) period: Period,
    /// The last attempt at `period`.
    pub(super) last: Option<Entry>,
    /// Whether `period` starts after the caller's clock.
    pub(super) is_later: bool,
}

pub(super) fn now() -> i64 {
    Timestamp::now().as_millisecond()
}

/// Whether a clock that is merely fast cannot explain a record of `span`, at `moment`.
pub(super) fn is_far_ahead(span: Span, length: SignedDuration, moment: Timestamp) -> bool {
    span.start.duration_since(moment) > PLAUSIBLE_LEAD.max(length * 2)
}

fn stored_period(start: i64, end: i64, zone: Option<&str>) -> Option<Period> {
    let span = Span::from_millis(start, end)?;
    let zone = zone.and_then(Zone::find).unwrap_or_else(Zone::utc);
    Some(Period::fixed(span, zone, span.start))
}

impl LatestPeriod {
    fn span(&self) -> Option<Span> {
        Span::from_millis(self.start, self.end)
    }
}

impl Record {
    pub(super) fn new() -> Self {
        Self {
            format: FORMAT,
            revision: String::new(),
            generation: Id::random().to_string(),
            period: None,
            key: None,
            key_is_latest: false,
            old_keys: Vec::new(),
            next_sweep: None,
            history: VecDeque::new(),
            last_success: None,
            done_period: None,
            unknown: Map::new(),
        }
    }

    pub(super) fn parse(job: &Name, text: &str) -> Result<Self> {
        let mut record = match format_of(job, text)? {
            1 => format1::upgrade(decode(job, text)?),
            _ => decode(job, text)?,
        };
        record.fill_history();
        let has_bad_span = (record.period.iter()).any(|period| period.span().is_none());
        match record.latest(false).is_none() || has_bad_span {
            true => Err(unusable(job, "is damaged")),
            false => Ok(record),
        }
    }

    /// The text to store, with a new revision.
    pub(super) fn next_text(&mut self) -> String {
        self.revision = Id::random().to_string();
        self.encode_within_limit()
    }

    /// The zone of the latest period.
    pub(super) fn zone(&self) -> Option<&str> {
        self.period.as_ref()?.zone.as_deref()
    }

    pub(super) fn period_status(&self, job: &Name, asked: &Time) -> Result<Status> {
        let Time { zone, moment, .. } = asked;
        let recorded = (self.period.as_ref()).and_then(|period| Some((period, period.span()?)));
        let Some((period, span)) = recorded.filter(|(_, span)| *moment < span.end) else {
            return Ok(Status {
                period: Period::fixed(asked.span, zone.clone(), *moment),
                last: None,
                is_later: false,
            });
        };
        if is_far_ahead(span, span.length().max(asked.span.length()), *moment) {
            let second = Timestamp::from_second(moment.as_second()).unwrap_or(*moment);
            let (start, now) = (zone.show(span.start), zone.show(second));
            let cause = format!("starts at {start}, far ahead of this host's clock ({now})");
            return Err(unusable(job, cause).hint(format_args!(
                "but first fix the clock that is wrong: this host's, or that of {:?}",
                period.attempt.host
            )));
        }
        Ok(Status {
            period: Period::fixed(span, zone.clone(), span.start),
            last: Some(period.attempt.clone()),
            is_later: *moment < span.start,
        })
    }

    /// The last attempt at a key, if this record has it. It then overrides the key's own record.
    pub(super) fn key_attempt(&self, name: &str, id: Id) -> Option<Entry> {
        if let Some(key) = self.key.as_ref().filter(|key| key.name == name) {
            return Some(key.attempt.clone());
        }
        let id = id.to_string();
        let (_, state) = self.old_keys.iter().find(|(old, _)| *old == id)?;
        Some(Entry::anonymous(state.0))
    }

    /// Reads a key's own record. `None` means that the job has been cleared since.
    pub(super) fn parse_key(&self, job: &Name, text: &str) -> Result<Option<Entry>> {
        format_of(job, text)?;
        let key: KeyRecord = decode(job, text)?;
        Ok((key.generation == self.generation).then_some(key.attempt))
    }

    /// The id and text of the key record that must be stored before `period` is [`set`](Self::set).
    pub(super) fn displaced_key(&self, job: &Name, period: &Period) -> Option<(Id, String)> {
        let (latest, next) = (self.key.as_ref()?, period.as_key()?);
        (latest.name != next).then(|| {
            let record = KeyRecord {
                format: FORMAT,
                revision: Id::random().to_string(),
                generation: self.generation.clone(),
                attempt: latest.attempt.clone(),
            };
            let key = Period(Kind::Key(latest.name.as_str().into()));
            (key.idempotency_key(job), encode(&record))
        })
    }

    pub(super) fn latest_key_expires(&self) -> Option<i64> {
        self.key.as_ref()?.attempt.expires
    }

    pub(super) fn set(&mut self, job: &Name, period: &Period, attempt: Entry) {
        self.key_is_latest = period.as_key().is_some();
        match &period.0 {
            Kind::Time(time) => {
                self.period = Some(LatestPeriod {
                    start: time.span.start.as_millisecond(),
                    end: time.span.end.as_millisecond(),
                    zone: Some(time.zone.name().to_owned()),
                    attempt,
                });
            }
            Kind::Key(name) => {
                let id = period.idempotency_key(job).to_string();
                self.old_keys.retain(|(old, _)| *old != id);
                if let (JobState::Started, Some(expires)) = (attempt.state, attempt.expires) {
                    NextSweep::count_key(&mut self.next_sweep, expires);
                }
                let name = name.to_string();
                self.key = Some(LatestKey { name, attempt });
            }
        }
    }

    /// Makes a key count as never run, if this record has it. Its own record is then ignored, if
    /// it is the latest key; an old key has none.
    pub(super) fn forget_key(&mut self, name: &str, id: Id) {
        let id = id.to_string();
        self.old_keys.retain(|(old, _)| *old != id);
        if let Some(key) = self.key.as_mut().filter(|key| key.name == name) {
            key.attempt = key.attempt.clone().acknowledge();
            key.attempt.expires = Some(0);
        }
    }

    /// The latest period of time, and the last attempt at it.
    pub(super) fn latest_period(&self) -> Option<(Period, &Entry)> {
        let latest = self.period.as_ref()?;
        let period = stored_period(latest.start, latest.end, latest.zone.as_deref())?;
        Some((period, &latest.attempt))
    }

    /// The period or key that was written last, and the last attempt at it.
    pub(super) fn latest_attempt(&self) -> Option<(Period, &Entry)> {
        match self.key.as_ref().filter(|_| self.key_is_latest) {
            Some(key) => Some((Period::key(&key.name).ok()?, &key.attempt)),
            None => self.latest_period().filter(|_| !self.key_is_latest),
        }
    }

    pub(super) fn latest(&self, is_running: bool) -> Option<JobRecord> {
        let (period, attempt) = self.latest_attempt()?;
        attempt.show(period, is_running)
    }
}

/// Fails for a format that is newer than this version.
fn format_of(job: &Name, text: &str) -> Result<u32> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let Header { format } = decode(job, text)?;
    if format > FORMAT {
        let cause = format!("the record of job {job} has format {format}, newer than {FORMAT}");
        return Err(Error::new(ErrorKind::Unfit, cause).hint("upgrade Fencepost here"));
    }
    Ok(format)
}

fn decode<T: DeserializeOwned>(job: &Name, text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|_| unusable(job, "is damaged"))
}

fn encode(record: &impl Serialize) -> String {
    serde_json::to_string(record).expect("a record has only JSON values")
}

fn unusable(job: &Name, cause: impl fmt::Display) -> Error {
    Error::new(
        ErrorKind::Unfit,
        format_args!("the record of job {job} {cause}"),
    )
    .hint(
        "nothing was run; `fencepost job clear JOB` deletes the record, so that the job runs again",
    )
}

#[cfg(test)]
mod tests;
