//! Keeps the library's `tracing` events until Python fetches them for `logging`.

use std::collections::VecDeque;
use std::fmt;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use fencepost_core::runtime::fork::PerProcess;
use fencepost_core::runtime::locked;
use pyo3::prelude::*;
use tracing::field::{Field, Visit};
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber, span};

use crate::notifier::{Channel, Notifier};

/// If Python fetches none for this many events, the oldest are dropped.
const MOST_EVENTS: usize = 10_000;

static LOG_LEVEL: AtomicI64 = AtomicI64::new(30);
static PENDING: PerProcess<Mutex<Pending>> = PerProcess::new(Mutex::default);

#[derive(Default)]
struct Pending {
    events: VecDeque<Logged>,
    watcher: Option<Arc<Channel>>,
}

/// The level, the name, the seconds since 1970, and the fields.
type Logged = (i64, &'static str, f64, Vec<(&'static str, Value)>);

#[derive(IntoPyObject)]
pub(crate) enum Value {
    Number(i128),
    Text(String),
}

/// Events below this level of `logging` are not kept.
#[pyfunction]
pub(crate) fn set_log_level(level: i64) {
    LOG_LEVEL.store(level, Ordering::Relaxed);
}

#[pyfunction]
pub(crate) fn take_events() -> Vec<Logged> {
    locked(PENDING.get()).events.drain(..).collect()
}

/// Has `notifier` told of events that can happen between calls.
#[pyfunction]
pub(crate) fn watch_events(notifier: &Notifier) -> PyResult<()> {
    let channel = notifier.channel()?.clone();
    locked(PENDING.get()).watcher = Some(channel);
    Ok(())
}

pub(crate) fn subscribe() {
    // This module has its own copy of `tracing`, so it fails only if it is imported again.
    drop(tracing::subscriber::set_global_default(Collector));
}

struct Collector;

/// The drivers' own events stay off: they can hold passwords.
fn is_ours(metadata: &Metadata<'_>) -> bool {
    metadata.is_event() && metadata.target() == "fencepost"
}

fn logging_level(level: Level) -> i64 {
    match level {
        Level::ERROR => 40,
        Level::WARN => 30,
        Level::INFO => 20,
        _ => 10,
    }
}

impl Subscriber for Collector {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        match is_ours(metadata) {
            true => Interest::sometimes(),
            false => Interest::never(),
        }
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        is_ours(metadata) && logging_level(*metadata.level()) >= LOG_LEVEL.load(Ordering::Relaxed)
    }

    fn event(&self, event: &Event<'_>) {
        let (level, name) = (*event.metadata().level(), event.metadata().name());
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut fields = Fields(Vec::new());
        event.record(&mut fields);
        let mut pending = locked(PENDING.get());
        if pending.events.len() == MOST_EVENTS {
            pending.events.pop_front();
        }
        let logged = (logging_level(level), name, now.as_secs_f64(), fields.0);
        pending.events.push_back(logged);
        // Grants and releases end a call, whose own thread fetches them.
        if let Some(watcher) = pending.watcher.as_ref().filter(|_| level != Level::INFO) {
            watcher.notify(0);
        }
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}

struct Fields(Vec<(&'static str, Value)>);

impl Visit for Fields {
    fn record_i64(&mut self, field: &Field, value: i64) {
        self.0.push((field.name(), Value::Number(value.into())));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.push((field.name(), Value::Number(value.into())));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.push((field.name(), Value::Text(value.to_owned())));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
