//! The interface that all fences share.

use std::ffi::OsString;
use std::fmt::Debug;
use std::path::Path;

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite};

use super::{Mark, Tables};
use crate::{Error, Issuer, Result, Sequencer};

/// Keeps the traits from being implemented elsewhere, so that they can gain methods.
#[allow(unreachable_pub)]
pub trait Sealed {}

/// Any fence, from [`open`](super::open). `Debug` shows no secret.
///
/// It keeps no connection between calls, so it can be opened before a long wait for the lock.
///
/// ```
/// # async fn example(target: &str, guard: fencepost::Guard) -> fencepost::Result<()> {
/// let entered = fencepost::fence::open(target)?.enter(guard.sequencer()).await?;
/// entered.write(b"the new certificate").await?; // a stale holder gets an error
/// # Ok(()) }
/// ```
///
/// # Cancel safety
///
/// A dropped [`enter`](Self::enter) or [`reset`](Self::reset) happens whole or not at all, and
/// entering again is harmless. The other methods leave the mark as it is.
#[async_trait]
pub trait Fence: Sealed + Debug + Send + Sync {
    /// `"file"`, `"s3"`, `"postgres"`, `"mysql"`, `"sqlite"` or `"http"`, as in the fences' events and metrics.
    fn kind(&self) -> &'static str;

    /// Whether only this host can reach it, so that a store on this host is enough.
    fn is_local(&self) -> bool {
        false
    }

    /// Fails if no grant could enter, so that no one waits for the lock in vain.
    async fn probe(&self) -> Result<()>;

    /// Moves the mark to this grant, durably. Call it before reading or starting work.
    ///
    /// It fails with [`Stale`](crate::ErrorKind::Stale) if a newer grant has entered, and with
    /// [`Refused`](crate::ErrorKind::Refused) for another lock or issuer, or a grant that is not
    /// exclusive.
    async fn enter(&self, sequencer: &Sequencer) -> Result<Box<dyn Entered>>;

    /// Lets a grant that has already entered write, such as in a child process. It never moves
    /// the mark. For a database or a service it fails, as writing through [`Entered`] would.
    async fn resume(&self, _sequencer: &Sequencer) -> Result<Box<dyn Entered>> {
        Err(not_writable())
    }

    /// The marks, ordered by lock. A database has one for each lock, and other fences at most one.
    async fn marks(&self) -> Result<Vec<Mark>>;

    /// What an operator should know about the fence's set-up, one printable line each.
    async fn warnings(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Hands the fence to `issuer`, with a mark that matches no grant. Stop the old holders first.
    ///
    /// `lock` is a file's new lock, or the one mark to reset in a database.
    async fn reset(&self, issuer: Issuer, lock: Option<&str>) -> Result<()>;

    /// The last of `sequencers` whose lock and issuer own the fence. It is `None` if there is no
    /// such one, or if the fence has no single owner.
    async fn find_owner<'a>(&self, _sequencers: &'a [Sequencer]) -> Result<Option<&'a Sequencer>> {
        Ok(None)
    }

    /// The environment variables that make an unchanged child process present `sequencers`.
    fn variables(&self, _sequencers: &[Sequencer]) -> Vec<(&'static str, OsString)> {
        Vec::new()
    }

    /// The guards of a database. Other fences fail with
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput).
    fn tables(&self) -> Result<&dyn Tables> {
        Err(Error::invalid("this needs a Postgres, MySQL or SQLite URL")
            .hint("other fences need no setting up"))
    }
}

/// A grant that has entered a [`Fence`].
///
/// Each write replaces the whole target in one step, and only while the mark is still this grant.
/// A database or a service is written with its own client instead, which presents
/// [`sequencer`](Self::sequencer). There, the other methods fail with
/// [`InvalidInput`](crate::ErrorKind::InvalidInput).
///
/// # Cancel safety
///
/// A dropped write leaves the old content or the new, whole.
#[async_trait]
pub trait Entered: Sealed + Debug + Send + Sync {
    /// The grant that entered.
    fn sequencer(&self) -> &Sequencer;

    /// Sets the permissions, at most `0o777`, of the files that are written from now on.
    fn set_mode(&mut self, _mode: u32) -> Result<()> {
        Err(Error::invalid("only a file has a mode"))
    }

    /// Sets the media type of the objects that are written from now on. Without it, an object keeps
    /// the type of the one that it replaces, or gets the usual one for its name.
    fn set_content_type(&mut self, _content_type: &str) -> Result<()> {
        Err(Error::invalid(
            "only an object in a bucket has a content type",
        ))
    }

    /// The target's content, or `None` if there is none yet. See [`read_into`](Self::read_into).
    async fn read(&self) -> Result<Option<Vec<u8>>> {
        let mut content = Vec::new();
        Ok(self.read_into(&mut content).await?.then_some(content))
    }

    /// Copies the target's content, in constant memory, and says whether there is any. It has every
    /// write that was acknowledged before. It fails with [`Stale`](crate::ErrorKind::Stale) if a
    /// newer grant has entered.
    async fn read_into(&self, _output: &mut (dyn AsyncWrite + Send + Unpin)) -> Result<bool> {
        Err(not_writable())
    }

    /// Replaces the target with `content`.
    async fn write(&self, mut content: &[u8]) -> Result<()> {
        self.write_from(&mut content).await
    }

    /// Replaces the target with all that `content` yields, in constant memory. If `content` fails,
    /// nothing is published.
    async fn write_from(&self, _content: &mut (dyn AsyncRead + Send + Unpin)) -> Result<()> {
        Err(not_writable())
    }

    /// Replaces the target with a copy of the file or directory at `source`.
    async fn copy_from(&self, _source: &Path) -> Result<()> {
        Err(not_writable())
    }
}

/// What entering a database or a service returns.
#[derive(Debug)]
pub(super) struct SequencerOnly(pub(super) Sequencer);

impl Sealed for SequencerOnly {}

impl Entered for SequencerOnly {
    fn sequencer(&self) -> &Sequencer {
        &self.0
    }
}

fn not_writable() -> Error {
    Error::invalid(
        "`read` and `write` are for files and objects, and this fence is a database or service",
    )
    .hint("use it with its own client, which presents the sequencer")
}
