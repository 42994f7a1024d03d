//! `fencepost doctor`

use std::collections::BTreeMap;

use fencepost::doctor::{self, Capability, Report};
use fencepost::{ErrorKind, Finding, Severity};
use serde::Serialize;

use crate::failure::{Failure, Result};
use crate::hold::Purpose;
use crate::output::{print, print_json, printable, say};
use crate::store::StoreFlag;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Exit 78 unless the store is fit for this [default: correctness, if it issues tokens]
    #[arg(long = "for", value_name = "PURPOSE", ignore_case = true)]
    purpose: Option<Purpose>,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Json<'a> {
    store: Option<&'a str>,
    issuer: Option<String>,
    fit_for: Vec<&'static str>,
    capabilities: BTreeMap<&'static str, bool>,
    findings: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Row<'a> {
    check: &'a str,
    severity: &'static str,
    detail: &'a str,
    mend: Option<&'a str>,
}

pub(super) async fn execute(args: Args, store: &StoreFlag) -> Result<()> {
    let report = doctor::examine(&store.url()?).await?;
    if store.chosen()?.is_none() {
        say("no store is named, so this is the embedded one");
    }
    // A replica, say, is a finding, where a server that is down is an error.
    let error = report
        .error()
        .filter(|error| error.kind() != ErrorKind::Unfit);
    match (args.json, error) {
        (true, _) => print_json(&json(&report))?,
        (false, None) => print(text(&report))?,
        (false, Some(_)) => {}
    }
    if let Some(error) = error {
        return Err(error.clone().into());
    }
    let wanted = match (args.purpose, report.issues_tokens()) {
        (Some(Purpose::Efficiency), _) | (None, false) => "efficiency",
        (Some(Purpose::Correctness), _) | (None, true) => "correctness",
    };
    if fit_for(&report).contains(&wanted) {
        return Ok(());
    }
    Err(Failure::new(
        ErrorKind::Unfit,
        format_args!("the store is unfit for {wanted}"),
    ))
}

fn fit_for(report: &Report) -> Vec<&'static str> {
    let correctness = report.is_fit_for_correctness().then_some("correctness");
    let efficiency = report.is_fit_for_efficiency().then_some("efficiency");
    correctness.into_iter().chain(efficiency).collect()
}

fn json(report: &Report) -> Json<'_> {
    let has = |one: &Capability| (one.name(), one.why_not().is_none());
    Json {
        store: report.store(),
        issuer: report.issuer().map(|issuer| issuer.to_string()),
        fit_for: fit_for(report),
        capabilities: report.capabilities().iter().map(has).collect(),
        findings: report.findings().iter().map(row).collect(),
    }
}

fn row(finding: &Finding) -> Row<'_> {
    Row {
        check: finding.check(),
        severity: match finding.severity() {
            Severity::Ok => "ok",
            Severity::Warning => "warning",
            Severity::UnfitForCorrectness => "unfit_for_correctness",
            Severity::Unfit => "unfit",
            _ => "unknown",
        },
        detail: finding.detail(),
        mend: finding.mend(),
    }
}

fn capability(capability: &Capability) -> String {
    let what = match capability.name() {
        "tokens" => "issue tokens",
        "queue" => "serve waiters in turn",
        "modes" => "do shared locks, permits and lock-delay",
        "detached" => "keep a grant from `acquire` until `release`",
        other => other,
    };
    match capability.why_not() {
        None => format!("  {:8} {what}", "can"),
        Some(reason) => format!("  {:8} {what}: {reason}", "cannot"),
    }
}

fn text(report: &Report) -> String {
    let mut lines = Vec::from_iter(report.store().map(printable));
    for row in report.findings().iter().map(row) {
        let severity = row.severity.replace("unfit_for_correctness", "limited");
        lines.push(format!("  {severity:8} {}: {}", row.check, row.detail));
        lines.extend(row.mend.map(|fix| format!("  {:8} fix: {fix}", "")));
    }
    lines.extend(report.capabilities().iter().map(capability));
    let purposes = match fit_for(report).as_slice() {
        [] => "no purpose".to_owned(),
        [only] => format!("{only} only"),
        all => all.join(" and "),
    };
    lines.push(match report.exists() || report.error().is_some() {
        true => format!("Fit for {purposes}."),
        false => format!("No store is there yet. One made here would serve {purposes}."),
    });
    lines.join("\n")
}
