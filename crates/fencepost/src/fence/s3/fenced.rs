//! The reads and writes of a grant that has entered.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::io::AsyncWrite;
use tokio::time::timeout;

use super::mark::{Change, Record};
use super::object::Object;
use super::upload::{Completion, Content, Upload, part_size, read_part};
use crate::fence::Entered;
use crate::fence::traits::Sealed;
use crate::{Error, ErrorKind, Result, Sequencer};

/// How often content that can be read again is sent, if the server keeps ending the upload.
const MOST_UPLOADS: usize = 3;
const ABORT_LIMIT: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(super) struct FencedObject {
    object: Arc<Object>,
    sequencer: Sequencer,
    content_type: Option<String>,
}

impl FencedObject {
    pub(super) fn new(object: Arc<Object>, sequencer: Sequencer) -> Self {
        Self {
            object,
            sequencer,
            content_type: None,
        }
    }

    /// False if the server ended the upload, so that it never lands.
    async fn upload(&self, first: Bytes, rest: Content<'_>) -> Result<bool> {
        let object = &self.object;
        // A stale holder learns of it before it sends anything.
        object.held_mark(&self.sequencer, "write to").await?;
        let mut upload = object.begin(&self.content_type().await?).await?;
        let committed = async {
            object.send_parts(&mut upload, first, rest).await?;
            self.commit(&mut upload).await
        };
        match committed.await {
            Ok(since) => self
                .publish(&upload, since)
                .await
                .map_err(|error| self.unknown(error)),
            Err(error) if error.kind() == ErrorKind::OutcomeUnknown => Err(error),
            Err(error) => {
                drop(timeout(ABORT_LIMIT, object.abort(&upload)).await);
                Err(error)
            }
        }
    }

    async fn content_type(&self) -> Result<String> {
        if let Some(given) = &self.content_type {
            return Ok(given.clone());
        }
        let replaced = self.object.head().await?.and_then(|head| head.content_type);
        let usual = || {
            mime_guess::from_path(self.object.key())
                .first_or_octet_stream()
                .to_string()
        };
        Ok(replaced.unwrap_or_else(usual))
    }

    /// Puts the upload into the mark, which is the step that a newer holder's entry prevents.
    /// Returns how many landed writes the mark had counted before.
    async fn commit(&self, upload: &mut Upload) -> Result<u64> {
        let object = &self.object;
        loop {
            let (
                Record {
                    mark,
                    committed,
                    mut landed,
                },
                version,
            ) = object.held_mark(&self.sequencer, "write to").await?;
            // As the mark has it, since an entry that fails this commit keeps that count.
            let since = landed.count;
            let head = match committed {
                None => object.head().await?,
                Some(earlier) => {
                    let (has_landed, head) = object.finish(&earlier).await?;
                    if has_landed {
                        landed.push(earlier.write_id);
                    }
                    head
                }
            };
            upload.replaces = head.map(|head| head.etag);
            let record = Record {
                mark,
                committed: Some(upload.clone()),
                landed,
            };
            let change = object.replace_mark(&record, Some(&version)).await;
            if change.map_err(|error| object.unconfirmed(error, "the write to"))? == Change::Made
                || self
                    .was_committed(upload, since)
                    .await
                    .map_err(|error| self.unknown(error))?
            {
                return Ok(since);
            }
        }
    }

    /// A failed condition may be the answer to a second copy of a request that succeeded.
    async fn was_committed(&self, upload: &Upload, since: u64) -> Result<bool> {
        let record = self.object.read_mark().await?.map(|(record, _)| record);
        let committed = record.as_ref().and_then(|record| record.committed.as_ref());
        match committed.is_some_and(|committed| committed.write_id == upload.write_id) {
            true => Ok(true),
            false => has_landed(record, upload, since),
        }
    }

    async fn publish(&self, upload: &Upload, since: u64) -> Result<bool> {
        let object = &self.object;
        if object.complete(upload).await? == Completion::Done || object.finish(upload).await?.0 {
            return Ok(true);
        }
        // Someone else may have finished it. Whoever then replaced it noted that in the mark first.
        has_landed(
            object.read_mark().await?.map(|(record, _)| record),
            upload,
            since,
        )
    }

    fn unknown(&self, error: Error) -> Error {
        let context = format!("the write to {} was not confirmed", self.object);
        error
            .wrap(ErrorKind::OutcomeUnknown, context)
            .hint("if it lands, it does so before the next holder reads")
    }

    async fn ended(&self) -> Error {
        if let Err(refusal) = self.object.held_mark(&self.sequencer, "write to").await {
            return refusal;
        }
        let cause = format!(
            "the server of {} ended the upload, so nothing was written",
            self.object
        );
        Error::new(ErrorKind::Unreachable, cause)
            .hint("write again; the cause may be a lifecycle rule, or a writer that does not use the fence")
    }
}

fn has_landed(record: Option<Record>, upload: &Upload, since: u64) -> Result<bool> {
    let known = record.and_then(|record| record.landed.has(&upload.write_id, since));
    known.ok_or_else(|| {
        Error::new(
            ErrorKind::OutcomeUnknown,
            "too many writes have followed it",
        )
    })
}

impl Sealed for FencedObject {}

#[async_trait]
impl Entered for FencedObject {
    fn sequencer(&self) -> &Sequencer {
        &self.sequencer
    }

    fn set_content_type(&mut self, content_type: &str) -> Result<()> {
        let content_type = content_type.trim();
        if content_type.parse::<mime_guess::Mime>().is_err() || !content_type.is_ascii() {
            return Err(
                Error::invalid(format_args!("{content_type:?} is not a media type"))
                    .hint("write it like application/json"),
            );
        }
        self.content_type = Some(content_type.to_owned());
        Ok(())
    }

    async fn read_into(&self, output: &mut (dyn AsyncWrite + Send + Unpin)) -> Result<bool> {
        let (record, _) = self.object.held_mark(&self.sequencer, "read of").await?;
        if let Some(upload) = record.committed {
            self.object.finish(&upload).await?;
        }
        self.object.download(output).await
    }

    async fn write(&self, content: &[u8]) -> Result<()> {
        let (first, rest) = content.split_at(content.len().min(part_size(0)));
        for _ in 0..MOST_UPLOADS {
            if self
                .upload(Bytes::copy_from_slice(first), &mut &*rest)
                .await?
            {
                return Ok(());
            }
        }
        Err(self.ended().await)
    }

    async fn write_from(
        &self,
        content: &mut (dyn tokio::io::AsyncRead + Send + Unpin),
    ) -> Result<()> {
        let first = read_part(content, 0).await?;
        if first.len() < part_size(0) {
            return self.write(&first).await;
        }
        match self.upload(first, content).await? {
            true => Ok(()),
            false => Err(self.ended().await),
        }
    }

    async fn copy_from(&self, source: &Path) -> Result<()> {
        if source.is_dir() {
            let cause = format!(
                "{} is a directory, and an S3 fence protects one object",
                source.display()
            );
            return Err(Error::invalid(cause).hint("write an archive of it"));
        }
        for _ in 0..MOST_UPLOADS {
            let mut file = tokio::fs::File::open(source).await.map_err(|error| {
                Error::new(
                    ErrorKind::Io,
                    format_args!("cannot read {}: {error}", source.display()),
                )
            })?;
            if self
                .upload(read_part(&mut file, 0).await?, &mut file)
                .await?
            {
                return Ok(());
            }
        }
        Err(self.ended().await)
    }
}
