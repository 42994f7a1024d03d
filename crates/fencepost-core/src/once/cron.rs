//! Cron expressions, read and fired as cronie does.
//!
//! croner matches wall-clock times. This module adds the syntax that croner lacks, and decides
//! what happens when the clocks change.

use std::fmt::Display;

use croner::parser::{CronParser, Year};
use jiff::civil::{DateTime, date};
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::period::Span;
use crate::{Error, Result};

const SECOND: SignedDuration = SignedDuration::from_secs(1);

/// The values of one field.
struct Field {
    first: usize,
    count: usize,
    /// Of the values from `first` on, separated by spaces.
    names: &'static str,
}

const MONTHS: &str =
    "JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER";
const WEEKDAYS: &str = "SUNDAY MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY";

/// Second, minute, hour, day of the month, month, weekday.
const FIELDS: [Field; 6] = [
    Field::new(0, 60, ""),
    Field::new(0, 60, ""),
    Field::new(0, 24, ""),
    Field::new(1, 31, ""),
    Field::new(1, 12, MONTHS),
    Field::new(0, 7, WEEKDAYS),
];

#[derive(Debug)]
pub(super) struct Cron {
    pattern: croner::Cron,
    /// Neither the minute nor the hour starts with `*`. Such a job fires once for each time that
    /// it names, even if the clocks skip or repeat that time. Other jobs follow the clock.
    has_fixed_times: bool,
}

pub(super) fn bad_expression(expression: &str, cause: impl Display) -> Error {
    Error::invalid(format_args!("bad cron expression {expression:?}: {cause}"))
        .hint("give five fields, minute hour day month weekday, as in \"0 9 * * mon\"")
}

impl Cron {
    pub(super) fn parse(expression: &str) -> Result<Self> {
        let text = expression.to_ascii_uppercase();
        let mut fields: Vec<&str> = text.split_whitespace().collect();
        if fields.len() == 5 {
            fields.insert(0, "0");
        }
        let (mut has_fixed_times, mut needs_both_days) = (fields != ["@HOURLY"], false);
        let mut plain = text.clone();
        if let [second, minute, hour, day, _, weekday] = fields[..] {
            check_random_ranges(&fields).map_err(|cause| bad_expression(expression, cause))?;
            has_fixed_times = ![second, minute, hour].into_iter().any(is_wildcard);
            // Only the first character counts, so `*/2` does not make the two fields alternatives.
            needs_both_days = day.starts_with('*') || weekday.starts_with('*');
            let simple = FIELDS.iter().zip(&fields);
            plain = Vec::from_iter(simple.map(|(field, text)| field.simplify(text))).join(" ");
        }
        let parser = CronParser::builder()
            .year(Year::Disallowed)
            .sloppy_ranges(true)
            .dom_and_dow(needs_both_days);
        let pattern = parser.build().parse(&plain);
        let cron = Self {
            pattern: pattern.map_err(|error| bad_expression(expression, error))?,
            has_fixed_times,
        };
        match cron.match_from(date(1970, 1, 1).at(0, 0, 0, 0)) {
            Some(_) => Ok(cron),
            None => Err(bad_expression(expression, "it never fires")),
        }
    }

    /// From the last firing at or before `moment` to the next one.
    pub(super) fn span_at(&self, moment: Timestamp, zone: &TimeZone) -> Option<Span> {
        let moment = Timestamp::from_second(moment.as_second()).ok()?;
        if !self.has_fixed_times {
            return Some(Span {
                start: self.wildcard_firing_until(moment, zone)?,
                end: self.wildcard_firing_from(moment.checked_add(SECOND).ok()?, zone)?,
            });
        }
        let reached = latest_wall_time(moment, zone)?;
        let next = self.match_from(reached.checked_add(SECOND).ok()?)?;
        Some(Span {
            start: first_reached(self.match_until(reached)?, zone)?,
            end: first_reached(next, zone)?,
        })
    }

    /// Searches forwards, one stretch of constant UTC offset at a time.
    fn wildcard_firing_from(&self, mut from: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        loop {
            let offset = zone.to_offset(from);
            let firing = self.match_from(offset.to_datetime(from))?;
            let firing = offset.to_timestamp(firing).ok()?;
            match zone.following(from).next() {
                Some(change) if change.timestamp() <= firing => from = change.timestamp(),
                _ => return Some(firing),
            }
        }
    }

