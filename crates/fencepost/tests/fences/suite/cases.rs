//! The cases, in the order of the rule's points.

use std::cell::Cell;
use std::time::Duration;

use fencepost::ErrorKind::{Refused, Stale, Unfit, Unreachable};
use fencepost::Sequencer;
use futures_util::future::join_all;

use crate::grants::{Fault, Grant, LOCK, USUAL, fails, grant};
use crate::suite::Resource;

const OTHER_LOCK: Grant = Grant {
    lock: "Cert:go.shop.example",
    ..USUAL
};
const OTHER_ISSUER: Grant = Grant { issuer: 2, ..USUAL };

async fn enter_and_write(resource: &impl Resource, grant: &Sequencer, number: i64) {
    resource.enter(grant).await.unwrap();
    resource.write(grant, number).await.unwrap();
    assert_eq!(resource.read().await, Some(number));
}

async fn marked_token(resource: &impl Resource) -> Option<i64> {
    Some(resource.mark().await.unwrap()?.token()?.get())
}

pub(crate) async fn the_first_grant_enters_and_sets_the_mark(resource: &impl Resource) {
    assert_eq!(resource.mark().await.unwrap(), None);
    resource.enter(&grant(33)).await.unwrap();
    let mark = resource.mark().await.unwrap().unwrap();
    assert_eq!((mark.lock(), mark.issuer()), (LOCK, grant(33).issuer()));
    assert_eq!(mark.token(), Some(grant(33).token()));
    assert_eq!(resource.read().await, None);
}

pub(crate) async fn a_higher_token_moves_the_mark_and_a_lower_one_does_not(
    resource: &impl Resource,
) {
    // As text, 10 is below 9.
    resource.enter(&grant(9)).await.unwrap();
    resource.enter(&grant(10)).await.unwrap();
    fails(resource.enter(&grant(9)).await, Stale, "token 9 is stale");
    assert_eq!(marked_token(resource).await, Some(10));
}

/// The textbook `fence < $token` refuses this.
pub(crate) async fn the_same_grant_enters_and_writes_again(resource: &impl Resource) {
    enter_and_write(resource, &grant(33), 1).await;
    resource.write(&grant(33), 2).await.unwrap();
    enter_and_write(resource, &grant(33), 3).await;
}

pub(crate) async fn a_stale_write_is_refused_and_the_message_says_why(resource: &impl Resource) {
    enter_and_write(resource, &grant(33), 1).await;
    enter_and_write(resource, &grant(34), 2).await;
    let stale = "refused: token 33 is stale";
    let write = fails(resource.write(&grant(33), 3).await, Stale, stale).to_string();
    let entry = fails(resource.enter(&grant(33)).await, Stale, stale).to_string();
    for message in [&write, &entry] {
        let first_hint = message.lines().nth(1).unwrap();
        let all_is_well = "a newer holder took over, and nothing needs fixing";
        assert!(first_hint.ends_with(all_is_well), "{message}");
        let cause = format!("token 34 entered this fence for lock {LOCK:?}");
        assert!(message.contains(&cause), "{message}");
    }
    assert!(!write.contains("advance"), "{write}");
    assert!(entry.contains("fencepost advance --above 34"), "{entry}");
    assert_eq!(resource.read().await, Some(2));
}

pub(crate) async fn a_write_never_enters(resource: &impl Resource) {
    fails(
        resource.write(&grant(33), 1).await,
        Refused,
        "has not entered",
    );
    assert_eq!(resource.mark().await.unwrap(), None);

    enter_and_write(resource, &grant(33), 1).await;
    fails(resource.write(&grant(34), 2).await, Refused, "fence enter");
    assert_eq!(marked_token(resource).await, Some(33));
    assert_eq!(resource.read().await, Some(1));
}

/// If the fence checked only writes, this one would pass and the successor would overwrite it.
pub(crate) async fn a_stale_write_is_refused_before_the_successor_has_written(
    resource: &impl Resource,
) {
    enter_and_write(resource, &grant(33), 1).await;
    resource.enter(&grant(34)).await.unwrap();
    fails(resource.write(&grant(33), 2).await, Stale, "is stale");
    assert_eq!(resource.read().await, Some(1));
}

