//! Wakes waiters in other processes, with a datagram to a Unix socket that has no file.
//!
//! It carries only an entry's id, as a hint to read its position again. Where it cannot arrive, as between
//! containers, waiters poll.

use std::io;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::Mutex;
use std::time::Duration;

use crate::id::Id;
use crate::store::Watch;
use crate::store::waiters::Waiters;
use crate::sync::{OwnedTask, locked};
use crate::sys;

const POLL: Duration = Duration::from_millis(250);

pub(super) struct Notification {
    pub(super) listener: Id,
    pub(super) entry: Id,
}

pub(super) struct Listener {
    pub(super) id: Id,
    waiters: Waiters,
    task: Mutex<Option<OwnedTask>>,
}

impl Listener {
    pub(super) fn new() -> Self {
        Self {
            id: Id::random(),
            waiters: Waiters::default(),
            task: Mutex::default(),
        }
    }

    pub(super) fn watch(&self, entry: Id) -> Box<dyn Watch> {
        self.listen();
        self.waiters.watch(entry, Some(POLL))
    }

    pub(super) fn is_listening(&self) -> bool {
        locked(&self.task)
            .as_ref()
            .is_some_and(OwnedTask::is_running)
    }

    fn listen(&self) {
        let mut task = locked(&self.task);
        if !task.as_ref().is_some_and(OwnedTask::is_running) {
            let answer = |socket| OwnedTask::spawn(answer(socket, self.waiters.clone()));
            *task = bind(self.id).ok().map(answer);
        }
    }
}

fn address(listener: Id) -> io::Result<SocketAddr> {
    sys::abstract_socket(&format!("fencepost/{listener}"))
}

fn bind(listener: Id) -> io::Result<tokio::net::UnixDatagram> {
    let socket = UnixDatagram::bind_addr(&address(listener)?)?;
    socket.set_nonblocking(true)?;
    socket.try_into()
}

async fn answer(socket: tokio::net::UnixDatagram, waiters: Waiters) {
    let mut message = [0; 32];
    while let Ok(length) = socket.recv(&mut message).await {
        if let Some(entry) = str::from_utf8(&message[..length]).ok().and_then(Id::parse) {
            waiters.wake(entry);
        }
    }
}

/// Never blocks, even if the listener is paused with its socket full.
pub(super) fn notify(Notification { listener, entry }: &Notification) -> io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    socket
        .send_to_addr(entry.to_string().as_bytes(), &address(*listener)?)
        .map(drop)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_notification_wakes_a_waiter_that_does_not_poll() {
        let (listener, entry) = (Listener::new(), Id::random());
        listener.listen();
        let mut watch = listener.waiters.watch(entry, None);
        notify(&Notification {
            listener: listener.id,
            entry,
        })
        .unwrap();
        tokio::time::timeout(Duration::from_secs(30), watch.changed(&[]))
            .await
            .unwrap();
    }
}
