//! Timing single operations, each against a plainer one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bench::stats::Spread;
use bench::table::Table;
use futures_util::future::BoxFuture;

use crate::options::Options;
use crate::rounds;

/// Returns how long the part that counts took.
type Operation = dyn Fn() -> BoxFuture<'static, Result<Duration>> + Send + Sync;

pub(super) struct Case {
    name: String,
    operation: Arc<Operation>,
    role: Role,
}

enum Role {
    Alone,
    Baseline,
    /// Compared with the last baseline above it.
    Compared,
}

impl Case {
    /// Times all of `operation`.
    pub(super) fn new<S, F>(
        name: impl Into<String>,
        state: S,
        operation: impl Fn(Arc<S>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        S: Send + Sync + 'static,
        F: Future<Output = Result<()>> + Send + 'static,
    {
        Self::self_timed(name, state, move |state| timed(operation(state)))
    }

    pub(super) fn self_timed<S, F>(
        name: impl Into<String>,
        state: S,
        operation: impl Fn(Arc<S>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        S: Send + Sync + 'static,
        F: Future<Output = Result<Duration>> + Send + 'static,
    {
        let state = Arc::new(state);
        Self {
            name: name.into(),
            operation: Arc::new(move || Box::pin(operation(Arc::clone(&state)))),
            role: Role::Alone,
        }
    }

    pub(super) fn baseline(self) -> Self {
        Self {
            role: Role::Baseline,
            ..self
        }
    }

    pub(super) fn compared(self) -> Self {
        Self {
            role: Role::Compared,
            ..self
        }
    }

    /// The median time, in milliseconds.
    async fn sample(&self, span: Duration) -> Result<f64> {
        let (operation, end) = (Arc::clone(&self.operation), Instant::now() + span);
        // On a worker, as the main thread would add a wake-up to every reply.
        let sample = tokio::spawn(async move {
            let mut times = Vec::new();
            while times.is_empty() || Instant::now() < end {
                times.push(operation().await?.as_secs_f64() * 1e3);
            }
            anyhow::Ok(Spread::of(times).median)
        });
        sample.await?.with_context(|| self.name.clone())
    }
}

pub(super) async fn timed<T>(work: impl Future<Output = Result<T>>) -> Result<Duration> {
    let start = Instant::now();
    work.await.map(|_| start.elapsed())
}

pub(super) async fn run(title: &str, options: &Options, mut cases: Vec<Case>) -> Result<Table> {
    cases.retain(|case| !(options.alone && matches!(case.role, Role::Baseline)));
    let sample = async |case: &mut Case| case.sample(options.time / 2).await;
    let times = rounds::shuffled(&mut cases, options.rounds, sample).await?;
    let mut table = Table::new(title, &["Case", "Time, ms", "Ratio"]);
    let mut baseline = None;
    for (case, times) in cases.iter().zip(&times) {
        let mut ratio = String::new();
        match (&case.role, baseline) {
            (Role::Baseline, _) => baseline = Some(times),
            (Role::Compared, Some(baseline)) => {
                ratio = Spread::of_ratios(times, baseline).to_string();
            }
            _ => {}
        }
        table.push(&[&case.name, &Spread::of(times.clone()), &ratio]);
    }
    Ok(table)
}
