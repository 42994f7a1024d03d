//! Asking a store before the mark moves.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::body::Body;
use fencepost::{Sequencer, Store};
use tokio::sync::Notify;

use crate::grants::{LOCK, grant};
use crate::http::site::{Answer, LONG, Site, answer, request};

async fn put(site: &Site, grant: &Sequencer) -> Answer {
    site.send(request(grant, "PUT /quick/a", Body::empty()))
        .await
}

#[tokio::test]
async fn a_made_up_token_does_not_jam_the_fence() {
    let mut site = Site::new(LONG).await;
    let store = Store::open(&format!("sqlite:{}/locks.db", site.folder.path().display()))
        .await
        .unwrap();
    let asked = store.clone();
    site.fence = site.fence.check_with(move |sequencer| {
        let store = asked.clone();
        async move { store.is_held(&sequencer).await }
    });
    let guard = store.lock(LOCK).acquire().await.unwrap();
    let real = guard.sequencer();
    let made_up = real
        .to_string()
        .replace(&format!(".x.{}.", real.token()), ".x.9000000000000000000.");

    put(&site, &made_up.parse().unwrap())
        .await
        .fails(412, "the store does not know");
    put(&site, &grant(99)).await.fails(412, "is from issuer");
    assert_eq!(site.fence.mark(), None);
    put(&site, real).await.passes();
}

#[tokio::test]
async fn while_the_store_fails_or_hangs_the_mark_stays_and_its_holder_goes_on() {
    let mut site = Site::new(LONG).await;
    site.ask(33, "PUT /quick/a").await.passes();
    let hangs = Arc::new(AtomicBool::new(false));
    let (told, dead) = (
        hangs.clone(),
        format!("sqlite:{}/x/y", site.state().display()),
    );
    site.fence = site.fence.check_with(move |sequencer| {
        let (hangs, dead) = (told.load(Ordering::SeqCst), dead.clone());
        async move {
            if hangs {
                std::future::pending::<()>().await;
            }
            Store::open(&dead).await?.is_held(&sequencer).await
        }
    });
    site.ask(34, "PUT /quick/b")
        .await
        .fails(503, "the mark has not moved");
    hangs.store(true, Ordering::SeqCst);
    let hanging = site.start(34, "PUT /quick/b");
    site.ask(33, "PUT /quick/a").await.passes();
    answer(hanging).await.fails(503, "did not answer");
    assert_eq!(site.token(), Some(33));
    assert_eq!(site.journal(), ["a", "a"]);
}

#[tokio::test]
async fn a_late_answer_from_the_store_does_not_move_the_mark_back() {
    let mut site = Site::new(LONG).await;
    let (asked, reply) = (Arc::new(Notify::new()), Arc::new(Notify::new()));
    let ends = (asked.clone(), reply.clone());
    let unchecked = site.fence.clone();
    site.fence = site.fence.check_with(move |_| {
        let (asked, reply) = ends.clone();
        async move {
            asked.notify_one();
            reply.notified().await;
            Ok(true)
        }
    });
    let late = site.start(33, "PUT /quick/a");
    asked.notified().await;
    site.fence = unchecked;
    let newer = site.start(34, "PUT /quick/b");
    testkit::eventually("the mark moves", || async { site.token() == Some(34) }).await;
    reply.notify_one();
    answer(late).await.fails(412, "token 34 entered");
    answer(newer).await.passes();
}
