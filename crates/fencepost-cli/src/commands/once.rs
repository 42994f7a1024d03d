//! `fencepost once`

use fencepost::once::{Attempt, OnCrash, Once, Outcome, Period, Schedule, Settled};
use fencepost::{Guard, Sequencer, Store};

use crate::duration;
use crate::failure::{Failure, Result};
use crate::hold::{self, Purpose, Settings, waiting};
use crate::output::say;
use crate::signals::Signals;
use crate::store::StoreFlag;
use crate::supervise::{self, Standby};

const IDEMPOTENCY_KEY: &str = "FENCEPOST_IDEMPOTENCY_KEY";

/// As a shell reports death by a signal, its own or its last command's.
const KILLED: std::ops::RangeInclusive<u8> = 129..=192;

#[derive(clap::Args)]
#[command(
    after_help = hold::AFTER_HELP,
    group = clap::ArgGroup::new("period").required(true),
    // They are refused, with the reason.
    mut_arg("shared", |flag| flag.hide(true)),
    mut_arg("permits", |flag| flag.hide(true)),
    override_usage = "fencepost once JOB (--every PERIOD | --cron EXPR | --key KEY) [OPTIONS] -- COMMAND…"
)]
pub(crate) struct Args {
    /// The name of the job, and of its lock
    job: String,

    /// minute, hour, day, week (ISO), month, or a duration
    #[arg(long, value_name = "PERIOD", group = "period", value_parser = every)]
    every: Option<Schedule>,

    /// A period runs from one firing of this cron expression to the next
    #[arg(long, value_name = "EXPR", group = "period")]
    cron: Option<String>,

    /// A name of your own for the period; a job remembers its latest 256
    #[arg(long, group = "period")]
    key: Option<String>,

    /// The time zone of the period, such as Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE", conflicts_with = "key")]
    tz: Option<String>,

    /// What to do if an earlier attempt crashed in mid-job
    #[arg(
        long,
        value_name = "POLICY",
        default_value = "retry",
        ignore_case = true
    )]
    on_crash: Policy,

    #[command(flatten)]
    flags: hold::Flags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Policy {
    /// Run it again, which may repeat its effects
    Retry,
    /// Give the period up, which may lose them
    Skip,
}

fn every(text: &str) -> Result<Schedule, String> {
    if text
        .trim()
        .strip_suffix('M')
        .is_some_and(|count| count.trim().parse::<u64>().is_ok())
    {
        return Err("M could be minutes or months: write m, or month".to_owned());
    }
    let text = text.trim().to_ascii_lowercase();
    let length = match text.replace(' ', "").as_str() {
        "month" | "monthly" | "1month" | "1mo" => return Ok(Schedule::monthly()),
        "week" | "weekly" => "7d",
        "day" | "daily" => "1d",
        "hour" | "hourly" => "1h",
        "minute" | "minutely" => "1m",
        _ => &text,
    };
    let forms =
        "give minute, hour, day, week, month or a duration such as 15m; for others, use --cron";
    Schedule::every(duration::parse(length).map_err(|_| forms)?).map_err(|error| error.to_string())
}

impl Args {
    fn period(&self) -> Result<Period> {
        let schedule = match (&self.every, &self.cron, &self.key) {
            (Some(schedule), ..) => schedule.clone(),
            (_, Some(expression), _) => Schedule::cron(expression)?,
            (.., key) => return Ok(Period::key(key.as_deref().unwrap_or_default())?),
        };
        Ok(match &self.tz {
            Some(zone) => schedule.in_zone(zone)?.current()?,
            None => schedule.current()?,
        })
    }
}

