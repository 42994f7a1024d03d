//! The scratch lock and storage of one act or one soak.

use std::hash::{BuildHasher, RandomState};

use crate::Drill;
use crate::error::Result;
use crate::storage::Storage;

pub(crate) struct Scratch<'a> {
    pub(crate) drill: &'a Drill<'a>,
    /// The lock's name, which the storage shares.
    pub(crate) lock: String,
    pub(crate) storage: Storage,
}

impl<'a> Scratch<'a> {
    /// Picks a name, and checks that the storage's server answers. It creates nothing.
    pub(crate) async fn plan(drill: &'a Drill<'a>, fenced: bool) -> Result<Self> {
        let lock = format!("fencepost_drill_{:016x}", RandomState::new().hash_one(()));
        let storage = Storage::new(&drill.target, &lock, fenced);
        drill.unless_interrupted(storage.reach()).await?;
        Ok(Self {
            drill,
            lock,
            storage,
        })
    }

    /// It is never interrupted, since a server could then create the storage after the clean-up.
    pub(crate) async fn create(&self, indent: &str) -> Result<()> {
        for line in self.storage.coverage().await? {
            self.drill.say(format_args!("  {line}"))?;
        }
        self.storage.create().await?;
        let storage = &self.storage;
        self.drill
            .say(format_args!("{indent}Scratch storage: {storage}"))
    }

    /// Removes the lock and the storage, or says what may be left. All child processes must be
    /// gone, so that none writes afterwards.
    pub(crate) async fn clean_up(&self) {
        let (cleared, removed) = tokio::join!(self.clear_lock(), self.storage.remove());
        for (outcome, what) in [
            (cleared, format!("lock {:?}", self.lock)),
            (removed, self.storage.to_string()),
        ] {
            if let Err(error) = outcome {
                let error = error.hint(format_args!("the scratch {what} may be left behind"));
                self.drill.observer.warning(&error.to_string());
            }
        }
    }

    /// Removes the entries of processes that were killed, without waiting for their leases.
    pub(crate) async fn clear_lock(&self) -> Result<()> {
        let (store, lock) = (self.drill.store, &self.lock);
        // A holder whose lease has just ended is not revoked, but may have waiters behind it.
        while !store.revoke(lock).await?.is_empty() || !store.list(lock).await?.is_empty() {}
        Ok(())
    }
}
