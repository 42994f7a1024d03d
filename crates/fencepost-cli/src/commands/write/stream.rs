//! Writes a stream that may turn out to be incomplete after its last byte.

use std::future::ready;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use fencepost::fence::Entered;
use tokio::io::{AsyncRead, AsyncReadExt, BufReader, ReadBuf, copy_buf, duplex};
use tokio::sync::oneshot;

use super::progress::Progress;
use crate::failure::{BAD_INPUT, Failure, Result};

const BUFFER_BYTES: usize = 256 << 10;

pub(super) struct Destination<'a> {
    pub(super) entered: &'a dyn Entered,
    pub(super) allows_empty: bool,
    pub(super) shows_progress: bool,
    /// Of the input, if that is known.
    pub(super) size: Option<u64>,
}

impl Destination<'_> {
    /// Stages `input`, and publishes it once it has ended and `producer` has succeeded, unless
    /// `interrupted` comes first.
    pub(super) async fn write(
        &self,
        input: impl AsyncRead + Unpin,
        producer: impl Future<Output = Result<()>>,
        interrupted: impl Future<Output = Failure>,
    ) -> Result<()> {
        let (mut sender, content) = duplex(BUFFER_BYTES);
        let (commit, decision) = oneshot::channel();
        let mut content = content.chain(Commit(decision));
        let mut write = pin!(self.entered.write_from(&mut content));

        let copy = async move {
            let input: Box<dyn AsyncRead + Unpin> = match self.shows_progress {
                true => Box::new(Progress::new(input, self.size)),
                false => Box::new(input),
            };
            let mut input = BufReader::with_capacity(BUFFER_BYTES, input);
            copy_buf(&mut input, &mut sender).await.map_err(unreadable)
        };
        let received = async {
            match tokio::try_join!(copy, producer)? {
                (0, ()) if !self.allows_empty => Err(empty()),
                _ => Ok(()),
            }
        };
        let mut interrupted = pin!(interrupted);
        let received = tokio::select! {
            biased;
            failure = &mut interrupted => Err(failure),
            // Before the commit, the write can only have failed.
            failed = &mut write => return Ok(failed?),
            // The signal that ended the input may have come after `interrupted` was last polled.
            received = received => tokio::select! {
                biased;
                failure = &mut interrupted => Err(failure),
                received = ready(received) => received,
            },
        };
        if received.is_ok() {
            let _ = commit.send(());
        } else {
            drop(commit);
        }
        // Awaited after a failure too, since that is when it removes what it has staged.
        let written = write.await;
        received.and(written.map_err(Failure::from))
    }
}

/// The end of the content: end of file if the sender sends, and an error if it is dropped.
struct Commit(oneshot::Receiver<()>);

impl AsyncRead for Commit {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        _: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.0.is_terminated() {
            return Poll::Ready(Err(io::Error::other("it has already ended")));
        }
        Pin::new(&mut self.0).poll(cx).map_err(io::Error::other)
    }
}

pub(super) fn unreadable(error: io::Error) -> Failure {
    Failure::io("cannot read the content", error).hint("nothing was written")
}

fn empty() -> Failure {
    Failure::usage("the input is empty, so nothing was written")
        .hint("check the program that makes it; to write an empty file, give --allow-empty")
        .exiting_with(BAD_INPUT)
}
