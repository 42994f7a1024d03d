//! Stores that are fit for correctness.

use std::cell::RefCell;

use fencepost::fence::FileFence;
use fencepost::{ErrorKind, Sequencer, Store, Token};
use futures_util::future::join_all;

use crate::support::*;

async fn next_token(store: &Store, name: &str) -> i64 {
    let guard = soon(store.lock(name).ttl(LONG).acquire()).await.unwrap();
    let token = guard.token().get();
    guard.release().await.unwrap();
    token
}

pub async fn tokens_rise_across_contending_clients<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let tokens = RefCell::new(Vec::new());
    let contend = async |_| {
        let store = open(&site).await;
        for _ in 0..15 {
            let guard = soon(store.lock("a").acquire()).await.unwrap();
            tokens.borrow_mut().push(guard.token());
            guard.release().await.unwrap();
        }
    };
    join_all((0..4).map(contend)).await;
    let tokens = tokens.into_inner();
    assert!(tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
}

pub async fn the_issuer_is_the_same_for_all_and_differs_between_stores<S: Site>(
    site: &impl Fn() -> S,
) {
    let (site, other_site) = (site(), site());
    // Each on a thread of its own, so that they race to set the store up.
    let clients = join_all((0..6).map(|_| Client::start(site.url()))).await;
    let guard = clients[0].store.lock("a").acquire().await.unwrap();
    for client in &clients {
        assert_eq!(
            client.store.issuer().await.unwrap(),
            guard.sequencer().issuer()
        );
    }
    let other = open(&other_site).await;
    failure(
        other.is_held(guard.sequencer()).await,
        ErrorKind::Refused,
        "issuer",
    );
}

pub async fn advance_is_exact_near_powers_of_two_and_never_lowers<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let (store, operator) = (open(&site).await, open(&site).await);
    let advance = async |above| operator.advance(Token::try_from(above).unwrap()).await;
    let mut last = next_token(&store, "a").await;
    for above in [(1 << 31) - 2, (1 << 53) - 2, 9_000_000_000_000_000_000, 7] {
        advance(above).await.unwrap();
        for _ in 0..4 {
            let guard = store.lock("a").acquire().await.unwrap();
            assert!(guard.token().get() > last.max(above));
            assert_eq!(
                operator.list("a").await.unwrap()[0].token(),
                Some(guard.token())
            );
            last = guard.token().get();
            guard.release().await.unwrap();
        }
    }
    failure(
        advance(i64::MAX - 1).await,
        ErrorKind::InvalidInput,
        "too few tokens",
    );
    assert!(next_token(&store, "a").await > last);
}

pub async fn a_waiter_queued_before_advance_gets_a_token_above_it<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let (store, operator) = (open(&site).await, open(&site).await);
    let holder = operator.lock("a").acquire().await.unwrap();
    let above = holder.token().get() + (1 << 40);
    let fix = async {
        until_listed(&operator, "a", 2).await;
        operator.advance(above.try_into().unwrap()).await.unwrap();
        assert!(operator.is_held(holder.sequencer()).await.unwrap());
        holder.release().await.unwrap();
    };
    let (token, ()) = tokio::join!(next_token(&store, "a"), fix);
    assert!(token > above);
}

pub async fn check_follows_a_grant_through_its_life<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let (client, server) = (Client::start(site.url()).await, open(&site).await);
    let grant = async |ttl| {
        let guard = client.store.lock("a").ttl(ttl).acquire().await.unwrap();
        assert!(server.is_held(guard.sequencer()).await.unwrap());
        (guard.sequencer().clone(), guard)
    };

    let (released, guard) = grant(LONG).await;
    guard.release().await.unwrap();
    assert!(!server.is_held(&released).await.unwrap());

    let (revoked, _guard) = grant(LONG).await;
    server.revoke("a").await.unwrap();
    assert!(!server.is_held(&revoked).await.unwrap());

    let (expired, _guard) = grant(SHORT).await;
    assert!(
        !server.is_held(&released).await.unwrap(),
        "the lock is held, but by another grant"
    );
    let _pause = client.pause().await;
    testkit::eventually("the grant expires", || async {
        !server.is_held(&expired).await.unwrap()
    })
    .await;
}

pub async fn check_refuses_an_altered_sequencer<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let store = open(&site).await;
    let guard = store.lock("a").acquire().await.unwrap();
    let higher = (guard.token().get() + 1).to_string();
    for (field, value) in [(1, "Yg"), (2, "s"), (3, &higher), (5, &"0".repeat(32))] {
        let text = guard.sequencer().to_string();
        let mut fields: Vec<&str> = text.split('.').collect();
        fields[field] = value;
        let altered: Sequencer = fields.join(".").parse().unwrap();
        assert!(!store.is_held(&altered).await.unwrap(), "{altered}");
    }
}

pub async fn the_next_holder_fences_a_revoked_one<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let (store, folder) = (open(&site).await, tempfile::tempdir().unwrap());
    let path = folder.path().join("cert.pem");
    let lock = store.lock("cert").ttl(LONG);

    let old = lock.acquire().await.unwrap();
    let old_file = FileFence::new(&path).enter(old.sequencer()).await.unwrap();
    store.revoke("cert").await.unwrap();
    let new = soon(lock.acquire()).await.unwrap();
    let new_file = FileFence::new(&path).enter(new.sequencer()).await.unwrap();
    new_file.write("new").await.unwrap();

    failure(old_file.write("old").await, ErrorKind::Stale, "stale");
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "new");
}
