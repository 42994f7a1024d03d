//! A scratch object in a bucket.

use fencepost::fence::{self, plain};
use fencepost::{ErrorKind, Sequencer};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Object {
    pub(super) url: String,
    pub(super) name: String,
}

impl Object {
    /// In the folder of `target`, which may name an object, a folder or only a bucket.
    pub(super) fn beside(target: &str, name: &str) -> Self {
        let (path, options) = target.split_at(target.find('?').unwrap_or(target.len()));
        let after_scheme = path.get("s3://".len()..).unwrap_or_default();
        let folder = after_scheme
            .rsplit_once('/')
            .map_or(after_scheme, |(folder, _)| folder);
        Self {
            url: format!("s3://{folder}/{name}{options}"),
            name: name.to_owned(),
        }
    }

    pub(super) async fn write(&self, sequencer: Option<&Sequencer>, text: &str) -> Result<()> {
        let Some(sequencer) = sequencer else {
            let written = plain::Object::new(&self.url)?.put(text.as_bytes()).await;
            return written.map_err(|error| match error.kind() {
                ErrorKind::Unreachable => Error::new(ErrorKind::OutcomeUnknown, error.to_string()),
                _ => error.into(),
            });
        };
        let object = fence::open(&self.url)?.resume(sequencer).await?;
        Ok(object.write(text.as_bytes()).await?)
    }

    /// As any client reads it.
    pub(super) async fn read(&self) -> Result<String> {
        let content = plain::Object::new(&self.url)?.get().await?;
        Ok(String::from_utf8_lossy(&content.unwrap_or_default()).into_owned())
    }

    pub(super) async fn remove(&self) -> Result<()> {
        Ok(plain::Object::new(&self.url)?.delete_with_mark().await?)
    }
}
