//! Calls on any fence. Each opens the fence anew, so JavaScript has nothing to close.

use std::path::Path;
use std::sync::Arc;

use fencepost::fence::{self, Entered, Fence, TableGuard};
use fencepost::{Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncWriteExt, DuplexStream, duplex};
use tokio::sync::Mutex;

use crate::bridge::Call;
use crate::{sqlite, view};

const UPLOAD_BUFFER: usize = 256 * 1024;
/// The limit of Node's own `readFile`.
const READ_LIMIT: usize = (1 << 31) - 1;

/// Where JavaScript puts the chunks of a stream.
pub(crate) type Upload = Arc<Mutex<DuplexStream>>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(crate) enum Action {
    Probe,
    Marks,
    Warnings,
    Reset { lock: Option<String> },
    Install,
    Guard(Guard),
    Guards,
    Unguard { table: String },
    Enter { sequencer: String, local_only: bool },
    Resume { sequencer: String },
    Read { sequencer: String },
    Write(Writer),
    WriteStream(Writer),
    Copy(Writer, String),
}

#[derive(Deserialize)]
pub(crate) struct Guard {
    table: String,
    lock: String,
    on: Option<String>,
    audit: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Writer {
    sequencer: String,
    mode: Option<u32>,
    content_type: Option<String>,
}

impl Action {
    pub(crate) async fn execute(self, call: &Call, target: &str, bytes: &[u8]) -> Result<Value> {
        let fence = fence::open(target)?;
        let _turn = match fence.kind() {
            "sqlite" => Some(sqlite::take_turn(target).await?),
            _ => None,
        };
        match self {
            Self::Probe => fence.probe().await?,
            Self::Marks => return Ok(fence.marks().await?.iter().map(view::mark).collect()),
            Self::Warnings => return Ok(json!(fence.warnings().await?)),
            Self::Reset { lock } => {
                let issuer = call.store()?.issuer().await?;
                fence.reset(issuer, lock.as_deref()).await?;
            }
            Self::Install => fence.tables()?.install().await?,
            Self::Guard(guard) => fence.tables()?.guard(&guard.parse()?).await?,
            Self::Guards => {
                let guards = fence.tables()?.guards().await?;
                return Ok(guards.iter().map(view::table_guard).collect());
            }
            Self::Unguard { table } => fence.tables()?.unguard(&table).await?,
            Self::Enter { local_only, .. } if local_only && !fence.is_local() => {
                return Err(Error::invalid(
                    "a fence on the network has no default store, since other hosts could not share this user's own file",
                )
                .hint("pass a store's URL to open(), or set FENCEPOST_STORE"));
            }
            Self::Enter { sequencer, .. } => drop(fence.enter(&sequencer.parse()?).await?),
            Self::Resume { sequencer } => drop(fence.resume(&sequencer.parse()?).await?),
            Self::Read { sequencer } => {
                let entered = fence.resume(&sequencer.parse()?).await?;
                let Some(content) = entered.read().await? else {
                    return Ok(Value::Null);
                };
                if content.len() > READ_LIMIT {
                    return Err(Error::invalid("read() takes less than 2 GiB"));
                }
                let _ = call.content.set(content);
            }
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
        if let Some(content_type) = &self.content_type {
            entered.set_content_type(content_type)?;
        }
        Ok(entered)
    }
}

impl Guard {
    fn parse(&self) -> Result<TableGuard> {
        let guard = TableGuard::new(&self.table, &self.lock).audit(self.audit);
        Ok(match &self.on {
            Some(statements) => guard.on(statements.parse()?),
            None => guard,
        })
    }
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
