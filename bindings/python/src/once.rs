//! The options of a job, and the start of an attempt.

use std::sync::Arc;
use std::time::Duration;

use fencepost::once::{OnCrash, Outcome, Period, Schedule, Settled};
use fencepost::{Correctness, Efficiency, Error, ErrorKind, Result};
use pyo3::prelude::*;

use crate::call::{Call, raise};
use crate::hold::Hold;
use crate::records::{self, PeriodRecord};
use crate::request::{AnyPurpose, Granted, Request, duration, granted};
use crate::store::{Connection, Store};

#[derive(FromPyObject)]
enum Every {
    Text(String),
    Seconds(f64),
}

#[derive(Clone)]
enum When {
    Schedule(Schedule),
    Key(Period),
}

#[pyclass(frozen, module = "fencepost._native")]
#[derive(Clone)]
pub(crate) struct Job {
    when: When,
    keep: Option<Duration>,
    on_crash: OnCrash,
    attempts: Option<u32>,
    force: bool,
}

#[derive(IntoPyObject)]
enum Begun {
    /// With the idempotency key, the attempt's number, and whether it follows a crash.
    Due(Hold, Granted, PeriodRecord, String, u32, bool),
    NotDue(&'static str, PeriodRecord),
}

#[pymethods]
impl Job {
    #[new]
    #[allow(clippy::too_many_arguments)]
    fn new(
        every: Option<Every>,
        cron: Option<String>,
        key: Option<String>,
        tz: Option<String>,
        keep: Option<f64>,
        skip_crashed: bool,
        attempts: Option<u32>,
        force: bool,
    ) -> PyResult<Self> {
        let zoned = |schedule: Result<Schedule>| match &tz {
            Some(zone) => schedule?.in_zone(zone).map(When::Schedule),
            None => schedule.map(When::Schedule),
        };
        let when = match (every, cron) {
            (Some(Every::Text(text)), _) => zoned(text.parse()),
            (Some(Every::Seconds(seconds)), _) => zoned(Schedule::every(duration(seconds)?)),
            (None, Some(expression)) => zoned(Schedule::cron(&expression)),
            (None, None) => Period::key(&key.unwrap_or_default()).map(When::Key),
        };
        Ok(Self {
            when: when.map_err(raise)?,
            keep: keep.map(duration).transpose()?,
            on_crash: match skip_crashed {
                true => OnCrash::Skip,
                false => OnCrash::Retry,
            },
            attempts,
            force,
        })
    }

    fn begin(&self, store: &Store, name: String, request: &Request) -> Call {
        let (job, connection) = (self.clone(), store.connection());
        match request.needs_token {
            true => Call::new(job.attempt::<Correctness>(connection, name, request.clone())),
            false => Call::new(job.attempt::<Efficiency>(connection, name, request.clone())),
        }
    }
}

impl Job {
    async fn attempt<P: AnyPurpose>(
        self,
        connection: Arc<Connection>,
        name: String,
        request: Request,
    ) -> Result<Begun> {
        let period = match self.when {
            When::Schedule(schedule) => schedule.current()?,
            When::Key(key) => key,
        };
        let lock = request.lock::<P>(connection.store().await?, &name);
        let mut once = lock.once(period).on_crash(self.on_crash);
        if let Some(limit) = request.wait {
            once = once.wait_at_most(limit);
        }
        if let Some(keep) = self.keep {
            once = once.keep(keep);
        }
        if let Some(attempts) = self.attempts {
            once = once.attempts(attempts);
        }
        if self.force {
            once = once.force();
        }
        let attempt = match once.begin().await? {
            Outcome::Due(attempt) => attempt,
            Outcome::Settled(settled) => return not_due(&settled),
        };
        let (granted, period) = (granted(attempt.guard()), records::period(attempt.period()));
        let (key, number) = (attempt.idempotency_key(), attempt.number());
        let follows_crash = attempt.follows_crash();
        let hold = Hold::new(attempt, connection);
        Ok(Begun::Due(
            hold,
            granted,
            period,
            key,
            number,
            follows_crash,
        ))
    }
}

fn not_due(settled: &Settled) -> Result<Begun> {
    let (reason, period) = match settled {
        Settled::Done(period) => ("done", period),
        Settled::Skipped(period) => ("skipped", period),
        Settled::Superseded(period) => ("superseded", period),
        Settled::Exhausted(period) => ("exhausted", period),
        other => {
            let cause = format!("the job is not due: {other:?}");
            return Err(Error::new(ErrorKind::Unfit, cause));
        }
    };
    Ok(Begun::NotDue(reason, records::period(period)))
}
