//! The fence for a file, or a directory of files.
//!
//! It takes no lock, so a paused writer blocks no one. The mark is the name of a directory.
//! Entering renames that directory. Writing renames out of it by full path, which fails once the
//! name has changed. No name is ever used twice.

mod access;
mod disk;
mod epoch;
mod error;
mod fenced;
mod label;
mod listing;
mod paths;
mod staged;
mod state;
mod target;
mod task;
mod tree;
mod versions;

use std::path::{Path, PathBuf};

#[cfg(feature = "http-fence")]
pub(super) use self::access::give_to_owner_of;
pub use self::fenced::FencedFile;

use self::epoch::Epoch;
#[cfg(feature = "http-fence")]
pub(super) use self::error::OrCannot;
use self::error::failure;
use self::paths::Paths;
pub(super) use self::task::blocking;
use super::Mark;
use crate::name::Name;
use crate::{Issuer, Result, Sequencer, telemetry};

/// A fence around one file, or one directory of files, on a local file system.
///
/// The mark is kept beside the target, in the folder `.NAME.fencepost`. The target need not
/// exist, but its parent directory must. If the target is a symlink, what it points to is fenced.
///
/// ```no_run
/// # async fn renew(sequencer: &fencepost::Sequencer) -> fencepost::Result<()> {
/// use fencepost::fence::FileFence;
///
/// let file = FileFence::new("/etc/snip/cert.pem").enter(sequencer).await?;
/// file.write("the new certificate").await?; // a stale holder gets an error
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct FileFence {
    path: PathBuf,
}

impl FileFence {
    /// The fence for `path`. Nothing is read or created yet.
    pub fn new(path: impl AsRef<Path>) -> Self {
        // Absolute, so that a later change of directory does not change the fence.
        let path = path.as_ref();
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        Self { path }
    }

    /// Moves the mark to this grant, durably. Call it before reading the target or starting work.
    ///
    /// Once it returns, no write of an older grant can land. It never waits for another holder.
    /// It fails with [`Stale`](crate::ErrorKind::Stale) if a newer grant has entered, and with
    /// [`Refused`](crate::ErrorKind::Refused) for another lock or issuer, or a grant that is not exclusive.
    ///
    /// ```
    /// # async fn example(fence: fencepost::fence::FileFence, guard: fencepost::Guard) -> Result<(), Box<dyn std::error::Error>> {
    /// let file = fence.enter(guard.sequencer()).await?;
    /// let count: u64 = std::fs::read_to_string("count")?.parse()?; // read only after entering
    /// file.write((count + 1).to_string()).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// If dropped, the mark may still move. Entering again with the same grant is harmless.
    pub async fn enter(&self, sequencer: &Sequencer) -> Result<FencedFile> {
        self.admit("entry to", sequencer, Epoch::enter).await
    }

    /// Continues as a grant that has already entered, such as in a child of the process that did.
    ///
    /// It never moves the mark. It fails as [`enter`](Self::enter) does, and with
    /// [`Refused`](crate::ErrorKind::Refused) if the grant has not entered.
    ///
    /// ```
    /// # async fn example(fence: fencepost::fence::FileFence) -> Result<(), Box<dyn std::error::Error>> {
    /// let sequencer = std::env::var("FENCEPOST_SEQUENCER")?.parse()?;
    /// fence.resume(&sequencer).await?.write("the new certificate").await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Safe to drop at any point.
    pub async fn resume(&self, sequencer: &Sequencer) -> Result<FencedFile> {
        self.admit("write to", sequencer, Epoch::resume).await
    }

    /// The mark, or `None` if no grant has ever entered.
    ///
    /// A mark that is damaged or of a newer format is an [`Unfit`](crate::ErrorKind::Unfit) error.
    ///
    /// # Cancel safety
    ///
    /// It only reads.
    pub async fn mark(&self) -> Result<Option<Mark>> {
        self.with_paths("reading the mark of", |paths| {
            Ok(state::read(paths)?.map(|(_, mark)| mark))
        })
        .await
    }

    /// Hands the target to `issuer` and `lock`, with a mark that matches no grant.
    ///
    /// With `None` the lock stays the same. Given a lock, this also repairs a damaged mark. Any
    /// token of that lock and issuer can enter afterwards, so stop the old holders first.
    ///
    /// ```
    /// # async fn example(fence: fencepost::fence::FileFence, new_store: fencepost::Store) -> fencepost::Result<()> {
    /// fence.reset(new_store.issuer().await?, None).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// If dropped, the reset happens either whole or not at all.
    pub async fn reset(&self, issuer: Issuer, lock: Option<&str>) -> Result<()> {
        let lock = lock.map(Name::new).transpose()?;
        self.with_paths("reset of", move |paths| {
            Epoch::reset(paths, issuer, lock.as_ref())
        })
        .await
    }

    async fn admit(
        &self,
        action: &str,
        sequencer: &Sequencer,
        epoch: fn(&Paths, &Sequencer) -> Result<Epoch>,
    ) -> Result<FencedFile> {
        let own = sequencer.clone();
        let admit = move |paths: &Paths| Ok(FencedFile::new(epoch(paths, &own)?, own));
        let admitted = self.with_paths(action, admit).await;
        admitted.inspect_err(|error| telemetry::fence_failed("file", sequencer, error))
    }

    async fn with_paths<T: Send + 'static>(
        &self,
        action: &str,
        work: impl FnOnce(&Paths) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let path = self.path.clone();
        let outcome = blocking(move || work(&Paths::resolve(&path)?)).await;
        outcome.map_err(|cause| failure(action, &self.path, cause))
    }
}
