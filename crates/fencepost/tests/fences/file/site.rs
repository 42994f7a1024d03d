//! A scratch directory with one target in it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use fencepost::Result;
use fencepost::fence::{FencedFile, FileFence};
use tempfile::TempDir;
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::task::JoinHandle;

use crate::grants::grant;

pub(crate) struct Site {
    root: TempDir,
    pub(crate) target: PathBuf,
    pub(crate) fence: FileFence,
}

impl Site {
    pub(crate) fn new() -> Self {
        Self::within(&std::env::temp_dir())
    }

    pub(crate) fn within(directory: &Path) -> Self {
        let root = TempDir::new_in(directory).unwrap();
        let target = root.path().join("tls");
        let fence = FileFence::new(&target);
        Self {
            root,
            target,
            fence,
        }
    }

    pub(crate) fn root(&self) -> &Path {
        self.root.path()
    }

    pub(crate) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root().join(name)
    }

    pub(crate) fn folder(&self) -> PathBuf {
        self.path(".tls.fencepost")
    }

    pub(crate) fn mark_directory(&self) -> PathBuf {
        let [only] = entries(&self.folder().join("mark")).try_into().unwrap();
        only
    }

    pub(crate) fn staged(&self) -> Vec<PathBuf> {
        entries(&self.mark_directory())
    }

    pub(crate) fn versions(&self) -> Vec<PathBuf> {
        entries(&self.folder().join("versions"))
    }

    pub(crate) async fn enter(&self, token: i64) -> FencedFile {
        self.fence.enter(&grant(token)).await.unwrap()
    }

    pub(crate) fn text(&self) -> String {
        fs::read_to_string(&self.target).unwrap()
    }

    /// Starts a write that has staged its file and waits for more content.
    pub(crate) async fn open_write(&self, file: &FencedFile, content: &str) -> OpenWrite {
        let (mut input, output) = tokio::io::duplex(1024);
        input.write_all(content.as_bytes()).await.unwrap();
        let (file, before) = (file.clone(), self.staged());
        let task = tokio::spawn(async move { file.write_from(output).await });
        let is_staged = || async { self.staged().iter().any(|entry| !before.contains(entry)) };
        testkit::eventually("the write is staged", is_staged).await;
        OpenWrite { input, task }
    }
}

pub(crate) struct OpenWrite {
    input: DuplexStream,
    pub(crate) task: JoinHandle<Result<()>>,
}

impl OpenWrite {
    pub(crate) async fn finish(self) -> Result<()> {
        drop(self.input);
        self.task.await.unwrap()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Shape {
    File,
    Directory,
}

pub(crate) const SHAPES: [Shape; 2] = [Shape::File, Shape::Directory];

impl Shape {
    pub(crate) async fn write(self, file: &FencedFile, text: &str) -> Result<()> {
        match self {
            Self::File => file.write(text).await,
            Self::Directory => {
                file.write_dir([("cert.pem", text), ("private/key.pem", text)])
                    .await
            }
        }
    }

    /// Panics unless the key and the certificate are both there, and match.
    pub(crate) fn read(self, target: &Path) -> Option<String> {
        fs::symlink_metadata(target).ok()?;
        if self == Self::File {
            return Some(fs::read_to_string(target).unwrap());
        }
        let version = fs::canonicalize(target).unwrap();
        let cert = fs::read_to_string(version.join("cert.pem")).unwrap();
        assert_eq!(
            cert,
            fs::read_to_string(version.join("private/key.pem")).unwrap()
        );
        Some(cert)
    }
}

pub(crate) fn entries(directory: &Path) -> Vec<PathBuf> {
    let listing = fs::read_dir(directory).unwrap();
    let mut paths: Vec<_> = listing.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

pub(crate) fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o7777
}

pub(crate) fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

pub(crate) fn put(path: &Path, text: &str, mode: u32) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
    chmod(path, mode);
}