/// A restored store issues a token twice. Comparing tokens only would let both holders pass.
pub(crate) async fn a_reissued_token_does_not_pass_for_the_first(resource: &impl Resource) {
    let twin = Grant { id: 2, ..USUAL }.with(33);
    enter_and_write(resource, &grant(33), 1).await;
    fails(resource.enter(&twin).await, Stale, "advance --above 33");
    fails(resource.write(&twin, 2).await, Stale, "advance --above 33");
    fails(
        resource.write(&twin, 2).await,
        Stale,
        "another grant with token 33",
    );
    assert_eq!(resource.read().await, Some(1));
    resource.write(&grant(33), 3).await.unwrap();
}

pub(crate) async fn another_lock_is_refused(resource: &impl Resource) {
    enter_and_write(resource, &grant(33), 1).await;
    let other = OTHER_LOCK.with(99);
    // A fence with one mark per lock lets it enter its own, and refuses the write.
    let outcome = async {
        resource.enter(&other).await?;
        resource.write(&other, 2).await
    };
    fails(outcome.await, Refused, LOCK);
    fails(resource.write(&other, 2).await, Refused, LOCK);
    assert_eq!(resource.read().await, Some(1));
    resource.write(&grant(33), 3).await.unwrap();
}

pub(crate) async fn another_issuer_is_refused(resource: &impl Resource) {
    enter_and_write(resource, &grant(33), 1).await;
    for other in [1, 33, 99].map(|token| OTHER_ISSUER.with(token)) {
        fails(resource.enter(&other).await, Refused, "fence reset");
        fails(
            resource.write(&other, 2).await,
            Refused,
            "belongs to issuer",
        );
    }
    assert_eq!(resource.read().await, Some(1));
    resource.write(&grant(33), 3).await.unwrap();
}

pub(crate) async fn shared_and_permit_grants_are_refused(resource: &impl Resource) {
    let others = ["s", "p1", "p3"].map(|mode| Grant { mode, ..USUAL }.with(33));
    for other in &others {
        fails(resource.enter(other).await, Refused, "not exclusive");
    }
    assert_eq!(resource.mark().await.unwrap(), None);

    enter_and_write(resource, &grant(33), 1).await;
    for other in &others {
        fails(resource.write(other, 2).await, Refused, "not exclusive");
    }
}

pub(crate) async fn a_reset_hands_over_with_a_mark_that_matches_no_grant<R: Resource>(
    resource: &R,
) {
    enter_and_write(resource, &grant(33), 1).await;
    let successor = OTHER_ISSUER.with(1);
    resource.reset(successor.issuer(), None).await.unwrap();

    let mark = resource.mark().await.unwrap().unwrap();
    assert_eq!(
        (mark.lock(), mark.issuer(), mark.token()),
        (LOCK, successor.issuer(), None)
    );
    fails(
        resource.write(&grant(33), 2).await,
        Refused,
        "belongs to issuer",
    );
    fails(
        resource.enter(&grant(34)).await,
        Refused,
        "belongs to issuer",
    );
    if !R::WRITES_ENTER {
        fails(
            resource.write(&successor, 2).await,
            Refused,
            "has not entered",
        );
    }
    assert_eq!(resource.read().await, Some(1));
    enter_and_write(resource, &successor, 3).await;
}

pub(crate) async fn a_reset_to_the_same_issuer_shuts_out_the_holder(resource: &impl Resource) {
    enter_and_write(resource, &grant(33), 1).await;
    resource
        .reset(grant(33).issuer(), Some(LOCK))
        .await
        .unwrap();
    fails(
        resource.write(&grant(33), 2).await,
        Refused,
        "has not entered",
    );
    enter_and_write(resource, &grant(1), 3).await;
}

pub(crate) async fn a_reset_before_first_use_reserves_the_resource(resource: &impl Resource) {
    let successor = OTHER_ISSUER.with(1);
    resource
        .reset(successor.issuer(), Some(LOCK))
        .await
        .unwrap();
    fails(
        resource.enter(&grant(33)).await,
        Refused,
        "belongs to issuer",
    );
    enter_and_write(resource, &successor, 1).await;
}

