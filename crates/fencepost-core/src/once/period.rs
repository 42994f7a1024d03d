//! What a job runs once for.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use jiff::{SignedDuration, Timestamp};
use sha2::{Digest, Sha256};

use super::Schedule;
use super::zone::Zone;
use crate::id::Id;
use crate::name::Name;
use crate::{Error, ErrorKind, Result};

const MAX_KEY_BYTES: usize = 512;

/// What a job runs once for: a span of time from a [`Schedule`], or a key of the
/// caller's own.
///
/// Two are equal if they have the same start and end, or the same key.
///
/// ```
/// let release = fencepost::once::Period::key("v1.4")?;
/// assert_eq!((release.as_key(), release.start()), (Some("v1.4"), None));
/// # Ok::<(), fencepost::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Period(pub(super) Kind);

#[derive(Clone, Debug)]
pub(super) enum Kind {
    Time(Arc<Time>),
    Key(Arc<str>),
}

#[derive(Debug)]
pub(super) struct Time {
    pub(super) span: Span,
    pub(super) zone: Zone,
    /// When the job was started. It lies in `span`.
    pub(super) moment: Timestamp,
    /// Where `span` came from, so that it can be worked out again in the job's zone.
    pub(super) schedule: Option<Schedule>,
    /// `moment` was read from the clock, so the start may be meant for the next period.
    pub(super) may_be_early: bool,
}

/// From `start`, up to but not including `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Span {
    pub(super) start: Timestamp,
    pub(super) end: Timestamp,
}

impl Span {
    pub(super) fn from_millis(start: i64, end: i64) -> Option<Self> {
        Some(Self {
            start: Timestamp::from_millisecond(start).ok()?,
            end: Timestamp::from_millisecond(end).ok()?,
        })
    }

    pub(super) fn length(self) -> SignedDuration {
        self.end.duration_since(self.start)
    }
}

impl Period {
    /// A period named by the caller, such as a release or an invoice run: 1 to 512 bytes with no
    /// control characters, compared exactly.
    ///
    /// A job remembers a key until it is [cleared](crate::Store::clear_job), or for as long as
    /// [`Once::keep`](super::Once::keep) says.
    pub fn key(key: &str) -> Result<Self> {
        if key.is_empty() || key.len() > MAX_KEY_BYTES || key.chars().any(char::is_control) {
            return Err(Error::invalid(format_args!(
                "a job's key must be 1 to {MAX_KEY_BYTES} bytes with no control characters"
            )));
        }
        Ok(Self(Kind::Key(key.into())))
    }

    /// When the period starts, unless it is a key.
    pub fn start(&self) -> Option<SystemTime> {
        self.span().and_then(|span| span.start.try_into().ok())
    }

    /// When the next period starts, unless this is a key.
    pub fn end(&self) -> Option<SystemTime> {
        self.span().and_then(|span| span.end.try_into().ok())
    }

    /// The name of its time zone, unless it is a key.
    pub fn zone(&self) -> Option<&str> {
        self.time().map(|time| time.zone.name())
    }

    /// The caller's own key, if that is what this is.
    pub fn as_key(&self) -> Option<&str> {
        match &self.0 {
            Kind::Key(key) => Some(key),
            Kind::Time(_) => None,
        }
    }

    /// A period that no longer depends on a schedule.
    pub(super) fn fixed(span: Span, zone: Zone, moment: Timestamp) -> Self {
        Self(Kind::Time(Arc::new(Time {
            span,
            zone,
            moment,
            schedule: None,
            may_be_early: false,
        })))
    }

