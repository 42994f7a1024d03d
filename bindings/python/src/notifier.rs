//! Wakes an event loop or a thread through a socket, which needs no GIL.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use fencepost_core::runtime::locked;
use pyo3::prelude::*;

use crate::call::raise;
use crate::process::Local;

/// A descriptor that is readable while there are keys to take.
#[pyclass(frozen, module = "fencepost._native")]
pub(crate) struct Notifier(Local<Arc<Channel>>);

pub(crate) struct Channel {
    keys: Mutex<Vec<u64>>,
    reader: UnixStream,
    writer: UnixStream,
}

impl Channel {
    pub(crate) fn notify(&self, key: u64) {
        let mut keys = locked(&self.keys);
        keys.push(key);
        // The socket never holds more than this one byte, so the write cannot block.
        if keys.len() == 1 {
            drop((&self.writer).write_all(&[0]));
        }
    }
}

/// Notifies however its task ends.
pub(crate) struct NotifyOnDrop(Arc<Channel>, u64);

impl Drop for NotifyOnDrop {
    fn drop(&mut self) {
        self.0.notify(self.1);
    }
}

impl Notifier {
    pub(crate) fn channel(&self) -> PyResult<&Arc<Channel>> {
        self.0.require("this event loop").map_err(raise)
    }

    pub(crate) fn on_drop(&self, key: u64) -> PyResult<NotifyOnDrop> {
        Ok(NotifyOnDrop(self.channel()?.clone(), key))
    }
}

#[pymethods]
impl Notifier {
    #[new]
    fn new() -> PyResult<Self> {
        let (reader, writer) = UnixStream::pair()?;
        Ok(Self(Local::new(Arc::new(Channel {
            keys: Mutex::default(),
            reader,
            writer,
        }))))
    }

    fn fileno(&self) -> PyResult<RawFd> {
        Ok(self.channel()?.reader.as_raw_fd())
    }

    fn take(&self) -> PyResult<Vec<u64>> {
        let channel = self.channel()?;
        let mut keys = locked(&channel.keys);
        if !keys.is_empty() {
            (&channel.reader).read_exact(&mut [0])?;
        }
        Ok(std::mem::take(&mut *keys))
    }
}
