//! What a reader sees and does.

use std::collections::BTreeSet;
use std::fs;

use serde_json::json;

use crate::report::browser::{Browser, ENTER, LEFT, RIGHT, TAB};
use crate::support::{Launch, Scratch};

const HOSTILE: &str = "</script><img src=x onerror=document.title='owned'>\"&amp;";
const STEPS: usize = 11 + 13;

/// Plays the story, and returns the tokens that it printed.
fn drill(scratch: &Scratch) -> Vec<String> {
    let told = scratch.fencepost("drill --report r.html").exits(0).stdout;
    let tokens = told.split("granted token ").skip(1);
    tokens
        .map(|rest| rest.split_whitespace().next().unwrap().to_owned())
        .collect()
}

fn open(scratch: &Scratch) -> Browser {
    let browser = Browser::take();
    browser.open(&scratch.path("r.html"));
    browser
}

#[track_caller]
fn assert_has(text: &str, words: &str) {
    assert!(text.contains(words), "no {words:?} in {text:?}");
}

#[track_caller]
fn assert_fits(browser: &Browser) {
    let overflow = "document.documentElement.scrollWidth - document.documentElement.clientWidth";
    assert_eq!(browser.evaluate(overflow), 0);
}

#[test]
#[ignore = "needs Chromium"]
fn buttons_and_keys_step_through_what_was_recorded() {
    let scratch = Scratch::new();
    scratch.fencepost("advance --above 7000").exits(0);
    let tokens = drill(&scratch);
    let [.., a, b] = &tokens[..] else {
        panic!("{tokens:?}")
    };
    let browser = open(&scratch);
    assert_eq!(browser.text("h1"), "The fence held");

    browser.press(LEFT);
    assert_eq!(browser.text("#place"), "Step 1 of 11");
    browser.click("#next");
    assert_has(&browser.text("#now"), "A is paused");
    browser.click("#back");
    assert_has(&browser.text("#now"), "grants A token 70");
    (0..10).for_each(|_| browser.press(RIGHT));
    assert_has(
        &browser.text("#now"),
        "Holder nobody Mark no fence Stored old certificate",
    );

    browser.press(RIGHT);
    assert_eq!(browser.text("#place"), "Step 1 of 13");
    assert_eq!(browser.text(".diagram"), "");
    assert_eq!(browser.text(".row.current"), format!("token {a}"));
    (0..4).for_each(|_| browser.press(RIGHT));
    assert_has(
        &browser.text("#now"),
        &format!("Holder B, token {b} Mark A, token {a} Stored nothing"),
    );
    (0..10).for_each(|_| browser.press(RIGHT));
    assert_has(
        &browser.text("#now"),
        &format!("Mark B, token {b} Stored new certificate"),
    );
    browser.press(LEFT);
    assert_has(&browser.text("#now"), &format!("token {a} is stale"));

    browser.click(".acts button");
    assert_eq!(browser.text("#place"), "Step 1 of 11");
    assert_eq!(browser.console(), json!([]));
}

#[test]
#[ignore = "needs Chromium"]
fn it_follows_the_keyboard_and_the_readers_preferences() {
    let scratch = Scratch::new();
    drill(&scratch);
    let browser = open(&scratch);
    (0..4).for_each(|_| browser.press(TAB));
    browser.press(ENTER);
    assert_eq!(browser.text("#place"), "Step 2 of 11");
    assert_eq!(
        browser.evaluate("getComputedStyle($('#next:focus')).outlineWidth"),
        "3px"
    );

    let red = || browser.evaluate("+getComputedStyle($('body')).backgroundColor.match(/\\d+/)[0]");
    assert!(red().as_u64().unwrap() > 200);
    browser.prefer("prefers-color-scheme", "dark");
    assert!(red().as_u64().unwrap() < 50);

    let fade = || browser.evaluate("getComputedStyle($('.arrow')).transitionDuration");
    browser.prefer("prefers-reduced-motion", "no-preference");
    assert_ne!(fade(), "0s");
    browser.prefer("prefers-reduced-motion", "reduce");
    assert_eq!(fade(), "0s");
}

#[test]
#[ignore = "needs Chromium"]
fn without_javascript_every_step_is_there_in_words() {
    let scratch = Scratch::new();
    drill(&scratch);
    let browser = Browser::take();
    browser.allow_scripts(false);
    browser.open(&scratch.path("r.html"));
    assert_eq!(browser.text(".panel"), "");
    assert_has(&browser.text(".diagram:last-child"), "refused");
    let words = browser.text(".words");
    assert_eq!(words.matches("Holder").count(), STEPS);
    assert_has(&words, "B's write is lost");
    assert_has(&words, "The fence refuses A's write");
}

