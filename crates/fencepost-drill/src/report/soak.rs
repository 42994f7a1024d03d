//! The page for a soak: the verdict, the counts, and the events around one write.

use std::time::Duration;

use super::excerpt::{Excerpt, Fate};
use super::html::{Html, html, maybe};
use super::{Page, Tone, clip, refusal, seconds, timeline, what_is_granted};
use crate::duration::{show, show_roughly};
use crate::events::{Event, EventKind, Fault, Findings, Verdict};

/// `asked` is the duration that the soak was given.
pub(crate) fn soak_page(store: &str, findings: &Findings, fenced: bool, asked: Duration) -> String {
    let (tone, verdict, meaning) = judge(findings.verdict, fenced);
    let elapsed = show_roughly(findings.elapsed);
    let time = match findings.elapsed < asked {
        true => format!("{elapsed} of the {} planned", show(asked)),
        false => elapsed,
    };
    let fence = if fenced {
        "through the fence"
    } else {
        "with no fence"
    };
    let summary = format!("For {time}, workers changed one value {fence}. {meaning}");
    let body = html!(
        "{}{}<p class=\"aside\">Scratch storage: {}</p>",
        counts(findings),
        maybe(Excerpt::of(findings).map(|excerpt| setting(&findings.events, &excerpt))),
        findings.storage,
    );
    let page = Page {
        store,
        kind: "Fencepost soak",
        tone,
        verdict,
        summary,
        body,
        script: None,
    };
    page.render()
}

fn judge(verdict: Verdict, fenced: bool) -> (Tone, &'static str, &'static str) {
    match (verdict, fenced) {
        (Verdict::Held, true) => (
            Tone::Good,
            "The fence held",
            "Every acknowledged write was kept, and no stale write landed.",
        ),
        (Verdict::Held, false) => (
            Tone::Wary,
            "No write was lost",
            "Nothing was there to refuse a stale write, so another run may lose one.",
        ),
        (Verdict::Failed, true) => (
            Tone::Bad,
            "The fence did not hold",
            "Do not rely on this store and fence until a soak passes.",
        ),
        (Verdict::Failed, false) => (
            Tone::Bad,
            "The lock alone was not enough",
            "Nothing stopped a worker from writing after its grant had ended.",
        ),
        (Verdict::Inconclusive, _) => (
            Tone::Wary,
            "The soak was inconclusive",
            "It did not get far enough to judge what becomes of a stale write. Soak for longer.",
        ),
    }
}

fn counts(findings: &Findings) -> Html {
    let count = |name: &str, number: u64, tone: Tone| {
        let tone = if number > 0 { tone } else { Tone::Plain };
        html!(
            r#"<div class="{}"><dt>{}</dt><dd>{}</dd></div>"#,
            tone.class(),
            name,
            number
        )
    };
    let plain = |name, number| count(name, number, Tone::Plain);
    let faults = [
        ("Pauses", Fault::Pause),
        ("Kills", Fault::Kill),
        ("Revocations", Fault::Revoke),
        ("Connection cuts", Fault::Cut),
    ];
    let faults =
        faults.map(|(name, fault)| plain(name, findings.faults.get(&fault).copied().unwrap_or(0)));
    html!(
        r#"<dl class="counts chief">{}{}{}</dl>
<div class="pair">
<section><h2>Work</h2><dl class="counts">{}{}{}{}</dl></section>
<section><h2>Faults</h2><dl class="counts">{}</dl></section>
</div>"#,
        count("Writes lost", findings.lost.len() as u64, Tone::Bad),
        count(
            "Stale writes landed",
            findings.stale_landed.len() as u64,
            Tone::Bad
        ),
        count("Stale writes refused", findings.stale_refused, Tone::Good),
        plain("Grants", findings.grants),
        plain("Writes acknowledged", findings.writes),
        plain("Writes of unknown outcome", findings.unknown),
        plain("Overlapping holders", findings.overlaps),
        faults.into_iter().collect::<Html>(),
    )
}

