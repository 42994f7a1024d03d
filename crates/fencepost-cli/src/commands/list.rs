//! `fencepost list`

use fencepost::{Contender, ContenderState, Mode};
use serde::Serialize;

use crate::duration::show_roughly;
use crate::failure::Result;
use crate::output::{cell, print_json, print_table};
use crate::store::StoreFlag;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only locks whose names start with this
    prefix: Option<String>,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Entry<'a> {
    lock: &'a str,
    state: &'static str,
    mode: &'static str,
    permits: Option<u32>,
    /// A string, since many readers of JSON round numbers past 2^53.
    token: Option<String>,
    host: Option<&'a str>,
    pid: Option<u32>,
    age_ms: Option<u128>,
    held_ms: Option<u128>,
    lease_left_ms: Option<u128>,
    value: Option<&'a str>,
    delay_left_ms: Option<u128>,
    foreign: bool,
}

pub(super) async fn execute(args: Args, store: &StoreFlag) -> Result<()> {
    let prefix = args.prefix.unwrap_or_default();
    let contenders = store.with_existing(async |store| store.list(&prefix).await);
    let contenders = contenders.await?.unwrap_or_default();
    if args.json {
        return print_json(&contenders.iter().map(entry).collect::<Vec<_>>());
    }
    let header = [
        "LOCK",
        "STATE",
        "MODE",
        "TOKEN",
        "HOST",
        "PID",
        "AGE",
        "HELD",
        "LEASE LEFT",
        "VALUE",
    ];
    print_table(header, &contenders.iter().map(row).collect::<Vec<_>>())
}

fn entry(contender: &Contender) -> Entry<'_> {
    let (mode, permits) = match contender.mode() {
        Mode::Exclusive => ("exclusive", None),
        Mode::Shared => ("shared", None),
        Mode::Permits(count) => ("permits", Some(count)),
        _ => ("unknown", None),
    };
    Entry {
        lock: contender.lock(),
        state: state(contender),
        mode,
        permits,
        token: contender.token().map(|token| token.to_string()),
        host: contender.host(),
        pid: contender.pid(),
        age_ms: contender.age().map(|age| age.as_millis()),
        held_ms: contender.held_for().map(|held| held.as_millis()),
        lease_left_ms: contender.lease_left().map(|left| left.as_millis()),
        value: contender.value(),
        delay_left_ms: contender.delay_left().map(|left| left.as_millis()),
        foreign: contender.is_foreign(),
    }
}

fn row(contender: &Contender) -> [String; 10] {
    let note = match contender.delay_left() {
        Some(left) => format!(" ({} left)", show_roughly(left)),
        None if contender.is_foreign() => " (foreign)".to_owned(),
        None => String::new(),
    };
    [
        contender.lock().to_owned(),
        format!("{}{note}", state(contender)),
        contender.mode().to_string(),
        cell(contender.token()),
        cell(contender.host()),
        cell(contender.pid()),
        cell(contender.age().map(show_roughly)),
        cell(contender.held_for().map(show_roughly)),
        cell(contender.lease_left().map(show_roughly)),
        cell(contender.value()),
    ]
}

fn state(contender: &Contender) -> &'static str {
    match contender.state() {
        ContenderState::Holding => "holding",
        ContenderState::Waiting => "waiting",
        ContenderState::Delaying => "delaying",
        _ => "unknown",
    }
}
