//! Each fault of the proxy does what the tests that rely on it assume.

#![allow(clippy::unwrap_used)]

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use testkit::{Proxy, wait_until};

const TIME_LIMIT: Duration = Duration::from_secs(60);
const MOMENT: Duration = Duration::from_millis(300);

/// A proxy to a server that echoes lines, and the lines that reach that server.
fn proxied_echo() -> (Proxy, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = Proxy::to(listener.local_addr().unwrap().port());
    let (report, received) = mpsc::channel();
    thread::spawn(move || {
        for stream in listener.incoming() {
            let (stream, report) = (stream.unwrap(), report.clone());
            thread::spawn(move || {
                for line in BufReader::new(&stream).lines().map_while(Result::ok) {
                    let _ = report.send(line.clone());
                    let _ = (&stream).write_all(format!("{line}\n").as_bytes());
                }
            });
        }
    });
    (proxy, received)
}

struct Client(TcpStream);

impl Client {
    fn of(proxy: &Proxy) -> Self {
        Self(TcpStream::connect(("127.0.0.1", proxy.port())).unwrap())
    }

    fn send(&mut self, text: &str) {
        self.0.write_all(text.as_bytes()).unwrap();
    }

    fn hears(&mut self, text: &str) {
        let mut heard = vec![0; text.len()];
        self.0.set_read_timeout(Some(TIME_LIMIT)).unwrap();
        self.0.read_exact(&mut heard).unwrap();
        assert_eq!(heard, text.as_bytes());
    }

    fn echoes(&mut self, text: &str) {
        self.send(text);
        self.hears(text);
    }

    fn hears_nothing(&mut self) {
        self.0.set_read_timeout(Some(MOMENT)).unwrap();
        assert_eq!(
            self.0.read(&mut [0]).unwrap_err().kind(),
            ErrorKind::WouldBlock
        );
    }

    fn is_closed(&mut self) {
        self.0.set_read_timeout(Some(TIME_LIMIT)).unwrap();
        let outcome = self.0.read(&mut [0]).map_err(|error| error.kind());
        assert!(
            matches!(outcome, Ok(0) | Err(ErrorKind::ConnectionReset)),
            "{outcome:?}"
        );
    }
}

#[test]
fn a_dropped_reply_is_to_a_request_that_arrived() {
    let (proxy, received) = proxied_echo();
    let mut client = Client::of(&proxy);
    proxy.drop_next_reply();
    client.send("one\n");
    client.is_closed();
    assert_eq!(received.recv_timeout(TIME_LIMIT).unwrap(), "one");
    Client::of(&proxy).echoes("two\n");
    assert_eq!(proxy.faults_fired(), 1);
}

#[test]
fn only_a_new_request_with_the_bytes_matches_even_in_pieces() {
    let (proxy, _received) = proxied_echo();
    let mut client = Client::of(&proxy);
    client.echoes("grant\n");
    proxy.drop_reply_to("grant");
    client.send("renew\ngr");
    client.hears("renew\n");
    assert_eq!(proxy.faults_fired(), 0);
    client.send("ant\n");
    client.is_closed();
}

#[test]
fn a_swallowed_reply_leaves_only_that_connection_silent() {
    let (proxy, received) = proxied_echo();
    let mut client = Client::of(&proxy);
    proxy.swallow_reply_to(b"one");
    client.send("one\n");
    wait_until("the reply is swallowed", || proxy.faults_fired() == 1);
    assert_eq!(received.try_recv().unwrap(), "one");
    client.send("two\n");
    client.hears_nothing();
    Client::of(&proxy).echoes("one\n");
}

#[test]
fn a_held_request_arrives_after_its_client_has_left() {
    let (proxy, received) = proxied_echo();
    proxy.hold_request("late");
    Client::of(&proxy).send("late\n");
    wait_until("the request is held", || proxy.faults_fired() == 1);
    wait_until("the client has left", || proxy.connections() == 0);
    Client::of(&proxy).echoes("early\n");
    assert_eq!(received.try_iter().collect::<Vec<_>>(), ["early"]);
    proxy.release_held();
    assert_eq!(received.recv_timeout(TIME_LIMIT).unwrap(), "late");
}

#[test]
fn a_delayed_reply_is_not_early() {
    let (proxy, _received) = proxied_echo();
    proxy.delay_replies(MOMENT);
    let started = Instant::now();
    Client::of(&proxy).echoes("one\n");
    assert!(started.elapsed() >= MOMENT);
}

#[test]
fn bytes_are_counted_from_the_clients_only() {
    let (proxy, _received) = proxied_echo();
    Client::of(&proxy).echoes("one\n");
    Client::of(&proxy).echoes("three\n");
    assert_eq!(proxy.bytes_sent(), 10);
}

#[test]
fn a_black_hole_silences_old_and_new_connections_until_healed() {
    let (proxy, received) = proxied_echo();
    let mut old = Client::of(&proxy);
    old.echoes("before\n");
    proxy.black_hole();
    let mut clients = [old, Client::of(&proxy)];
    for client in &mut clients {
        client.send("during\n");
        client.hears_nothing();
    }
    assert_eq!(received.try_iter().collect::<Vec<_>>(), ["before"]);
    proxy.heal();
    for client in &mut clients {
        client.hears("during\n");
    }
    assert_eq!(proxy.connections(), 2);
}

#[test]
fn a_cut_closes_and_refuses_until_healed() {
    let (proxy, _received) = proxied_echo();
    let mut client = Client::of(&proxy);
    client.echoes("before\n");
    proxy.cut();
    client.is_closed();
    assert!(TcpStream::connect(("127.0.0.1", proxy.port())).is_err());
    proxy.heal();
    Client::of(&proxy).echoes("after\n");
    assert_eq!(proxy.accepted(), 2);
}
