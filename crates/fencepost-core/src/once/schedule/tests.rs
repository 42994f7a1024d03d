use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn at(moment: &str) -> SystemTime {
    moment.parse::<Timestamp>().unwrap().try_into().unwrap()
}

fn in_utc(period: &Period) -> String {
    let [start, end] = [period.start(), period.end()].map(|at| Timestamp::try_from(at.unwrap()));
    format!("{} to {}", start.unwrap(), end.unwrap()).replace(":00Z", "")
}

#[test]
fn periods_follow_the_calendar_and_both_clock_changes() {
    let cases = "
        week     UTC            2027-01-03T23:59:59.9Z  2026-12-28T00:00 to 2027-01-04T00:00
        week     utc            2027-01-04T00:00Z       2027-01-04T00:00 to 2027-01-11T00:00
        month    Asia/Tokyo     2028-02-29T14:00Z       2028-01-31T15:00 to 2028-02-29T15:00
        hour     Asia/Kolkata   2026-06-01T10:00Z       2026-06-01T09:30 to 2026-06-01T10:30
        day      Europe/Berlin  2026-03-29T12:00Z       2026-03-28T23:00 to 2026-03-29T22:00
        day      Europe/Berlin  2026-10-25T12:00Z       2026-10-24T22:00 to 2026-10-25T23:00
        hour     Europe/Berlin  2026-10-25T01:10Z       2026-10-25T01:00 to 2026-10-25T02:00
        at-2:30  Europe/Berlin  2026-10-25T00:30Z       2026-10-25T00:30 to 2026-10-26T01:30
        at-2:30  Europe/Berlin  2026-10-25T01:30Z       2026-10-25T00:30 to 2026-10-26T01:30
        at-2:30  Europe/Berlin  2026-03-29T01:00Z       2026-03-29T01:00 to 2026-03-30T00:30";
    for case in cases.trim().lines() {
        let words = Vec::from_iter(case.split_whitespace());
        let schedule = match words[0] {
            "hour" => Schedule::every(HOUR).unwrap(),
            "day" => Schedule::daily(),
            "week" => Schedule::weekly(),
            "month" => Schedule::monthly(),
            _ => Schedule::cron("30 2 * * *").unwrap(),
        };
        let period = schedule.in_zone(words[1]).unwrap().period_at(at(words[2]));
        assert_eq!(in_utc(&period.unwrap()), words[3..].join(" "), "{case}");
    }
}

#[test]
fn cron_takes_a_zone_and_an_interval() {
    for expression in [
        "CRON_TZ=Asia/Tokyo 0 0 * * *",
        " TZ='Asia/Tokyo'\t@daily",
        "CRON_TZ=Asia/Tokyo @every 24h",
        "CRON_TZ=Asia/Tokyo  @Every 1D",
    ] {
        let schedule = Schedule::cron(expression).unwrap();
        let period = schedule.period_at(at("2027-01-04T00:00Z")).unwrap();
        assert_eq!(
            period.resolve(Some("UTC")).unwrap().0.to_string(),
            "2027-01-04T00:00:00+09:00 to 2027-01-05T00:00:00+09:00"
        );
        assert!(schedule.clone().in_zone("asia/tokyo").is_ok());
        let error = schedule.in_zone("UTC").unwrap_err();
        assert!(error.to_string().contains("two time zones"), "{error}");
    }
}

#[test]
fn bad_schedules_are_refused() {
    for bad in ["@every", "@every -1h", "@every 0s", "CRON_TZ=Mars @daily"] {
        assert!(Schedule::cron(bad).is_err(), "{bad}");
    }
    assert!(Schedule::every(Duration::ZERO).is_err() && Schedule::every(DAY * 367).is_err());
}

#[test]
fn only_a_start_just_before_a_period_is_early_for_it() {
    for (expression, time, may_be_early, start) in [
        ("@daily", "23:59:50", true, "2027-01-05T00:00"),
        ("@daily", "23:59:49.9", true, "2027-01-04T00:00"),
        ("@daily", "23:59:59", false, "2027-01-04T00:00"),
        ("@every 1m", "08:59:57", true, "2027-01-04T09:00"),
        ("@every 1m", "08:59:56.9", true, "2027-01-04T08:59"),
        ("0,1 9 * * *", "09:00:55", true, "2027-01-04T09:00"),
    ] {
        let moment = at(&format!("2027-01-04T{time}Z"));
        let schedule = Schedule::cron(expression).unwrap();
        let period = schedule.period_for_caller(moment, may_be_early).unwrap();
        let (period, wait) = period.resolve(Some("UTC")).unwrap();
        assert!(in_utc(&period).starts_with(start), "{time}: {period}");
        assert!(wait <= Duration::from_secs(10));
    }
}

fn schedules() -> impl Strategy<Value = Schedule> {
    let minutes = prop::sample::select(vec![1, 15, 60, 90, 120, 360, 1440, 10_080]);
    let crons = prop::sample::select(vec![
        "30 2 * * *",
        "0 0 * * *",
        "*/20 * * * *",
        "0 * * * *",
        "15 1,2,3 * * 0",
    ]);
    prop_oneof![
        minutes.prop_map(|minutes| Schedule::every(Duration::from_secs(minutes * 60)).unwrap()),
        crons.prop_map(|cron| Schedule::cron(cron).unwrap()),
        Just(Schedule::monthly()),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(33), cases: 3000, ..Default::default() })]

    #[test]
    fn periods_tile_time_around_clock_changes(
        schedule in schedules(),
        zone in prop::sample::select(vec!["Europe/Berlin", "America/New_York", "America/Santiago", "America/Havana"]),
        change in 0..2usize,
        offset_ms in -3 * 3_600_000..3 * 3_600_000i64,
    ) {
        let zone = Zone::find(zone).unwrap().rules;
        let span_at = |moment| schedule.span_at(moment, &zone).unwrap();
        let change = zone.following("2025-01-01T00:00Z".parse().unwrap()).nth(change).unwrap();
        let moment = change.timestamp() + SignedDuration::from_millis(offset_ms);
        let span = span_at(moment);
        prop_assert!(span.start <= moment && moment < span.end, "{span:?}");
        prop_assert_eq!(span_at(span.start), span);
        prop_assert_eq!(span_at(span.end - SignedDuration::from_millis(1)), span);
        prop_assert_eq!(span_at(span.end).start, span.end);
    }
}

#[test]
fn a_period_is_read_as_people_type_it() {
    let seconds = |text: &str| match text.parse::<Schedule>().ok()?.rule {
        Rule::Every(length) => Some(length.as_secs_f64()),
        _ => Some(f64::NAN),
    };
    let typed = [" Week ", "DAILY", "1 H", "1m30s", "90", "2.", ".5", ".5h"];
    let lengths = [604_800.0, 86_400.0, 3600.0, 90.0, 90.0, 2.0, 0.5, 1800.0];
    assert_eq!(typed.map(seconds), lengths.map(Some));
    assert!(matches!(
        "1 Month".parse::<Schedule>().unwrap().rule,
        Rule::Monthly
    ));
    for text in ["", ".", "0", "-1h", "1M", "2 months", "fortnight", "1e3"] {
        assert_eq!(seconds(text), None, "{text}");
    }
}
