//! Every `tracing` event and every metric. Their names, fields and labels are part of the API:
//! see docs/reference/telemetry.md.
//!
//! A field's value is worked out only if a subscriber wants the event.

use std::fmt::Display;
use std::time::Duration;

use tracing::{debug, info, warn};

use crate::error::printable;
use crate::name::Name;
use crate::runtime::since_boot;
use crate::{Error, ErrorKind, Mode, Sequencer, Token};

const TARGET: &str = "fencepost";

/// Names and label values are static text, so no input can add a time series.
macro_rules! metric {
    ($kind:ident!($($key:tt)*).$action:ident($value:expr)) => {{
        #[cfg(feature = "metrics")]
        metrics::$kind!($($key)*).$action($value);
    }};
}

/// Gives the recorder the help texts, and shows at zero what someone may want an alert on.
pub fn describe() {
    #[cfg(feature = "metrics")]
    {
        use metrics::{Unit, describe_counter, describe_gauge, describe_histogram};

        describe_histogram!(
            "fencepost_lock_wait_seconds",
            Unit::Seconds,
            "Time to acquire a lock, or to give up"
        );
        describe_histogram!(
            "fencepost_lock_hold_seconds",
            Unit::Seconds,
            "Time from a grant to its release or loss"
        );
        describe_gauge!("fencepost_locks_held", "Grants that this process holds");
        describe_counter!("fencepost_lock_losses_total", "Grants that were lost");
        describe_counter!(
            "fencepost_renewal_failures_total",
            "Renewals of a lease that failed or were not answered"
        );
        describe_counter!(
            "fencepost_store_retries_total",
            "Requests that were sent to a store again"
        );
        describe_counter!(
            "fencepost_fence_refusals_total",
            "Entries and writes that a fence turned down"
        );
        describe_counter!(
            "fencepost_http_admitted_total",
            "Requests that an HTTP fence let through to its service"
        );
        metrics::counter!("fencepost_lock_losses_total").increment(0);
    }
}

/// One call to acquire a lock. Dropped unfinished, it counts as cancelled.
pub struct Wait {
    since: Duration,
    outcome: Outcome,
}

enum Outcome {
    Granted,
    Busy,
    Failed,
    Cancelled,
}

impl Wait {
    pub fn begin() -> Self {
        Self {
            since: since_boot(),
            outcome: Outcome::Cancelled,
        }
    }

    pub fn granted(mut self, lock: &Name, mode: Mode, token: Option<Token>) -> Hold {
        self.outcome = Outcome::Granted;
        let since = since_boot();
        info!(
            name: "granted", target: TARGET,
            lock = shown(lock), token = token.map(Token::get), %mode,
            waited_ms = millis(since.saturating_sub(self.since)),
            "lock granted"
        );
        metric!(gauge!("fencepost_locks_held").increment(1));
        Hold { since, token }
    }

    pub fn failed(&mut self, error: &Error) {
        self.outcome = match error.kind() {
            ErrorKind::Busy => Outcome::Busy,
            _ => Outcome::Failed,
        };
    }
}

#[cfg(feature = "metrics")]
impl Drop for Wait {
    fn drop(&mut self) {
        use metrics::histogram;

        // With literals, the keys are built at compile time.
        let histogram = match self.outcome {
            Outcome::Granted => histogram!("fencepost_lock_wait_seconds", "outcome" => "granted"),
            Outcome::Busy => histogram!("fencepost_lock_wait_seconds", "outcome" => "busy"),
            Outcome::Failed => histogram!("fencepost_lock_wait_seconds", "outcome" => "failed"),
            Outcome::Cancelled => {
                histogram!("fencepost_lock_wait_seconds", "outcome" => "cancelled")
            }
        };
        histogram.record(elapsed(self.since));
    }
}

/// A grant whose end has not been reported. Reporting consumes it, so that happens once.
pub struct Hold {
    since: Duration,
    token: Option<Token>,
}

