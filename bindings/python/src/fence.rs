//! Any fence that the library can open.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use fencepost::{Result, fence};
use fencepost_core::runtime::background_runtime;
use pyo3::prelude::*;

use crate::call::{Call, NONE, raise};
use crate::process::Local;
use crate::records::{self, Sendable};
use crate::sqlite;

/// A file's permissions, and an object's content type.
type Settings = (Option<u32>, Option<String>);

#[pyclass(frozen, module = "fencepost._native")]
pub(crate) struct Fence {
    target: PathBuf,
    sqlite_file: Option<PathBuf>,
    opened: Local<Arc<dyn fence::Fence>>,
    #[pyo3(get)]
    kind: &'static str,
    #[pyo3(get)]
    is_local: bool,
}

fn open(target: &Path) -> PyResult<Arc<dyn fence::Fence>> {
    let _context = background_runtime().enter();
    fence::open(target).map(Arc::from).map_err(raise)
}

impl Fence {
    fn call<T: Sendable, F>(&self, work: impl FnOnce(Arc<dyn fence::Fence>) -> F) -> PyResult<Call>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        // A forked child opens its own, in case the parent's has a connection.
        let own = self.opened.get().cloned();
        let work = work(own.map_or_else(|| open(&self.target), Ok)?);
        Ok(match self.sqlite_file.clone() {
            // To stop it would not close its descriptor.
            Some(file) => {
                Call::new(async move { sqlite::unless_open(&file, work).await }).run_to_the_end()
            }
            None => Call::new(work),
        })
    }
}

#[pymethods]
impl Fence {
    #[new]
    fn new(target: PathBuf) -> PyResult<Self> {
        let fence = open(&target)?;
        let sqlite_file = target.to_str().and_then(sqlite::path);
        Ok(Self {
            // A forked child may be in another folder.
            target: match &sqlite_file {
                Some(file) => format!("sqlite:{}", file.display()).into(),
                None if fence.kind() == "file" => std::path::absolute(target)?,
                None => target,
            },
            sqlite_file,
            kind: fence.kind(),
            is_local: fence.is_local(),
            opened: Local::new(fence),
        })
    }

    fn probe(&self) -> PyResult<Call> {
        self.call(|fence| async move { fence.probe().await.map(|()| NONE) })
    }

    fn enter(&self, sequencer: String, settings: Settings) -> PyResult<Call> {
        self.call(
            |fence| async move { Entered::new(fence.enter(&sequencer.parse()?).await?, settings) },
        )
    }

    fn resume(&self, sequencer: String, settings: Settings) -> PyResult<Call> {
        self.call(|fence| async move {
            Entered::new(fence.resume(&sequencer.parse()?).await?, settings)
        })
    }

    fn marks(&self) -> PyResult<Call> {
        self.call(|fence| async move {
            let marks = fence.marks().await?;
            Ok(Vec::from_iter(marks.into_iter().map(records::mark)))
        })
    }

    fn warnings(&self) -> PyResult<Call> {
        self.call(|fence| async move { fence.warnings().await })
    }

    fn reset(&self, issuer: String, lock: Option<String>) -> PyResult<Call> {
        self.call(|fence| async move {
            fence.reset(issuer.parse()?, lock.as_deref()).await?;
            Ok(NONE)
        })
    }
}

#[pyclass(frozen, module = "fencepost._native")]
pub(crate) struct Entered(Local<Arc<dyn fence::Entered>>);

impl Entered {
    fn new(mut entered: Box<dyn fence::Entered>, (mode, content_type): Settings) -> Result<Self> {
        if let Some(mode) = mode {
            entered.set_mode(mode)?;
        }
        if let Some(content_type) = content_type {
            entered.set_content_type(&content_type)?;
        }
        Ok(Self(Local::new(entered.into())))
    }

    fn entered(&self) -> PyResult<Arc<dyn fence::Entered>> {
        self.0.require("this grant").cloned().map_err(raise)
    }
}

#[pymethods]
impl Entered {
    fn read(&self) -> PyResult<Call> {
        let entered = self.entered()?;
        Ok(Call::new(async move { entered.read().await }))
    }

    fn write(&self, content: &[u8]) -> PyResult<Call> {
        let (entered, content) = (self.entered()?, content.to_vec());
        Ok(Call::new(async move {
            entered.write(&content).await.map(|()| NONE)
        }))
    }

    fn copy_from(&self, source: PathBuf) -> PyResult<Call> {
        let entered = self.entered()?;
        Ok(Call::new(async move {
            entered.copy_from(&source).await.map(|()| NONE)
        }))
    }
}
