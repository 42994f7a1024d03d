//! `fencepost once`

mod not_due;

use std::ffi::OsString;
use std::time::{Duration, Instant};

use fencepost::once::{Attempt, OnCrash, Once, Outcome, Period, Schedule, Settled};
use fencepost::{ErrorKind, Guard, Lock, Sequencer, Store};

use self::not_due::say_not_due;
use super::job::{NOT_DONE, time};
use crate::duration;
use crate::failure::{Failure, Result};
use crate::hold::{self, Purpose, Settings, waiting};
use crate::output::say;
use crate::signals::Signals;
use crate::store::StoreFlag;
use crate::supervise::{self, Ended, Supervisor};

/// The exit codes of a command that could not be executed, or was not found.
const NOT_STARTED: std::ops::RangeInclusive<u8> = 126..=127;
/// The exit codes of a command that a signal killed, as a shell reports them.
const KILLED: std::ops::RangeInclusive<u8> = 129..=192;

#[derive(clap::Args)]
#[command(
    after_help = hold::AFTER_HELP,
    group = clap::ArgGroup::new("period").required(true),
    // The library refuses these two for a job, and says why.
    mut_arg("shared", |flag| flag.hide(true)),
    mut_arg("permits", |flag| flag.hide(true)),
    override_usage = "fencepost once JOB (--every PERIOD | --cron EXPR | --key KEY) [OPTIONS] -- COMMAND…"
)]
pub(crate) struct Args {
    /// The name of the job, and of its lock
    job: String,

    /// minute, hour, day, week (ISO), month, or a duration
    #[arg(long, value_name = "PERIOD", group = "period")]
    every: Option<Schedule>,

    /// A period runs from one firing of this cron expression to the next
    #[arg(long, value_name = "EXPR", group = "period")]
    cron: Option<String>,

    /// A name of your own for the period
    #[arg(long, group = "period")]
    key: Option<String>,

    /// Forget the key after this long [default: when the job is cleared]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, allow_hyphen_values = true, conflicts_with_all = ["every", "cron"])]
    keep: Option<Duration>,

    /// The time zone of the period, such as Europe/Berlin [default: the job's, else this host's]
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

    /// Run nothing and exit 1 once N attempts at the period have failed or crashed, on any hosts
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), allow_negative_numbers = true)]
    attempts: Option<u32>,

    /// Run the period even if it is done, skipped or out of attempts
    #[arg(long)]
    force: bool,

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
    // Read the clock first, so that a slow store cannot push this start into the next period.
    let (period, since) = (args.period()?, Instant::now());
    let mut settings = args.flags.resolve(args.job, Purpose::Efficiency)?;
    let mut supervisor = Supervisor::fork(&settings.command)?;
    let mut signals = Signals::catch()?;
    let store = signals
        .interrupt(flag.require()?.open_for(&mut settings))
        .await?;
    supervisor.track(&store);
    settings.variables.push(flag.variable(&store));
    let lock = settings.describe(&store);
    let start = Start {
        store: &store,
        settings: &settings,
        signals: &mut signals,
        supervisor: &mut supervisor,
        period,
        policy: args.on_crash,
        keep: args.keep,
        attempts: args.attempts,
        force: args.force,
        since,
    };
    let outcome = match settings.purpose {
        Purpose::Correctness => start.run(lock, |guard| Some(guard.sequencer())).await,
        Purpose::Efficiency => start.run(lock.for_efficiency(), |_| None).await,
    };
    let flushed = signals.winding_up(store.flush()).await;
    outcome.and_then(|code| flushed.map(|()| code))
}

/// One start of the job, before its lock has a purpose.
struct Start<'a> {
    store: &'a Store,
    settings: &'a Settings,
    signals: &'a mut Signals,
    supervisor: &'a mut Supervisor,
    period: Period,
    policy: Policy,
    keep: Option<Duration>,
    attempts: Option<u32>,
    force: bool,
    since: Instant,
}

