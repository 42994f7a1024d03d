use jiff::SignedDuration;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::id::Id;
use crate::name::Name;
use crate::once::record::Entry;
use crate::once::{Period, Schedule};

const HOUR: Duration = Duration::from_secs(3600);

fn attempt(record: &mut Record, period: &Period, state: JobState) {
    let mut entry = Entry::start(("web1", 1), Id::random(), None);
    if state != JobState::Started {
        entry = entry.ended(state, HOUR, Some(3));
    }
    record.note(period, entry.clone());
    record.set(&Name::new("report").unwrap(), period, entry);
}

fn at(text: &str) -> Timestamp {
    text.parse().unwrap()
}

fn period_at(schedule: &Schedule, moment: Timestamp) -> Period {
    let moment = moment.try_into().unwrap();
    schedule.period_at(moment).unwrap()
}

#[test]
fn each_way_to_be_behind_is_named_once_the_grace_is_over() {
    let daily = Schedule::daily().in_zone("UTC").unwrap();
    let (monday, tuesday) = (at("2027-01-04T00:30Z"), at("2027-01-05T00:30Z"));
    for (state, is_running, health) in [
        (None, false, JobHealth::Missed),
        (Some(JobState::Started), true, JobHealth::Running),
        (Some(JobState::Started), false, JobHealth::Crashed),
        (Some(JobState::Failed), false, JobHealth::Failed),
        (Some(JobState::Skipped), false, JobHealth::Skipped),
        (Some(JobState::Done), false, JobHealth::Ok),
    ] {
        let mut record = Record::new();
        attempt(&mut record, &period_at(&daily, monday), JobState::Done);
        if let Some(state) = state {
            attempt(&mut record, &period_at(&daily, tuesday), state);
        }
        let judge = |now, grace| judge(&record, is_running, now, grace).0;
        assert_eq!(judge(tuesday, HOUR), JobHealth::Ok);
        assert_eq!(judge(tuesday, Duration::MAX), JobHealth::Ok);
        assert_eq!(judge(tuesday, HOUR / 2), health);
        let later = if is_running {
            health
        } else {
            JobHealth::Missed
        };
        assert_eq!(judge(at("2027-01-06T01:00Z"), HOUR), later);
        assert_eq!(judge(at("2026-01-01T00:00Z"), HOUR), JobHealth::Ahead);
    }
}

#[test]
fn no_grace_excuses_a_job_that_never_succeeded_and_no_key_hides_a_period() {
    let (mut record, now) = (Record::new(), at("2027-01-04T00:30Z"));
    assert_eq!(judge(&record, false, now, HOUR).0, JobHealth::Unknown);
    let today = period_at(&Schedule::daily().in_zone("UTC").unwrap(), now);
    attempt(&mut record, &today, JobState::Failed);
    attempt(&mut record, &Period::key("k").unwrap(), JobState::Done);
    let (health, why) = judge(&record, false, now, HOUR);
    assert_eq!(health, JobHealth::Failed);
    assert!(why.ends_with("attempt 1 on web1, exit code 3"), "{why}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(33), ..Default::default() })]

    /// The check has no schedule. Here the schedule says which period is due, around clock changes.
    #[test]
    fn it_agrees_with_the_schedule(
        expression in prop::sample::select(&["30 2 * * *", "0 9-17 * * 1-5", "*/20 * * * *", "@every 24h"][..]),
        zone in prop::sample::select(&["Europe/Berlin", "Australia/Lord_Howe", "America/Santiago"][..]),
        change in prop::sample::select(&["2027-03-26", "2027-04-02", "2027-09-03", "2027-10-01", "2027-10-29"][..]),
        (ran, since, grace) in (0..4000i64, 0..2000i64, 0..600u64),
    ) {
        let schedule = Schedule::cron(expression).unwrap().in_zone(zone).unwrap();
        let ran = at(&format!("{change}T00:00Z")) + SignedDuration::from_mins(ran);
        let (now, grace) = (ran + SignedDuration::from_mins(since), Duration::from_secs(grace * 60));
        let (mut record, done) = (Record::new(), period_at(&schedule, ran));
        attempt(&mut record, &done, JobState::Done);
        let is_behind = period_at(&schedule, now - grace).start() > done.start();
        let expected = if is_behind { JobHealth::Missed } else { JobHealth::Ok };
        prop_assert_eq!(judge(&record, false, now, grace).0, expected);
    }
}