    /// Searches backwards in the same way.
    fn wildcard_firing_until(&self, mut until: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        loop {
            let offset = zone.to_offset(until);
            let firing = self.match_until(offset.to_datetime(until))?;
            let firing = offset.to_timestamp(firing).ok()?;
            match last_change(until, zone) {
                Some(change) if firing < change => until = change.checked_sub(SECOND).ok()?,
                _ => return Some(firing),
            }
        }
    }

    fn match_from(&self, wall: DateTime) -> Option<DateTime> {
        self.pattern.find_next_occurrence(&wall, true).ok()
    }

    fn match_until(&self, wall: DateTime) -> Option<DateTime> {
        self.pattern.find_previous_occurrence(&wall, true).ok()
    }
}

/// The last clock change at or before a whole second.
fn last_change(moment: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
    let change = zone.preceding(moment.checked_add(SECOND).ok()?).next()?;
    Some(change.timestamp())
}

/// The latest time that the wall clock has shown. It stands still while an hour is repeated.
fn latest_wall_time(moment: Timestamp, zone: &TimeZone) -> Option<DateTime> {
    let before_change = last_change(moment, zone).and_then(|at| at.checked_sub(SECOND).ok());
    let moments = before_change.into_iter().chain([moment]);
    moments.map(|at| zone.to_datetime(at)).max()
}

/// When the wall clock first shows `wall`, or jumps over it.
fn first_reached(wall: DateTime, zone: &TimeZone) -> Option<Timestamp> {
    let candidates = zone.to_ambiguous_timestamp(wall);
    let is_skipped = matches!(candidates.offset(), AmbiguousOffset::Gap { .. });
    let earlier = candidates.earlier().ok()?;
    match is_skipped {
        true => Some(zone.following(earlier).next()?.timestamp()),
        false => Some(earlier),
    }
}

/// `/5` and `0/5` are other schedulers' spellings of `*/5`.
fn is_wildcard(field: &str) -> bool {
    let first = field.split(',').next().unwrap_or_default();
    first.starts_with('*') || (first.contains('/') && !first.contains('-'))
}

/// For `A~B`, each host's cron picks its own value, so a period starts at `A`. That gives one
/// period for each firing only if all smaller units have a single value.
fn check_random_ranges(fields: &[&str]) -> Result<(), &'static str> {
    let has_several = |field: &&str| field.contains(['*', ',', '-', '/']);
    let is_unclear = |(at, field): (usize, &&str)| {
        let smaller = &fields[..if at == 5 { 3 } else { at }];
        field.contains('~') && smaller.iter().any(has_several)
    };
    match fields.iter().enumerate().any(is_unclear) {
        true => Err("after ~, hosts would disagree on its periods; write A-B for A~B"),
        false => Ok(()),
    }
}

impl Field {
    const fn new(first: usize, count: usize, names: &'static str) -> Self {
        Self {
            first,
            count,
            names,
        }
    }

    /// Rewrites names and ranges as lists of numbers. All else is left for croner to judge.
    fn simplify(&self, text: &str) -> String {
        let item = |item: &str| match self.values(item) {
            Some(values) => Vec::from_iter(values.iter().map(usize::to_string)).join(","),
            None => item.to_owned(),
        };
        Vec::from_iter(text.split(',').map(item)).join(",")
    }

    fn values(&self, item: &str) -> Option<Vec<usize>> {
        if let Some((low, high)) = item.split_once('~') {
            let low = match low {
                "" => self.first,
                _ => self.value(low)?,
            };
            return (high.is_empty() || self.value(high)? >= low).then(|| vec![low]);
        }
        let Some((low, rest)) = item.split_once('-') else {
            return Some(vec![self.value(item)?]);
        };
        let (high, step) = rest.split_once('/').unwrap_or((rest, "1"));
        let step = step.parse().ok().filter(|&step| step > 0)?;
        let (low, high) = (self.value(low)?, self.value(high)?);
        // A range such as FRI-MON wraps around.
        let high = if high < low { high + self.count } else { high };
        let wrap = |value| (value - self.first) % self.count + self.first;
        Some((low..=high).step_by(step).map(wrap).collect())
    }

    fn value(&self, text: &str) -> Option<usize> {
        let mut names = self.names.split(' ');
        if let Some(at) = names.position(|name| text.len() >= 3 && name.starts_with(text)) {
            return Some(self.first + at);
        }
        // Sunday is both 0 and 7.
        let end = self.first + self.count + usize::from(self.names == WEEKDAYS);
        // A leading `+` means something to croner.
        let number = text.parse().ok().filter(|_| !text.starts_with('+'));
        number.filter(|number| (self.first..end).contains(number))
    }
}

#[cfg(test)]
mod tests;
