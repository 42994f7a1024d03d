use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::once::zone::Zone;

const MINUTE: SignedDuration = SignedDuration::from_mins(1);

/// The next firings after `from`, in UTC, without their year.
fn firings(expression: &str, zone: &str, from: &str, count: usize) -> String {
    let (cron, zone) = (Cron::parse(expression).unwrap(), Zone::find(zone).unwrap());
    let next = |&at: &Timestamp| Some(cron.span_at(at, &zone.rules).unwrap().end);
    let all = std::iter::successors(Some(from.parse().unwrap()), next);
    let shown = all.map(|at| at.strftime("%m-%dT%H:%M").to_string());
    Vec::from_iter(shown.skip(1).take(count)).join(" ")
}

#[test]
fn a_list_of_fixed_times_fires_once_on_both_clock_changes() {
    let from = |moment| firings("30 2,14 * * *", "Europe/Berlin", moment, 2);
    assert_eq!(from("2027-03-28T00:00Z"), "03-28T01:00 03-28T12:30");
    assert_eq!(from("2027-10-31T00:00Z"), "10-31T00:30 10-31T13:30");
}

#[test]
fn a_day_field_that_starts_with_a_star_narrows_the_other() {
    let of = |expression| firings(expression, "UTC", "2027-01-01T00:00Z", 3);
    assert_eq!(of("0 9 1-7 * */7"), "01-03T09:00 02-07T09:00 03-07T09:00");
    assert_eq!(of("0 9 */2 * mon"), "01-11T09:00 01-25T09:00 02-01T09:00");
    assert_eq!(of("0 9 2,20 * mon"), "01-02T09:00 01-04T09:00 01-11T09:00");
}

#[test]
fn other_spellings_fire_at_the_same_times() {
    for (typed, plain) in [
        (" 0  9 * * MON ", "0 9 * * 1"),
        ("0 0 9 ? * Monday", "0 9 * * 1"),
        ("0 9 * * FRI-MON", "0 9 * * 0,1,5,6"),
        ("0 9 * * 5-0", "0 9 * * 0,5,6"),
        ("0 9 * * 7-1", "0 9 * * 0,1"),
        ("0 9 * * 0-sun", "0 9 * * 0"),
        ("0 22-2/2 1 nov-feb *", "0 0,2,22 1 1,2,11,12 *"),
        ("5~30 9 * * *", "5 9 * * *"),
        ("~ 2~4 * * 1~5", "0 2 * * 1"),
        ("0/20 * * * *", "*/20 * * * *"),
        ("0 9 1-7 * +1", "0 9 * * mon#1"),
        ("0 9 * * friL", "0 9 * * 5#L"),
        ("@Weekly", "0 0 * * 0"),
        ("@hourly", "0 * * * *"),
    ] {
        let of = |expression| firings(expression, "Europe/Berlin", "2027-10-30T22:00Z", 20);
        assert_eq!(of(typed), of(plain), "{typed}");
    }
}

#[test]
fn bad_expressions_are_refused_with_the_form() {
    for bad in [
        "",
        "* * *",
        "61 * * * *",
        "0 0 30 2 *",
        "@reboot",
        "*/0 * * * *",
        "1-5/0 * * * *",
        "0 9 * * 8-1",
        "30~5 * * * *",
        "*/5 2~4 * * *",
    ] {
        let error = Cron::parse(bad).unwrap_err();
        assert!(error.to_string().contains("five fields"), "{bad}");
    }
}

/// A field as typed, and its values.
type Choice = (String, Vec<i8>);

fn field(first: i8, last: i8, likely: &[i8]) -> impl Strategy<Value = Choice> + use<> {
    let value = prop::sample::select(likely.to_vec());
    let stepped = |low, high, step| Vec::from_iter((low..=high).step_by(step));
    let item = prop_oneof![
        Just(("*".to_owned(), stepped(first, last, 1))),
        (2..8usize).prop_map(move |step| (format!("*/{step}"), stepped(first, last, step))),
        value.clone().prop_map(|one| (one.to_string(), vec![one])),
        (value.clone(), value, 1..3usize).prop_map(move |(a, b, step)| {
            let (low, high) = (a.min(b), a.max(b));
            (format!("{low}-{high}/{step}"), stepped(low, high, step))
        }),
    ];
    prop::collection::vec(item, 1..3).prop_map(|items| {
        let (texts, values): (Vec<_>, Vec<_>) = items.into_iter().unzip();
        (texts.join(","), values.concat())
    })
}

/// A model of cronie's daemon, which wakes each minute and remembers the latest wall time.
fn model_firings(fields: &[Choice; 4], zone: &TimeZone, window: Span) -> Vec<Timestamp> {
    let [minute, hour, day, weekday] = fields;
    let has_star = |field: &Choice| field.0.starts_with('*');
    let matches = |wall: DateTime| {
        let number = wall.weekday().to_sunday_zero_offset();
        let by_weekday = weekday.1.iter().any(|value| value % 7 == number);
        let by_day = day.1.contains(&wall.day());
        let by_date = match has_star(day) || has_star(weekday) {
            true => by_day && by_weekday,
            false => by_day || by_weekday,
        };
        by_date && hour.1.contains(&wall.hour()) && minute.1.contains(&wall.minute())
    };
    let (mut now, mut handled) = (window.start, zone.to_datetime(window.start));
    let mut fired = Vec::new();
    while now < window.end {
        now += MINUTE;
        let (wall, mut is_due) = (zone.to_datetime(now), false);
        while handled < wall {
            handled += MINUTE;
            is_due |= matches(handled);
        }
        if has_star(minute) || has_star(hour) {
            is_due = matches(wall);
        }
        fired.extend(is_due.then_some(now));
    }
    fired
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(33), cases: 600, ..Default::default() })]

    #[test]
    fn periods_start_when_a_model_of_cronie_fires(
        minute in field(0, 59, &[0, 15, 30, 59]),
        hour in field(0, 23, &[0, 1, 2, 3, 23]),
        day in field(1, 31, &[1, 7, 14, 27, 31]),
        weekday in field(0, 7, &[0, 1, 6, 7]),
        zone in prop::sample::select(vec![
            "Europe/Berlin", "America/New_York", "America/Santiago", "America/Nuuk", "Australia/Lord_Howe",
        ]),
        change in 0..2usize,
    ) {
        let expression = format!("{} {} {} * {}", minute.0, hour.0, day.0, weekday.0);
        let (cron, zone) = (Cron::parse(&expression).unwrap(), Zone::find(zone).unwrap().rules);
        let change = zone.following("2027-01-01T00:00Z".parse().unwrap()).nth(change).unwrap();
        let window = Span { start: change.timestamp() - MINUTE * 240, end: change.timestamp() + MINUTE * 240 };

        let mut span = cron.span_at(window.start, &zone).unwrap();
        let mut starts = Vec::new();
        while span.end <= window.end {
            prop_assert_eq!(cron.span_at(span.end - SECOND, &zone), Some(span));
            starts.push(span.end);
            span = cron.span_at(span.end, &zone).unwrap();
            prop_assert_eq!(starts.last(), Some(&span.start));
        }
        prop_assert_eq!(starts, model_firings(&[minute, hour, day, weekday], &zone, window), "{}", expression);
    }

    #[test]
    fn no_expression_panics(expression in "([0-9*/,LW#?~é-]{1,4} ){4}[0-9a-z*/,L#~é+-]{1,4}") {
        if let Ok(cron) = Cron::parse(&expression) {
            prop_assert!(cron.span_at(Timestamp::UNIX_EPOCH, &TimeZone::UTC).is_some());
        }
    }
}
