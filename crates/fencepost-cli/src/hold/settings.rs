//! The flags of a command that holds a lock, and what they resolve to.

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::time::Duration;

use fencepost::fence::{self, Fence};
use fencepost::{Lock, Store};

use crate::duration::{self, show};
use crate::failure::{Failure, Result};

const LONGEST_DEFAULT_KILL_AFTER: Duration = Duration::from_secs(10);
const HOLD_LIMITS: RangeInclusive<Duration> =
    Duration::from_millis(1)..=Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Purpose {
    /// If the lock fails, data is damaged: the grant has a token, for a fence to check
    Correctness,
    /// If the lock fails, work is repeated: the grant has no token, and any store will do
    Efficiency,
}

// The flags of every command that acquires a lock.
#[derive(clap::Args)]
pub(crate) struct LockFlags {
    /// The lease: how long the lock stays held after this process dies or falls silent
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration::parse, allow_hyphen_values = true)]
    ttl: Duration,

    /// Exit 75 if the lock is busy, instead of waiting
    #[arg(short, long, aliases = ["nb", "nonblocking"], conflicts_with = "wait")]
    nonblock: bool,

    /// Exit 75 if the lock is still busy after this long
    #[arg(short, long, alias = "timeout", value_name = "DURATION", value_parser = duration::parse, allow_hyphen_values = true)]
    wait: Option<Duration>,

    /// The exit code for a busy lock, in place of 75
    #[arg(short = 'E', long, value_name = "N")]
    conflict_exit_code: Option<u8>,

    /// Hold the lock beside other shared holders
    #[arg(short, long, group = "mode")]
    shared: bool,

    /// Hold the lock alone (the default)
    #[arg(short = 'x', short_alias = 'e', long, group = "mode")]
    exclusive: bool,

    /// Hold one of N permits; all contenders must give the same N
    #[arg(long, value_name = "N", group = "mode")]
    permits: Option<u32>,

    /// What the lock is for [default: correctness; for once without --fence, efficiency]
    #[arg(long = "for", value_name = "PURPOSE", ignore_case = true)]
    purpose: Option<Purpose>,

    /// Enter this fence once the lock is held: a path, or the URL of a database, object or gate; may be repeated
    #[arg(long, value_name = "TARGET")]
    fence: Vec<OsString>,

    /// Keep everyone out for this long, at most 60s, if the grant ends without a release
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, allow_hyphen_values = true)]
    lock_delay: Option<Duration>,

    /// What this holder tells others, such as its address; `list` and `leader` show it
    #[arg(long, value_name = "TEXT")]
    value: Option<String>,

    /// Do not say whom a long wait is for, or that a job is already done
    #[arg(short, long)]
    quiet: bool,
}

// The flags of a command that holds a lock while COMMAND runs.
#[derive(clap::Args)]
pub(crate) struct Flags {
    #[command(flatten)]
    lock: LockFlags,

    /// Stop COMMAND once the lock has been held for this long, release, and exit 124
    #[arg(long, value_name = "DURATION", value_parser = parse_max_hold, allow_hyphen_values = true)]
    max_hold: Option<Duration>,

    /// The time from TERM to KILL, at most half the lease [default: a fifth, at most 10s]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, allow_hyphen_values = true)]
    kill_after: Option<Duration>,

    /// Run this line with $SHELL -c, in place of COMMAND
    #[arg(
        short = 'c',
        long = "command",
        value_name = "SHELL LINE",
        conflicts_with = "command"
    )]
    shell_line: Option<OsString>,

    /// The program to run, and its arguments
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// Flags that have been checked against each other, with defaults filled in.
pub(crate) struct Settings {
    pub(crate) lock: String,
    /// The locks of `--and`.
    pub(crate) others: Vec<String>,
    pub(crate) purpose: Purpose,
    pub(crate) ttl: Duration,
    /// `None` waits for ever.
    pub(crate) wait: Option<Duration>,
    pub(crate) busy_code: Option<u8>,
    pub(crate) quiet: bool,
    pub(crate) fences: Vec<Box<dyn Fence>>,
    pub(crate) command: Vec<OsString>,
    /// Changes to COMMAND's environment, beside those that describe the grant. `None` unsets.
    pub(crate) variables: Vec<(&'static str, Option<OsString>)>,
    pub(super) lock_delay: Duration,
    pub(super) max_hold: Option<Duration>,
    value: String,
    shared: bool,
    permits: Option<u32>,
    kill_after: Option<Duration>,
}

impl LockFlags {
    /// The purpose is `usual_purpose` unless the flags name one, or a fence.
    pub(crate) fn resolve(self, lock: String, usual_purpose: Purpose) -> Result<Settings> {
        self.check()?;
        let fences = self.fence.iter().map(fence::open);
        let implied = match self.fence.is_empty() {
            true => usual_purpose,
            false => Purpose::Correctness,
        };
        Ok(Settings {
            lock,
            others: Vec::new(),
            purpose: self.purpose.unwrap_or(implied),
            ttl: self.ttl,
            wait: self.nonblock.then_some(Duration::ZERO).or(self.wait),
            busy_code: self.conflict_exit_code,
            fences: fences.collect::<Result<_, _>>()?,
            quiet: self.quiet,
            command: Vec::new(),
            variables: Vec::new(),
            shared: self.shared,
            permits: self.permits,
            lock_delay: self.lock_delay.unwrap_or_default(),
            max_hold: None,
            value: self.value.unwrap_or_default().trim().to_owned(),
            kill_after: None,
        })
    }

