//! A holder that enters, reads and writes, with a fault at each of its requests in turn.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use fencepost::ErrorKind::{OutcomeUnknown, Stale, Unfit, Unreachable};
use fencepost::Result;
use fencepost::fence::{self, Entered, Fence};
use testkit::s3::S3;
use tokio::io::AsyncReadExt;
use tokio::task::JoinHandle;

use super::Site;
use super::proxy::{Fault, Proxy};
use crate::grants::{fails, grant};

fn servers() -> [&'static S3; 2] {
    [S3::shared(), S3::shared_seaweedfs()]
}

/// Writes "a", and then "b" over it, so that "a" is content whose ETag has been seen before.
async fn site_with_history(server: &'static S3) -> Site {
    let site = Site::on(server);
    // With a mark in place, the first entry does not test the server, which takes SeaweedFS seconds.
    let mark = serde_json::json!({
        "format": 1, "lock": grant(1).lock(), "issuer": grant(1).issuer().to_string(),
        "nonce": "", "landed": {"count": 0, "latest": []},
    });
    server.put(&site.path(".state.json.fencepost"), &mark.to_string());
    let first = site.fence.enter(&grant(1)).await.unwrap();
    for content in ["a", "b"] {
        first.write(content.as_bytes()).await.unwrap();
    }
    site
}

async fn read(fence: &dyn Fence, token: i64) -> String {
    let content = fence
        .enter(&grant(token))
        .await
        .unwrap()
        .read()
        .await
        .unwrap();
    String::from_utf8(content.unwrap()).unwrap()
}

/// Holder 33, whose request number `at` meets the fault.
async fn start_holder(site: &Site, at: usize, fault: Fault) -> (Proxy, JoinHandle<Result<()>>) {
    let proxy = Proxy::to(site.server.port(), move |number, _| {
        (number == at).then_some(fault)
    })
    .await;
    let fence = fence::open(site.url_via(proxy.port)).unwrap();
    let holder = async move {
        let object = fence.enter(&grant(33)).await?;
        object.read().await?;
        object.write(b"a").await
    };
    (proxy, tokio::spawn(holder))
}

/// Stops the holder before each request. Its successor reads, and then writes what was there before
/// the holder, so that every ETag that the holder has seen comes back.
async fn stop_at_each_request(server: &'static S3, kills: bool) {
    let mut seen_landed = false;
    for at in 0.. {
        let site = site_with_history(server).await;
        let (mut proxy, mut holder) = start_holder(&site, at, Fault::Hold).await;
        let request = tokio::select! {
            request = proxy.spoilt.recv() => request.unwrap(),
            finished = &mut holder => {
                finished.unwrap().unwrap();
                break;
            }
        };
        if kills {
            holder.abort();
        }
        let seen = read(&*site.fence, 34).await;
        let successor = site.fence.resume(&grant(34)).await.unwrap();
        successor.write(b"b").await.unwrap();
        proxy.deliver().await;
        match holder.await {
            Ok(Ok(())) => assert_eq!(seen, "a", "an acknowledged write was not seen: {request}"),
            Ok(Err(error)) => {
                assert_eq!((error.kind(), &*seen), (Stale, "b"), "{request}: {error}")
            }
            Err(killed) => assert!(killed.is_cancelled()),
        }
        assert_eq!(
            site.content().await.unwrap(),
            "b",
            "a stale write appeared: {request}"
        );
        assert_eq!(read(&*site.fence, 35).await, "b", "{request}");
        seen_landed |= seen == "a";
    }
    assert!(seen_landed, "no successor had a committed write to finish");
}

#[tokio::test]
#[ignore = "needs MinIO and SeaweedFS"]
async fn a_holder_is_paused_between_every_two_requests() {
    for server in servers() {
        stop_at_each_request(server, false).await;
    }
}

#[tokio::test]
#[ignore = "needs MinIO and SeaweedFS"]
async fn a_holder_is_killed_between_every_two_requests_and_the_last_arrives_late() {
    for server in servers() {
        stop_at_each_request(server, true).await;
    }
}

#[tokio::test]
#[ignore = "needs MinIO and SeaweedFS"]
async fn each_reply_is_dropped_and_each_request_repeated() {
    for (server, fault) in servers()
        .into_iter()
        .flat_map(|server| [(server, Fault::DropReply), (server, Fault::Repeat)])
    {
        for at in 0.. {
            let site = site_with_history(server).await;
            let (mut proxy, holder) = start_holder(&site, at, fault).await;
            let (outcome, request) = (holder.await.unwrap(), proxy.spoilt.try_recv());
            outcome.unwrap_or_else(|error| panic!("{fault:?} of {request:?}: {error}"));
            assert_eq!(
                site.content().await.unwrap(),
                "a",
                "{fault:?} of {request:?}"
            );
            assert_eq!(read(&*site.fence, 34).await, "a");
            if request.is_err() {
                assert!(at > 8, "only {at} requests were made");
                break;
            }
        }
    }
}

