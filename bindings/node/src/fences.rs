//! Calls on any fence. Each opens the fence anew, so JavaScript has nothing to close.

use std::path::Path;
use std::sync::Arc;

use fencepost::fence::{self, Entered, Fence, PostgresFence};
use fencepost::{Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncWriteExt, DuplexStream, duplex};
use tokio::sync::Mutex;

use crate::bridge::Call;
use crate::view;

const UPLOAD_BUFFER: usize = 256 * 1024;

/// Where JavaScript puts the chunks of a stream.
pub(crate) type Upload = Arc<Mutex<DuplexStream>>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(crate) enum Action {
    Probe,
    Marks,
    Warnings,
    Reset { lock: Option<String> },
    Guard { table: String, lock: String },
    Unguard { table: String },
    Enter { sequencer: String, local_only: bool },
    Resume { sequencer: String },
    Write(Writer),
    WriteStream(Writer),
    Copy(Writer, String),
}

#[derive(Deserialize)]
pub(crate) struct Writer {
    sequencer: String,
    mode: Option<u32>,
}

impl Action {
    pub(crate) async fn execute(self, call: &Call, target: &str, bytes: &[u8]) -> Result<Value> {
        let fence = fence::open(target)?;
        match self {
            Self::Probe => fence.probe().await?,
            Self::Marks => return Ok(fence.marks().await?.iter().map(view::mark).collect()),
            Self::Warnings => return Ok(json!(fence.warnings().await?)),
            Self::Reset { lock } => {
                let issuer = call.store()?.issuer().await?;
                fence.reset(issuer, lock.as_deref()).await?;
            }
            Self::Guard { table, lock } => {
                let database = postgres(&*fence, target).await?;
                database.guard(&table, &lock).await?;
            }
            Self::Unguard { table } => postgres(&*fence, target).await?.unguard(&table).await?,
            Self::Enter { local_only, .. } if local_only && !fence.is_local() => {
                return Err(Error::invalid(
                    "a fence on the network has no default store, since other hosts could not share this user's own file",
                )
                .hint("pass a store's URL to open(), or set FENCEPOST_STORE"));
            }
            Self::Enter { sequencer, .. } => drop(fence.enter(&sequencer.parse()?).await?),
            Self::Resume { sequencer } => drop(fence.resume(&sequencer.parse()?).await?),
            Self::Write(writer) => writer.resume(&*fence).await?.write(bytes).await?,
            Self::WriteStream(writer) => {
                let (upload, mut content) = duplex(UPLOAD_BUFFER);
                // Kept here too: if it were dropped, that would read as the end of the content.
                let upload = Arc::new(Mutex::new(upload));
                call.bridge.uploads.insert(call.id, upload.clone());
                let entered = writer.resume(&*fence).await?;
                entered.write_from(&mut content).await?;
            }
            Self::Copy(writer, source) => {
                let entered = writer.resume(&*fence).await?;
                entered.copy_from(Path::new(&source)).await?;
            }
        }
        Ok(fence.kind().into())
    }
}

impl Writer {
    async fn resume(&self, fence: &dyn Fence) -> Result<Box<dyn Entered>> {
        let mut entered = fence.resume(&self.sequencer.parse()?).await?;
        if let Some(mode) = self.mode {
            entered.set_mode(mode)?;
        }
        Ok(entered)
    }
}

async fn postgres(fence: &dyn Fence, url: &str) -> Result<PostgresFence> {
    if fence.kind() != "postgres" {
        return Err(Error::invalid("this fence is not a Postgres database"));
    }
    PostgresFence::connect(url).await
}

/// Passes on a chunk, or with `None` the end. False if the write has stopped reading.
pub(crate) async fn upload(call: &Call, chunk: Option<&[u8]>) -> bool {
    let Ok(upload) = call.bridge.uploads.get(call.subject) else {
        return false;
    };
    let mut upload = upload.lock().await;
    match chunk {
        Some(chunk) => upload.write_all(chunk).await.is_ok(),
        None => upload.shutdown().await.is_ok(),
    }
}
