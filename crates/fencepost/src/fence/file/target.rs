//! The file fence behind the traits that all fences share.

use std::path::Path;

use async_trait::async_trait;
use rustix::fs::{Access, access};
use tokio::io::{AsyncRead, AsyncWrite};

use super::error::OrCannot;
use super::{FencedFile, FileFence, state};
use crate::fence::traits::Sealed;
use crate::fence::{Entered, Fence, Mark, owner_among};
use crate::{Issuer, Result, Sequencer};

impl Sealed for FileFence {}

#[async_trait]
impl Fence for FileFence {
    fn kind(&self) -> &'static str {
        "file"
    }

    fn is_local(&self) -> bool {
        true
    }

    async fn probe(&self) -> Result<()> {
        self.with_paths("entry to", |paths| {
            if state::read(paths)?.is_some() {
                return Ok(());
            }
            let writable = access(&paths.parent, Access::WRITE_OK).map_err(Into::into);
            writable.or_cannot("make a fence in", &paths.parent)
        })
        .await
    }

    async fn enter(&self, sequencer: &Sequencer) -> Result<Box<dyn Entered>> {
        Ok(Box::new(Self::enter(self, sequencer).await?))
    }

    async fn resume(&self, sequencer: &Sequencer) -> Result<Box<dyn Entered>> {
        let is_in_fenced_directory = async {
            let parent = Self::new(self.path.parent().unwrap_or(&self.path));
            matches!(self.mark().await, Ok(None)) && matches!(parent.mark().await, Ok(Some(_)))
        };
        match Self::resume(self, sequencer).await {
            Ok(file) => Ok(Box::new(file)),
            Err(error) => Err(match is_in_fenced_directory.await {
                true => error
                    .hint("its directory is fenced, and is written whole: name that, with --from"),
                false => error,
            }),
        }
    }

    async fn marks(&self) -> Result<Vec<Mark>> {
        Ok(Vec::from_iter(self.mark().await?))
    }

    async fn reset(&self, issuer: Issuer, lock: Option<&str>) -> Result<()> {
        Self::reset(self, issuer, lock).await
    }

    async fn find_owner<'a>(&self, sequencers: &'a [Sequencer]) -> Result<Option<&'a Sequencer>> {
        Ok(owner_among(self.mark().await?.as_ref(), sequencers))
    }
}

impl Sealed for FencedFile {}

#[async_trait]
impl Entered for FencedFile {
    fn sequencer(&self) -> &Sequencer {
        Self::sequencer(self)
    }

    fn set_mode(&mut self, mode: u32) -> Result<()> {
        Self::set_mode(self, mode)
    }

    async fn read_into(&self, output: &mut (dyn AsyncWrite + Send + Unpin)) -> Result<bool> {
        Self::read_into(self, output).await
    }

    async fn write_from(&self, content: &mut (dyn AsyncRead + Send + Unpin)) -> Result<()> {
        Self::write_from(self, content).await
    }

    async fn copy_from(&self, source: &Path) -> Result<()> {
        Self::copy_from(self, source).await
    }
}