pub(super) async fn execute(args: Args, flag: &StoreFlag) -> Result<u8> {
    // The clock is read first, as close as can be to the moment that cron fired.
    let period = args.period()?;
    let mut settings = args.flags.resolve(args.job, Purpose::Efficiency)?;
    let mut warden = Standby::fork(&settings.command)?;
    let mut signals = Signals::catch()?;
    let store = signals.interrupt(flag.require()?.open()).await?;
    settings.variables.push(flag.variable(&store));
    let lock = settings.describe(&store);
    let start = Start {
        store: &store,
        settings: &settings,
        signals: &mut signals,
        warden: &mut warden,
        policy: args.on_crash,
    };
    let outcome = match settings.purpose {
        Purpose::Correctness => {
            start
                .run(lock.once(period), |guard| Some(guard.sequencer()))
                .await
        }
        Purpose::Efficiency => {
            start
                .run(lock.for_efficiency().once(period), |_| None)
                .await
        }
    };
    store.flush().await;
    outcome
}

struct Start<'a> {
    store: &'a Store,
    settings: &'a Settings,
    signals: &'a mut Signals,
    warden: &'a mut Standby,
    policy: Policy,
}

impl Start<'_> {
    async fn run<P: fencepost::Purpose>(
        self,
        job: Once<P>,
        sequencer: fn(&Guard<P>) -> Option<&Sequencer>,
    ) -> Result<u8> {
        let Self {
            store,
            settings,
            signals,
            warden,
            policy,
        } = self;
        let name = &settings.lock;
        let beginning = begin(job, policy, store, settings);
        let attempt = match signals.interrupt(beginning).await? {
            Outcome::Due(attempt) => attempt,
            Outcome::Settled(settled) => {
                say(format_args!("job {name:?} {}", describe(&settled)));
                return Ok(0);
            }
        };
        if attempt.follows_crash() {
            say(format_args!(
                "the last attempt at job {name:?} did not finish: running it again, which may repeat its effects"
            ));
        }

        let guard = attempt.guard();
        let prepared = hold::prepare(store, settings, guard, sequencer(guard));
        // Not any earlier: to drop `begin` could leave a record that looks like a crash.
        let mut command = match signals.interrupt(warden.outlasting(prepared)).await {
            Ok(command) => command,
            Err(failure) => {
                // Nothing ran, so this is no crash. An earlier one stays on record.
                if !attempt.follows_crash() {
                    drop(attempt.fail().await);
                }
                return Err(failure);
            }
        };
        command
            .variables
            .push((IDEMPOTENCY_KEY, Some(attempt.idempotency_key().into())));
        match supervise::run(warden, command, guard, signals).await {
            Ok(code) => finish(attempt, code).await,
            Err(failure) => Err(hold::abandon(attempt, settings, failure)),
        }
    }
}

async fn begin<P: fencepost::Purpose>(
    job: Once<P>,
    policy: Policy,
    store: &Store,
    settings: &Settings,
) -> Result<Outcome<Attempt<P>>> {
    hold::check(store, settings).await?;
    let mut job = job.on_crash(match policy {
        Policy::Retry => OnCrash::Retry,
        Policy::Skip => OnCrash::Skip,
    });
    if let Some(limit) = settings.wait {
        job = job.wait_at_most(limit);
    }
    match waiting::announcing(job.begin(), store, settings).await {
        Ok(outcome) => Ok(outcome),
        Err(error) => Err(waiting::explain(error, store, settings).await),
    }
}

async fn finish<P: fencepost::Purpose>(attempt: Attempt<P>, code: u8) -> Result<u8> {
    let recorded = match code {
        0 => attempt.succeed().await,
        // It had no chance to say how far it came, which is what a crash is.
        _ if KILLED.contains(&code) => return Ok(code),
        _ => attempt.fail().await,
    };
    recorded.map(|()| code).map_err(|error| {
        Failure::from(error).hint(format_args!(
            "the command ended with code {code}, but the next start may take it for a crash"
        ))
    })
}

fn describe(settled: &Settled) -> String {
    match settled {
        Settled::Done(period) => format!("is already done for {period}"),
        Settled::Skipped(period) => {
            format!(
                "is skipped for {period}: an attempt crashed, and its work may not have been done"
            )
        }
        Settled::Superseded(period) => {
            format!("was not run: it has moved on to {period}; is this host's clock slow?")
        }
        _ => "is not due".to_owned(),
    }
}
