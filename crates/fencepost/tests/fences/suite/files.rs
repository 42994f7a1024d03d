//! The suite on the file fence, with one file and with a directory.

use std::fs;
use std::path::PathBuf;

use fencepost::fence::{self, Fence, FileFence, Mark};
use fencepost::{Issuer, Result, Sequencer};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;

use crate::suite::Resource;

mod one_file {
    suite!(super::Files<false>);
}

mod directory {
    suite!(super::Files<true>);
}

struct Files<const DIRECTORY: bool>(TempDir);

impl<const DIRECTORY: bool> Files<DIRECTORY> {
    fn target(&self) -> PathBuf {
        self.0.path().join("number")
    }

    fn fence(&self) -> FileFence {
        FileFence::new(self.target())
    }

    fn opened(&self) -> Box<dyn Fence> {
        fence::open(self.target()).unwrap()
    }

    fn mark_directory(&self) -> PathBuf {
        let mut marks = fs::read_dir(self.0.path().join(".number.fencepost/mark")).unwrap();
        marks.next().unwrap().unwrap().path()
    }
}

impl<const DIRECTORY: bool> Resource for Files<DIRECTORY> {
    type Error = fencepost::Error;

    async fn create() -> Self {
        Self(TempDir::new().unwrap())
    }

    async fn enter(&self, grant: &Sequencer) -> Result<()> {
        self.opened().enter(grant).await.map(drop)
    }

    async fn write(&self, grant: &Sequencer, number: i64) -> Result<()> {
        let text = number.to_string();
        if DIRECTORY {
            let directory = self.fence().resume(grant).await?;
            return directory.write_dir([("value", text)]).await;
        }
        self.opened()
            .resume(grant)
            .await?
            .write(text.as_bytes())
            .await
    }

    /// Only a stream can be held in mid-write from here. `file_fence` does the rest with signals.
    async fn start_write(&self, grant: &Sequencer, number: i64) -> impl Future<Output = bool> {
        let (file, text) = (
            self.fence().resume(grant).await.unwrap(),
            number.to_string(),
        );
        let (mut input, output) = tokio::io::duplex(64);
        let streaming = (!DIRECTORY).then(|| {
            let file = file.clone();
            tokio::spawn(async move { file.write_from(output).await })
        });
        let is_staged =
            || async { DIRECTORY || fs::read_dir(self.mark_directory()).unwrap().count() > 0 };
        testkit::eventually("the write is staged", is_staged).await;
        async move {
            let Some(streaming) = streaming else {
                return file.write_dir([("value", text)]).await.is_ok();
            };
            input.write_all(text.as_bytes()).await.unwrap();
            drop(input);
            streaming.await.unwrap().is_ok()
        }
    }

    async fn read(&self) -> Option<i64> {
        fs::symlink_metadata(self.target()).ok()?;
        let path = if DIRECTORY {
            self.target().join("value")
        } else {
            self.target()
        };
        Some(fs::read_to_string(path).unwrap().parse().unwrap())
    }

    async fn mark(&self) -> Result<Option<Mark>> {
        self.fence().mark().await
    }

    async fn reset(&self, issuer: Issuer, lock: Option<&str>) -> Result<()> {
        self.opened().reset(issuer, lock).await
    }

    async fn damage_mark(&self) {
        let mark = self.mark_directory();
        fs::rename(&mark, mark.with_extension("damaged")).unwrap();
    }

    async fn delete(&self) {
        fs::remove_file(self.target()).unwrap();
    }
}
