//! Grants and pauses over the time of an excerpt, with a lane for each process.

use std::collections::BTreeSet;
use std::time::Duration;

use super::excerpt::{Excerpt, Fate, under};
use super::html::{Html, html, maybe};
use super::{Tone, seconds};
use crate::events::{Event, EventKind, Participant};

const MOST_LANES: usize = 8;
/// In percent of the width, as is the next. Together they allow a hundred bars of a kind in a lane.
const LEAST_WIDTH: f64 = 0.5;
const LEAST_GAP: f64 = 0.5;

struct Timeline<'a> {
    events: &'a [Event],
    excerpt: &'a Excerpt,
    start: Duration,
    end: Duration,
    /// The time of each event, and its distance from the start.
    scale: Vec<(Duration, f64)>,
}

pub(super) fn draw(events: &[Event], excerpt: &Excerpt) -> Html {
    let timeline = Timeline {
        events: &events[..=*excerpt.span.end()],
        excerpt,
        start: events[*excerpt.span.start()].at,
        end: events[*excerpt.span.end()].at,
        scale: scale(&events[excerpt.span.clone()]),
    };
    let mut cast: BTreeSet<_> = excerpt.told.iter().map(|&at| events[at].who).collect();
    let all: BTreeSet<_> = events[excerpt.span.clone()]
        .iter()
        .map(|event| event.who)
        .collect();
    let others: Vec<_> = all.difference(&cast).copied().collect();
    cast.extend(
        others
            .into_iter()
            .take(MOST_LANES.saturating_sub(cast.len())),
    );
    let hidden = all.len() - cast.len();
    html!(
        r#"<div class="timeline" aria-hidden="true">{}
<p class="axis"><span>{}</span><span>not to scale</span><span>{}</span></p>
<p class="legend"><span><i class="holds"></i>grant listed below</span><span><i class="other"></i>other grants</span><span><i class="paused"></i>paused</span><span><i class="fault"></i>killed, revoked or cut off</span>{}</p>
</div>"#,
        cast.iter().map(|&who| timeline.lane(who)).collect::<Html>(),
        seconds(timeline.start),
        seconds(timeline.end),
        maybe((hidden > 0).then(|| html!("<span>workers not drawn: {}</span>", hidden))),
    )
}

impl Timeline<'_> {
    fn lane(&self, who: Participant) -> Html {
        let own = || self.events.iter().filter(move |event| event.who == who);
        let grants = self.periods(
            own(),
            |what| matches!(what, EventKind::Granted { .. }),
            ends_grant,
        );
        let pauses = self.periods(
            own(),
            |what| *what == EventKind::Paused,
            |what| matches!(what, EventKind::Resumed | EventKind::Killed),
        );
        let faults = own()
            .filter(|event| {
                matches!(
                    event.what,
                    EventKind::Killed | EventKind::Revoked | EventKind::ConnectionsCut
                )
            })
            .map(|event| (event.at, event.at));
        let is_own = |at: usize| self.events[at].who == who;
        let told = self.excerpt.grants.iter().filter(|&&at| is_own(at));
        let writes = self.excerpt.writes.iter().filter(|write| is_own(write.0));
        html!(
            "<div class=\"track\"><b>{}</b><svg>{}{}{}{}{}</svg></div>\n",
            who,
            self.bars("other", grants),
            told.map(|&at| self.told_grant(at)).collect::<Html>(),
            self.bars("paused", pauses),
            self.bars("fault", faults),
            writes
                .map(|&(at, fate)| self.write(at, fate))
                .collect::<Html>(),
        )
    }

    fn periods<'e>(
        &self,
        events: impl Iterator<Item = &'e Event>,
        begins: impl Fn(&EventKind) -> bool,
        ends: impl Fn(&EventKind) -> bool,
    ) -> Vec<(Duration, Duration)> {
        let (mut periods, mut since) = (Vec::new(), None);
        for event in events {
            if begins(&event.what) || ends(&event.what) {
                periods.extend(since.map(|since| (since, event.at)));
                since = begins(&event.what).then_some(event.at);
            }
        }
        periods.extend(since.map(|since| (since, self.end)));
        periods
    }

    /// Periods that could not be told apart become one bar.
    fn bars(&self, class: &str, periods: impl IntoIterator<Item = (Duration, Duration)>) -> Html {
        let mut bars: Vec<(f64, f64)> = Vec::new();
        for (from, to) in periods.into_iter().filter(|period| period.1 >= self.start) {
            let left = self.percent(from);
            let right = self.percent(to).max(left + LEAST_WIDTH);
            match bars.last_mut() {
                Some(last) if left < last.1 + LEAST_GAP => last.1 = right,
                _ => bars.push((left, right)),
            }
        }
        let (top, height) = if class == "fault" { (16, 22) } else { (20, 14) };
        let rectangle = |(left, right): (f64, f64)| {
            html!(
                r#"<rect class="{}" x="{}" y="{}" width="{}" height="{}" rx="2"/>"#,
                class,
                length(left),
                top,
                length(right - left),
                height,
            )
        };
        bars.into_iter().map(rectangle).collect()
    }

    fn told_grant(&self, grant: usize) -> Html {
        let own = under(self.events, grant).map(|at| &self.events[at]);
        let until = own.skip(1).find(|event| ends_grant(&event.what));
        let period = (
            self.events[grant].at,
            until.map_or(self.end, |event| event.at),
        );
        self.bars("holds", [period])
    }

    fn write(&self, at: usize, fate: Fate) -> Html {
        let (tone, label) = match fate {
            Fate::Lost => (Tone::Bad, "lost write"),
            Fate::Landed => (Tone::Bad, "stale write landed"),
            Fate::Refused => (Tone::Good, "refused write"),
        };
        let x = self.percent(self.events[at].at);
        html!(
            r#"<g class="write {0}"><circle cx="{1}" cy="27" r="7"/><text x="{1}" y="13" text-anchor="{2}">{3}</text></g>"#,
            tone.class(),
            length(x),
            if x < 50.0 { "start" } else { "end" },
            label,
        )
    }

    fn percent(&self, at: Duration) -> f64 {
        let passed = self.scale.partition_point(|point| point.0 <= at);
        match (self.scale[..passed].last(), self.scale.last()) {
            (Some(point), Some(end)) if end.1 > 0.0 => 100.0 * point.1 / end.1,
            _ => 0.0,
        }
    }
}

/// A pause lasts a thousand times as long as a write. To show both, the distance from one event to
/// the next is the square root of the milliseconds between them, and at least 1.
fn scale(events: &[Event]) -> Vec<(Duration, f64)> {
    let mut scale: Vec<(Duration, f64)> = Vec::new();
    for event in events {
        let place = scale.last().map_or(0.0, |&(before, place)| {
            let millis = event.at.saturating_sub(before).as_secs_f64() * 1000.0;
            place + millis.sqrt().max(1.0)
        });
        scale.push((event.at, place));
    }
    scale
}

/// From then on, the process no longer acts as the holder.
fn ends_grant(what: &EventKind) -> bool {
    use EventKind::{EntryRefused, Killed, Released, WriteRefused};
    matches!(
        what,
        Released | Killed | EntryRefused { .. } | WriteRefused { .. }
    )
}

fn length(percent: f64) -> String {
    format!("{percent:.1}%")
}
