//! Shows on a terminal how much of an upload has been read.

use std::io::{self, Write, stderr};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, ReadBuf};

const INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct Progress<R> {
    input: R,
    bytes: u64,
    total: Option<u64>,
    shown_at: Instant,
    is_shown: bool,
}

impl<R> Progress<R> {
    pub(super) fn new(input: R, total: Option<u64>) -> Self {
        Self {
            input,
            bytes: 0,
            total,
            shown_at: Instant::now(),
            is_shown: false,
        }
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for Progress<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.input).poll_read(cx, buffer))?;
        self.bytes += (buffer.filled().len() - before) as u64;
        if self.shown_at.elapsed() >= INTERVAL {
            (self.shown_at, self.is_shown) = (Instant::now(), true);
            let total = self.total.map(|total| format!(" of {}", total >> 20));
            let _ = write!(
                stderr(),
                "\rfencepost: uploading, {}{} MiB\x1b[K",
                self.bytes >> 20,
                total.unwrap_or_default()
            );
        }
        Poll::Ready(Ok(()))
    }
}

impl<R> Drop for Progress<R> {
    fn drop(&mut self) {
        if self.is_shown {
            let _ = write!(stderr(), "\r\x1b[K");
        }
    }
}
