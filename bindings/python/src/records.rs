//! The library's listings, as the dataclasses of `fencepost._records`.

use std::time::{Duration, SystemTime};

use fencepost::fence::Mark;
use fencepost::once::{JobCheck, JobRecord, JobSummary, Period};
use fencepost::{Contender, ContenderState, Detached, Mode, Token};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

/// A class's name, and its fields in order.
pub(crate) struct Record<T>(&'static str, T);

impl<'py, T: IntoPyObject<'py>> IntoPyObject<'py> for Record<T> {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let fields = pyo3::IntoPyObjectExt::into_bound_py_any(self.1, py)?;
        let class = py.import("fencepost._records")?.getattr(self.0)?;
        class.call1(fields.cast_into::<PyTuple>()?)
    }
}

/// Anything that can be sent to Python.
pub(crate) trait Sendable: for<'py> IntoPyObject<'py> + Send + 'static {}

impl<T: for<'py> IntoPyObject<'py> + Send + 'static> Sendable for T {}

fn seconds(duration: Option<Duration>) -> Option<f64> {
    duration.map(|duration| duration.as_secs_f64())
}

fn text(text: Option<&str>) -> Option<String> {
    text.map(str::to_owned)
}

pub(crate) fn contender(one: Contender) -> impl Sendable {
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
    let fields = (
        one.lock().to_owned(),
        state,
        mode,
        permits,
        one.token().map(Token::get),
        text(one.host()),
        one.pid(),
        text(one.value()),
        seconds(one.age()),
        seconds(one.held_for()),
        seconds(one.lease_left()),
        seconds(one.delay_left()),
    );
    Record("Contender", fields)
}

pub(crate) fn detached(grant: &Detached) -> Record<impl Sendable + use<>> {
    let fields = (
        grant.lock().to_owned(),
        grant.to_string(),
        grant.ttl().as_secs_f64(),
        grant.sequencer().map(|sequencer| sequencer.token().get()),
        grant.sequencer().map(ToString::to_string),
    );
    Record("Detached", fields)
}

pub(crate) fn mark(mark: Mark) -> impl Sendable {
    let (lock, issuer) = (mark.lock().to_owned(), mark.issuer().to_string());
    Record("Mark", (lock, issuer, mark.token().map(Token::get)))
}

type Moment = Option<SystemTime>;
pub(crate) type PeriodRecord = Record<(String, Moment, Moment, Option<String>, Option<String>)>;

pub(crate) fn period(period: &Period) -> PeriodRecord {
    let (zone, key) = (text(period.zone()), text(period.as_key()));
    let fields = (period.to_string(), period.start(), period.end(), zone, key);
    Record("Period", fields)
}

pub(crate) fn job(record: JobRecord) -> impl Sendable {
    let fields = (
        period(record.period()),
        record.state().as_str(),
        record.is_running(),
        record.number(),
        record.host().to_owned(),
        record.pid(),
        record.started(),
        record.updated(),
        seconds(record.duration()),
        record.exit_code(),
    );
    Record("JobRecord", fields)
}

pub(crate) fn job_summary(summary: JobSummary) -> impl Sendable {
    let fields = (
        summary.name().to_owned(),
        summary.latest().ok().cloned().map(job),
        summary.last_success().cloned().map(job),
        summary.latest().err().map(|error| error.to_string()),
    );
    Record("JobSummary", fields)
}

pub(crate) fn job_check(check: JobCheck) -> impl Sendable {
    let fields = (check.is_ok(), check.health().as_str(), check.to_string());
    Record("JobCheck", fields)
}
