//! What a grant may do once it has entered.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, copy_buf};

use super::access;
use super::epoch::Epoch;
use super::error::{OrCannot, failure};
use super::staged::{self, CHUNK_BYTES, StagedFile};
use super::task::{BlockingDrop, CancelOnDrop, Cancellation, blocking};
use super::tree::{self, Source};
use crate::{Error, ErrorKind, Result, Sequencer, telemetry};

/// A target that a grant has entered, from [`FileFence::enter`](super::FileFence::enter).
///
/// Each write replaces the whole target in one step, durably, and only while the mark is still
/// this grant. Otherwise it fails with [`Stale`](ErrorKind::Stale) or
/// [`Refused`](ErrorKind::Refused). After any error but
/// [`OutcomeUnknown`](ErrorKind::OutcomeUnknown), the old content is in place.
///
/// A file that is replaced keeps its permissions and, where the process may set them, its owner
/// and group. A new one gets its source's mode, or `0600` if it has no source.
/// [`set_mode`](Self::set_mode) overrides both. If root creates a file, it belongs to the owner of
/// the target's directory.
///
/// ```
/// # async fn example(file: fencepost::fence::FencedFile) -> fencepost::Result<()> {
/// file.write("the new certificate").await?;
/// file.copy_from("/var/lib/acme/cert.pem").await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct FencedFile {
    epoch: Arc<Epoch>,
    sequencer: Sequencer,
    mode: Option<u32>,
}

impl FencedFile {
    pub(super) fn new(epoch: Epoch, sequencer: Sequencer) -> Self {
        let epoch = Arc::new(epoch);
        Self {
            epoch,
            sequencer,
            mode: None,
        }
    }

    /// The grant that entered.
    pub fn sequencer(&self) -> &Sequencer {
        &self.sequencer
    }

    /// Sets the permissions of the files that this handle writes from now on, new or replaced.
    ///
    /// `mode` is at most `0o777`. Directories get it too, with search added wherever it has read.
    pub fn set_mode(&mut self, mode: u32) -> Result<()> {
        if mode > 0o777 {
            let cause = format!("mode {mode:#o} has bits other than read, write and execute");
            return Err(Error::invalid(cause).hint("write it in octal, such as 0o644"));
        }
        self.mode = Some(mode);
        Ok(())
    }

    /// Copies the file's content, and says whether there is a file. It fails with
    /// [`Stale`](ErrorKind::Stale) if a newer grant has entered.
    ///
    /// # Cancel safety
    ///
    /// It only reads.
    pub async fn read_into(&self, mut output: impl AsyncWrite + Unpin) -> Result<bool> {
        let Self {
            epoch, sequencer, ..
        } = self.clone();
        let open = move || {
            epoch.check(&sequencer)?;
            match File::open(&epoch.paths.target) {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
                Ok(file) if file.metadata().is_ok_and(|found| found.is_dir()) => {
                    Err(Error::invalid("it is a directory").hint("read the files in it directly"))
                }
                opened => opened.or_cannot("read", &epoch.paths.target).map(Some),
            }
        };
        let opened = blocking(open)
            .await
            .map_err(|cause| failure("read of", &self.epoch.paths.target, cause));
        let Some(file) =
            opened.inspect_err(|error| telemetry::fence_failed("file", &self.sequencer, error))?
        else {
            return Ok(false);
        };
        let mut file = BufReader::with_capacity(CHUNK_BYTES, tokio::fs::File::from_std(file));
        copy_buf(&mut file, &mut output)
            .await
            .map_err(crate::fence::cannot_copy)?;
        output
            .flush()
            .await
            .map(|()| true)
            .map_err(crate::fence::cannot_copy)
    }

    /// Replaces the file with `content`.
    ///
    /// # Cancel safety
    ///
    /// A dropped write leaves the old content or the new. It never lands after a write that this
    /// process starts later.
    pub async fn write(&self, content: impl AsRef<[u8]>) -> Result<()> {
        self.write_from(content.as_ref()).await
    }

    /// Replaces the file with all that `content` yields, in constant memory.
    ///
    /// If `content` fails, nothing is published.
    ///
    /// # Cancel safety
    ///
    /// As for [`write`](Self::write). What was read from `content` is lost.
    pub async fn write_from(&self, content: impl AsyncRead + Unpin + Send) -> Result<()> {
        let outcome = self.stream(content).await;
        self.describe_failure(outcome).await
    }