fn setting(events: &[Event], excerpt: &Excerpt) -> Html {
    let title = match excerpt.writes.first() {
        Some((_, Fate::Lost)) => "Around a lost write",
        Some((_, Fate::Landed)) => "Around a stale write that landed",
        _ => "Around a refused write",
    };
    let mut next = *excerpt.span.start();
    let items = excerpt.told.iter().map(|&at| {
        let gap = match at - std::mem::replace(&mut next, at + 1) {
            0 => Html::default(),
            1 => html!(r#"<li class="gap"><p>1 other event</p></li>"#),
            count => html!(r#"<li class="gap"><p>{} other events</p></li>"#, count),
        };
        html!("{}{}\n", gap, item(&events[at], excerpt.fate(at)))
    });
    html!(
        "<section><h2>{}</h2>{}<p class=\"aside\">{}</p><ol class=\"log\">\n{}</ol></section>",
        title,
        timeline::draw(events, excerpt),
        "Each write adds its number to the end of the value that its worker read.",
        items.collect::<Html>(),
    )
}

fn item(event: &Event, fate: Option<Fate>) -> Html {
    let (tone, finding) = match fate {
        Some(Fate::Lost) => (Tone::Bad, " It is missing at the end."),
        Some(Fate::Landed) => (Tone::Bad, " It was stale, and it landed."),
        Some(Fate::Refused) => (Tone::Good, ""),
        None => (Tone::Plain, ""),
    };
    let message = match &event.what {
        EventKind::EntryRefused { message } | EventKind::WriteRefused { message, .. } => {
            refusal(message)
        }
        _ => Html::default(),
    };
    html!(
        r#"<li class="{}"><small>{}</small> <p>{}{}</p>{}</li>"#,
        tone.class(),
        seconds(event.at),
        sentence(event),
        finding,
        message,
    )
}

fn sentence(Event { who, what, .. }: &Event) -> String {
    match what {
        EventKind::Granted { token, lease } => {
            let (granted, lease) = (what_is_granted(*token), show(*lease));
            format!("{who} is granted {granted}, with a lease of {lease}.")
        }
        EventKind::Entered => format!("{who} enters the fence."),
        EventKind::EntryRefused { .. } => format!("{who} is refused entry to the fence."),
        EventKind::Read { value } => format!("{who} reads “{}”.", clip(value, 80)),
        EventKind::WriteBegun { id, value } => {
            format!("{who} begins write {id}: “{}”.", clip(value, 80))
        }
        EventKind::WriteAcknowledged { id } => format!("{who}'s write {id} is acknowledged."),
        EventKind::WriteRefused { id, .. } => format!("{who}'s write {id} is refused."),
        EventKind::WriteUnknown { id } => format!("{who}'s write {id} gets no clear answer."),
        EventKind::Released => format!("{who} lets go of the lock."),
        EventKind::Paused => format!("{who} is paused."),
        EventKind::Resumed => format!("{who} is resumed."),
        EventKind::Killed => format!("{who} is killed."),
        EventKind::Revoked => format!("{who}'s grant is revoked."),
        EventKind::ConnectionsCut => format!("{who}'s connections are cut."),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::events::{Participant, WriteId};

    fn granted(token: i64) -> EventKind {
        let (token, lease) = (Some(token), Duration::from_secs(1));
        EventKind::Granted { token, lease }
    }

    fn findings(history: impl IntoIterator<Item = (u32, EventKind)>) -> Findings {
        let events = history
            .into_iter()
            .zip(0..)
            .map(|((who, what), place)| Event {
                at: Duration::from_millis(place),
                who: Participant(who),
                what,
            });
        Findings {
            events: events.collect(),
            ..Findings::default()
        }
    }

    /// A sleeps through `turns` grants to forty others, and then writes.
    fn long_pause(turns: u32, answer: EventKind) -> Findings {
        let others = (1..=turns).flat_map(|turn| {
            let id = WriteId(turn.into());
            let own = [
                granted(i64::from(turn) + 1),
                EventKind::WriteAcknowledged { id },
                EventKind::Released,
            ];
            own.map(|what| (1 + turn % 40, what))
        });
        let start = [(0, granted(1)), (0, EventKind::Paused)].into_iter();
        findings(
            start
                .chain(others)
                .chain([(0, EventKind::Resumed), (0, answer)]),
        )
    }

    fn page(findings: &Findings) -> String {
        soak_page("store", findings, true, Duration::ZERO)
    }

    #[test]
    fn the_page_stays_small_however_long_the_history() {
        let (id, message) = (WriteId(0), "<b>stale".repeat(100_000));
        for turns in [3_000, 100_000] {
            let message = message.clone();
            let page = page(&long_pause(turns, EventKind::WriteRefused { id, message }));
            assert!(page.len() < 100_000, "{} bytes", page.len());
            assert!(page.contains("write 0 is refused") && page.contains("A is paused"));
            assert!(page.contains("workers not drawn: 33") && !page.contains("<b>stale"));
        }
    }

    #[test]
    fn a_lost_write_is_shown_with_the_stale_write_after_it() {
        let mut findings = long_pause(100, EventKind::WriteAcknowledged { id: WriteId(0) });
        findings.lost = vec![WriteId(60), WriteId(50)];
        findings.stale_landed = vec![WriteId(0)];
        let page = page(&findings);
        let places = [
            "A is granted token 1,",
            "A is paused",
            "write 50 is acknowledged. It is missing",
            "write 0 is acknowledged. It was stale",
        ];
        let places = places.map(|words| page.find(words).expect(words));
        assert!(places.is_sorted() && !page.contains("write 60"));
    }

    #[test]
    fn a_stale_write_is_shown_even_if_answered_before_the_write_it_destroyed() {
        let (stale, lost) = (WriteId(1), WriteId(2));
        let mut findings = findings([
            (0, granted(1)),
            (1, granted(2)),
            (0, EventKind::WriteAcknowledged { id: stale }),
            (1, EventKind::WriteAcknowledged { id: lost }),
        ]);
        (findings.lost, findings.stale_landed) = (vec![lost], vec![stale]);
        assert!(page(&findings).contains("write 1 is acknowledged. It was stale"));
    }

    #[test]
    fn a_soak_with_no_stale_write_claims_nothing() {
        let page = page(&findings([(0, granted(1)), (0, EventKind::Released)]));
        assert!(page.contains("inconclusive") && !page.contains("<svg"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(33), ..Default::default() })]

        #[test]
        fn a_lost_write_is_shown_in_any_history(history in prop::collection::vec((0..3u32, 0..6usize), 0..40)) {
            let id = WriteId(1);
            let kinds = [
                granted(1), EventKind::Paused, EventKind::Killed, EventKind::Released,
                EventKind::WriteUnknown { id: WriteId(2) }, EventKind::WriteAcknowledged { id },
            ];
            let mut findings = findings(history.iter().map(|&(who, kind)| (who, kinds[kind].clone())));
            (findings.lost, findings.stale_landed) = (vec![id], vec![WriteId(2)]);
            let page = page(&findings);
            prop_assert_eq!(page.contains("It is missing"), history.iter().any(|event| event.1 == 5));
            prop_assert!(!page.contains("NaN") && !page.contains("width=\"-"));
        }
    }
}