    /// The period that this start is for, given the zone in the job's record, and how long an
    /// early start must wait for it.
    pub(super) fn resolve(&self, job_zone: Option<&str>) -> Result<(Self, Duration)> {
        let scheduled = self
            .time()
            .and_then(|time| Some((time, time.schedule.as_ref()?)));
        let Some((time, schedule)) = scheduled else {
            return Ok((self.clone(), Duration::ZERO));
        };
        let zone = match job_zone.filter(|_| schedule.given_zone().is_none()) {
            Some(name) if name != time.zone.name() => Zone::find(name).ok_or_else(|| {
                let cause = format!("the job's time zone, {name:?}, is unknown on this host");
                Error::new(ErrorKind::Unfit, cause).hint("update tzdata here, or name a zone")
            })?,
            _ => time.zone.clone(),
        };
        if time.may_be_early
            && let Some(next) = schedule.imminent_span(time.moment, &zone.rules)?
        {
            // The clock may have been set back since `moment`.
            let wait = next.start.duration_since(Timestamp::now().max(time.moment));
            let wait = wait.try_into().unwrap_or_default();
            return Ok((Self::fixed(next, zone, next.start), wait));
        }
        let span = schedule.span_at(time.moment, &zone.rules)?;
        Ok((Self::fixed(span, zone, time.moment), Duration::ZERO))
    }

    /// Whether a start is meant for the present, and not to make up for a period of the past.
    pub(super) fn is_present(&self) -> bool {
        self.time()
            .is_some_and(|time| time.may_be_early || Timestamp::now() < time.span.end)
    }

    /// Zero once it is over. A key has no end.
    pub(super) fn time_left(&self) -> Option<Duration> {
        let left = self.span()?.end.duration_since(Timestamp::now());
        Some(left.try_into().unwrap_or_default())
    }

    pub(super) fn time(&self) -> Option<&Time> {
        match &self.0 {
            Kind::Time(time) => Some(time),
            Kind::Key(_) => None,
        }
    }

    fn span(&self) -> Option<Span> {
        self.time().map(|time| time.span)
    }

    /// The same on every host and in every release: others store it, to spot repeats.
    pub(super) fn idempotency_key(&self, job: &Name) -> Id {
        let period = match &self.0 {
            Kind::Time(time) => {
                let Span { start, end } = time.span;
                format!("time\0{}\0{}", start.as_millisecond(), end.as_millisecond())
            }
            Kind::Key(key) => format!("key\0{key}"),
        };
        let digest = Sha256::digest(format!("fencepost once 1\0{}\0{period}", job.as_str()));
        Id::from_bytes(std::array::from_fn(|index| digest[index]))
    }
}

impl PartialEq for Period {
    fn eq(&self, other: &Self) -> bool {
        (self.span(), self.as_key()) == (other.span(), other.as_key())
    }
}

impl Eq for Period {}

impl Hash for Period {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.span(), self.as_key()).hash(hasher);
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Time(time) => {
                let Time { span, zone, .. } = &**time;
                write!(f, "{} to {}", zone.show(span.start), zone.show(span.end))
            }
            Kind::Key(key) => write!(f, "key {key:?}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected values are the start of what `sha256sum` gives for the documented input.
    #[test]
    fn idempotency_keys_never_change() {
        let job = Name::new("report").unwrap();
        let [start, end] = [0, 60].map(|second| Timestamp::from_second(second).unwrap());
        assert_eq!(
            Period::fixed(Span { start, end }, Zone::utc(), start)
                .idempotency_key(&job)
                .to_string(),
            "ae444cf051a55ea6d9ee82d7cc943d99"
        );
        assert_eq!(
            Period::key("v1").unwrap().idempotency_key(&job).to_string(),
            "65cd12088c91a5686d7288b1d0e598ad"
        );
    }

    #[test]
    fn the_moment_plays_no_part_in_equality() {
        let at = |second| {
            let moment = SystemTime::UNIX_EPOCH + Duration::from_secs(second);
            Schedule::daily()
                .in_zone("UTC")
                .unwrap()
                .period_at(moment)
                .unwrap()
        };
        let key = |key| Period::key(key).unwrap();
        let periods = [at(0), at(86_399), at(86_400), key("a"), key("a"), key("b")];
        assert_eq!(std::collections::HashSet::from(periods).len(), 4);
        assert!(at(0) != at(86_400) && key("a") != key("b"));
    }

    #[test]
    fn bad_keys_are_refused() {
        for key in ["", "a\nb", &"k".repeat(513)] {
            assert!(Period::key(key).is_err(), "{key:?}");
        }
    }
}
