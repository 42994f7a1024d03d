//! Divides time into periods.

use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use jiff::civil::{DateTime, date};
use jiff::fmt::friendly::SpanParser;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, SpanRelativeTo, Timestamp, ToSpan};

use super::cron::{Cron, bad_expression};
use super::period::{Kind, Period, Span, Time};
use super::zone::Zone;
use crate::{Error, Result};

const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(24 * 3600);
const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);

/// A Monday, so that periods of seven days are ISO weeks.
const ORIGIN: DateTime = date(1970, 1, 5).at(0, 0, 0, 0);

/// A start this long before a period, or a twentieth of the period if that is less, is early for
/// that period and not late for the one before.
const MAX_EARLY: SignedDuration = SignedDuration::from_secs(10);

/// Divides time into periods.
///
/// Without [`in_zone`](Schedule::in_zone) it uses this host's time zone, as cron does. A job's
/// record keeps the zone of its first run, and that zone then replaces the host's, so that hosts
/// in different zones agree. [`Attempt::period`](super::Attempt::period) gives the result.
///
/// ```
/// let mondays = fencepost::once::Schedule::cron("0 9 * * mon")?.in_zone("UTC")?;
/// let period = mondays.period_at(std::time::UNIX_EPOCH + std::time::Duration::from_secs(500_000))?;
/// assert_eq!(period.to_string(), "1970-01-05T09:00:00Z to 1970-01-12T09:00:00Z");
/// # Ok::<(), fencepost::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Schedule {
    rule: Rule,
    /// From `in_zone`.
    zone: Option<Zone>,
    /// From a `CRON_TZ=` in the expression.
    cron_zone: Option<Zone>,
}

#[derive(Clone, Debug)]
enum Rule {
    Every(Duration),
    Monthly,
    Cron(Arc<Cron>),
}

impl Schedule {
    /// Periods of one length, from 1 ms to 366 days, counted from midnight on Monday 5 January
    /// 1970.
    ///
    /// Lengths over an hour follow the zone's wall clock, so a day starts at midnight and lasts
    /// 23 or 25 hours when the clocks change.
    pub fn every(length: Duration) -> Result<Self> {
        if length.is_zero() || length > LONGEST || !length.subsec_nanos().is_multiple_of(1_000_000)
        {
            return Err(
                Error::invalid(format_args!("a period of {length:?} is out of range"))
                    .hint("it can be a whole number of milliseconds, from 1ms to 366 days"),
            );
        }
        Ok(Self::new(Rule::Every(length)))
    }

    /// Days, from midnight.
    pub fn daily() -> Self {
        Self::new(Rule::Every(DAY))
    }

    /// ISO weeks, from midnight on Monday.
    pub fn weekly() -> Self {
        Self::new(Rule::Every(DAY * 7))
    }

    /// Calendar months.
    pub fn monthly() -> Self {
        Self::new(Rule::Monthly)
    }

    /// Periods that run from one firing of a cron expression to the next.
    ///
    /// It has five fields, or six with seconds first, or is a name such as `@weekly` or
    /// `@every 90m`. It may start with `CRON_TZ=ZONE`. Days and clock changes follow cronie.
    pub fn cron(expression: &str) -> Result<Self> {
        let (first, rest) = first_word(expression);
        let (cron_zone, expression) = match first.split_once('=') {
            Some(("CRON_TZ" | "TZ", zone)) => {
                (Some(Zone::parse(zone.trim_matches(['"', '\'']))?), rest)
            }
            _ => (None, expression),
        };
        let schedule = match first_word(expression) {
            (word, length) if word.eq_ignore_ascii_case("@every") => {
                let bad = || bad_expression(expression, "@every takes a duration such as 1h30m");
                Self::every(parse_length(length).ok_or_else(bad)?)?
            }
            _ => Self::new(Rule::Cron(Arc::new(Cron::parse(expression)?))),
        };
        Ok(Self {
            cron_zone,
            ..schedule
        })
    }

    /// Reads the schedule in this time zone, whatever the host's or the job's is: an IANA name
    /// such as `Europe/Berlin`, an offset such as `+02:00`, or a POSIX `TZ` rule.
    pub fn in_zone(mut self, name: &str) -> Result<Self> {
        let zone = Zone::parse(name)?;
        if let Some(other) = &self.cron_zone
            && other.name() != zone.name()
        {
            let (one, other) = (zone.name(), other.name());
            let cause = format!("the schedule has two time zones, {one} and CRON_TZ={other}");
            return Err(Error::invalid(cause).hint("leave one out"));
        }
        self.zone = Some(zone);
        Ok(self)
    }

    /// The period that this host's clock is in.
    ///
    /// Schedulers' clocks differ a little. So if the next period is only seconds away (at most
    /// 10 s, and a twentieth of a period), a job waits for that one and runs for it instead.
    pub fn current(&self) -> Result<Period> {
        self.period_for_caller(SystemTime::now(), true)
    }

    /// The period that `moment` is in, for a job that was started at that moment.
    pub fn period_at(&self, moment: SystemTime) -> Result<Period> {
        self.period_for_caller(moment, false)
    }

    fn new(rule: Rule) -> Self {
        Self {
            rule,
            zone: None,
            cron_zone: None,
        }
    }

    pub(super) fn given_zone(&self) -> Option<&Zone> {
        self.zone.as_ref().or(self.cron_zone.as_ref())
    }