    fn check(&self) -> Result<()> {
        let (cause, hint) = match self.purpose {
            _ if self.fence.is_empty() => return Ok(()),
            Some(Purpose::Efficiency) => (
                "--fence needs a token, and a lock for efficiency has none",
                "leave out --for efficiency, or --fence",
            ),
            _ if self.shared || self.permits.is_some() => (
                "only exclusive grants enter a fence",
                "leave out --shared and --permits, or --fence",
            ),
            _ => return Ok(()),
        };
        Err(Failure::usage(cause).hint(hint))
    }
}

impl Flags {
    /// As [`LockFlags::resolve`].
    pub(crate) fn resolve(self, lock: String, usual_purpose: Purpose) -> Result<Settings> {
        self.check()?;
        Ok(Settings {
            command: self.shell_line.map_or(self.command, through_shell),
            max_hold: self.max_hold,
            kill_after: self.kill_after,
            ..self.lock.resolve(lock, usual_purpose)?
        })
    }

    fn check(&self) -> Result<()> {
        if self.command.is_empty() && self.shell_line.is_none() {
            return Err(Failure::usage("there is no command to run")
                .hint("put it after `--`, or give a shell line with -c"));
        }
        let Some(given) = self.kill_after.filter(|&given| given > self.lock.ttl / 2) else {
            return Ok(());
        };
        let (lease, needed, given) = (show(self.lock.ttl), show(given * 2), show(given));
        let cause = format!("--kill-after {given} does not fit inside a lease of {lease}");
        Err(Failure::usage(cause).hint(format_args!(
            "it can be half the lease: shorten it, or give --ttl {needed}"
        )))
    }
}

fn parse_max_hold(text: &str) -> Result<Duration, &'static str> {
    Some(duration::parse(text)?)
        .filter(|limit| HOLD_LIMITS.contains(limit))
        .ok_or("it can be from 1ms to 365d; for no limit, leave it out")
}

/// The user's own shell, as flock has it.
fn through_shell(line: OsString) -> Vec<OsString> {
    let shell = std::env::var_os("SHELL").filter(|shell| !shell.is_empty());
    vec![shell.unwrap_or_else(|| "/bin/sh".into()), "-c".into(), line]
}

impl Settings {
    /// LOCK, and then the others.
    pub(crate) fn locks(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.lock)
            .chain(&self.others)
            .map(String::as_str)
    }

    /// The lock as the flags describe it, but for its purpose.
    pub(crate) fn describe(&self, store: &Store) -> Lock {
        self.describe_named(store, &self.lock)
    }

    /// `--max-hold` is left to the supervisor, which stops COMMAND before the grant ends.
    pub(crate) fn describe_named(&self, store: &Store, name: &str) -> Lock {
        let lock = store
            .lock(name)
            .value(&self.value)
            .ttl(self.ttl)
            .lock_delay(self.lock_delay);
        match self.permits {
            Some(count) => lock.permits(count),
            None if self.shared => lock.shared(),
            None => lock,
        }
    }

    /// The time from TERM to KILL, given the lease that the store really gave.
    pub(crate) fn kill_after(&self, lease: Duration) -> Duration {
        let default = (lease / 5).min(LONGEST_DEFAULT_KILL_AFTER);
        self.kill_after.unwrap_or(default).min(lease / 2)
    }
}
