//! Carrying one connection through the proxy.
//!
//! Each direction has a reader and a writer with a queue between them, so that delays do not add
//! up and a client's leaving is noticed while its requests are kept back.

use std::convert::Infallible;
use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::{Fault, State};
use crate::Timer;
use crate::port::loopback;

const QUEUE_CHUNKS: usize = 1024;
const CHUNK_BYTES: usize = 64 * 1024;

/// How far back a match may begin, when a request arrives in pieces.
const LOOK_BEHIND: usize = 1024;

/// A server's first bytes may be a mere acknowledgement (as in HTTP/2), and closing at once could
/// cancel the request.
const TIME_TO_FINISH: Duration = Duration::from_millis(100);

pub(super) async fn accept(
    listener: std::net::TcpListener,
    upstream: u16,
    state: watch::Sender<State>,
) -> io::Result<Infallible> {
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    loop {
        let (client, _) = listener.accept().await?;
        state.send_modify(|state| {
            state.accepted += 1;
            state.open += 1;
        });
        let relay = Relay {
            state: state.clone(),
            reply_fault: OnceLock::new(),
            left: OnceLock::new(),
            delivering: AtomicUsize::new(0),
        };
        tokio::spawn(async move {
            // Whichever side failed, closing the other is all there is to do.
            let _ = relay.run(client, upstream).await;
            relay.client_left();
            relay.delivered();
        });
    }
}

struct Relay {
    state: watch::Sender<State>,
    reply_fault: OnceLock<Fault>,
    left: OnceLock<()>,
    /// Requests that were kept back and are now on their way.
    delivering: AtomicUsize,
}

impl Relay {
    async fn run(&self, mut client: TcpStream, upstream: u16) -> io::Result<()> {
        client.set_nodelay(true)?;
        let (from_client, to_client) = client.split();
        let (requests, queued_requests) = mpsc::channel(QUEUE_CHUNKS);
        let reading = async {
            read_chunks(from_client, requests, |chunk| chunk).await;
            self.client_left();
            std::future::pending().await
        };
        let serving = async {
            self.until(|state| !state.black_hole).await;
            let mut server = TcpStream::connect(loopback(upstream)).await?;
            server.set_nodelay(true)?;
            let (from_server, to_server) = server.split();
            let (replies, queued_replies) = mpsc::channel(QUEUE_CHUNKS);
            let stamp = |bytes| Reply {
                bytes,
                due: Instant::now() + self.state.borrow().reply_delay,
                fault: self.reply_fault.get().copied(),
            };
            tokio::try_join!(
                self.write_requests(queued_requests, to_server),
                async {
                    read_chunks(from_server, replies, stamp).await;
                    Ok(())
                },
                self.write_replies(queued_replies, to_client),
            )
            .map(drop)
        };
        tokio::select! {
            outcome = reading => outcome,
            outcome = serving => outcome,
        }
    }

    async fn write_requests(
        &self,
        mut queue: mpsc::Receiver<Vec<u8>>,
        mut server: WriteHalf<'_>,
    ) -> io::Result<()> {
        let mut recent = Vec::new();
        while let Some(chunk) = queue.recv().await {
            self.until(|state| !state.black_hole).await;
            self.state.send_if_modified(|state| {
                state.sent += chunk.len();
                if let Some(recording) = &mut state.recording {
                    recording.extend(&chunk);
                }
                false
            });
            recent.drain(..recent.len().saturating_sub(LOOK_BEHIND));
            recent.extend(&chunk);
            let fault = self.take_fault(&recent, chunk.len());
            match fault {
                Some(Fault::HoldRequest) => self.hold().await,
                Some(fault) => drop(self.reply_fault.set(fault)),
                None => {}
            }
            // A server that has closed may have left replies, which the client should still get.
            let _ = server.write_all(&chunk).await;
            if fault == Some(Fault::HoldRequest) {
                // What follows may cancel it.
                sleep(TIME_TO_FINISH).await;
            }
        }
        self.until(|state| !state.black_hole).await;
        let _ = server.shutdown().await;
        Ok(())
    }

    /// Fails in order to close the connection.
    async fn write_replies(
        &self,
        mut queue: mpsc::Receiver<Reply>,
        mut client: WriteHalf<'_>,
    ) -> io::Result<()> {
        let mut timer = Timer::default();
        while let Some(reply) = queue.recv().await {
            if self.left.get().is_none() {
                self.delivered();
            }
            if let Some(fault) = reply.fault {
                self.state.send_modify(|state| state.fired += 1);
                if fault == Fault::DropReply {
                    sleep(TIME_TO_FINISH).await;
                    return Err(io::ErrorKind::ConnectionAborted.into());
                }
                while queue.recv().await.is_some() {}
                return Ok(());
            }
            timer.sleep_until(reply.due).await?;
            self.until(|state| !state.black_hole).await;
            self.state.send_if_modified(|state| {
                state.replied += reply.bytes.len();
                false
            });
            // A client that has left may have left requests, which the server should still get.
            let _ = client.write_all(&reply.bytes).await;
        }
        self.until(|state| !state.black_hole).await;
        let _ = client.shutdown().await;
        Ok(())
    }

    /// Disarms and returns the first fault whose bytes end within the last `fresh` of `recent`.
    fn take_fault(&self, recent: &[u8], fresh: usize) -> Option<Fault> {
        if self.reply_fault.get().is_some() {
            return None;
        }
        let matches = |bytes: &[u8]| {
            let start = (recent.len() - fresh + 1).saturating_sub(bytes.len());
            bytes.is_empty()
                || recent[start..]
                    .windows(bytes.len())
                    .any(|part| part == bytes)
        };
        let mut fault = None;
        self.state.send_if_modified(|state| {
            let found = state.armed.iter().position(|(bytes, _)| matches(bytes));
            fault = found.map(|index| state.armed.remove(index).1);
            false
        });
        fault
    }

    async fn hold(&self) {
        let releases = self.state.borrow().releases;
        self.state.send_modify(|state| {
            state.fired += 1;
            state.held += 1;
        });
        self.until(|state| state.releases > releases && !state.black_hole)
            .await;
        self.delivering.fetch_add(1, Ordering::Relaxed);
    }

    fn delivered(&self) {
        if let count @ 1.. = self.delivering.swap(0, Ordering::Relaxed) {
            self.state.send_modify(|state| state.held -= count);
        }
    }

    async fn until(&self, condition: impl FnMut(&State) -> bool) {
        // `self` holds a sender, so the channel cannot close.
        let _ = self.state.subscribe().wait_for(condition).await;
    }

    fn client_left(&self) {
        self.left
            .get_or_init(|| self.state.send_modify(|state| state.open -= 1));
    }
}

struct Reply {
    bytes: Vec<u8>,
    due: Instant,
    fault: Option<Fault>,
}

async fn read_chunks<T>(
    mut from: ReadHalf<'_>,
    queue: mpsc::Sender<T>,
    wrap: impl Fn(Vec<u8>) -> T,
) {
    let mut buffer = vec![0; CHUNK_BYTES];
    while let Ok(length @ 1..) = from.read(&mut buffer).await {
        if queue.send(wrap(buffer[..length].to_vec())).await.is_err() {
            return;
        }
    }
}
