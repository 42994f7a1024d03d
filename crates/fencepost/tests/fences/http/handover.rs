//! The service never sees two holders at once.

use std::convert::Infallible;

use axum::body::{Body, to_bytes};
use futures_util::stream::{self, StreamExt};
use tokio::time::sleep;

use crate::http::site::{A_WHILE, LONG, SHORT, Site, answer};

#[tokio::test]
async fn the_old_holder_is_shut_out_at_once_and_the_new_one_waits() {
    let site = Site::new(LONG).await;
    let old = site.start(33, "PUT /slow/a");
    site.sees("a begins").await;
    let new = site.start_waiting(34, "PUT /quick/b").await;
    site.ask(33, "PUT /quick/late")
        .await
        .fails(412, "token 33 is stale");
    let second = site.start_waiting(34, "GET /quick/b").await;

    site.release();
    for request in [old, new, second] {
        answer(request).await.passes();
    }
    assert_eq!(site.journal(), ["a begins", "a ends", "b", "b"]);
}

#[tokio::test]
async fn one_holders_requests_run_concurrently() {
    let site = Site::new(LONG).await;
    let _running = [site.start(33, "PUT /slow/a"), site.start(33, "PUT /slow/b")];
    site.sees("a begins").await;
    site.sees("b begins").await;
    site.ask(33, "POST /.fencepost/enter").await.passes();
}

#[tokio::test]
async fn a_request_whose_client_has_left_still_counts() {
    let site = Site::new(LONG).await;
    let old = site.start(33, "PUT /slow/a");
    site.sees("a begins").await;
    old.abort();
    assert!(old.await.unwrap_err().is_cancelled());

    let new = site.start_waiting(34, "PUT /quick/b").await;
    site.release();
    answer(new).await.passes();
    assert_eq!(site.journal(), ["a begins", "a ends", "b"]);
}

#[tokio::test]
async fn a_streamed_response_counts_though_it_was_dropped() {
    for line in ["POST /streamed/a", "GET /streamed/a"] {
        let site = Site::new(LONG).await;
        drop(site.start(33, line).await.unwrap());
        site.sees("a begins").await;
        let new = site.start_waiting(34, "PUT /quick/b").await;
        site.release();
        answer(new).await.passes();
        assert_eq!(site.journal(), ["a begins", "a ends", "b"]);
    }
}

#[tokio::test]
async fn a_task_that_keeps_the_body_keeps_newer_holders_out() {
    let site = Site::new(LONG).await;
    site.ask(33, "PUT /detached/a").await.passes();
    let new = site.start_waiting(34, "PUT /quick/b").await;
    site.release();
    answer(new).await.passes();
    assert_eq!(site.journal(), ["a begins", "a ends", "b"]);
}

#[tokio::test]
async fn a_third_holder_turns_the_waiting_second_away() {
    let site = Site::new(LONG).await;
    let _first = site.start(33, "PUT /slow/a");
    site.sees("a begins").await;
    let second = site.start_waiting(34, "PUT /quick/b").await;
    let third = site.start_waiting(35, "PUT /quick/c").await;
    answer(second).await.fails(412, "token 35 entered");
    site.release();
    answer(third).await.passes();
    assert_eq!(site.journal(), ["a begins", "a ends", "c"]);
}

#[tokio::test]
async fn a_newer_holder_that_leaves_has_still_moved_the_mark() {
    let site = Site::new(LONG).await;
    let old = site.start(33, "PUT /slow/a");
    site.sees("a begins").await;
    site.start_waiting(34, "PUT /quick/b").await.abort();
    site.release();
    answer(old).await.passes();
    site.ask(33, "PUT /quick/late").await.fails(412, "is stale");
    assert_eq!(site.journal(), ["a begins", "a ends"]);
}

#[tokio::test]
async fn a_paused_upload_ends_in_an_error_however_often_it_is_read() {
    let site = Site::new(SHORT).await;
    let paused = stream::iter([Ok::<_, Infallible>("half")]).chain(stream::pending());
    let _old = site.start_with(33, "PUT /upload/a", Body::from_stream(paused));
    site.sees("a begins").await;
    // The bound does not run while the holder is the mark.
    sleep(A_WHILE).await;
    assert_eq!(site.journal(), ["a begins"]);
    site.ask(34, "PUT /quick/b").await.passes();
    assert_eq!(site.journal(), ["a begins", "a is broken", "b"]);
}

