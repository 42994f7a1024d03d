//! What every store's fixture holds, and how to tell that it is all there.

use std::any::Any;
use std::time::{Duration, UNIX_EPOCH};

use fencepost::ContenderState::{Delaying, Holding, Waiting};
use fencepost::once::{JobState, Outcome, Period, Schedule};
use fencepost::{ErrorKind, Lock, Mode, Sequencer, Store, Token};
use testkit::eventually;

use crate::fixtures::text;

const CERT: &str = "cert:é/a b";
const DAY: Duration = Duration::from_secs(86_400);

/// Held until the store has been copied.
pub struct Scene {
    /// The sequencer of the grant of [`CERT`], on a store that has tokens.
    pub holder: Vec<u8>,
    _held: Box<dyn Any>,
}

fn lock(store: &Store, name: &str) -> Lock {
    store.lock(name).ttl(DAY)
}

fn floor() -> Token {
    "1000000000000".parse().unwrap()
}

fn periods() -> [Period; 2] {
    let moment = UNIX_EPOCH + Duration::from_secs(1_700_000_000);
    let week = Schedule::weekly().in_zone("UTC").unwrap().period_at(moment);
    [Period::key("invoice 17").unwrap(), week.unwrap()]
}

pub async fn set_with_tokens(store: &Store) -> Scene {
    store.advance(floor()).await.unwrap();
    finish_jobs(store).await;
    let cert = lock(store, CERT).lock_delay(Duration::from_secs(60));
    let holder = cert.acquire().await.unwrap();
    let permit = lock(store, "pool").permits(2).acquire().await.unwrap();
    let reader = lock(store, CERT).shared();
    let waiter = tokio::spawn(async move { reader.acquire().await });
    eventually("the reader waits", || async {
        store.list(CERT).await.unwrap().len() == 2
    })
    .await;
    Scene {
        holder: format!("{}\n", holder.sequencer()).into(),
        _held: Box::new((holder, permit, waiter)),
    }
}

pub async fn set_without_tokens(store: &Store) -> Scene {
    finish_jobs(store).await;
    let holder = lock(store, CERT).for_efficiency().acquire().await.unwrap();
    Scene {
        holder: Vec::new(),
        _held: Box::new(holder),
    }
}

async fn finish_jobs(store: &Store) {
    for period in periods() {
        let job = lock(store, "report").for_efficiency().once(period);
        let Outcome::Due(attempt) = job.begin().await.unwrap() else {
            panic!("a new job is due");
        };
        attempt.succeed().await.unwrap();
    }
}

pub fn holder(file: &[u8]) -> Sequencer {
    text(file).parse().unwrap()
}

pub async fn verify_with_tokens(store: &Store, holder: &Sequencer) {
    assert_eq!(store.issuer().await.unwrap(), holder.issuer());
    let listed = store.list("").await.unwrap();
    let places = listed
        .iter()
        .map(|one| (one.lock(), one.state(), one.mode()));
    let expected = [
        (CERT, Holding, Mode::Exclusive),
        (CERT, Waiting, Mode::Shared),
        ("pool", Holding, Mode::Permits(2)),
    ];
    assert_eq!(Vec::from_iter(places), expected);
    assert!(listed.iter().all(|one| one.token() > Some(floor())));
    verify_without_tokens(store).await;

    let next = lock(store, "pool").permits(2).try_acquire().await.unwrap();
    assert!(listed.iter().all(|one| one.token() < Some(next.token())));
    store.revoke(CERT).await.unwrap();
    let after = store.list(CERT).await.unwrap();
    assert!(after.iter().any(|one| one.state() == Delaying), "{after:?}");
}

pub async fn verify_without_tokens(store: &Store) {
    let holder = &store.list(CERT).await.unwrap()[0];
    assert!(holder.host().is_some() && holder.pid().is_some() && !holder.is_foreign());
    let rival = lock(store, CERT).for_efficiency().try_acquire().await;
    assert_eq!(rival.unwrap_err().kind(), ErrorKind::Busy);

    let record = store.job("report").await.unwrap().unwrap();
    assert_eq!(
        (record.state(), record.period()),
        (JobState::Done, &periods()[1])
    );
    for period in periods() {
        let job = lock(store, "report").for_efficiency().once(period);
        assert!(matches!(job.begin().await.unwrap(), Outcome::Settled(_)));
    }
}
