//! All that JavaScript can ask for, and the library's call for each.

use std::sync::Arc;
use std::time::Duration;

use fencepost::{Result, Store};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::bridge::{Call, closed};
use crate::fences::{self, Action};
use crate::held::{self, Ending};
use crate::locks::Acquire;
use crate::{sqlite, view};

/// Grouped by the subject of the call.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Request {
    Open(Option<String>),
    Fence(String, Action),
    /// Forgets a store, an observer or an upload.
    Close,

    Acquire(Acquire),
    Renew(String),
    Release(String),
    List(String),
    Revoke(String, Option<String>),
    Check(String),
    Leader(String),
    Observe(String),
    Job(String, Option<String>),
    Jobs(String),
    JobHistory(String),
    CheckJob(String, u64),
    ClearJob(String, Option<String>),

    Lost,
    End(Ending),

    NextLeader,

    Chunk,
    LastChunk,
}

impl Request {
    pub(crate) async fn execute(self, call: &Call, bytes: Vec<u8>) -> Result<Value> {
        let (bridge, subject) = (&call.bridge, call.subject);
        Ok(match self {
            Self::Open(url) => Box::pin(open(call, url)).await?,
            Self::Fence(target, action) => {
                // Boxed, so that the task of every other call is not as large.
                Box::pin(action.execute(call, &target, &bytes)).await?
            }
            Self::Close => {
                bridge.observers.remove(subject);
                bridge.uploads.remove(subject);
                if let Some(store) = bridge.stores.remove(subject) {
                    store.flush().await;
                }
                Value::Null
            }

            Self::Acquire(acquire) => acquire.execute(call).await?,
            Self::Renew(handle) => call.store()?.renew(&handle.parse()?).await?.into(),
            Self::Release(handle) => call.store()?.release(&handle.parse()?).await?.into(),
            Self::List(prefix) => {
                let contenders = call.store()?.list(&prefix).await?;
                contenders.iter().map(view::contender).collect()
            }
            Self::Revoke(lock, None) => {
                let revoked = call.store()?.revoke(&lock).await?;
                revoked.iter().map(view::contender).collect()
            }
            Self::Revoke(lock, Some(token)) => {
                let revoked = call.store()?.revoke_token(&lock, token.parse()?).await?;
                revoked.iter().map(view::contender).collect()
            }
            Self::Check(sequencer) => call.store()?.is_held(&sequencer.parse()?).await?.into(),
            Self::Leader(name) => {
                let leader = call.store()?.election(&name).leader().await?;
                leader.as_ref().map(view::contender).into()
            }
            Self::Observe(name) => {
                let observer = Mutex::new(call.store()?.election(&name).observe());
                bridge.observers.insert(call.id, Arc::new(observer));
                Value::Null
            }
            Self::Job(name, key) => {
                let record = match key {
                    Some(key) => call.store()?.job_key(&name, &key).await?,
                    None => call.store()?.job(&name).await?,
                };
                record.as_ref().map(view::job_record).into()
            }
            Self::Jobs(prefix) => {
                let jobs = call.store()?.jobs(&prefix).await?;
                jobs.iter().map(view::job_summary).collect()
            }
            Self::JobHistory(name) => {
                let records = call.store()?.job_history(&name).await?;
                records.iter().map(view::job_record).collect()
            }
            Self::CheckJob(name, grace) => {
                let grace = Duration::from_millis(grace);
                view::job_check(&call.store()?.check_job(&name, grace).await?)
            }
            Self::ClearJob(name, None) => call.store()?.clear_job(&name).await?.into(),
            Self::ClearJob(name, Some(key)) => {
                call.store()?.clear_job_key(&name, &key).await?.into()
            }

            Self::Lost => view::error(&held::lost(bridge.grants.get(subject)?).await),
            Self::End(ending) => {
                let slot = bridge.grants.remove(subject).ok_or_else(closed)?;
                held::end(slot, ending).await?.into()
            }

            Self::NextLeader => {
                let observer = bridge.observers.get(subject)?;
                let leader = observer.lock().await.next().await?;
                leader.as_ref().map(view::contender).into()
            }

            Self::Chunk => fences::upload(call, Some(&bytes)).await.into(),
            Self::LastChunk => fences::upload(call, None).await.into(),
        })
    }
}

async fn open(call: &Call, url: Option<String>) -> Result<Value> {
    let url = match url {
        Some(url) => Some(url),
        None => Store::configured_url()?,
    };
    let store = sqlite::open_store(url.as_deref().unwrap_or("embedded")).await?;
    let reply = json!({ "name": store.to_string(), "isDefault": url.is_none() });
    call.bridge.stores.insert(call.id, store);
    Ok(reply)
}