const _: () = assert!(size_of::<Option<Hold>>() <= 24, "each held lock has one");

impl Hold {
    pub fn released(self, lock: &Name) {
        info!(
            name: "released", target: TARGET,
            lock = shown(lock), token = self.token.map(Token::get),
            held_ms = millis(elapsed(self.since)),
            "lock released"
        );
        metric!(gauge!("fencepost_locks_held").decrement(1));
        metric!(
            histogram!("fencepost_lock_hold_seconds", "outcome" => "released")
                .record(elapsed(self.since))
        );
    }

    pub fn detached(self, lock: &Name) {
        info!(
            name: "detached", target: TARGET,
            lock = shown(lock), token = self.token.map(Token::get),
            "lock detached"
        );
        metric!(gauge!("fencepost_locks_held").decrement(1));
    }

    pub fn lost(self, lock: &Name, cause: &Error) {
        warn!(
            name: "lost", target: TARGET,
            lock = shown(lock), token = self.token.map(Token::get),
            held_ms = millis(elapsed(self.since)), cause = cause.one_line(),
            "lock lost"
        );
        metric!(gauge!("fencepost_locks_held").decrement(1));
        metric!(
            histogram!("fencepost_lock_hold_seconds", "outcome" => "lost")
                .record(elapsed(self.since))
        );
        metric!(counter!("fencepost_lock_losses_total").increment(1));
    }
}

pub fn waiting(lock: &Name, mode: Mode) {
    debug!(name: "waiting", target: TARGET, lock = shown(lock), %mode, "waiting for lock");
}

/// `cause` is `None` if no attempt has had an answer.
pub fn retrying(store: impl Display, attempts: u32, cause: Option<&Error>) {
    debug!(
        name: "retrying", target: TARGET,
        store = printable(store), attempts, cause = cause.map(Error::one_line),
        "asking the store again"
    );
    metric!(counter!("fencepost_store_retries_total").increment(1));
}

pub fn renewal_failed(cause: &Error) {
    debug!(name: "renewal_failed", target: TARGET, cause = cause.one_line(), "renewal failed");
    metric!(counter!("fencepost_renewal_failures_total").increment(1));
}

/// Reports `error` if it is a refusal.
pub fn fence_failed(fence: &'static str, sequencer: &Sequencer, error: &Error) {
    match error.kind() {
        ErrorKind::Stale => refused(fence, "stale", Some(sequencer), error),
        ErrorKind::Refused => refused(fence, "refused", Some(sequencer), error),
        _ => {}
    }
}

pub fn refused(
    fence: &'static str,
    reason: &'static str,
    sequencer: Option<&Sequencer>,
    cause: &Error,
) {
    warn!(
        name: "refused", target: TARGET,
        fence, reason,
        lock = sequencer.map(|shown_to_fence| shown(&shown_to_fence.name)),
        token = sequencer.map(|shown_to_fence| shown_to_fence.token.get()),
        cause = cause.one_line(),
        "fence refused"
    );
    metric!(
        counter!("fencepost_fence_refusals_total", "fence" => fence, "reason" => reason)
            .increment(1)
    );
}

/// Shows an HTTP fence's counters at zero, so that the first of each is seen as an increase.
#[cfg_attr(not(feature = "metrics"), allow(unused_variables))]
pub fn http_fence_opened(reasons: &[&'static str]) {
    describe();
    metric!(counter!("fencepost_http_admitted_total").increment(0));
    for &reason in reasons {
        metric!(
            counter!("fencepost_fence_refusals_total", "fence" => "http", "reason" => reason)
                .increment(0)
        );
    }
}

pub fn http_admitted() {
    metric!(counter!("fencepost_http_admitted_total").increment(1));
}

fn shown(lock: &Name) -> String {
    printable(lock.as_str())
}

fn elapsed(since: Duration) -> Duration {
    since_boot().saturating_sub(since)
}

fn millis(span: Duration) -> u64 {
    span.as_millis().try_into().unwrap_or(u64::MAX)
}
