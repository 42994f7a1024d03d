//! Throwaway servers and a fault proxy for Fencepost's tests.
//!
//! Everything listens on 127.0.0.1, works from both sync and async tests, and panics with a
//! message when it cannot do its job.

mod certificates;
mod disk;
pub mod etcd;
pub mod kubernetes;
pub mod mysql;
pub mod nginx;
mod pgbouncer;
mod port;
mod postgres;
pub mod process;
mod proxy;
pub mod redis;
pub mod s3;
mod timer;
mod wait;
pub mod zookeeper;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use certificates::Certificates;
pub use disk::SmallDisk;
pub use pgbouncer::PgBouncer;
pub use port::free_port;
pub use postgres::{Database, Postgres, Role};
pub use proxy::Proxy;
pub use timer::Timer;
pub use wait::{eventually, wait_until};

/// `prefix`, then digits and underscores that no other running test has.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    format!("{prefix}_{}_{number:04}", std::process::id())
}

/// One failed test must not take down the others that share its server.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
