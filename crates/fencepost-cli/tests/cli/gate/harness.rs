//! A gate, and both ends of its connections as plain sockets.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::time::Duration;

use testkit::wait_until;

use crate::support::{Launch, Running, Scratch};

/// How long a test waits to see that something does not happen.
pub(crate) const A_WHILE: Duration = Duration::from_millis(400);
const READ_TIMEOUT: Duration = Duration::from_secs(90);

/// For the lock `cert`, from no real store.
pub(crate) fn sequencer(token: i64) -> String {
    format!("fp1.Y2VydA.x.{token}.{0:032x}.{0:032x}", 1)
}

/// A gate for the lock `cert`, with no store unless `flags` name one.
pub(crate) fn gate_command(scratch: &Scratch, upstream: &str, flags: &str) -> Command {
    let fixed = "gate --listen 127.0.0.1:0 --lock cert --state state";
    let mut command = scratch.fencepost(&format!("{fixed} --upstream {upstream} {flags}"));
    command.env_remove("FENCEPOST_STORE");
    command
}

pub(crate) struct Gate {
    pub(crate) process: Running,
    pub(crate) url: String,
}

impl Gate {
    pub(crate) fn start(scratch: &Scratch, upstream: &str, flags: &str) -> Self {
        Self::of(&mut gate_command(scratch, upstream, flags))
    }

    pub(crate) fn of(command: &mut Command) -> Self {
        let process = command.start();
        wait_until("the gate's address", || process.stdout().ends_with('\n'));
        let url = process
            .stdout()
            .lines()
            .next()
            .unwrap()
            .replace("listening on ", "");
        Self { process, url }
    }

    pub(crate) fn address(&self) -> &str {
        self.url.trim_start_matches("http://")
    }

    pub(crate) fn connect(&self) -> Socket {
        Socket::new(TcpStream::connect(self.address()).unwrap())
    }

    /// `line` is a method and a path. `rest` is further headers, the empty line and any body.
    pub(crate) fn send(&self, token: i64, line: &str, rest: &str) -> Socket {
        let (mut wire, shown) = (self.connect(), sequencer(token));
        wire.write(&format!(
            "{line} HTTP/1.1\r\nHost: shop\r\nFencepost-Sequencer: {shown}\r\n{rest}"
        ));
        wire
    }

    /// The whole response to a request without a body.
    pub(crate) fn ask(&self, token: i64, line: &str) -> String {
        self.send(token, line, "Connection: close\r\n\r\n")
            .read_to_end()
    }

    pub(crate) fn await_mark(&self, token: i64) {
        let marked = format!(r#""token":"{token}""#);
        wait_until("the mark", || {
            self.ask(1, "GET /.fencepost/mark").contains(&marked)
        });
    }
}

/// A server whose connections the test accepts and answers itself.
pub(crate) struct MockServer(TcpListener);

impl MockServer {
    pub(crate) fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.0.local_addr().unwrap())
    }

    pub(crate) fn accept(&self) -> Socket {
        let mut accepted = None;
        wait_until("a connection", || {
            accepted = self.0.accept().ok();
            accepted.is_some()
        });
        Socket::new(accepted.unwrap().0)
    }

    #[track_caller]
    pub(crate) fn gets_no_connection(&self) {
        std::thread::sleep(A_WHILE);
        assert_eq!(self.0.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}

pub(crate) struct Socket(TcpStream);

impl Socket {
    fn new(stream: TcpStream) -> Self {
        stream.set_nonblocking(false).unwrap();
        stream.set_read_timeout(Some(READ_TIMEOUT)).unwrap();
        Self(stream)
    }

    pub(crate) fn write(&mut self, text: &str) {
        self.0.write_all(text.as_bytes()).unwrap();
    }

    pub(crate) fn half_close(&self) {
        self.0.shutdown(Shutdown::Write).unwrap();
    }

    #[track_caller]
    pub(crate) fn read_through(&mut self, end: &str) -> String {
        let mut text = String::new();
        while !text.ends_with(end) {
            let mut byte = [0];
            let count = self.0.read(&mut byte).unwrap();
            assert_eq!(count, 1, "no {end:?} in {text:?}");
            text.push(byte[0].into());
        }
        text
    }

    #[track_caller]
    pub(crate) fn read_head(&mut self) -> String {
        self.read_through("\r\n\r\n")
    }

    pub(crate) fn read_to_end(&mut self) -> String {
        let mut text = String::new();
        self.0.read_to_string(&mut text).unwrap();
        text
    }

    /// Reads whatever is left, which must end in a reset and not in an orderly close.
    #[track_caller]
    pub(crate) fn is_reset(&mut self) {
        let error = self.0.read_to_end(&mut Vec::new()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }

    pub(crate) fn await_reset_without_reading(&self) {
        wait_until("a reset", || self.0.take_error().unwrap().is_some());
    }

    /// Writes until the other end is gone.
    pub(crate) fn flood(&mut self) {
        while self.0.write_all(&[b'x'; 65536]).is_ok() {}
    }

    pub(crate) fn reply(&mut self, status: u16, body: &str) {
        let length = body.len();
        self.write(&format!(
            "HTTP/1.1 {status} X\r\nContent-Length: {length}\r\n\r\n{body}"
        ));
    }
}

#[track_caller]
pub(crate) fn has(text: &str, all: &[&str]) {
    for words in all {
        assert!(text.contains(words), "no {words:?} in:\n{text}");
    }
}
