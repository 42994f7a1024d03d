//! Any fence that the library can open.

use std::path::PathBuf;
use std::sync::Arc;

use fencepost::{Result, fence};
use fencepost_core::runtime::background_runtime;
use pyo3::prelude::*;

use crate::call::{Call, raise};
use crate::process::Local;
use crate::records;

#[pyclass(frozen, module = "fencepost._native")]
pub(crate) struct Fence {
    target: PathBuf,
    opened: Local<Arc<dyn fence::Fence>>,
    #[pyo3(get)]
    kind: &'static str,
    #[pyo3(get)]
    is_local: bool,
}

fn open(target: &std::path::Path) -> PyResult<Arc<dyn fence::Fence>> {
    let _context = background_runtime().enter();
    fence::open(target).map(Arc::from).map_err(raise)
}

impl Fence {
    /// A forked child opens its own, in case the parent's has a connection.
    fn fence(&self) -> PyResult<Arc<dyn fence::Fence>> {
        let own = self.opened.get().cloned();
        own.map_or_else(|| open(&self.target), Ok)
    }
}

#[pymethods]
impl Fence {
    #[new]
    fn new(mut target: PathBuf) -> PyResult<Self> {
        let fence = open(&target)?;
        if fence.kind() == "file" {
            // A forked child may be in another folder.
            target = std::path::absolute(target)?;
        }
        Ok(Self {
            target,
            kind: fence.kind(),
            is_local: fence.is_local(),
            opened: Local::new(fence),
        })
    }

    fn probe(&self) -> PyResult<Call> {
        let fence = self.fence()?;
        Ok(Call::unit(async move { fence.probe().await }))
    }

    fn enter(&self, sequencer: String, mode: Option<u32>) -> PyResult<Call> {
        let fence = self.fence()?;
        Ok(Call::new(async move {
            Entered::new(fence.enter(&sequencer.parse()?).await?, mode)
        }))
    }

    fn resume(&self, sequencer: String, mode: Option<u32>) -> PyResult<Call> {
        let fence = self.fence()?;
        Ok(Call::new(async move {
            Entered::new(fence.resume(&sequencer.parse()?).await?, mode)
        }))
    }

    fn marks(&self) -> PyResult<Call> {
        let fence = self.fence()?;
        Ok(Call::new(async move {
            let marks = fence.marks().await?;
            Ok(Vec::from_iter(marks.into_iter().map(records::mark)))
        }))
    }

    fn warnings(&self) -> PyResult<Call> {
        let fence = self.fence()?;
        Ok(Call::new(async move { fence.warnings().await }))
    }

    fn reset(&self, issuer: String, lock: Option<String>) -> PyResult<Call> {
        let fence = self.fence()?;
        Ok(Call::unit(async move {
            fence.reset(issuer.parse()?, lock.as_deref()).await
        }))
    }
}

#[pyclass(frozen, module = "fencepost._native")]
pub(crate) struct Entered(Local<Arc<dyn fence::Entered>>);

impl Entered {
    fn new(mut entered: Box<dyn fence::Entered>, mode: Option<u32>) -> Result<Self> {
        if let Some(mode) = mode {
            entered.set_mode(mode)?;
        }
        Ok(Self(Local::new(entered.into())))
    }

    fn entered(&self) -> PyResult<Arc<dyn fence::Entered>> {
        self.0.require("this grant").cloned().map_err(raise)
    }
}

#[pymethods]
impl Entered {
    fn write(&self, content: &[u8]) -> PyResult<Call> {
        let (entered, content) = (self.entered()?, content.to_vec());
        Ok(Call::unit(async move { entered.write(&content).await }))
    }

    fn copy_from(&self, source: PathBuf) -> PyResult<Call> {
        let entered = self.entered()?;
        Ok(Call::unit(async move { entered.copy_from(&source).await }))
    }
}
