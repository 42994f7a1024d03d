//! Starts an attempt at a job.

use std::time::Duration;

use fencepost::once::{OnCrash, Outcome, Period, Schedule};
use fencepost::{Lock, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::bridge::Call;
use crate::locks::AnyPurpose;
use crate::{held, view};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Job {
    when: When,
    tz: Option<String>,
    keep: Option<u64>,
    attempts: Option<u32>,
    skip_on_crash: bool,
    force: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum When {
    Every(String),
    EveryMillis(u64),
    Cron(String),
    Key(String),
}

impl Job {
    pub(crate) async fn begin<P: AnyPurpose>(
        &self,
        call: &Call,
        lock: Lock<P>,
        wait: Option<Duration>,
    ) -> Result<Value> {
        let mut job = lock.once(self.period()?);
        if let Some(limit) = wait {
            job = job.wait_at_most(limit);
        }
        if let Some(keep) = self.keep {
            job = job.keep(Duration::from_millis(keep));
        }
        if let Some(count) = self.attempts {
            job = job.attempts(count);
        }
        if self.skip_on_crash {
            job = job.on_crash(OnCrash::Skip);
        }
        if self.force {
            job = job.force();
        }
        match job.begin().await? {
            Outcome::Settled(settled) => Ok(json!({ "settled": view::settled(&settled) })),
            Outcome::Due(attempt) => {
                let reply = json!({ "due": view::attempt(&attempt) });
                held::keep(call, attempt);
                Ok(reply)
            }
        }
    }

    fn period(&self) -> Result<Period> {
        let schedule: Schedule = match &self.when {
            When::Key(key) => return Period::key(key),
            When::Every(text) => text.parse()?,
            When::EveryMillis(length) => Schedule::every(Duration::from_millis(*length))?,
            When::Cron(expression) => Schedule::cron(expression)?,
        };
        match &self.tz {
            Some(zone) => schedule.in_zone(zone)?.current(),
            None => schedule.current(),
        }
    }
}
