//! Windows too narrow for a signal to hit.

use std::fs::{self, File};
use std::time::Duration;

use fencepost::ErrorKind;
use futures_util::future::join_all;
use rustix::io::Errno;

use crate::file::site::{SHAPES, Shape, Site, entries};
use crate::grants::{Grant, USUAL, fails, grant};

#[tokio::test(flavor = "multi_thread")]
async fn no_older_write_lands_once_enter_has_returned() {
    for shape in SHAPES {
        let site = Site::new();
        for token in 1..=150 {
            let old = site.enter(2 * token).await;
            shape.write(&old, "0").await.unwrap();
            let writer = tokio::spawn(async move {
                let mut acknowledged = 0;
                loop {
                    match shape.write(&old, &(acknowledged + 1).to_string()).await {
                        Ok(()) => acknowledged += 1,
                        Err(error) => return (acknowledged.to_string(), error),
                    }
                }
            });
            std::thread::sleep(Duration::from_micros(rand::random_range(0..4000)));
            site.enter(2 * token + 1).await;
            let seen = shape.read(&site.target).unwrap();

            let (acknowledged, refusal) = writer.await.unwrap();
            assert_eq!(refusal.kind(), ErrorKind::Stale, "{refusal}");
            assert_eq!(seen, acknowledged);
            assert_eq!(shape.read(&site.target).unwrap(), seen);
        }
    }
}

/// An open directory stands for a rename that has resolved its path and waits in the kernel.
#[tokio::test]
async fn a_rename_already_in_the_kernel_is_stopped_whichever_way_the_successor_comes_in() {
    for way in [
        "enter",
        "reset",
        "enter after a crash",
        "resume after a crash",
    ] {
        let site = Site::new();
        let old = site.enter(33).await;
        old.write("old").await.unwrap();
        let write = site.open_write(&old, "stale").await;
        let (mark, staged) = (site.mark_directory(), site.staged().remove(0));
        let resolved = File::open(&mark).unwrap();

        if way.ends_with("crash") {
            // The successor's process moved the mark, and died before it did anything else.
            let name = mark.file_name().unwrap().to_str().unwrap();
            fs::rename(&mark, mark.with_file_name(name.replace(".33.", ".34."))).unwrap();
        }
        match way {
            "reset" => site.fence.reset(grant(1).issuer(), None).await.unwrap(),
            "resume after a crash" => drop(site.fence.resume(&grant(34)).await.unwrap()),
            _ => drop(site.enter(34).await),
        }

        let name = staged.file_name().unwrap();
        let late = rustix::fs::renameat(&resolved, name, rustix::fs::CWD, &site.target);
        assert_eq!(late, Err(Errno::NOENT), "{way}");
        assert!(write.finish().await.is_err());
        assert_eq!(site.text(), "old");
    }
}

#[tokio::test]
async fn of_many_first_enterers_the_highest_ends_with_the_mark() {
    for _ in 0..30 {
        let site = Site::new();
        let grants = [3, 8, 1, 6, 2, 7, 4, 5].map(grant);
        let outcomes = join_all(grants.iter().map(|grant| site.fence.enter(grant))).await;
        for (grant, outcome) in grants.iter().zip(outcomes) {
            let written = async { outcome?.write("text").await }.await;
            match grant.token().get() {
                8 => written.unwrap(),
                _ => drop(fails(written, ErrorKind::Stale, "is stale")),
            }
        }
        assert_eq!(entries(site.root()), [site.folder(), site.target.clone()]);
    }
}

#[tokio::test]
async fn of_two_locks_that_enter_first_together_one_is_refused() {
    for _ in 0..30 {
        let site = Site::new();
        let (one, other) = (
            grant(1),
            Grant {
                lock: "other",
                ..USUAL
            }
            .with(2),
        );
        match tokio::join!(site.fence.enter(&one), site.fence.enter(&other)) {
            (Ok(_), loser) | (loser, Ok(_)) => fails(loser, ErrorKind::Refused, "belongs to lock"),
            neither => panic!("{neither:?}"),
        };
    }
}

#[tokio::test]
async fn enters_and_resets_that_race_never_mix_one_owner_with_another_s_token() {
    let site = Site::new();
    let other = Grant {
        lock: "other",
        issuer: 2,
        ..USUAL
    };
    let (other_issuer, own_issuer) = (other.with(1).issuer(), grant(1).issuer());
    for token in 1..=100 {
        site.fence
            .reset(own_issuer, Some(USUAL.lock))
            .await
            .unwrap();
        let entering = grant(token);
        let (entered, first, second, seen) = tokio::join!(
            site.fence.enter(&entering),
            site.fence.reset(other_issuer, Some(other.lock)),
            site.fence.reset(other_issuer, Some(other.lock)),
            site.fence.mark(),
        );
        first.and(second).unwrap();
        let seen = seen.unwrap().unwrap();
        let is_own = seen.lock() == USUAL.lock;
        assert_eq!(
            seen.issuer(),
            if is_own { own_issuer } else { other_issuer }
        );
        assert!(is_own || seen.token().is_none(), "{seen:?}");

        let written = async { entered?.write("text").await }.await;
        fails(written, ErrorKind::Refused, "belongs to lock");
        assert_eq!(site.fence.mark().await.unwrap().unwrap().token(), None);
    }
    assert_eq!(entries(&site.folder()).len(), 3, "old records are left");
}

#[tokio::test]
async fn a_write_from_before_a_reset_stays_refused_when_its_grant_enters_again() {
    let site = Site::new();
    let before = site.enter(33).await;
    let write = site.open_write(&before, "from before").await;
    site.fence.reset(grant(1).issuer(), None).await.unwrap();
    site.enter(33).await.write("from after").await.unwrap();

    fails(write.finish().await, ErrorKind::Refused, "was reset");
    assert_eq!(site.text(), "from after");
}

#[tokio::test]
async fn entering_again_leaves_the_same_grant_s_open_write_alone() {
    let site = Site::new();
    let write = site.open_write(&site.enter(33).await, "text").await;
    site.enter(33).await;
    site.fence.resume(&grant(33)).await.unwrap();
    write.finish().await.unwrap();
    assert_eq!(site.text(), "text");
}

#[tokio::test]
async fn a_mark_that_is_moving_is_never_read_as_missing_or_lower() {
    let site = Site::new();
    site.enter(1).await;
    let moving = async {
        for token in 2..=300 {
            site.enter(token).await;
        }
    };
    let reading = async {
        let mut last = 1;
        while last < 300 {
            let token = site
                .fence
                .mark()
                .await
                .unwrap()
                .unwrap()
                .token()
                .unwrap()
                .get();
            assert!(token >= last);
            last = token;
        }
    };
    tokio::join!(moving, reading);
}

#[tokio::test]
async fn one_grant_s_parallel_directory_writes_never_delete_the_live_version() {
    let site = Site::new();
    fs::create_dir(&site.target).unwrap();
    let file = site.enter(1).await;
    let texts = ["a", "b", "c", "d", "e", "f", "g", "h"];
    for _ in 0..20 {
        for outcome in join_all(texts.map(|text| Shape::Directory.write(&file, text))).await {
            outcome.unwrap();
        }
        assert!(texts.contains(&&*Shape::Directory.read(&site.target).unwrap()));
    }
}
