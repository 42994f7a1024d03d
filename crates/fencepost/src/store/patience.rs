//! How long a store gets to answer, and how often it is asked.

use std::fmt::Display;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use crate::{Error, ErrorKind, Result};

/// For all attempts together. It leaves a command the time to exit within 10 s.
pub(super) const PATIENCE: Duration = Duration::from_secs(8);

/// For one attempt, after which its reply counts as lost.
pub(crate) const ATTEMPT: Duration = Duration::from_secs(4);

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Repeats `attempt` while the store is unreachable, until patience runs out.
pub(crate) async fn patiently<T, F>(
    store: &(impl Display + Sync + ?Sized),
    mut attempt: impl FnMut() -> F,
) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let give_up = Instant::now() + PATIENCE;
    let mut pause = FIRST_PAUSE;
    let mut cause = None;
    for attempts in 1.. {
        match timeout_at(Instant::now() + attempt_limit(give_up), attempt()).await {
            Ok(Err(error)) if error.kind() == ErrorKind::Unreachable => cause = Some(error),
            Ok(answer) => return answer,
            Err(_) => {}
        }
        // If this process was paused, the time went by without the store being asked twice.
        if attempts > 1 && Instant::now() + pause >= give_up {
            break;
        }
        crate::telemetry::retrying(store, attempts, cause.as_ref());
        sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
    Err(cause.unwrap_or_else(|| no_answer(store, PATIENCE)))
}

fn attempt_limit(give_up: Instant) -> Duration {
    let left = give_up.saturating_duration_since(Instant::now());
    left.clamp(LONGEST_PAUSE, ATTEMPT)
}

pub(crate) fn no_answer(store: impl Display, waited: Duration) -> Error {
    let cause = format!("{store} did not answer within {waited:.1?}");
    Error::new(ErrorKind::Unreachable, cause)
}
