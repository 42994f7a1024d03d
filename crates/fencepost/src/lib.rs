//! Distributed locks that stay safe when the holder is paused.
//!
//! A lock cannot stop a process that wakes after its lease has ended and overwrites newer data.
//! So each grant has a rising [`Token`], and a [`fence`] at the resource refuses a stale one.
//! Start with [`Store::open`], or with [`blocking`] if the program is not async.
//!
//! ```
//! use fencepost::{ErrorKind, Store, fence::FileFence};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # std::env::set_current_dir(&folder)?;
//! let store = Store::open("sqlite:locks.db").await?;
//! let (lock, fence) = (store.lock("cert"), FileFence::new("cert.pem"));
//!
//! let a = lock.acquire().await?;
//! let file_of_a = fence.enter(a.sequencer()).await?;
//! store.revoke("cert").await?; // as if A were paused past its lease
//!
//! let b = lock.acquire().await?;
//! fence.enter(b.sequencer()).await?.write("new").await?;
//!
//! assert_eq!(file_of_a.write("old").await.unwrap_err().kind(), ErrorKind::Stale);
//! # Ok(()) }
//! ```
//!
//! | Cargo feature | Gives |
//! |---|---|
//! | `sqlite` (default), `postgres`, `mysql`, `kubernetes`, `s3`, `etcd`, `zookeeper`, `redis` | That store; `redis` has Redlock too |
//! | `file-fence` (default), `s3-fence`, `postgres-fence`, `mysql-fence`, `sqlite-fence`, `http-fence` | That fence |
//! | `gate` | The client for `http(s)://` targets in [`fence::open`] |
//! | `once` (default) | Jobs that run once per period |
//! | `full` | All of the above |
//! | `metrics` | Waits, holds, losses and refusals, through the `metrics` crate |
//!
//! The networked stores and fences turn on rustls's aws-lc-rs provider. An application
//! that uses rustls with ring must then call `CryptoProvider::install_default` for its own TLS.

#![warn(missing_docs)]
// Stores and fences share code that no one of them uses whole. Dead code shows with all of them on.
#![cfg_attr(not(all(feature = "full", feature = "metrics")), allow(dead_code))]

#[cfg(feature = "_tls")]
mod address;
#[cfg(any(feature = "_https", feature = "_mysql"))]
mod client;
pub mod doctor;
pub mod document;
pub mod fence;
#[doc(hidden)]
pub mod sqlite_file;
mod store;
mod sys;

#[cfg(feature = "once")]
#[doc(inline)]
pub use fencepost_core::once;
#[doc(hidden)]
pub use fencepost_core::printable;
#[doc(inline)]
pub use fencepost_core::runtime::blocking;
#[doc(inline)]
pub use fencepost_core::{
    Contender, ContenderState, Correctness, Detached, Efficiency, Election, Error, ErrorKind,
    Finding, Guard, GuardSet, Issuer, Lock, LockSet, Mode, Observer, Purpose, Result, Sequencer,
    Severity, Token,
};
#[allow(
    unused_imports,
    reason = "a build may have no store or fence that needs them"
)]
use fencepost_core::{id, name, runtime as sync, telemetry};
#[cfg(feature = "_tls")]
#[allow(unused_imports, reason = "the gate's client takes no password")]
use fencepost_core::{password, tls};
#[cfg(feature = "_libpq")]
use fencepost_libpq as libpq;
pub use store::Store;

// `cargo package` moves the README, and says where.
#[cfg(doctest)]
#[doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/reference/library.md")]
#[doc = include_str!("../../../docs/guides/leader.md")]
#[doc = include_str!("../../../docs/guides/own-store.md")]
struct Manual;
