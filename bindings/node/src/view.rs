//! The library's values as JSON. Tokens are strings, and times are in milliseconds.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fencepost::fence::{Mark, TableGuard};
use fencepost::once::{Attempt, JobCheck, JobRecord, JobSummary, Period, Settled};
use fencepost::{Contender, ContenderState, Detached, Error, ErrorKind, Guard, Mode, Sequencer};
use serde_json::{Value, json};

use crate::locks::AnyPurpose;

pub(crate) fn error(error: &Error) -> Value {
    let code = match error.kind() {
        ErrorKind::InvalidInput => "INVALID_INPUT",
        ErrorKind::Busy => "BUSY",
        ErrorKind::Lost => "LOST",
        ErrorKind::Stale => "STALE",
        ErrorKind::Refused => "REFUSED",
        ErrorKind::Unreachable => "UNREACHABLE",
        ErrorKind::Denied => "DENIED",
        ErrorKind::Unfit => "UNFIT",
        ErrorKind::Io => "IO",
        ErrorKind::NotFound => "NOT_FOUND",
        _ => "OUTCOME_UNKNOWN",
    };
    json!({ "code": code, "message": error.to_string() })
}

pub(crate) fn guard<P: AnyPurpose>(guard: &Guard<P>) -> Value {
    grant(guard.lock(), guard.ttl(), P::sequencer(guard))
}

pub(crate) fn detached(detached: &Detached) -> Value {
    let mut fields = grant(detached.lock(), detached.ttl(), detached.sequencer());
    fields["handle"] = detached.to_string().into();
    fields
}

pub(crate) fn attempt<P: AnyPurpose>(attempt: &Attempt<P>) -> Value {
    let mut fields = guard(attempt.guard());
    fields["number"] = attempt.number().into();
    fields["period"] = period(attempt.period());
    fields["idempotencyKey"] = attempt.idempotency_key().into();
    fields["followsCrash"] = attempt.follows_crash().into();
    fields
}

fn grant(lock: &str, ttl: Duration, sequencer: Option<&Sequencer>) -> Value {
    json!({
        "lock": lock,
        "ttl": millis(ttl),
        "token": sequencer.map(|sequencer| sequencer.token().to_string()),
        "sequencer": sequencer.map(Sequencer::to_string),
    })
}

pub(crate) fn contender(one: &Contender) -> Value {
    let state = match one.state() {
        ContenderState::Holding => "holding",
        ContenderState::Delaying => "delaying",
        _ => "waiting",
    };
    let (mode, permits) = match one.mode() {
        Mode::Shared => ("shared", None),
        Mode::Permits(count) => ("permits", Some(count)),
        _ => ("exclusive", None),
    };
    json!({
        "lock": one.lock(),
        "state": state,
        "mode": mode,
        "permits": permits,
        "token": one.token().map(|token| token.to_string()),
        "value": one.value(),
        "host": one.host(),
        "pid": one.pid(),
        "age": one.age().map(millis),
        "heldFor": one.held_for().map(millis),
        "leaseLeft": one.lease_left().map(millis),
        "delayLeft": one.delay_left().map(millis),
        "foreign": one.is_foreign(),
    })
}

pub(crate) fn mark(mark: &Mark) -> Value {
    json!({
        "lock": mark.lock(),
        "issuer": mark.issuer().to_string(),
        "token": mark.token().map(|token| token.to_string()),
    })
}

pub(crate) fn table_guard(guard: &TableGuard) -> Value {
    json!({
        "table": guard.table(),
        "lock": guard.template(),
        "on": Vec::from_iter(guard.statements().names()),
        "audit": guard.is_audit(),
    })
}

pub(crate) fn settled(settled: &Settled) -> Value {
    let (reason, recorded) = match settled {
        Settled::Done(recorded) => ("done", Some(recorded)),
        Settled::Skipped(recorded) => ("skipped", Some(recorded)),
        Settled::Superseded(recorded) => ("superseded", Some(recorded)),
        Settled::Exhausted(recorded) => ("exhausted", Some(recorded)),
        _ => ("unknown", None),
    };
    json!({ "reason": reason, "period": recorded.map(period) })
}

pub(crate) fn job_record(record: &JobRecord) -> Value {
    json!({
        "state": record.state().as_str(),
        "running": record.is_running(),
        "period": period(record.period()),
        "number": record.number(),
        "host": record.host(),
        "pid": record.pid(),
        "started": record.started().map(moment),
        "updated": moment(record.updated()),
        "duration": record.duration().map(millis),
        "exitCode": record.exit_code(),
    })
}

pub(crate) fn job_summary(job: &JobSummary) -> Value {
    json!({
        "job": job.name(),
        "latest": job.latest().ok().map(job_record),
        "lastSuccess": job.last_success().map(job_record),
        "error": job.latest().err().map(|cause| error(&cause)),
    })
}

pub(crate) fn job_check(check: &JobCheck) -> Value {
    json!({ "ok": check.is_ok(), "health": check.health().as_str(), "message": check.to_string() })
}

fn period(period: &Period) -> Value {
    json!({
        "start": period.start().map(moment),
        "end": period.end().map(moment),
        "zone": period.zone(),
        "key": period.as_key(),
    })
}

fn moment(time: SystemTime) -> u64 {
    millis(time.duration_since(UNIX_EPOCH).unwrap_or_default())
}

fn millis(span: Duration) -> u64 {
    span.as_millis().try_into().unwrap_or(u64::MAX)
}
