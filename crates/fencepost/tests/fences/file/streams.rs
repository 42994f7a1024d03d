//! Content that is large, slow, broken or abandoned.

use std::fs;
use std::io;
use std::path::PathBuf;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use fencepost::ErrorKind;
use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};

use crate::file::child;
use crate::file::site::{SHAPES, Site};
use crate::grants::fails;

struct Broken;

impl AsyncRead for Broken {
    fn poll_read(self: Pin<&mut Self>, _: &mut Context, _: &mut ReadBuf) -> Poll<io::Result<()>> {
        Poll::Ready(Err(io::Error::other("the connection broke")))
    }
}

#[tokio::test]
async fn content_of_any_length_arrives_exactly() {
    let site = Site::new();
    let file = site.enter(1).await;
    for length in [0, 1, (1 << 18) - 1, 1 << 18, (1 << 18) + 1, 1 << 20] {
        let content: Vec<u8> = (0..length).map(|index| (index % 251) as u8).collect();
        file.write(&content).await.unwrap();
        assert!(fs::read(&site.target).unwrap() == content, "{length}");
        file.copy_from(&site.target).await.unwrap();
        assert!(fs::read(&site.target).unwrap() == content, "{length}");
    }
}

#[tokio::test]
async fn a_stream_that_fails_publishes_nothing() {
    let site = Site::new();
    let file = site.enter(1).await;
    file.write("old").await.unwrap();
    let content = tokio::io::repeat(b'x').take(600_000).chain(Broken);
    fails(
        file.write_from(content).await,
        ErrorKind::Io,
        "the connection broke",
    );
    assert_eq!((site.text(), site.staged().len()), ("old".to_owned(), 0));
}

#[tokio::test]
async fn a_dropped_stream_leaves_the_old_content_and_no_leftovers() {
    let site = Site::new();
    let file = site.enter(1).await;
    file.write("old").await.unwrap();
    let write = site.open_write(&file, "half").await;
    write.task.abort();
    testkit::eventually("the staged file goes", || async {
        site.staged().is_empty()
    })
    .await;
    assert_eq!(site.text(), "old");
}

#[tokio::test]
async fn a_write_dropped_at_any_point_never_lands_after_the_next() {
    for shape in SHAPES {
        let site = Site::new();
        let file = site.enter(1).await;
        let slow = "x".repeat(300_000);
        for polls in (1..=6).cycle().take(60) {
            let mut dropped = Box::pin(shape.write(&file, &slow));
            for _ in 0..polls {
                if dropped.as_mut().now_or_never().is_some() {
                    break;
                }
                std::thread::sleep(Duration::from_micros(rand::random_range(0..300)));
            }
            drop(dropped);
            shape.write(&file, "next").await.unwrap();
            testkit::eventually("the staged file goes", || async {
                site.staged().is_empty()
            })
            .await;
            assert!(shape.read(&site.target).unwrap() == "next");
        }
    }
}

#[test]
#[ignore = "needs 2 GiB of disk"]
fn a_gibibyte_takes_constant_memory() {
    const GIB: u64 = 1 << 30;
    let holder = async |directory: PathBuf| {
        let (site, copy) = (Site::within(&directory), Site::within(&directory));
        site.enter(1)
            .await
            .write_from(tokio::io::repeat(7).take(GIB))
            .await?;
        copy.enter(1).await.copy_from(&site.target).await?;
        assert_eq!(fs::metadata(&copy.target).unwrap().len(), GIB);

        let status = fs::read_to_string("/proc/self/status").unwrap();
        let mut words = status
            .split_whitespace()
            .skip_while(|word| *word != "VmHWM:");
        let peak_kib: u64 = words.nth(1).unwrap().parse().unwrap();
        eprintln!("peak resident memory: {peak_kib} KiB");
        assert!(peak_kib < 64 * 1024);
        Ok(())
    };
    child::in_own_process(holder);
}
