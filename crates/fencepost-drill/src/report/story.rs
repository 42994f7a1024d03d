//! The page for the story: a sequence diagram for each act, and the same in words.

use super::html::{Html, html, maybe, term};
use super::steps::{self, Figure, Grant, Lane, State, Step};
use super::{Page, Tone, refusal, seconds};
use crate::error::Error;
use crate::story::{A, Act, B, Ending};

const PLOT: &str = "Renewer A was paused past its lease, and renewer B took the lock and stored a \
                    new certificate.";

/// There is at least one act, and each has events. `failure` is what the drill ended with.
pub(crate) fn story_page(store: &str, acts: &[Act], error: Option<&Error>) -> String {
    let (tone, verdict, summary) = judge(acts, error);
    let told: Vec<_> = acts.iter().map(|act| (act, steps::of(act))).collect();
    let each = |part: fn(&Act, &[Step]) -> Html| -> Html {
        told.iter().map(|(act, steps)| part(act, steps)).collect()
    };
    let body = html!(
        r#"<nav class="acts" aria-label="Acts" hidden>{}</nav>
<div class="viewer">
<div class="diagrams" aria-hidden="true">{}</div>
<section class="panel" aria-label="Step through the story" hidden>
<div class="controls"><button type="button" id="back">Back</button><span id="place"></span><button type="button" id="next">Next</button></div>
<div id="now" aria-live="polite" aria-atomic="true"></div>
<p class="tip">The <kbd>←</kbd> and <kbd>→</kbd> keys step too.</p>
</section>
</div>
<details class="words" open><summary>The story in words</summary>{}</details>"#,
        each(|act, _| tab(act)),
        each(diagram),
        each(words),
    );
    let page = Page {
        store,
        kind: "Fencepost drill",
        tone,
        verdict,
        summary,
        body,
        script: Some(include_str!("stepper.js")),
    };
    page.render()
}

fn judge(acts: &[Act], error: Option<&Error>) -> (Tone, &'static str, String) {
    let fenced = acts.iter().find(|act| act.fenced).and_then(Act::ending);
    let (tone, verdict, end) = match fenced {
        Some(Ending::Protected) => (
            Tone::Good,
            "The fence held",
            "Without a fence, A woke and overwrote it. With the fence, A's write was refused.",
        ),
        Some(Ending::Overwritten) => (
            Tone::Bad,
            "The fence did not hold",
            "A woke and overwrote it, even with the fence. Do not rely on this fence.",
        ),
        Some(Ending::Inconsistent) => (
            Tone::Bad,
            "The fence did not hold",
            "The fence's answer to A does not match what is stored. Do not rely on this fence.",
        ),
        None => {
            let cause = error.and_then(|error| error.lines().first());
            let cause = cause.map_or("it was interrupted", String::as_str);
            let summary = format!("This says nothing about the fence. The cause: {cause}.");
            return (Tone::Wary, "The drill did not finish", summary);
        }
    };
    (tone, verdict, format!("{PLOT} {end}"))
}

fn title(act: &Act) -> &'static str {
    match act.fenced {
        true => "With the fence",
        false => "Without a fence",
    }
}

fn tab(act: &Act) -> Html {
    let (tone, outcome) = match act.ending() {
        Some(Ending::Protected) => (Tone::Good, "Stale write refused"),
        Some(Ending::Overwritten) => (Tone::Bad, "Stale write landed"),
        Some(Ending::Inconsistent) => (Tone::Bad, "Answer and storage differ"),
        None => (Tone::Wary, "Not finished"),
    };
    html!(
        r#"<button type="button" class="{}"><b>{}</b> <span>{}</span></button>"#,
        tone.class(),
        title(act),
        outcome,
    )
}

fn diagram(act: &Act, steps: &[Step]) -> Html {
    html!(
        r#"<div class="diagram"><h2>{}</h2>
<div class="lanes"><b>Lock service</b><b>Renewer A</b><b>Renewer B</b><b>{}</b></div>
<div class="rows">{}</div>
<p class="legend"><span><i class="holds"></i>holds the lock</span><span><i class="paused"></i>paused</span><span><i class="stale"></i>acts as if it held</span></p>
</div>"#,
        title(act),
        if act.fenced {
            "Fenced storage"
        } else {
            "Storage"
        },
        steps.iter().map(row).collect::<Html>(),
    )
}

fn row(step: &Step) -> Html {
    let bars = [A, B].into_iter().filter_map(|who| {
        let renewer = step.state.renewer(who);
        let class = match renewer.grant? {
            _ if renewer.is_paused => "paused",
            _ if step.state.is_holder(who) => "holds",
            _ => "stale",
        };
        let lane = Lane::of(who) as u8;
        Some(html!(r#"<i class="bar lane{} {}"></i>"#, lane, class))
    });
    html!(
        "<div class=\"row\">{}{}</div>\n",
        bars.collect::<Html>(),
        figure(&step.figure)
    )
}

fn figure(figure: &Figure) -> Html {
    let (from, to) = (figure.from as u8, figure.to as u8);
    let shape = match from.cmp(&to) {
        std::cmp::Ordering::Equal => format!("note lane{from}"),
        std::cmp::Ordering::Less => format!("arrow right from{from} to{to}"),
        std::cmp::Ordering::Greater => format!("arrow left from{to} to{from}"),
    };
    html!(
        r#"<div class="{} {}"><span>{}</span></div>"#,
        shape,
        figure.tone.class(),
        figure.label
    )
}

fn words(act: &Act, steps: &[Step]) -> Html {
    let items = steps.iter().map(|step| {
        html!(
            "<li><p>{} {}</p>{}{}</li>\n",
            step.sentence,
            maybe(
                step.at
                    .map(|at| html!("<small>(at {})</small>", seconds(at)))
            ),
            maybe(step.refusal.as_deref().map(refusal)),
            state(&step.state, act.fenced),
        )
    });
    html!(
        "<section><h2>{}</h2><p class=\"aside\">Scratch storage: {}</p><ol>\n{}</ol></section>",
        title(act),
        act.storage,
        items.collect::<Html>(),
    )
}

fn state(state: &State, fenced: bool) -> Html {
    let grant = |grant: Option<Grant>, otherwise: &str| match grant {
        Some(Grant {
            who,
            token: Some(token),
        }) => format!("{who}, token {token}"),
        Some(Grant { who, token: None }) => who.to_string(),
        None => otherwise.to_owned(),
    };
    let no_mark = if fenced { "none yet" } else { "no fence" };
    html!(
        r#"<dl class="state">{}{}{}</dl>"#,
        term("Holder", grant(state.holder, "nobody")),
        term("Mark", grant(state.mark, no_mark)),
        term("Stored", state.stored.as_deref().unwrap_or("nothing yet")),
    )
}