impl Start<'_> {
    fn job<P: fencepost::Purpose>(&self, lock: Lock<P>) -> Once<P> {
        let mut job = lock.once(self.period.clone()).on_crash(match self.policy {
            Policy::Retry => OnCrash::Retry,
            Policy::Skip => OnCrash::Skip,
        });
        if let Some(limit) = self.settings.wait {
            job = job.wait_at_most(limit);
        }
        if let Some(duration) = self.keep {
            job = job.keep(duration);
        }
        if let Some(most) = self.attempts {
            job = job.attempts(most);
        }
        if self.force {
            job = job.force();
        }
        job.waiting_since(self.since)
    }

    async fn run<P: fencepost::Purpose>(
        self,
        lock: Lock<P>,
        sequencer: fn(&Guard<P>) -> Option<&Sequencer>,
    ) -> Result<u8> {
        let job = self.job(lock);
        let Self {
            store,
            settings,
            signals,
            supervisor,
            period,
            ..
        } = self;
        let name = &settings.lock;
        let beginning = supervisor.while_alive(begin(job, store, settings));
        let attempt = match signals.interrupt(beginning).await? {
            Outcome::Due(attempt) => attempt,
            Outcome::Settled(settled) => {
                if !(settings.quiet && matches!(settled, Settled::Done(_))) {
                    say_not_due(name, &settled, &period);
                }
                return Ok(match settled {
                    Settled::Exhausted(_) => NOT_DONE,
                    _ => 0,
                });
            }
        };
        if attempt.follows_crash() {
            say(format_args!(
                "the last attempt at job {name:?} did not finish: running it again, which may repeat its effects"
            ));
        }

        let guard = attempt.guard();
        let prepared = hold::prepare(store, settings, guard, sequencer(guard));
        let mut command = match signals.interrupt(supervisor.while_alive(prepared)).await {
            Ok(command) => command,
            Err(failure) => return Err(cancel(attempt, failure, signals).await),
        };
        command.variables.extend(variables(&attempt));
        match supervise::run(supervisor, command, guard, signals).await {
            Ok(Ended::Exited(code)) if KILLED.contains(&code) => {
                crash(attempt, code, signals).await;
                Ok(code)
            }
            Ok(Ended::Exited(code)) => finish(attempt, code, signals).await,
            Ok(Ended::OverLimit) => {
                let attempt = attempt.with_exit_code(hold::OVER_LIMIT.into());
                drop(signals.winding_up(attempt.abandon()).await);
                Err(hold::over_limit(settings))
            }
            Err(failure) if failure.is(ErrorKind::Io) => {
                Err(cancel(attempt, failure, signals).await)
            }
            Err(failure) => Err(hold::abandon(attempt, settings, failure)),
        }
    }
}

async fn begin<P: fencepost::Purpose>(
    job: Once<P>,
    store: &Store,
    settings: &Settings,
) -> Result<Outcome<Attempt<P>>> {
    hold::check(store, settings).await?;
    waiting::explained(job.begin(), store, settings).await
}

/// `None` unsets what an enclosing job has set.
fn variables<P: fencepost::Purpose>(attempt: &Attempt<P>) -> [(&'static str, Option<OsString>); 5] {
    let period = attempt.period();
    [
        ("FENCEPOST_IDEMPOTENCY_KEY", Some(attempt.idempotency_key())),
        ("FENCEPOST_ATTEMPT", Some(attempt.number().to_string())),
        ("FENCEPOST_PERIOD_START", period.start().and_then(time)),
        ("FENCEPOST_PERIOD_END", period.end().and_then(time)),
        ("FENCEPOST_KEY", period.as_key().map(String::from)),
    ]
    .map(|(name, value)| (name, value.map(OsString::from)))
}

/// No one knows how far the command got. That is a crash even if this is not recorded.
async fn crash<P: fencepost::Purpose>(attempt: Attempt<P>, code: u8, signals: &mut Signals) {
    let recording = attempt.with_exit_code(code.into()).crash();
    drop(signals.winding_up(recording).await);
}

/// Records that `failure` kept the command from starting.
async fn cancel<P: fencepost::Purpose>(
    attempt: Attempt<P>,
    failure: Failure,
    signals: &mut Signals,
) -> Failure {
    match signals.winding_up(attempt.cancel()).await {
        Ok(Ok(())) => failure,
        _ => failure.hint("the command did not run, but the next start may see a crash"),
    }
}

/// Records how the command ended, and returns its exit code.
async fn finish<P: fencepost::Purpose>(
    attempt: Attempt<P>,
    code: u8,
    signals: &mut Signals,
) -> Result<u8> {
    let attempt = attempt.with_exit_code(code.into());
    let recording = async {
        match code {
            0 => attempt.succeed().await,
            _ if NOT_STARTED.contains(&code) => attempt.cancel().await,
            _ => attempt.fail().await,
        }
    };
    let failure = match signals.winding_up(recording).await {
        Ok(Ok(())) => return Ok(code),
        Ok(Err(error)) => Failure::from(error),
        Err(interrupted) => interrupted,
    };
    Err(failure.hint(format_args!(
        "the command ended with code {code}, but the next start may take it for a crash"
    )))
}
