//! The lock algorithm, written once for all stores.
//!
//! A lock is a queue of entries, each on its owner's lease. To read it from the top:
//!
//! | File | Job |
//! |---|---|
//! | `queue` | The rule that says which entries hold |
//! | `acquire` | Adds an entry, and waits until it holds |
//! | `entry` | Owns that entry, and removes it when dropped |
//! | `guard` | What the holder gets: loss and release |
//! | `lease` | Until when a lease can be trusted, and which entries are on it |
//! | `renewal` | Opens, renews and closes leases |
//! | `dispatch`, `requests` | Sends requests in batches, and retries them |
//!
//! Built on that are `election`, `set` for several locks, `detached` grants, and `limit` on holding.

mod acquire;
mod builder;
mod clock;
mod contender;
mod detached;
mod dispatch;
mod election;
mod entry;
mod guard;
mod lease;
mod limit;
mod orphans;
mod purpose;
mod queue;
#[cfg(feature = "once")]
mod record;
mod renewal;
mod requests;
mod set;

pub use builder::Lock;
pub(crate) use contender::contenders;
pub use contender::{Contender, ContenderState};
pub(crate) use dispatch::Dispatcher;
pub use election::{Election, Observer};
pub use guard::Guard;
pub(crate) use orphans::EntryHook;
pub use purpose::{Correctness, Efficiency, Purpose};
pub(crate) use queue::{Turn, turn};
pub(crate) use renewal::Leases;
pub use set::{GuardSet, LockSet};