/// Holder 33, whose first change of the mark meets `first`. From then on all requests meet `later`.
async fn spoil_the_commit(
    site: &Site,
    first: Fault,
    later: Option<Fault>,
) -> (Proxy, Box<dyn Entered>) {
    site.fence.enter(&grant(33)).await.unwrap();
    let is_spoilt = AtomicBool::new(false);
    let choose = move |_, head: &str| {
        if is_spoilt.load(SeqCst) {
            return later;
        }
        let is_commit = head.starts_with("PUT") && head.contains(".fencepost ");
        is_spoilt.store(is_commit, SeqCst);
        is_commit.then_some(first)
    };
    let proxy = Proxy::to(site.server.port(), choose).await;
    let fence = fence::open(site.url_via(proxy.port)).unwrap();
    (proxy, fence.resume(&grant(33)).await.unwrap())
}

#[tokio::test]
#[ignore = "needs MinIO"]
async fn a_commit_that_loses_to_a_mere_entry_is_stale() {
    let site = site_with_history(S3::shared()).await;
    let (mut proxy, object) = spoil_the_commit(&site, Fault::Hold, None).await;
    let take_over = async {
        proxy.spoilt.recv().await.unwrap();
        site.fence.enter(&grant(34)).await.unwrap();
        proxy.deliver().await;
    };
    let (written, ()) = tokio::join!(object.write(b"late"), take_over);
    fails(written, Stale, "nothing was written");
    assert_eq!(read(&*site.fence, 34).await, "b");
}

#[tokio::test]
#[ignore = "needs MinIO"]
async fn a_commit_whose_repeat_is_denied_is_not_called_failed() {
    let site = site_with_history(S3::shared()).await;
    let (_proxy, object) = spoil_the_commit(&site, Fault::DropReply, Some(Fault::Deny)).await;
    fails(object.write(b"c").await, OutcomeUnknown, "not confirmed");
    assert_eq!(read(&*site.fence, 34).await, "c");
}

/// Ends the first upload that is committed, as a lifecycle rule would, before its completion arrives.
async fn end_an_upload(site: &Site, size: u64, meanwhile: impl AsyncFnOnce()) -> Result<()> {
    let is_first = AtomicBool::new(true);
    let is_completion = |head: &str| head.starts_with("POST") && head.contains("?uploadId=");
    let choose = move |_, head: &str| {
        (is_completion(head) && is_first.swap(false, SeqCst)).then_some(Fault::Hold)
    };
    let mut proxy = Proxy::to(site.server.port(), choose).await;
    let object = fence::open(site.url_via(proxy.port))?
        .enter(&grant(33))
        .await?;
    let mut content = tokio::io::repeat(b'c').take(size);
    let end = async {
        let request = proxy.spoilt.recv().await.unwrap();
        let target = request
            .split(' ')
            .nth(1)
            .unwrap()
            .rsplit('/')
            .next()
            .unwrap();
        assert!(site.curl("DELETE", target).contains(" 204 "));
        meanwhile().await;
        proxy.deliver().await;
    };
    tokio::join!(object.write_from(&mut content), end).0
}

#[tokio::test]
#[ignore = "needs MinIO"]
async fn an_upload_that_the_server_ends_never_lands_and_blocks_no_one() {
    let site = site_with_history(S3::shared()).await;
    end_an_upload(&site, 1, async || ()).await.unwrap();
    assert_eq!(site.content().await.unwrap(), "c");

    // A long stream cannot be read again.
    let site = site_with_history(S3::shared()).await;
    fails(
        end_an_upload(&site, 9 << 20, async || ()).await,
        Unreachable,
        "nothing was written",
    );
    assert_eq!(read(&*site.fence, 34).await, "b");

    let site = site_with_history(S3::shared()).await;
    let take_over = async || assert_eq!(read(&*site.fence, 34).await, "b");
    fails(
        end_an_upload(&site, 1, take_over).await,
        Stale,
        "nothing was written",
    );
    assert_eq!(site.content().await.unwrap(), "b");
}

#[tokio::test]
#[ignore = "needs MinIO"]
async fn a_server_that_ignores_conditions_is_refused() {
    let site = Site::on(S3::shared());
    let ignore = |_, head: &str| head.contains("\r\nif-match:").then_some(Fault::Ignore);
    let proxy = Proxy::to(site.server.port(), ignore).await;
    let fence = fence::open(site.url_via(proxy.port)).unwrap();
    fails(fence.enter(&grant(1)).await, Unfit, "conditional writes");
    assert_eq!(site.server.keys(&site.folder), [""; 0]);
}
