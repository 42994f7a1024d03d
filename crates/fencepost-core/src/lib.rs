//! The part of Fencepost that needs no driver: the lock algorithm, `once`, the fence rule, and the
//! contract that stores implement.
//!
//! Programs depend on the `fencepost` crate, which re-exports what is meant for them. The rest
//! serves Fencepost's own crates, and changes between releases.

#![warn(missing_docs)]

#[allow(missing_docs, missing_debug_implementations)]
pub mod backend;
pub mod document;
mod error;
pub mod fence;
mod lock;
#[cfg(feature = "once")]
pub mod once;
#[doc(hidden)]
pub mod password;
pub mod runtime;
mod store;
#[doc(hidden)]
#[allow(missing_debug_implementations)]
pub mod telemetry;
#[cfg(feature = "tls")]
#[doc(hidden)]
pub mod tls;
mod types;

#[doc(hidden)]
pub use error::printable;
pub use error::{Error, ErrorKind, Result};
pub use lock::{
    Contender, ContenderState, Correctness, Efficiency, Election, Guard, GuardSet, Lock, LockSet,
    Observer, Purpose,
};
pub use store::Store;
pub use types::detached::Detached;
pub use types::finding::{Finding, Severity};
pub use types::id::Issuer;
pub use types::mode::Mode;
pub use types::sequencer::Sequencer;
pub use types::token::Token;
pub use types::{id, name};