    /// Replaces the target with a copy of the file or directory at `source`, in constant memory.
    ///
    /// A directory is published as by [`write_dir`](Self::write_dir). In it, a symlink to a file
    /// is copied as that file; other symlinks and special files are errors. Of a Kubernetes secret
    /// or config map volume, the visible files are copied, all from one version.
    ///
    /// # Cancel safety
    ///
    /// As for [`write`](Self::write).
    pub async fn copy_from(&self, source: impl AsRef<Path>) -> Result<()> {
        let (source, mode) = (source.as_ref().to_owned(), self.mode);
        self.run(move |epoch, cancellation| {
            let file = File::open(&source).or_cannot("read", &source)?;
            let metadata = file.metadata().or_cannot("read", &source)?;
            if metadata.is_dir() {
                let source = Source::of_directory(&source, &epoch.paths)?;
                return tree::publish(&epoch, source, mode, cancellation);
            }
            let mut staged = StagedFile::create(epoch)?;
            staged::copy(file, &source, cancellation, |chunk| staged.append(chunk))?;
            // The mode of a pipe or a device says nothing about its content.
            let source_mode = if metadata.is_file() {
                metadata.mode()
            } else {
                access::PRIVATE
            };
            staged.publish(mode, source_mode, cancellation)
        })
        .await
    }

    /// Replaces the target with a directory of exactly these files, named by relative path.
    ///
    /// The target becomes a symlink. A reader that resolves it once sees a matching set, which
    /// stays until three more have been published. A real directory at the target must be empty.
    ///
    /// ```no_run
    /// # async fn store(tls: fencepost::fence::FencedFile) -> fencepost::Result<()> {
    /// tls.write_dir([("cert.pem", "the certificate"), ("key.pem", "its key")]).await
    /// # }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// As for [`write`](Self::write).
    pub async fn write_dir(
        &self,
        files: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<[u8]>)>,
    ) -> Result<()> {
        let files: Vec<_> = files
            .into_iter()
            .map(|(name, content)| (name.as_ref().to_owned(), content.as_ref().to_owned()))
            .collect();
        let mode = self.mode;
        self.run(move |epoch, cancellation| {
            tree::publish(
                &epoch,
                Source::of_files(files.into_iter())?,
                mode,
                cancellation,
            )
        })
        .await
    }

    async fn run(
        &self,
        write: impl FnOnce(Arc<Epoch>, &Cancellation) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let on_drop = CancelOnDrop::default();
        let (epoch, cancellation) = (self.epoch.clone(), on_drop.cancellation());
        let outcome = blocking(move || write(epoch, &cancellation)).await;
        self.describe_failure(outcome).await
    }

    /// Does not occupy a blocking thread while it waits, since `content` may need one itself.
    async fn stream(&self, mut content: impl AsyncRead + Unpin) -> Result<()> {
        let on_drop = CancelOnDrop::default();
        let (epoch, mode, cancellation) = (self.epoch.clone(), self.mode, on_drop.cancellation());
        let mut staged = blocking(|| StagedFile::create(epoch).map(BlockingDrop::new)).await?;
        let mut chunk = Vec::new();
        loop {
            chunk.clear();
            let mut part = (&mut content).take(CHUNK_BYTES as u64);
            let read = part.read_to_end(&mut chunk).await;
            let is_last = chunk.len() < CHUNK_BYTES;
            (staged, chunk) = blocking(move || {
                let mut file = staged.into_inner();
                read.map_err(|cause| {
                    Error::new(
                        ErrorKind::Io,
                        format_args!("cannot read the content: {cause}"),
                    )
                })?;
                file.append(&chunk)?;
                Ok((BlockingDrop::new(file), chunk))
            })
            .await?;
            if is_last {
                return blocking(move || {
                    staged
                        .into_inner()
                        .publish(mode, access::PRIVATE, &cancellation)
                })
                .await;
            }
        }
    }

    /// To the file system, a stale write is just a missing directory. This gives the real reason.
    async fn describe_failure(&self, outcome: Result<()>) -> Result<()> {
        let Err(mut cause) = outcome else {
            return Ok(());
        };
        if cause.kind() != ErrorKind::OutcomeUnknown {
            let Self {
                epoch, sequencer, ..
            } = self.clone();
            cause = match blocking(move || epoch.check(&sequencer)).await {
                Err(refusal) => refusal,
                Ok(()) if cause.kind() == ErrorKind::Io => cause.hint("nothing was written"),
                Ok(()) => cause,
            };
        }
        let error = failure("write to", &self.epoch.paths.target, cause);
        telemetry::fence_failed("file", &self.sequencer, &error);
        Err(error)
    }
}
