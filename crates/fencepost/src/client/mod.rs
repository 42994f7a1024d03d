//! Clients of servers that can be both a store and a fence. They know neither.

#[cfg(feature = "_https")]
pub(crate) mod https;
#[cfg(feature = "_mysql")]
pub(crate) mod mysql;
#[cfg(feature = "_s3")]
pub(crate) mod s3;

use std::error::Error as StdError;
use std::fmt::Display;
use std::iter::successors;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::sync::locked;
use crate::{Error, ErrorKind, tls};

/// A request that is dropped sooner than this was no longer wanted, and says nothing of the server.
const SLOW: Duration = Duration::from_millis(250);

/// Empties a pool if a request is dropped for being too slow. After a partition or a failover the
/// other connections are as dead, and each would cost an attempt. If the server has answered on
/// one of them meanwhile, it is only busy, and new connections would add to its load.
struct InFlight<'a, P: Default> {
    pool: &'a Mutex<P>,
    answers: &'a AtomicUsize,
    answers_before: usize,
    since: Option<Instant>,
}

impl<'a, P: Default> InFlight<'a, P> {
    fn on(pool: &'a Mutex<P>, answers: &'a AtomicUsize) -> Self {
        Self {
            pool,
            answers,
            answers_before: answers.load(Relaxed),
            since: Some(Instant::now()),
        }
    }

    fn end(mut self) {
        self.answers.fetch_add(1, Relaxed);
        self.since = None;
    }
}

impl<P: Default> Drop for InFlight<'_, P> {
    fn drop(&mut self) {
        if self.since.is_some_and(|since| since.elapsed() > SLOW)
            && self.answers.load(Relaxed) == self.answers_before
        {
            *locked(self.pool) = P::default();
        }
    }
}

/// The error for a connection to `server` that could not be made, or that broke.
pub(crate) fn connection_error(server: impl Display, error: &(dyn StdError + 'static)) -> Error {
    let context = format!("cannot reach {server}");
    if let Some(tls) = tls::explain(error) {
        let kind = tls.kind();
        return tls.wrap(kind, context);
    }
    let cause = successors(Some(error), |&error| error.source()).last();
    let cause = cause.unwrap_or(error);
    Error::new(ErrorKind::Unreachable, format_args!("{context}: {cause}"))
}

/// The start of a server's own words, which may be a whole page.
pub(crate) fn excerpt(text: &str) -> String {
    text.trim().chars().take(400).collect()
}

/// A variable's value. An empty one counts as not set.
pub(crate) fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Escapes the value of a URL's option.
pub(crate) fn escape(value: &str) -> impl Display {
    use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'/')
        .remove(b':')
        .remove(b'-')
        .remove(b'.')
        .remove(b'_');
    utf8_percent_encode(value, ESCAPED)
}
