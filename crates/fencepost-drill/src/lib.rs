//! Tests a store and a fence with real processes and real signals, as `fencepost drill` does.
//!
//! [`Drill::story`] pauses one holder past its lease, first with no fence and then with one.
//! [`Drill::soak`] runs four workers under a stream of faults, and checks that no write is lost.
//! Both use a scratch lock and scratch storage, and need Linux's `/proc`.
//!
//! The holders are copies of the calling program, so its `main` must hand them to [`serve`]:
//!
//! ```no_run
//! use fencepost_drill::{CHILD_ARGUMENT, Drill, Observer, Target};
//!
//! struct Print;
//!
//! impl Observer for Print {
//!     fn line(&self, text: &str) -> std::io::Result<()> {
//!         println!("{text}");
//!         Ok(())
//!     }
//!
//!     fn warning(&self, text: &str) {
//!         eprintln!("{text}");
//!     }
//! }
//!
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() -> Result<(), fencepost_drill::Error> {
//!     if std::env::args().nth(1).as_deref() == Some(CHILD_ARGUMENT) {
//!         return fencepost_drill::serve().await;
//!     }
//!     let store = fencepost::Store::open("sqlite:/var/lib/app/locks.db").await?;
//!     let target = Target::parse("/etc/snip".as_ref())?;
//!     Drill::new(&store, target, &Print).story().await.into_result()
//! }
//! ```

#![warn(missing_docs)]

mod child;
mod drill;
#[doc(hidden)]
pub mod duration;
mod error;
mod events;
mod process;
mod report;
mod scratch;
mod soak;
mod storage;
mod story;

pub use self::child::{CHILD_ARGUMENT, serve};
pub use self::drill::{Drill, Observer, Outcome};
pub use self::error::{Error, Reason};
pub use self::soak::{Fencing, Progress};
pub use self::storage::Target;
