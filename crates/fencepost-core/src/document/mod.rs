//! Locks on any server that can replace a document if it is still the version that was read.
//!
//! Implement [`DocumentStore`], and the engine adds the fair queue, modes, tokens, lock-delay,
//! detached grants, job records, listing and revocation. [`MemoryStore`] is one, for tests.

mod engine;
mod format;
mod key;
mod lease;
mod list;
mod liveness;
mod lock;
mod memory;
mod meta;
mod owned;
mod pages;
mod probe;
mod queue;
mod recent;
mod records;
mod store;
mod sweep;
mod watch;

#[doc(no_inline)]
pub use async_trait::async_trait;

#[doc(hidden)]
pub use self::engine::Engine;
pub use self::key::Key;
pub use self::memory::MemoryStore;
pub use self::store::{
    Content, Document, DocumentStore, Page, Properties, TOMBSTONE_SIZE, Times, Version,
};