#[test]
#[ignore = "needs Chromium"]
fn on_a_phone_each_step_is_in_view_and_nothing_overflows() {
    let scratch = Scratch::new();
    scratch
        .fencepost("advance --above 9000000000000000")
        .exits(0);
    drill(&scratch);
    let browser = open(&scratch);
    browser.resize(360, 640);
    let is_in_view = "((row, panel) => row.top >= 0 && row.bottom <= panel.top && panel.bottom <= 641)\
        (...['.row.current', '.panel'].map((part) => $(part).getBoundingClientRect()))";
    for step in 1..STEPS {
        browser.click("#next");
        assert_fits(&browser);
        assert_eq!(browser.evaluate(is_in_view), true, "after step {step}");
    }
    browser.click(".words summary");
    assert_fits(&browser);
}

#[test]
#[ignore = "needs Chromium"]
fn markup_in_a_path_stays_text_and_the_policy_would_stop_it_anyway() {
    let scratch = Scratch::new();
    let folder = scratch.path(HOSTILE);
    fs::create_dir_all(&folder).unwrap();
    let mut drill = scratch.fencepost("drill --report r.html --fence");
    let store = format!("sqlite:{}/locks.db", folder.display());
    drill.arg(&folder).env("FENCEPOST_STORE", store).exits(0);

    let browser = open(&scratch);
    browser.resize(360, 640);
    browser.click(".acts button:last-child");
    (0..11).for_each(|_| browser.press(RIGHT));
    browser.click(".words summary");
    for part in ["#now samp", ".words .aside", "footer"] {
        assert_has(&browser.text(part), HOSTILE);
    }
    assert_eq!(browser.evaluate("$('img, [src], [href]')"), json!(null));
    assert_eq!(browser.console(), json!([]));
    assert_fits(&browser);

    let planted = format!("<main><script>document.title='owned'</script>{HOSTILE}");
    let page = scratch.read("r.html").replace("<main>", &planted);
    fs::write(scratch.path("planted.html"), page).unwrap();
    browser.open(&scratch.path("planted.html"));
    assert_has(&browser.console().to_string(), "Content Security Policy");
    assert_ne!(browser.evaluate("document.title"), "owned");
}

/// Soaks until there is a verdict, and returns the counts that were printed, one to a line.
fn soak(scratch: &Scratch, flags: &str, code: i32) -> Vec<String> {
    const INCONCLUSIVE: Option<i32> = Some(79);
    let mut soaks = [8, 30, 120].into_iter().map(|seconds| {
        let arguments = format!("drill --soak {seconds} --report r.html {flags}");
        scratch.fencepost(&arguments).output().unwrap()
    });
    let ended = soaks
        .find(|ended| ended.status.code() != INCONCLUSIVE)
        .unwrap();
    assert_eq!(ended.status.code(), Some(code), "{ended:?}");
    let told = String::from_utf8(ended.stdout).unwrap();
    let counts = told.rsplit_once("\nAfter ").unwrap().1.lines();
    let counts = counts.filter(|line| line.starts_with("  "));
    counts
        .map(|line| Vec::from_iter(line.split_whitespace()).join(" "))
        .collect()
}

#[test]
#[ignore = "needs Chromium"]
fn a_soak_shows_the_counts_that_it_printed_and_a_write_in_its_setting() {
    for (flags, code, verdict, write) in [
        ("", 0, "The fence held", "refused write"),
        ("--lock-only", 80, "The lock alone was not enough", "write"),
    ] {
        let scratch = Scratch::new();
        let counts = soak(&scratch, flags, code);
        let browser = open(&scratch);
        assert_eq!(browser.text("h1"), verdict);
        let shown = browser.evaluate(
            "[...document.querySelectorAll('.counts div')]\
             .map((count) => `${count.firstChild.innerText} ${count.lastChild.innerText}`.toLowerCase())",
        );
        let shown: BTreeSet<String> = serde_json::from_value(shown).unwrap();
        assert_eq!(shown, BTreeSet::from_iter(counts));
        let label = browser.evaluate("$('.timeline .write').textContent");
        assert_has(label.as_str().unwrap(), write);
        assert_has(&browser.text(".log"), "is granted");
        browser.resize(360, 640);
        assert_fits(&browser);
        assert_eq!(browser.console(), json!([]));
    }
}