#[tokio::test]
async fn an_upload_that_never_pauses_is_cut_off_too() {
    let site = Site::new(SHORT).await;
    let endless = stream::repeat(Ok::<_, Infallible>("more")).then(async |chunk| {
        tokio::task::yield_now().await;
        chunk
    });
    let _old = site.start_with(33, "PUT /upload/a", Body::from_stream(endless));
    site.sees("a begins").await;
    site.ask(34, "PUT /quick/b").await.passes();
    assert_eq!(site.journal(), ["a begins", "a is broken", "b"]);
}

#[tokio::test]
async fn an_unread_response_is_cut_off_and_its_client_sees_an_error() {
    let site = Site::new(SHORT).await;
    let unread = site.start(33, "GET /endless/a").await.unwrap();
    site.ask(34, "PUT /quick/b").await.passes();
    assert_eq!(site.journal(), ["a is dropped", "b"]);
    let error = to_bytes(unread.into_body(), usize::MAX).await.unwrap_err();
    assert!(
        error.to_string().contains("cut the response off"),
        "{error}"
    );
}

#[tokio::test]
async fn a_write_counts_until_its_response_ends_however_much_of_it_is_unread() {
    for stays in [true, false] {
        let site = Site::new(SHORT).await;
        let unread = stays.then_some(site.start(33, "POST /bulky/a").await.unwrap());
        site.ask(34, "PUT /quick/b")
            .await
            .fails(503, "POST /bulky/a, of token 33");
        site.release();
        site.sees("a ends").await;
        site.ask(34, "PUT /quick/b").await.passes();
        assert_eq!(site.journal(), ["a begins", "a ends", "b"]);
        if let Some(unread) = unread {
            to_bytes(unread.into_body(), usize::MAX).await.unwrap_err();
        }
    }
}

#[tokio::test]
async fn running_requests_are_limited_but_entries_are_not() {
    let site = Site::new(LONG).await;
    let clients: Vec<_> = (0..1024).map(|_| site.start(33, "PUT /slow/a")).collect();
    testkit::eventually("all begin", || async { site.journal().len() == 1024 }).await;
    clients.iter().for_each(tokio::task::JoinHandle::abort);
    site.ask(33, "PUT /quick/more")
        .await
        .fails(503, "1024 requests are running");
    site.ask(33, "POST /.fencepost/enter").await.passes();

    let new = site.start_waiting(34, "PUT /quick/b").await;
    clients.iter().for_each(|_| site.release());
    answer(new).await.passes();
}

#[tokio::test]
async fn a_silent_stream_of_events_does_not_block_the_next_holder() {
    let site = Site::new(SHORT).await;
    let events = site.start(33, "GET /streamed/a").await.unwrap();
    let reading = tokio::spawn(to_bytes(events.into_body(), usize::MAX));
    site.sees("a begins").await;
    site.ask(34, "PUT /quick/b").await.passes();
    assert!(reading.await.unwrap().is_err());
}

#[tokio::test]
async fn a_service_that_works_on_fails_closed_and_is_named() {
    for kind in ["slow", "streamed"] {
        let site = Site::new(SHORT).await;
        let old = site.start(33, &format!("POST /{kind}/a?key=hunter2"));
        let old = tokio::spawn(answer(old));
        site.sees("a begins").await;
        let words = format!("POST /{kind}/a, of token 33");
        let detail = site.ask(34, "PUT /quick/b").await.fails(503, &words);
        assert!(!detail.contains("hunter2"), "{detail}");
        assert_eq!(site.token(), Some(34));

        site.release();
        old.await.unwrap().passes();
        site.ask(34, "PUT /quick/b").await.passes();
        assert_eq!(site.journal(), ["a begins", "a ends", "b"]);
    }
}

#[tokio::test]
async fn a_panic_is_an_unknown_outcome_and_blocks_no_one() {
    let site = Site::new(LONG).await;
    site.ask(33, "PUT /panic/a")
        .await
        .fails(500, "may or may not");
    site.ask(34, "PUT /quick/b").await.passes();
}

#[tokio::test]
async fn closing_refuses_new_requests_and_waits_for_running_ones() {
    let site = Site::new(LONG).await;
    let running = site.start(33, "PUT /slow/a");
    site.sees("a begins").await;
    let mut closing = Box::pin(site.fence.close());
    assert!(tokio::time::timeout(A_WHILE, &mut closing).await.is_err());
    site.ask(33, "PUT /quick/b")
        .await
        .fails(503, "shutting down");
    site.release();
    closing.await.unwrap();
    answer(running).await.passes();
}
