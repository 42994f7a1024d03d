//! A subscriber and a recorder that keep what each thread reports. A `#[tokio::test]` has one.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Once};

use metrics::{Counter, Gauge, Histogram, Key, KeyName, SharedString, Unit};
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};

const MANUAL: &str = include_str!("../../../../docs/reference/telemetry.md");

thread_local! {
    static EVENTS: RefCell<Vec<(&'static str, Fields)>> = RefCell::default();
    static SERIES: RefCell<BTreeMap<String, f64>> = RefCell::default();
}

pub(crate) type Fields = BTreeMap<&'static str, String>;

pub(crate) fn start() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        tracing::subscriber::set_global_default(Capture).unwrap();
        metrics::set_global_recorder(Capture).unwrap();
    });
    EVENTS.take();
    SERIES.take();
}

/// Fails unless the manual's row for them has their level, message and fields.
pub(crate) fn events(name: &str) -> Vec<Fields> {
    let all = EVENTS.with_borrow(Clone::clone).into_iter();
    let named: Vec<_> = all
        .filter(|event| event.0 == name)
        .map(|event| event.1)
        .collect();
    let row = manual_row(name);
    for (&field, value) in named.iter().flatten() {
        let cell = match field {
            "level" | "message" => format!("| {value} |"),
            _ => format!("`{field}`"),
        };
        assert!(row.contains(&cell), "{cell} is not in {row}");
    }
    named
}

/// A counter's or gauge's value, or a histogram's count, by `NAME LABEL=VALUE…`.
pub(crate) fn series(key: &str) -> Option<f64> {
    manual_row(key.split(' ').next().unwrap());
    SERIES.with_borrow(|series| series.get(key).copied())
}

fn manual_row(name: &str) -> &'static str {
    let start = format!("| `{name}` |");
    let row = MANUAL.lines().find(|line| line.starts_with(&start));
    row.unwrap_or_else(|| panic!("the manual lacks {name}"))
}

struct Capture;

impl tracing::Subscriber for Capture {
    fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
        metadata.target() == "fencepost"
    }

    fn event(&self, event: &tracing::Event<'_>) {
        let metadata = event.metadata();
        let mut reader = Reader(Fields::from([("level", metadata.level().to_string())]));
        event.record(&mut reader);
        EVENTS.with_borrow_mut(|events| events.push((metadata.name(), reader.0)));
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

struct Reader(Fields);

impl Visit for Reader {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name(), value.to_owned());
    }
}

impl metrics::Recorder for Capture {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &metrics::Metadata<'_>) -> Counter {
        Counter::from_arc(Series::of(key))
    }

    fn register_gauge(&self, key: &Key, _: &metrics::Metadata<'_>) -> Gauge {
        Gauge::from_arc(Series::of(key))
    }

    fn register_histogram(&self, key: &Key, _: &metrics::Metadata<'_>) -> Histogram {
        Histogram::from_arc(Series::of(key))
    }
}

struct Series(String);

impl Series {
    fn of(key: &Key) -> Arc<Self> {
        let labels = key
            .labels()
            .map(|label| format!(" {}={}", label.key(), label.value()));
        Arc::new(Self(key.name().to_owned() + &labels.collect::<String>()))
    }

    fn add(&self, amount: f64) {
        SERIES.with_borrow_mut(|series| *series.entry(self.0.clone()).or_default() += amount);
    }
}

impl metrics::CounterFn for Series {
    fn increment(&self, amount: u64) {
        self.add(amount as f64);
    }

    fn absolute(&self, _: u64) {
        panic!("other stores in the process share this counter");
    }
}

impl metrics::GaugeFn for Series {
    fn increment(&self, amount: f64) {
        self.add(amount);
    }

    fn decrement(&self, amount: f64) {
        self.add(-amount);
    }

    fn set(&self, _: f64) {
        panic!("other stores in the process share this gauge");
    }
}

impl metrics::HistogramFn for Series {
    fn record(&self, _: f64) {
        self.add(1.0);
    }
}
