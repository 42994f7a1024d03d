//! Stores of your own, and one in memory for tests.
//!
//! Implement [`DocumentStore`] for a server that can replace a document if it is still the version
//! that was read. Fencepost adds the fair queue, modes, tokens, lock-delay, detached grants, job
//! records, listing and revocation. Open it with [`Store::from_documents`](crate::Store::from_documents),
//! or give it a URL with [`register`].

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock};

use fencepost_core::document::Engine;
#[doc(no_inline)]
pub use fencepost_core::document::async_trait;
#[doc(inline)]
pub use fencepost_core::document::{
    Content, Document, DocumentStore, Key, MemoryStore, Page, Properties, TOMBSTONE_SIZE, Times,
    Version,
};

use crate::Result;
use crate::store::Backend;

type Opener = Arc<dyn Fn(&str) -> Result<Arc<dyn Backend>> + Send + Sync>;

/// Not a mutex, which a fork during an `open` would leave locked in the child.
static SCHEMES: RwLock<BTreeMap<String, Opener>> = RwLock::new(BTreeMap::new());

/// Lets [`Store::open`](crate::Store::open) and [`doctor`](crate::doctor) open URLs with this
/// scheme, in this process. It replaces any store that had the scheme.
///
/// `open` gets what follows the colon. It checks that, and sends nothing.
///
/// ```
/// use fencepost::document::{MemoryStore, register};
///
/// # #[tokio::main] async fn main() -> fencepost::Result<()> {
/// register("scratch", |name| Ok(MemoryStore::named(name)));
/// let store = fencepost::Store::open("scratch:one").await?;
/// # Ok(()) }
/// ```
pub fn register<S: DocumentStore>(
    scheme: &str,
    open: impl Fn(&str) -> Result<S> + Send + Sync + 'static,
) {
    let opener: Opener = Arc::new(move |rest: &str| open(rest).map(backend));
    let mut schemes = SCHEMES.write().unwrap_or_else(PoisonError::into_inner);
    schemes.insert(scheme.to_ascii_lowercase(), opener);
}

pub(crate) fn backend(store: impl DocumentStore) -> Arc<dyn Backend> {
    Arc::new(Engine::new(store))
}

/// The store for a scheme that is registered, or for `memory:`.
pub(crate) fn from_url(scheme: &str, rest: &str) -> Option<Result<Arc<dyn Backend>>> {
    let registered = SCHEMES.read().ok().and_then(|all| all.get(scheme).cloned());
    match (registered, scheme, rest.trim_start_matches('/')) {
        (Some(open), ..) => Some(open(rest)),
        (None, "memory", "") => Some(Ok(backend(MemoryStore::new()))),
        (None, "memory", name) => Some(Ok(backend(MemoryStore::named(name)))),
        (None, ..) => None,
    }
}
