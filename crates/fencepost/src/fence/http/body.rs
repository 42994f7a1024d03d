//! Bodies on their way through the fence. One that is cut off ends in an error, never as if whole.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join};
use http_body::{Body, Frame, SizeHint};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use tokio::sync::{mpsc, watch};
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, sleep, timeout};
use tower::BoxError;

use super::in_flight::{CutOff, InFlight};
use crate::{Error, ErrorKind};

/// So that the answer to a request that ends just after the bound still reaches its client.
const DELIVERY_GRACE: Duration = Duration::from_millis(500);
/// How much of the response to a request that only reads is read with no one to take it.
const MAX_DISCARDED_BYTES: u64 = 16 << 20;
/// And for how long.
const MAX_DISCARD_TIME: Duration = Duration::from_secs(60);

type Polled = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

/// The body of a request that an [`HttpFence`](super::HttpFence) lets in, or of its response.
///
/// If it is cut off for a newer holder, it yields an [`Error`] of kind [`Stale`](ErrorKind::Stale).
/// A request has not ended while its body exists, so a task that keeps it keeps newer holders out.
///
/// ```
/// # async fn example(request: http::Request<fencepost::fence::FencedBody>) -> Result<(), tower::BoxError> {
/// use http_body_util::BodyExt;
///
/// // Store nothing until the body is whole: it fails if a newer holder cuts it off.
/// let upload = request.into_body().collect().await?.to_bytes();
/// # Ok(()) }
/// ```
pub struct FencedBody {
    inner: UnsyncBoxBody<Bytes, BoxError>,
    /// Only the service's response has one.
    is_cut_off: Option<watch::Receiver<bool>>,
}

impl FencedBody {
    /// Waits until the fence has finished with this response's client, and says whether it cut that
    /// client off. For any body but the service's response it is `false` at once.
    ///
    /// A server does not poll a body while its client is not reading, and so never meets the error.
    /// With this it can close that connection all the same.
    ///
    /// # Cancel safety
    ///
    /// It changes nothing.
    pub fn cut_off(&self) -> impl Future<Output = bool> + Send + use<> {
        let verdict = self.is_cut_off.clone();
        async move {
            match verdict {
                Some(mut verdict) => verdict.wait_for(|&is_cut| is_cut).await.is_ok(),
                None => false,
            }
        }
    }

    pub(super) fn new<B>(body: B) -> Self
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        Self {
            inner: body.map_err(Into::into).boxed_unsync(),
            is_cut_off: None,
        }
    }

    pub(super) fn whole(bytes: impl Into<Bytes>) -> Self {
        Self::new(Full::new(bytes.into()))
    }

    pub(super) fn upload(self, in_flight: InFlight) -> Self {
        Self::new(Upload {
            body: self,
            cut_off: in_flight.cut_off().passes().boxed(),
            in_flight,
            state: Progress::Flowing,
        })
    }

    /// The body for the client, and the work of filling it, which ends when the response has.
    pub(super) fn download(
        self,
        in_flight: InFlight,
        only_reads: bool,
    ) -> (Self, impl Future<Output = ()>) {
        let (sender, frames) = mpsc::channel(1);
        let download = Download {
            frames,
            left: self.size_hint().exact(),
            is_whole: self.is_end_stream(),
        };
        let client = Client {
            frames: sender,
            is_served: download.is_whole,
            is_cut_off: watch::Sender::new(false),
        };
        let body = Self {
            is_cut_off: Some(client.is_cut_off.subscribe()),
            ..Self::new(download)
        };
        (body, relay(self, client, in_flight, only_reads))
    }
}

impl Body for FencedBody {
    type Data = Bytes;
    type Error = Box<dyn std::error::Error + Send + Sync>;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        Pin::new(&mut self.inner).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

impl fmt::Debug for FencedBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FencedBody").finish_non_exhaustive()
    }
}

fn failed(kind: ErrorKind, cause: &str) -> Polled {
    Poll::Ready(Some(Err(Error::new(kind, cause).into())))
}

struct Upload {
    body: FencedBody,
    cut_off: BoxFuture<'static, ()>,
    in_flight: InFlight,
    state: Progress,
}

/// The state is kept, since a body that has failed may go on to report a normal end.
#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Flowing,
    Whole,
    CutOff,
    Broken,
}

