//! The mark on disk.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::Duration;

use fencepost::ErrorKind::{Busy, Io, Unfit};
use fencepost::fence::HttpFence;
use testkit::eventually;
use tokio::time::{Instant, timeout};

use crate::grants::fails;
use crate::http::site::{LONG, SHORT, Site, answer, open};

#[tokio::test]
async fn after_a_restart_the_holder_goes_on_and_a_newer_one_waits_out_the_bound() {
    let site = Site::new(LONG).await;
    site.ask(33, "PUT /quick/a").await.passes();
    let site = Site::in_folder(site.stop().await, LONG).await;
    site.ask(32, "PUT /quick/a")
        .await
        .fails(412, "token 33 entered");
    site.ask(33, "PUT /quick/a").await.passes();
    let waiting = site.start_waiting(34, "PUT /quick/b").await;
    let folder = site.stop().await;
    answer(waiting).await.fails(503, "shutting down");

    // 34 is the mark now, but it has never had the service to itself.
    let (restarted, bound) = (Instant::now(), Duration::from_secs(1));
    let site = Site::in_folder(folder, bound).await;
    site.ask(34, "PUT /quick/b").await.passes();
    assert!(restarted.elapsed() >= bound);
}

#[tokio::test]
async fn a_second_fence_on_the_same_state_is_refused_by_any_name() {
    let site = Site::new(LONG).await;
    site.ask(33, "PUT /quick/a").await.passes();
    let link = site.folder.path().join("link");
    symlink(site.state(), &link).unwrap();
    for path in [site.state(), link] {
        fails(open(&path).await, Busy, "another fence");
    }
}

#[tokio::test]
async fn a_state_that_is_not_this_fences_is_refused_and_left_alone() {
    let site = Site::new(LONG).await;
    site.ask(33, "PUT /quick/a").await.passes();
    let (state, _folder) = (site.state(), site.stop().await);
    fails(
        HttpFence::open("other", &state).await,
        Unfit,
        "belongs to lock",
    );
    let good = fs::read_to_string(&state).unwrap();
    for (content, words) in [
        ("", "damaged"),
        (&good[..good.len() / 2], "damaged"),
        (&good.replace(".33.", ".0."), "damaged"),
        (
            &good.replace(r#""bound_ms":0"#, r#""bound_ms":3600001"#),
            "damaged",
        ),
        (r#"{"format":2}"#, "upgrade"),
    ] {
        fs::write(&state, content).unwrap();
        fails(open(&state).await, Unfit, words);
        assert_eq!(fs::read_to_string(&state).unwrap(), content);
    }
    fs::remove_file(&state).unwrap();
    fails(open(&state).await, Unfit, "vanished");
}

#[tokio::test]
async fn the_state_may_be_a_directory_but_not_in_a_missing_one() {
    let folder = tempfile::tempdir().unwrap();
    open(folder.path()).await.unwrap();
    assert!(folder.path().join("fence.json").is_file());
    fails(
        open(&folder.path().join("missing/state")).await,
        Io,
        "missing/state",
    );
}

#[tokio::test]
async fn no_request_passes_on_a_mark_that_is_not_saved() {
    let site = Site::new(LONG).await;
    site.ask(33, "PUT /quick/a").await.passes();
    let obstacle = site.folder.path().join("state.new");
    fs::create_dir(&obstacle).unwrap();
    for _ in 0..2 {
        site.ask(34, "PUT /quick/b")
            .await
            .fails(503, "the mark is not saved");
    }
    assert!(fs::read_to_string(site.state()).unwrap().contains(".33."));

    fs::remove_dir(&obstacle).unwrap();
    site.ask(34, "PUT /quick/b").await.passes();
    assert_eq!(site.journal(), ["a", "b"]);
    assert!(fs::read_to_string(site.state()).unwrap().contains(".34."));
}

#[tokio::test]
async fn a_longer_bound_outlasts_restarts_with_a_shorter_one() {
    let site = Site::new(SHORT).await;
    site.ask(33, "PUT /quick/a").await.passes();
    // The mark does not move under the long bound.
    let site = Site::in_folder(site.stop().await, LONG).await;
    let _running = site.start(33, "PUT /slow/a");
    site.sees("a begins").await;

    let site = Site::in_folder(site.as_if_killed(), SHORT).await;
    site.ask(33, "PUT /quick/a").await.passes();
    let site = Site::in_folder(site.stop().await, SHORT).await;
    let shown = site.ask(33, "GET /.fencepost/mark").await.passes();
    assert!(shown["bound_ms"].as_u64().unwrap() > 3_000_000, "{shown}");
    site.start_waiting(34, "PUT /quick/b").await;
}

#[tokio::test]
async fn a_holder_that_had_to_wait_once_does_not_wait_again_after_a_restart() {
    for is_killed in [true, false] {
        let site = Site::new(LONG).await;
        let old = site.start(33, "PUT /slow/a");
        site.sees("a begins").await;
        site.start_waiting(34, "PUT /quick/b").await.abort();
        let says = |words| fs::read_to_string(site.state()).unwrap().contains(words);
        eventually("it is not alone", || async { says(r#""alone":false"#) }).await;
        site.release();
        answer(old).await.passes();
        if is_killed {
            eventually("it is alone", || async { says(r#""alone":true"#) }).await;
        } else {
            site.fence.close().await.unwrap();
        }
        let site = Site::in_folder(site.as_if_killed(), LONG).await;
        let asked = timeout(Duration::from_secs(60), site.ask(34, "PUT /quick/b"));
        asked.await.unwrap().passes();
    }
}

#[tokio::test]
async fn an_unrelated_file_is_not_called_damaged_and_gets_nothing_beside_it() {
    for names in [
        &["Gemfile"][..],
        &["Gemfile.lock"],
        &["Gemfile", "Gemfile.lock"],
    ] {
        let folder = tempfile::tempdir().unwrap();
        for name in names {
            fs::write(folder.path().join(name), "precious").unwrap();
        }
        let error = open(&folder.path().join("Gemfile")).await.unwrap_err();
        assert!(!error.to_string().contains("delete"), "{error}");
        fails(Err::<(), _>(error), Unfit, "not an HTTP fence's file");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), names.len());
        for name in names {
            assert_eq!(fs::read(folder.path().join(name)).unwrap(), b"precious");
        }
    }
}