/// A token kept in the guarded row would be deleted with the row.
pub(crate) async fn the_mark_outlives_the_data(resource: &impl Resource) {
    enter_and_write(resource, &grant(33), 1).await;
    enter_and_write(resource, &grant(34), 2).await;
    resource.delete().await;
    fails(resource.enter(&grant(33)).await, Stale, "token 34");
    fails(resource.write(&grant(33), 3).await, Stale, "token 34");
    assert_eq!(resource.read().await, None);
    resource.write(&grant(34), 4).await.unwrap();
}

pub(crate) async fn a_damaged_mark_is_an_error_never_zero(resource: &impl Resource) {
    enter_and_write(resource, &grant(34), 1).await;
    resource.damage_mark().await;
    fails(resource.mark().await, Unfit, "damaged");
    for holder in [33, 34, 35].map(grant) {
        fails(resource.enter(&holder).await, Unfit, "damaged");
        fails(resource.write(&holder, 2).await, Unfit, "damaged");
    }
    assert_eq!(resource.read().await, Some(1));

    resource
        .reset(grant(35).issuer(), Some(LOCK))
        .await
        .unwrap();
    enter_and_write(resource, &grant(35), 3).await;
}

pub(crate) async fn a_holder_paused_in_mid_write_does_not_block_its_successor<R: Resource>(
    resource: &R,
) {
    let (old, new) = (grant(33), grant(34));
    enter_and_write(resource, &old, 1).await;
    let paused = resource.start_write(&old, 2).await;

    let entered = tokio::time::timeout(Duration::from_secs(90), resource.enter(&new)).await;
    let entered = entered.expect("entering hangs");
    if !R::ENDS_PAUSED_WRITES {
        fails(
            entered,
            Unreachable,
            &format!("of process {}", std::process::id()),
        );
        assert!(
            paused.await,
            "the mark has not moved, so the write is not stale"
        );
        return enter_and_write(resource, &new, 3).await;
    }
    entered.unwrap();
    assert_eq!(resource.read().await, Some(1));
    resource.write(&new, 3).await.unwrap();

    assert!(!paused.await, "the stale write was acknowledged");
    assert_eq!(resource.read().await, Some(3));
}

pub(crate) async fn large_tokens_are_compared_exactly(resource: &impl Resource) {
    for middle in [1 << 31, 1 << 32, 1 << 53, i64::MAX - 1] {
        for token in [middle - 1, middle, middle + 1] {
            enter_and_write(resource, &grant(token), token).await;
            assert_eq!(marked_token(resource).await, Some(token));
            let newer = format!("token {token} entered");
            fails(resource.enter(&grant(token - 1)).await, Stale, &newer);
            fails(resource.write(&grant(token - 1), 0).await, Stale, &newer);
        }
    }
}

/// No lock keeps these holders apart, and every token is issued twice.
pub(crate) async fn a_counter_keeps_every_acknowledged_update(resource: &impl Resource) {
    let (issued, acknowledged, refused) = (Cell::new(2), Cell::new(0), Cell::new(0));
    let add_one = async || {
        let serial = issued.replace(issued.get() + 1);
        let holder = Grant {
            id: serial as u128,
            ..USUAL
        }
        .with(serial / 2);
        resource.enter(&holder).await?;
        let number = resource.read().await.unwrap_or(0);
        resource.write(&holder, number + 1).await
    };
    let holders = (0..4).map(async |_| {
        let mut backoff_ms = 1;
        while acknowledged.get() < 40 || refused.get() < 10 {
            match add_one().await {
                Ok(()) => {
                    acknowledged.set(acknowledged.get() + 1);
                    backoff_ms = 1;
                }
                Err(error) => {
                    assert_eq!(error.kind(), Stale, "{error}");
                    refused.set(refused.get() + 1);
                    // Backing off lets someone finish, however slow the machine is.
                    backoff_ms *= 2;
                }
            }
            tokio::time::sleep(Duration::from_millis(rand::random_range(0..=backoff_ms))).await;
        }
    });
    join_all(holders).await;
    assert_eq!(resource.read().await, Some(acknowledged.get()));
}
