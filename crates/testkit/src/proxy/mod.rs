//! A TCP proxy that loses, delays and holds back traffic on demand.

mod relay;

use std::net::TcpListener;
use std::sync::Mutex;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::sync::{oneshot, watch};

use crate::port::{Port, loopback};
use crate::{eventually, lock, wait_until};

/// A proxy in front of a loopback port. It has a thread of its own, so it outlives any runtime.
///
/// It knows no protocol: a request is whatever a client sends, and its reply is whatever the
/// server sends next on that connection. Matching on bytes needs a connection without TLS.
#[derive(Debug)]
pub struct Proxy {
    upstream: u16,
    state: watch::Sender<State>,
    serving: Mutex<Option<Serving>>,
    port: Port,
}

#[derive(Debug, Default)]
struct State {
    /// Each fires once, on the first request that contains its bytes.
    armed: Vec<(Vec<u8>, Fault)>,
    reply_delay: Duration,
    black_hole: bool,
    releases: usize,
    /// Requests that were kept back, and that the server has not finished with.
    held: usize,
    fired: usize,
    open: usize,
    accepted: usize,
    replied: usize,
    sent: usize,
    /// What the clients have sent since it was last taken, if anyone wants that.
    recording: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    DropReply,
    SwallowReply,
    HoldRequest,
}

#[derive(Debug)]
struct Serving {
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl Proxy {
    /// Starts a proxy to `port` on 127.0.0.1.
    pub fn to(port: u16) -> Self {
        let proxy = Self {
            upstream: port,
            state: watch::Sender::default(),
            serving: Mutex::new(None),
            port: Port::claim(),
        };
        proxy.heal();
        proxy
    }

    /// The port for clients to connect to.
    pub fn port(&self) -> u16 {
        self.port.number
    }

    /// The next request reaches the server, but its reply is lost and that connection closed.
    pub fn drop_next_reply(&self) {
        self.drop_reply_to([]);
    }

    /// Like [`drop_next_reply`](Self::drop_next_reply), for the next request that contains `bytes`.
    pub fn drop_reply_to(&self, bytes: impl AsRef<[u8]>) {
        self.arm(bytes.as_ref(), Fault::DropReply);
    }

    /// Like [`drop_reply_to`](Self::drop_reply_to), but that connection stays open. Later requests
    /// on it still reach the server; the client never hears anything on it again.
    pub fn swallow_reply_to(&self, bytes: impl AsRef<[u8]>) {
        self.arm(bytes.as_ref(), Fault::SwallowReply);
    }

    /// Keeps back the next request that contains `bytes`, and all that follows it on that
    /// connection, until [`release_held`](Self::release_held), even if the client leaves.
    pub fn hold_request(&self, bytes: impl AsRef<[u8]>) {
        self.arm(bytes.as_ref(), Fault::HoldRequest);
    }

    /// Delivers the requests that are being kept back.
    pub fn release_held(&self) {
        self.state.send_modify(|state| state.releases += 1);
    }

    /// Like [`release_held`](Self::release_held), and waits until the server has dealt with them:
    /// it has answered a client that is still there, or closed the connection of one that left.
    pub async fn deliver_held(&self) {
        self.release_held();
        let done = || async { self.state.borrow().held == 0 };
        eventually("the server has dealt with the late requests", done).await;
    }

    /// Delivers each reply from now on `delay` after the server sent it.
    pub fn delay_replies(&self, delay: Duration) {
        self.state.send_modify(|state| state.reply_delay = delay);
    }

    /// Makes all connections, old and new, go silent both ways. As with TCP across a partition,
    /// what was sent meanwhile arrives after [`heal`](Self::heal).
    pub fn black_hole(&self) {
        self.state.send_modify(|state| state.black_hole = true);
    }

    /// Closes all connections, with whatever they still carry, and refuses new ones.
    pub fn cut(&self) {
        if let Some(Serving { stop, thread }) = lock(&self.serving).take() {
            drop(stop);
            let _ = thread.join();
            self.state
                .send_modify(|state| (state.open, state.held) = (0, 0));
        }
    }

    /// Ends a cut, a black hole and a delay, and disarms faults that have not fired.
    pub fn heal(&self) {
        self.state.send_modify(|state| {
            state.armed.clear();
            state.reply_delay = Duration::ZERO;
            state.black_hole = false;
        });
        lock(&self.serving).get_or_insert_with(|| self.serve());
    }

    /// How many replies have been dropped or swallowed, and requests held.
    pub fn faults_fired(&self) -> usize {
        self.state.borrow().fired
    }

    /// How many clients are connected now.
    pub fn connections(&self) -> usize {
        self.state.borrow().open
    }

    /// How many connections have been accepted in all.
    pub fn accepted(&self) -> usize {
        self.state.borrow().accepted
    }

    /// How many bytes of replies have been passed on in all.
    pub fn bytes_replied(&self) -> usize {
        self.state.borrow().replied
    }

    /// How many bytes the clients have sent in all.
    pub fn bytes_sent(&self) -> usize {
        self.state.borrow().sent
    }

    /// Returns what the clients have sent since the last call, as text. The first returns nothing.
    pub fn take_requests(&self) -> String {
        let mut taken = None;
        self.state
            .send_modify(|state| taken = state.recording.replace(Vec::new()));
        String::from_utf8_lossy(&taken.unwrap_or_default()).into_owned()
    }

    fn arm(&self, bytes: &[u8], fault: Fault) {
        self.state
            .send_modify(|state| state.armed.push((bytes.to_vec(), fault)));
    }

    fn serve(&self) -> Serving {
        // A child that another test is just starting can hold the last listener for a moment.
        let mut listener = None;
        wait_until("the proxy's port is free", || {
            listener = TcpListener::bind(loopback(self.port())).ok();
            listener.is_some()
        });
        let listener = listener.expect("the wait ended with a listener");
        let (upstream, state) = (self.upstream, self.state.clone());
        let (stop, stopped) = oneshot::channel();
        let thread = thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build();
            runtime.expect("cannot start the proxy's runtime").block_on(async {
                tokio::select! {
                    Err(error) = relay::accept(listener, upstream, state) => panic!("the proxy failed: {error}"),
                    _ = stopped => {}
                }
            });
        });
        Serving { stop, thread }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
    }
}
