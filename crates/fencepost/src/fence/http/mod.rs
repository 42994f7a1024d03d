//! The fence for HTTP services.
//!
//! A service cannot make the check and its own write one step. So the fence keeps holders apart in
//! time instead: it lets a grant's requests in only once those of all older grants have ended.

mod admission;
mod body;
mod check;
mod error;
mod in_flight;
mod routes;
mod scratch;
mod service;
mod state;
mod tracker;

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tower::Layer;

use self::admission::{Admission, Settings};
pub use self::body::FencedBody;
use self::scratch::Scratches;
pub use self::service::FencedService;
use self::state::StateFile;
use super::Mark;
use super::file::blocking;
use crate::name::Name;
use crate::{Error, Result, Sequencer, telemetry};

/// With the limits on the check and on the grace after the bound, an entry is answered within 8 s.
const DEFAULT_BOUND: Duration = Duration::from_secs(3);
const MAX_BOUND: Duration = Duration::from_secs(3600);

/// A fence around an HTTP service with one replica, as a tower layer.
///
/// Every request must show a sequencer of one fixed lock in the header `Fencepost-Sequencer`. A
/// newer sequencer enters: the older holder is refused from then on, and the request waits until
/// that holder's requests have ended. Up to 1024 requests of one holder run concurrently.
///
/// The fence answers the paths under `/.fencepost/` itself, and those for a reset and for drills
/// are always there. It is not access control: anyone who can reach it can enter it and reset it,
/// so put authentication outside this layer. To mount a fenced axum router under a prefix, use
/// `nest_service`: `nest` drops the fence's own paths.
///
/// A request has ended once the service has dropped its body and finished its response, whether or
/// not the client is still there. Work that the service does after that is not fenced.
///
/// ```no_run
/// # async fn serve() -> Result<(), Box<dyn std::error::Error>> {
/// use axum::{Router, routing::put};
/// use fencepost::fence::HttpFence;
///
/// let fence = HttpFence::open("cert", "/var/lib/snip/fence.json").await?;
/// let app = Router::new().route("/cert.pem", put(async || "stored")).layer(fence);
/// axum::serve(tokio::net::TcpListener::bind("127.0.0.1:8080").await?, app).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct HttpFence {
    admission: Arc<Admission>,
    settings: Settings,
    scratches: Arc<Scratches>,
}

impl HttpFence {
    /// The fence for `lock`, with its mark in the file `state`, or in `fence.json` there if `state`
    /// is a directory. The file is created if it never existed; its directory must exist.
    ///
    /// It fails with [`Busy`](crate::ErrorKind::Busy) if another fence has the file open, and with
    /// [`Unfit`](crate::ErrorKind::Unfit) if the file is damaged, of a newer format or another lock's.
    ///
    /// # Cancel safety
    ///
    /// If dropped, the file may still be created. Opening it again is harmless.
    pub async fn open(lock: &str, state: impl AsRef<Path>) -> Result<Self> {
        let (name, path) = (Name::new(lock)?, state.as_ref().to_owned());
        telemetry::http_fence_opened(&error::REFUSALS);
        let admission = blocking(move || {
            let (file, saved) = StateFile::open(&path, &name)?;
            Ok(Admission::new(name, Some(file), saved))
        });
        Ok(Self {
            admission: Arc::new(admission.await?),
            settings: Settings {
                bound: DEFAULT_BOUND,
                check: None,
            },
            scratches: Arc::default(),
        })
    }

    /// Sets how long an older holder's uploads and unread responses may go on once a newer grant
    /// has entered: 3 s unless set, and at most an hour.
    ///
    /// If that holder's requests have not ended 2 s later, the newer holder gets status 503. A
    /// newer grant also waits this long after a restart, or for the earlier process's bound if that
    /// is longer and the process may have left requests running.
    pub fn bound(mut self, bound: Duration) -> Result<Self> {
        if bound > MAX_BOUND {
            let cause = format!("a bound of {bound:?} is too long");
            return Err(Error::invalid(cause).hint("the limit is one hour"));
        }
        self.settings.bound = bound;
        Ok(self)
    }

    /// Asks a store whether a grant is still held before the mark moves to it, so that a made-up
    /// token cannot shut out all real ones. `check` passes the question on to
    /// [`Store::is_held`](fencepost_core::Store::is_held), whose errors are the only ones that it can return.
    ///
    /// `false` and [`Refused`](crate::ErrorKind::Refused) give status 412. Any other error, or no
    /// answer within 3 s, gives 503. The holder that is already the mark is never checked.
    ///
    /// Before a reset, `check` is given a made-up sequencer of the new issuer. `Refused`, which is
    /// a store's answer to another issuer's, refuses the reset; `true` and `false` both allow it.
    ///
    /// ```
    /// # async fn example(fence: fencepost::fence::HttpFence, store: fencepost::Store) -> fencepost::Result<()> {
    /// let fence = fence.check_with(move |sequencer| {
    ///     let store = store.clone();
    ///     async move { store.is_held(&sequencer).await }
    /// });
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn check_with<F>(mut self, check: impl Fn(Sequencer) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<bool>> + Send + 'static,
    {
        self.settings.check = Some(Arc::new(move |sequencer| check(sequencer).boxed()));
        self
    }

    /// The mark, or `None` if no grant has ever entered.
    pub fn mark(&self) -> Option<Mark> {
        self.admission.mark()
    }

    /// For a health check. It fails, saying why, while the fence holds newer grants back: during
    /// the wait after a restart, behind a request that has outlasted the bound, and once closed.
    pub fn check_ready(&self) -> Result<()> {
        self.admission.check_ready(self.settings.bound)
    }

    /// Answers all further requests with 503, and waits for those under way as an entry does.
    ///
    /// It fails, naming them, if some have not ended 2 s after the bound.
    ///
    /// # Cancel safety
    ///
    /// If dropped, the fence stays closed.
    pub async fn close(&self) -> Result<()> {
        self.admission.close(self.settings.bound).await
    }
}

impl<S> Layer<S> for HttpFence {
    type Service = FencedService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        FencedService::new(self.clone(), inner)
    }
}

impl fmt::Debug for HttpFence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpFence")
            .field("lock", &self.admission.name().as_str())
            .field("bound", &self.settings.bound)
            .finish_non_exhaustive()
    }
}
