use std::time::Duration;

use serde_json::json;

use super::*;

fn job() -> Name {
    Name::new("report").unwrap()
}

fn key(name: impl ToString) -> Period {
    Period::key(&name.to_string()).unwrap()
}

fn entry(state: JobState) -> Entry {
    Entry::by(state, ("host", 1))
}

fn reread(record: &mut Record) -> Record {
    Record::parse(&job(), &record.next_text()).unwrap()
}

/// A full record of format 1, with the keys "0" to "255".
fn format_1(state: &str, last_key: Option<&str>) -> Record {
    let keys = (0..256).map(|number| (key(number).idempotency_key(&job()).to_string(), state));
    let text = json!({
        "format": 1, "span": [0, 60_000, "done"], "keys": Vec::from_iter(keys),
        "last_key": last_key, "host": "h", "pid": 7, "updated": 5,
    });
    Record::parse(&job(), &text.to_string()).unwrap()
}

#[test]
fn a_period_of_format_1_has_no_zone() {
    let record = reread(&mut format_1("done", None));
    let latest = record.latest(false).unwrap();
    assert_eq!(
        (latest.state(), latest.host(), latest.pid(), record.zone()),
        (JobState::Done, "h", 7, None)
    );
    assert_eq!(
        latest.period().to_string(),
        "1970-01-01T00:00:00Z to 1970-01-01T00:01:00Z"
    );
}

#[test]
fn the_keys_of_format_1_survive() {
    let state = |record: &Record, name: usize| {
        let attempt = record.key_attempt(&name.to_string(), key(name).idempotency_key(&job()));
        attempt.map(|attempt| attempt.state)
    };
    let mut record = reread(&mut format_1("failed", Some("255")));
    assert!((0..256).all(|name| state(&record, name) == Some(JobState::Failed)));

    let (id, text) = record.displaced_key(&job(), &key(3)).unwrap();
    let moved = record.parse_key(&job(), &text).unwrap().unwrap();
    assert_eq!((id, moved.pid), (key(255).idempotency_key(&job()), 7));
    record.set(&job(), &key(3), entry(JobState::Done));
    record.set(&job(), &key(4), entry(JobState::Done));
    assert_eq!(state(&record, 3), None, "only its own record may answer");
    assert_eq!(state(&reread(&mut record), 0), Some(JobState::Failed));
}

#[test]
fn a_damaged_or_newer_record_is_never_taken_for_none() {
    let empty =
        r#"{"format":1,"span":null,"keys":[],"last_key":null,"host":"h","pid":7,"updated":5}"#;
    for (text, words) in [
        ("", "damaged"),
        ("{}", "damaged"),
        (empty, "damaged"),
        (r#"{"format":2}"#, "damaged"),
        (r#"{"format":3}"#, "upgrade"),
    ] {
        let main = Record::parse(&job(), text).unwrap_err();
        let key = Record::new().parse_key(&job(), text).unwrap_err();
        for error in [main, key] {
            assert!(error.to_string().contains(words), "{error}");
        }
    }
}

#[test]
fn no_text_is_written_twice() {
    let mut record = format_1("done", Some("255"));
    assert_ne!(record.next_text(), record.next_text());
    let displaced = || record.displaced_key(&job(), &key("next"));
    assert_ne!(displaced(), displaced());
}

#[test]
fn a_key_record_from_before_a_clear_does_not_count() {
    let cleared = format_1("done", Some("255"));
    let (_, text) = cleared.displaced_key(&job(), &key("next")).unwrap();
    assert!(Record::new().parse_key(&job(), &text).unwrap().is_none());
}

#[test]
fn added_fields_are_kept() {
    let mut stored: Value = serde_json::from_str(&format_1("done", None).next_text()).unwrap();
    stored["owners"] = json!([1]);
    stored["period"]["attempt"]["memory"] = json!(3);
    let mut record = Record::parse(&job(), &stored.to_string()).unwrap();
    record.set(&job(), &key("a"), entry(JobState::Done));
    let written: Value = serde_json::from_str(&record.next_text()).unwrap();
    assert_eq!(written["owners"], json!([1]));
    assert_eq!(written["period"]["attempt"]["memory"], 3);
}

#[test]
fn the_largest_record_fits_a_store() {
    let (mut record, host) = (format_1("started", None), "\u{1}".repeat(64));
    let start = Entry::start(
        (&host, u32::MAX),
        Id::random(),
        Some(&entry(JobState::Done)),
    );
    let largest = start.ended(JobState::Done, Duration::MAX, Some(i32::MIN));
    let largest = largest.kept_for(Some(Duration::MAX));
    let period = record.period.as_mut().unwrap();
    (period.attempt, period.zone) = (largest.clone(), Some("Z".repeat(128)));
    let key = key("\"".repeat(512));
    for _ in 0..30 {
        record.note(&key, largest.clone());
        record.set(&job(), &key, largest.clone());
        assert!(record.next_text().len() < 16 * 1024);
    }
    let record = reread(&mut record);
    assert_eq!(record.old_keys.len(), 256);
    assert_eq!(record.history(false)[0].period(), &key);
    assert_eq!(record.last_success().unwrap().period(), &key);
}

#[test]
fn a_full_record_of_format_1_keeps_its_keys_and_the_newest_attempts() {
    let mut record = format_1("done", None);
    for number in 1000..1030 {
        record.note(&key(number), entry(JobState::Failed));
        record.set(&job(), &key(number), entry(JobState::Failed));
        record = reread(&mut record);
    }
    let history = record.history(false);
    assert!(history.len() >= 20, "{}", history.len());
    assert_eq!(history[0].period(), &key(1029));
    assert_eq!(record.old_keys.len(), 256);
    assert_eq!(record.last_success().unwrap().pid(), 7);
}

#[test]
fn format_1_gives_the_attempts_that_it_knows() {
    let record = format_1("failed", Some("255"));
    let history = record.history(false);
    let seen = Vec::from_iter(history.iter().map(|one| (one.state(), one.host())));
    assert_eq!(seen, [(JobState::Failed, "h"), (JobState::Done, "")]);
    assert_eq!(record.done_span(), Span::from_millis(0, 60_000));
}

#[test]
fn a_forgotten_key_of_format_1_or_the_latest_one_counts_as_never_run() {
    let mut record = format_1("started", Some("255"));
    let last = |record: &Record, name: &str| {
        let attempt = record.key_attempt(name, key(name).idempotency_key(&job()));
        attempt.filter(|attempt| !attempt.has_expired(now()))
    };
    for name in ["3", "255"] {
        assert!(last(&record, name).is_some());
        record.forget_key(name, key(name).idempotency_key(&job()));
        assert!(last(&reread(&mut record), name).is_none());
    }
    assert!(last(&record, "4").is_some());
}
