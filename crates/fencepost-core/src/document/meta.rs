//! The store's own document: its format, its issuer and the floors under its tokens.

use std::time::Duration;

use serde::Deserialize;
use tokio::time::sleep;

use super::engine::Shared;
use super::format::{FORMAT, Meta, encode};
use super::{Document, Key, Version};
use crate::backend::newer_format;
use crate::id::Id;
use crate::runtime::locked;
use crate::{ErrorKind, Result};

/// The longest pause after a conflict on a document that few write.
pub(super) const SHORT_PAUSE: Duration = Duration::from_millis(20);

impl Shared {
    pub(super) async fn connect(&self) -> Result<()> {
        let found = match self.store.get(&Key::meta()).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.store.set_up().await?;
                None
            }
            found => found?,
        };
        match found {
            Some(document) => self.note_meta(&document).map(drop),
            None => self.read_meta().await.map(drop),
        }
    }

    pub(super) async fn exists(&self) -> Result<bool> {
        match self.store.get(&Key::meta()).await {
            Ok(Some(document)) => self.note_meta(&document).map(|_| true),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok(false),
        }
    }

    pub(super) async fn read_meta(&self) -> Result<Meta> {
        Ok(self.read_or_create_meta().await?.0)
    }

    /// Reads it only if this process never has.
    pub(super) async fn known_meta(&self) -> Result<Meta> {
        let known = *locked(&self.meta);
        match known {
            Some(meta) => Ok(meta),
            None => self.read_meta().await,
        }
    }

    /// Raises the two floors to at least these numbers.
    pub(super) async fn raise(&self, floor: i64, swept: i64) -> Result<()> {
        loop {
            let (meta, version) = self.read_or_create_meta().await?;
            if meta.floor >= floor && meta.swept >= swept {
                return Ok(());
            }
            let raised = Meta {
                floor: meta.floor.max(floor),
                swept: meta.swept.max(swept),
                nonce: Id::random(),
                ..meta
            };
            if self.write_meta(raised, Some(&version)).await?.is_some() {
                return Ok(());
            }
        }
    }

    /// If it was deleted, the floors went with it, so the new one has another issuer.
    async fn read_or_create_meta(&self) -> Result<(Meta, Version)> {
        let mut is_proven = !self.properties.probe_conditions;
        loop {
            if let Some(document) = self.get(&Key::meta()).await? {
                return Ok((self.note_meta(&document)?, document.version));
            }
            if !std::mem::replace(&mut is_proven, true) {
                self.prove_conditions().await?;
            }
            let meta = Meta {
                format: FORMAT,
                issuer: Id::random(),
                floor: 0,
                swept: 0,
                nonce: Id::random(),
            };
            if let Some(version) = self.write_meta(meta, None).await? {
                return Ok((meta, version));
            }
        }
    }

    async fn write_meta(&self, meta: Meta, expected: Option<&Version>) -> Result<Option<Version>> {
        let written = self.put(&Key::meta(), &encode(&meta), expected).await?;
        if written.is_some() {
            *locked(&self.meta) = Some(meta);
        } else {
            sleep(self.jitter(SHORT_PAUSE)).await;
        }
        Ok(written)
    }

    fn note_meta(&self, document: &Document) -> Result<Meta> {
        #[derive(Deserialize)]
        struct AnyFormat {
            format: i64,
        }
        let AnyFormat { format } = self.decode(&Key::meta(), document)?;
        if format > FORMAT {
            return Err(newer_format(&self.store, format, FORMAT));
        }
        let meta = self.decode(&Key::meta(), document)?;
        *locked(&self.meta) = Some(meta);
        Ok(meta)
    }
}
