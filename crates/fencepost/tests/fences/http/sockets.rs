//! The layer under `axum::serve`, where a client that leaves makes hyper drop its request.

use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};

use crate::grants::grant;
use crate::http::site::{LONG, SHORT, Site, answer};

async fn connect_and_send(site: &Site, path: &str, rest: &str) -> TcpStream {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut client = TcpStream::connect(listener.local_addr().unwrap())
        .await
        .unwrap();
    tokio::spawn(axum::serve(listener, site.app()).into_future());
    let request = format!(
        "PUT {path} HTTP/1.1\r\nHost: h\r\nFencepost-Sequencer: {}\r\n{rest}",
        grant(33)
    );
    client.write_all(request.as_bytes()).await.unwrap();
    site.sees("a begins").await;
    client
}

#[tokio::test]
async fn a_closed_connection_does_not_end_its_request() {
    let site = Site::new(LONG).await;
    drop(connect_and_send(&site, "/slow/a", "\r\n").await);
    let new = site.start_waiting(34, "PUT /quick/b").await;
    site.release();
    answer(new).await.passes();
    assert_eq!(site.journal(), ["a begins", "a ends", "b"]);
}

#[tokio::test]
async fn half_an_upload_never_looks_whole() {
    for half in [
        "Content-Length: 8\r\n\r\nhalf",
        "Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n",
    ] {
        for (bound, stays) in [(SHORT, true), (LONG, false)] {
            let site = Site::new(bound).await;
            let _client = stays.then_some(connect_and_send(&site, "/upload/a", half).await);
            site.ask(34, "PUT /quick/b").await.passes();
            assert_eq!(site.journal(), ["a begins", "a is broken", "b"]);
        }
    }
}
