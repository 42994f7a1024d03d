//! Lets one process end the entries of another that has died, without waiting for their lease.
//!
//! That is safe only for a process that knows the dead one's work to have stopped, as the
//! supervisor of `fencepost run` does. So it is no part of the public API.

use std::sync::OnceLock;

use futures_util::future::join_all;

use crate::backend::{EntryKey, Listed, Scope, with_retries};
use crate::id::Id;
use crate::name::Name;
use crate::{Result, Store};

type Listener = Box<dyn Fn(&str, &str) + Send + Sync>;

/// Whom to tell of each new entry.
#[derive(Default)]
pub(crate) struct EntryHook(OnceLock<Listener>);

impl EntryHook {
    pub(super) fn announce(&self, key: &EntryKey) {
        if let Some(listener) = self.0.get() {
            listener(key.name.as_str(), &key.id.to_string());
        }
    }
}

impl Store {
    /// Calls `listener` with the lock and the id of each entry, before the entry is added. It must
    /// not block. Only a store's first listener counts.
    #[doc(hidden)]
    pub fn on_new_entry(&self, listener: impl Fn(&str, &str) + Send + Sync + 'static) {
        drop(self.shared().entry_hook.0.set(Box::new(listener)));
    }

    /// Ends the entries that a dead process [announced](Self::on_new_entry), and no others. They
    /// are revoked and not released, so a holder's lock-delay follows.
    ///
    /// Give all of a lock's ids: etcd may name an entry after an earlier one of the same process.
    #[doc(hidden)]
    pub async fn revoke_orphans(
        &self,
        locks: impl IntoIterator<Item = (String, Vec<String>)>,
    ) -> Result<()> {
        let each = locks
            .into_iter()
            .map(|(lock, ids)| self.revoke_orphans_of(lock, ids));
        join_all(each).await.into_iter().collect()
    }

    async fn revoke_orphans_of(&self, lock: String, mut ids: Vec<String>) -> Result<()> {
        // A shorter text could be part of anyone's handle.
        ids.retain(|id| Id::parse(id).is_some());
        let is_orphan = |listed: &&Listed| {
            listed.delay.is_none() && ids.iter().any(|id| listed.handle.contains(id.as_str()))
        };
        let (name, backend) = (Name::new(&lock)?, self.backend());
        let listing = with_retries(backend, || backend.list(Scope::Lock(&name))).await?;
        for orphan in listing.iter().filter(is_orphan) {
            with_retries(backend, || backend.revoke(&name, &orphan.handle)).await?;
        }
        Ok(())
    }
}