impl Body for Upload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        if self.state == Progress::Flowing
            && !self.body.is_end_stream()
            && (self.in_flight.cut_off().has_passed() || self.cut_off.poll_unpin(cx).is_ready())
        {
            self.state = Progress::CutOff;
        }
        match self.state {
            Progress::Flowing => {}
            Progress::Whole => return Poll::Ready(None),
            Progress::CutOff => return failed(ErrorKind::Stale, "the fence cut the upload off"),
            Progress::Broken => return failed(ErrorKind::Io, "the upload broke off"),
        }
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        self.state = match frame {
            Some(Ok(_)) => Progress::Flowing,
            Some(Err(_)) => Progress::Broken,
            None => Progress::Whole,
        };
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        match self.state {
            Progress::Flowing => self.body.is_end_stream(),
            state => state == Progress::Whole,
        }
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// `None` is the proper end. A channel that closes without it was cut off.
type Relayed = Option<Result<Frame<Bytes>, BoxError>>;

/// The sending end of a [`Download`].
struct Client {
    frames: mpsc::Sender<Relayed>,
    is_served: bool,
    is_cut_off: watch::Sender<bool>,
}

impl Drop for Client {
    fn drop(&mut self) {
        // A server drops a body that it needs no more of, as for HEAD. That is not a cut-off.
        if !self.is_served && !self.frames.is_closed() {
            self.is_cut_off.send_replace(true);
        }
    }
}

struct Download {
    frames: mpsc::Receiver<Relayed>,
    left: Option<u64>,
    is_whole: bool,
}

impl Body for Download {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        if self.is_whole {
            return Poll::Ready(None);
        }
        let Some(frame) = ready!(self.frames.poll_recv(cx)) else {
            return failed(ErrorKind::Stale, "the fence cut the response off");
        };
        self.is_whole = frame.is_none();
        if let Some(Ok(frame)) = &frame {
            self.left = self
                .left
                .map(|left| left.saturating_sub(bytes_in(frame) as u64));
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.is_whole
    }

    fn size_hint(&self) -> SizeHint {
        self.left.map(SizeHint::with_exact).unwrap_or_default()
    }
}

fn bytes_in(frame: &Frame<Bytes>) -> usize {
    frame.data_ref().map_or(0, Bytes::len)
}

/// Passes the response to the client. The service is at work until its response ends, so if the
/// request may write, the rest is read and discarded even after the client has been cut off.
async fn relay(mut body: FencedBody, client: Client, in_flight: InFlight, only_reads: bool) {
    let to_the_end = async {
        if pass_on(&mut body, client, in_flight.cut_off()).await {
            return;
        }
        if only_reads {
            drop(timeout(MAX_DISCARD_TIME, discard(&mut body, MAX_DISCARDED_BYTES)).await);
        } else {
            discard(&mut body, u64::MAX).await;
        }
    };
    tokio::select! {
        () = to_the_end => {}
        _ = join(in_flight.cut_off().passes(), sleep(DELIVERY_GRACE)), if only_reads => {}
    }
    // In this order: the service's own clean-up is part of the request.
    drop(body);
    drop(in_flight);
}

/// Returns false if the client stopped taking the response before its end.
async fn pass_on(body: &mut FencedBody, mut client: Client, cut_off: CutOff) -> bool {
    // After the bound, only the time spent waiting for the client counts against it.
    let mut allowance = DELIVERY_GRACE;
    while !allowance.is_zero() {
        let frame = tokio::select! {
            frame = body.frame() => frame,
            () = client.frames.closed() => return false,
        };
        let (is_last, offered) = (!matches!(frame, Some(Ok(_))), Instant::now());
        let is_taken = tokio::select! {
            biased;
            sent = client.frames.send(frame) => sent.is_ok(),
            _ = join(cut_off.clone().passes(), sleep(allowance)) => false,
        };
        if is_last || !is_taken {
            client.is_served |= is_taken;
            return is_last;
        }
        if cut_off.has_passed() {
            allowance = allowance.saturating_sub(offered.elapsed());
        }
    }
    false
}

async fn discard(body: &mut FencedBody, max_bytes: u64) {
    let mut discarded = 0;
    while discarded < max_bytes
        && let Some(Ok(frame)) = body.frame().await
    {
        discarded += bytes_in(&frame).max(1) as u64;
        consume_budget().await;
    }
}
