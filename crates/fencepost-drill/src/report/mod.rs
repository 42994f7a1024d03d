//! The report: one HTML page, made from the recorded events, that needs nothing else.

mod excerpt;
mod html;
mod soak;
mod steps;
mod story;
mod timeline;

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use self::html::{Html, html, term};
pub(crate) use self::soak::soak_page;
pub(crate) use self::story::story_page;

const STYLE: &str = include_str!("page.css");

struct Page<'a> {
    /// As it is shown to people, and so without its password.
    store: &'a str,
    kind: &'static str,
    tone: Tone,
    verdict: &'static str,
    summary: String,
    body: Html,
    script: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Tone {
    Plain,
    Good,
    Wary,
    Bad,
}

impl Tone {
    fn class(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Good => "good",
            Self::Wary => "wary",
            Self::Bad => "bad",
        }
    }
}

impl Page<'_> {
    fn render(self) -> String {
        // Drawn after the recording, so no recorded text can contain it.
        let random = || RandomState::new().hash_one(());
        let nonce = format!("{:016x}{:016x}", random(), random());
        let script = self.script.map(|code| {
            let code = Html(code.to_owned());
            html!("<script nonce=\"{}\">\n{}</script>\n", nonce, code)
        });
        let page = html!(
            r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'nonce-{0}'; script-src 'nonce-{0}'; base-uri 'none'; form-action 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{1} · {2}</title>
<style nonce="{0}">
{3}</style>
</head>
<body>
<header class="{4}"><p class="eyebrow">{2}</p><h1>{1}</h1><p class="summary">{5}</p></header>
<main>
{6}
</main>
<footer><dl class="facts">{7}{8}{9}</dl></footer>
{10}</body>
</html>
"#,
            nonce,
            self.verdict,
            self.kind,
            Html(STYLE.to_owned()),
            self.tone.class(),
            self.summary,
            self.body,
            term("Store", self.store),
            term("Recorded", jiff::Timestamp::now().strftime("%F %R UTC")),
            term("Version", concat!("fencepost ", env!("CARGO_PKG_VERSION"))),
            html::maybe(script),
        );
        page.0
    }
}

fn seconds(at: Duration) -> String {
    format!("{:.3}\u{a0}s", at.as_secs_f64())
}

/// "token 33", or "the lock" on a store without tokens.
fn what_is_granted(token: Option<i64>) -> String {
    token.map_or_else(|| "the lock".to_owned(), |token| format!("token {token}"))
}

/// The cause and its reason. The lines after them are advice for a real outage.
fn refusal(message: &str) -> Html {
    let lines = message.lines().take(2).map(|line| clip(line.trim(), 400));
    html!("<samp>{}</samp>", lines.collect::<Vec<_>>().join("\n"))
}

fn clip(text: &str, characters: usize) -> String {
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