    fn period_for_caller(&self, moment: SystemTime, may_be_early: bool) -> Result<Period> {
        let moment = Timestamp::try_from(moment).map_err(|_| no_period())?;
        let zone = self.given_zone().cloned().unwrap_or_else(Zone::host);
        Ok(Period(Kind::Time(Arc::new(Time {
            span: self.span_at(moment, &zone.rules)?,
            moment,
            zone,
            schedule: Some(self.clone()),
            may_be_early,
        }))))
    }

    /// The period after the one that `moment` is in, if a start at `moment` is early for it.
    pub(super) fn imminent_span(&self, moment: Timestamp, zone: &TimeZone) -> Result<Option<Span>> {
        let current = self.span_at(moment, zone)?;
        let left = current.end.duration_since(moment);
        if left > MAX_EARLY {
            return Ok(None);
        }
        let next = self.span_at(current.end, zone)?;
        Ok((left * 20 <= current.length().min(next.length())).then_some(next))
    }

    pub(super) fn span_at(&self, moment: Timestamp, zone: &TimeZone) -> Result<Span> {
        self.rule.span_at(moment, zone).ok_or_else(no_period)
    }
}

/// Reads `minute`, `hour`, `day`, `week`, `month`, `daily` and the like, or a length such as `15m`
/// or bare seconds, in any letter case.
///
/// ```
/// let schedule: fencepost::once::Schedule = "week".parse()?;
/// # Ok::<(), fencepost::Error>(())
/// ```
impl FromStr for Schedule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let count = text.trim().strip_suffix('M');
        if count.is_some_and(|count| count.trim().parse::<u64>().is_ok()) {
            return Err(Error::invalid("M could be minutes or months").hint("write m, or month"));
        }
        let word = text.trim().to_ascii_lowercase();
        let length = match word.replace(' ', "").as_str() {
            "month" | "monthly" | "1month" | "1mo" => return Ok(Self::monthly()),
            "week" | "weekly" => Some(DAY * 7),
            "day" | "daily" => Some(DAY),
            "hour" | "hourly" => Some(HOUR),
            "minute" | "minutely" => Some(HOUR / 60),
            _ => {
                // jiff wants a digit on both sides of the point, and a unit.
                let zero = if word.starts_with('.') { "0" } else { "" };
                let is_bare = word.chars().all(|c| c.is_ascii_digit() || c == '.');
                let unit = if is_bare { "s" } else { "" };
                parse_length(&format!("{zero}{}{unit}", word.trim_end_matches('.')))
            }
        };
        Self::every(length.ok_or_else(|| {
            Error::invalid(format_args!("unknown period {text:?}")).hint(
                "give minute, hour, day, week, month or a duration such as 15m; \
                 for others, use a cron expression",
            )
        })?)
    }
}

impl Rule {
    fn span_at(&self, moment: Timestamp, zone: &TimeZone) -> Option<Span> {
        let wall = zone.to_datetime(moment);
        match self {
            // Short periods keep their length when the clocks change.
            Self::Every(length) if *length <= HOUR => {
                let start = moment.checked_sub(into_period(wall, *length)?).ok()?;
                Some(Span {
                    start,
                    end: start.checked_add(*length).ok()?,
                })
            }
            Self::Every(length) => {
                let start = wall.checked_sub(into_period(wall, *length)?).ok()?;
                let length = SignedDuration::try_from(*length).ok()?;
                between_boundaries(moment, zone, |step| start.checked_add(length * step).ok())
            }
            Self::Monthly => {
                let start = wall.first_of_month().start_of_day();
                between_boundaries(moment, zone, |step| start.checked_add(step.months()).ok())
            }
            Self::Cron(cron) => cron.span_at(moment, zone),
        }
    }
}

/// When the clocks change, the nearest wall-clock boundary may lie on the wrong side of `moment`,
/// so its neighbours are tried too.
fn between_boundaries(
    moment: Timestamp,
    zone: &TimeZone,
    boundary: impl Fn(i32) -> Option<DateTime>,
) -> Option<Span> {
    let nearby = (-2..=3).map(|step| zone.to_timestamp(boundary(step)?).ok());
    let nearby: Vec<Timestamp> = nearby.collect::<Option<_>>()?;
    Some(Span {
        start: nearby.iter().copied().filter(|&at| at <= moment).max()?,
        end: nearby.iter().copied().filter(|&at| at > moment).min()?,
    })
}

fn no_period() -> Error {
    Error::invalid("the schedule has no period at this time").hint("check this host's clock")
}

/// The first word, and the rest.
fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim();
    text.split_once(char::is_whitespace).unwrap_or((text, ""))
}

fn parse_length(text: &str) -> Option<Duration> {
    let span = SpanParser::new().parse_span(text.trim().to_ascii_lowercase());
    let length = span.ok()?.to_duration(SpanRelativeTo::days_are_24_hours());
    length.ok()?.try_into().ok()
}

/// How far `wall` is into its period of `length`.
fn into_period(wall: DateTime, length: Duration) -> Option<SignedDuration> {
    let length = i128::try_from(length.as_nanos()).ok()?;
    let nanos = wall.duration_since(ORIGIN).as_nanos().rem_euclid(length);
    Some(SignedDuration::from_nanos(nanos.try_into().ok()?))
}

#[cfg(test)]
mod tests;
