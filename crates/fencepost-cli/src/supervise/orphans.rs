//! The supervisor's last job after `run` is killed: to pass its locks on.

use std::collections::HashMap;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use fencepost::Store;

use super::stop;
use crate::sys;

/// After this long, the entries are left to run out with their lease.
const TIME_LIMIT: Duration = Duration::from_secs(10);

/// The entries that `run` may have in its store, as a holder or a waiter.
#[derive(Default)]
pub(super) struct Entries {
    /// The store's URL, which may hold a password.
    pub(super) url: String,
    /// By lock.
    pub(super) ids: HashMap<String, Vec<String>>,
}

impl Entries {
    /// Does nothing while this process has a descendant. Failures are silent, as no one is left
    /// to tell and the lease ends the entries anyway.
    pub(super) fn revoke(self) {
        if self.ids.is_empty() || stop::any_left(&[]) {
            return;
        }
        // Whoever waits for the end of the job's output must not wait for the store.
        if sys::let_go_of_inherited_files().is_err() {
            return;
        }
        // A waiter's supervisor is still in the job's session.
        let _ = rustix::process::setsid();
        // This thread was forked inside the runtime of `run`, so it cannot start another.
        let (running, ended) = mpsc::channel::<()>();
        let worker = thread::Builder::new().spawn(move || {
            let _running = running;
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            if let Ok(runtime) = runtime.enable_all().build() {
                drop(runtime.block_on(self.revoke_in_store()));
                runtime.shutdown_background();
            }
        });
        if worker.is_ok() {
            let _ = ended.recv_timeout(TIME_LIMIT);
        }
    }

    async fn revoke_in_store(self) -> fencepost::Result<()> {
        let store = Store::open_existing(&self.url).await?;
        let revoked = store.revoke_orphans(self.ids).await;
        store.flush().await;
        revoked
    }
}
