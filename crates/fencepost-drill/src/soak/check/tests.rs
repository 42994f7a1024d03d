//! Histories that are known to be good, and known to be bad.

use std::time::Duration;

use super::*;

/// `A grant 33; A enter; A read 0; A write 1; A ack 1`. Write N stores the value "N".
fn judge(history: &str, stored: &str) -> Findings {
    check(&Vec::from_iter(history.split(';').map(event)), stored)
}

fn event(text: &str) -> Event {
    let words: Vec<&str> = text.split_whitespace().collect();
    let value = words.get(2).copied().unwrap_or_default().to_owned();
    let (id, message) = (WriteId(value.parse().unwrap_or_default()), String::new());
    let what = match words[1] {
        "grant" => EventKind::Granted {
            token: value.parse().ok(),
            lease: Duration::ZERO,
        },
        "enter" => EventKind::Entered,
        "read" => EventKind::Read { value },
        "write" => EventKind::WriteBegun { id, value },
        "ack" => EventKind::WriteAcknowledged { id },
        "refused" => EventKind::WriteRefused { id, message },
        "unknown" => EventKind::WriteUnknown { id },
        "pause" => EventKind::Paused,
        "kill" => EventKind::Killed,
        "revoke" => EventKind::Revoked,
        "cut" => EventKind::ConnectionsCut,
        other => panic!("no such event: {other}"),
    };
    Event {
        at: Duration::ZERO,
        who: Participant(u32::from(words[0].as_bytes()[0] - b'A')),
        what,
    }
}

#[track_caller]
fn assert_fails(found: &Findings, lost: &[u64], stale_landed: &[u64]) {
    let numbers = |ids: &[WriteId]| Vec::from_iter(ids.iter().map(|id| id.0));
    assert_eq!(numbers(&found.lost), lost, "lost");
    assert_eq!(numbers(&found.stale_landed), stale_landed, "landed");
    assert_eq!(found.verdict, Verdict::Failed);
}

/// A is about to write, and B has overtaken it.
const OVERTAKEN: &str = "A grant 33; A enter; A read 0; A pause; \
    B grant 34; B enter; B read 0; B write 1; B ack 1; A write 2";

#[test]
fn a_refused_stale_write_is_a_pass() {
    let found = judge(
        &format!("{OVERTAKEN}; A refused 2; B cut; B cut; C revoke"),
        "1",
    );
    assert_eq!(found.verdict, Verdict::Held);
    let counts = (
        found.grants,
        found.writes,
        found.stale_refused,
        found.unknown,
        found.overlaps,
    );
    assert_eq!(counts, (2, 1, 1, 0, 1));
    let faults = [(Fault::Pause, 1), (Fault::Revoke, 1), (Fault::Cut, 2)];
    assert_eq!(found.faults, faults.into());
}

#[test]
fn a_stale_write_that_lands_loses_the_successors() {
    assert_fails(&judge(&format!("{OVERTAKEN}; A ack 2"), "2"), &[1], &[2]);
}

#[test]
fn a_refused_write_must_not_be_stored_or_ever_read() {
    assert_fails(
        &judge(&format!("{OVERTAKEN}; A refused 2"), "2"),
        &[1],
        &[2],
    );
    let glimpsed = format!("{OVERTAKEN}; A refused 2; C grant 35; C enter; C read 2");
    assert_fails(&judge(&glimpsed, "1"), &[], &[2]);
    let alone = "A grant 1; A enter; A read 0; A write 1; A refused 1";
    assert_fails(&judge(alone, "1"), &[], &[1]);
}

#[test]
fn a_stale_write_must_not_land_even_if_its_outcome_is_unknown() {
    let history = format!("{OVERTAKEN}; A kill; A unknown 2");
    assert_fails(&judge(&history, "2"), &[1], &[2]);
    assert_eq!(judge(&history, "1").verdict, Verdict::Inconclusive);
}

#[test]
fn a_rightful_write_whose_outcome_is_unknown_may_go_either_way() {
    for read in ["1", "3"] {
        let history = format!(
            "{OVERTAKEN}; A refused 2; A grant 35; A enter; A read 1; A write 3; A kill; \
             B grant 36; B enter; B read {read}; B write 4; B ack 4"
        );
        let found = judge(&history, "4");
        assert_eq!((found.verdict, found.unknown), (Verdict::Held, 1));
    }
}

#[test]
fn a_write_that_beats_the_successors_entry_is_not_stale() {
    let history = "A grant 33; A enter; A read 0; B grant 34; A write 1; B enter; A ack 1; \
        B read 1; B write 2; B ack 2";
    let found = judge(history, "2");
    assert_eq!((found.verdict, found.overlaps), (Verdict::Inconclusive, 1));
}

#[test]
fn an_entry_that_is_reported_late_does_not_make_the_successor_stale() {
    let history = "A grant 33; A pause; B grant 34; B enter; A enter; A read 0; B read 0; \
        B write 1; B ack 1; A write 2; A refused 2";
    assert_eq!(judge(history, "1").verdict, Verdict::Held);
}

#[test]
fn a_fence_that_checks_only_writes_loses_an_update() {
    let history = "A grant 33; A enter; A read 0; B grant 34; B enter; B read 0; \
        A write 1; A ack 1; B write 2; B ack 2";
    assert_fails(&judge(history, "2"), &[1], &[1]);
}

#[test]
fn a_lower_or_reissued_token_must_not_write_even_if_nothing_is_lost() {
    for token in [32, 33] {
        let history = format!(
            "A grant 33; A enter; A read 0; A write 1; A ack 1; \
             B grant {token}; B enter; B read 1; B write 2; B ack 2"
        );
        assert_fails(&judge(&history, "2"), &[], &[2]);
    }
}

#[test]
fn storage_that_forgets_or_garbles_loses_writes() {
    let first = "A grant 1; A enter; A read 0; A write 1; A ack 1; B grant 2; B enter";
    let stale_read = format!("{first}; B read 0; B write 2; B ack 2");
    assert_fails(&judge(&stale_read, "2"), &[1], &[]);
    let whole = format!("{first}; B read 1; B write 2; B ack 2");
    assert_fails(&judge(&whole, "1"), &[2], &[]);
    assert_fails(&judge(&whole, "noise"), &[1, 2], &[]);
}

#[test]
fn with_no_tokens_the_later_grant_takes_over() {
    let history = "A grant; A read 0; A pause; B grant; B read 0; B write 1; B ack 1; \
        A write 2; A ack 2";
    let found = judge(history, "2");
    assert_fails(&found, &[1], &[2]);
    assert_eq!(found.overlaps, 1);
}

#[test]
fn nothing_is_proved_without_a_stale_write_and_a_rightful_one() {
    let calm = "A grant 1; A enter; A read 0; A write 1; A ack 1";
    let refuses_the_holder =
        format!("{calm}; A grant 2; A enter; A read 1; A write 2; A refused 2");
    let refuses_all = "A grant 1; A enter; A read 0; B grant 2; B enter; A write 1; A refused 1";
    for (history, stored) in [(calm, "1"), (&refuses_the_holder, "1"), (refuses_all, "0")] {
        assert_eq!(
            judge(history, stored).verdict,
            Verdict::Inconclusive,
            "{history}"
        );
    }
    assert_eq!(check(&[], "0").verdict, Verdict::Inconclusive);
}
