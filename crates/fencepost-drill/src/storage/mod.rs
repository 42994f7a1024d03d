//! The scratch storage that a drill's holders write to: a folder, a table, an object or a gate's memory.

mod gate;
mod object;
mod postgres;
mod table;

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use fencepost::Sequencer;
use fencepost::fence::{self, Fence, FileFence};
use serde::{Deserialize, Serialize};

use self::gate::Resource;
use self::object::Object;
use self::table::Table;
use crate::error::{Error, Result};

/// The fence to test. A drill creates scratch storage beside it, and leaves its data alone.
pub struct Target(Kind);

enum Kind {
    File(PathBuf),
    Postgres(String),
    Table(String),
    Object(String),
    Gate(String),
}

impl Target {
    /// Takes what [`fencepost::fence::open`] does, and also a bucket or a folder in one.
    pub fn parse(given: &OsStr) -> Result<Self> {
        let url = given.to_string_lossy().trim().to_owned();
        if url.to_ascii_lowercase().starts_with("s3://") {
            fence::open(Object::beside(&url, "drill").url)?;
            return Ok(Self(Kind::Object(url)));
        }
        Ok(Self(match fence::open(given)?.kind() {
            "file" => Kind::File(given.into()),
            "postgres" => Kind::Postgres(url),
            "mysql" | "sqlite" => Kind::Table(url),
            "http" => Kind::Gate(url),
            other => {
                let cause = format!("there is no drill for a {other} fence");
                return Err(Error::invalid(cause));
            }
        }))
    }
}

/// The file fence, in the system's temporary folder.
impl Default for Target {
    fn default() -> Self {
        Self(Kind::File(std::env::temp_dir()))
    }
}

/// A URL may hold a password, so it is left out.
impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target").finish_non_exhaustive()
    }
}

/// It has its name before it exists, so it can be removed wherever its creation was cut short.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Storage {
    location: Location,
    fenced: bool,
}

#[derive(Clone, Serialize, Deserialize)]
enum Location {
    /// serde refuses a `PathBuf` that is not UTF-8.
    Folder(OsString),
    Postgres(postgres::Table),
    Table(Table),
    Object(Object),
    Gate(Resource),
}

impl Storage {
    /// `name` is also the name of the lock.
    pub(crate) fn new(target: &Target, name: &str, fenced: bool) -> Self {
        let location = match &target.0 {
            Kind::File(path) => Location::Folder(scratch_parent(path).join(name).into()),
            Kind::Postgres(url) => Location::Postgres(postgres::Table::new(url, name)),
            Kind::Table(url) => Location::Table(Table {
                url: url.clone(),
                name: name.to_owned(),
            }),
            Kind::Object(url) => Location::Object(Object::beside(url, name)),
            Kind::Gate(gate) => Location::Gate(Resource::new(gate, name)),
        };
        Self { location, fenced }
    }

    pub(crate) fn is_fenced(&self) -> bool {
        self.fenced
    }

    /// Fails if its server does not answer. It makes nothing.
    pub(crate) async fn reach(&self) -> Result<()> {
        match &self.location {
            Location::Folder(_) => Ok(()),
            Location::Postgres(table) => table.reach().await,
            Location::Table(table) => table.reach().await,
            Location::Object(object) => object.read().await.map(drop),
            Location::Gate(resource) => resource.reach().await,
        }
    }

    /// Lines that say which parts of the fence a drill on this storage leaves untested.
    pub(crate) async fn coverage(&self) -> Result<Vec<String>> {
        match &self.location {
            Location::Gate(resource) if self.fenced => resource.coverage().await,
            _ => Ok(Vec::new()),
        }
    }

    pub(crate) async fn create(&self) -> Result<()> {
        match &self.location {
            Location::Folder(folder) => {
                let created = fs::DirBuilder::new().mode(0o700).create(folder);
                created.map_err(|error| self.cannot("create", error))
            }
            Location::Postgres(table) => table.create(self.fenced).await,
            Location::Table(table) => table.create(self.fenced).await,
            Location::Object(_) => Ok(()),
            Location::Gate(resource) => resource.create().await,
        }
    }

    pub(crate) async fn enter(&self, sequencer: &Sequencer) -> Result<()> {
        let fence: Box<dyn Fence> = match &self.location {
            _ if !self.fenced => return Ok(()),
            Location::Folder(folder) => Box::new(FileFence::new(file_in(folder))),
            Location::Postgres(table) => fence::open(table.url())?,
            Location::Table(Table { url, .. }) | Location::Object(Object { url, .. }) => {
                fence::open(url)?
            }
            Location::Gate(resource) => return resource.enter(sequencer).await,
        };
        fence.enter(sequencer).await?;
        Ok(())
    }

    /// With no fence, the sequencer is not used.
    pub(crate) async fn write(&self, sequencer: Option<&Sequencer>, text: &str) -> Result<()> {
        match (&self.location, sequencer.filter(|_| self.fenced)) {
            (Location::Folder(folder), Some(sequencer)) => {
                let file = FileFence::new(file_in(folder)).resume(sequencer).await?;
                Ok(file.write(text).await?)
            }
            (Location::Folder(folder), None) => {
                replace(folder, text).map_err(|error| self.cannot("write to", error))
            }
            (Location::Postgres(table), sequencer) => table.write(sequencer, text).await,
            (Location::Table(table), sequencer) => table.write(sequencer, text).await,
            (Location::Object(object), sequencer) => object.write(sequencer, text).await,
            (Location::Gate(resource), sequencer) => resource.write(sequencer, text).await,
        }
    }

    pub(crate) async fn read(&self) -> Result<String> {
        match &self.location {
            Location::Folder(folder) => {
                fs::read_to_string(file_in(folder)).map_err(|error| self.cannot("read from", error))
            }
            Location::Postgres(table) => table.read().await,
            Location::Table(table) => table.read().await,
            Location::Object(object) => object.read().await,
            Location::Gate(resource) => resource.read().await,
        }
    }

    pub(crate) async fn remove(&self) -> Result<()> {
        match &self.location {
            Location::Folder(folder) if !Path::new(folder).exists() => Ok(()),
            Location::Folder(folder) => {
                fs::remove_dir_all(folder).map_err(|error| self.cannot("remove", error))
            }
            Location::Postgres(table) => table.remove(self.fenced).await,
            Location::Table(table) => table.remove(self.fenced).await,
            Location::Object(object) => object.remove().await,
            Location::Gate(resource) => resource.remove().await,
        }
    }

    fn cannot(&self, action: &str, error: io::Error) -> Error {
        Error::io(format_args!("cannot {action} the scratch {self}"), error)
    }
}

/// Atomic, so that an unfenced soak loses writes only through the lock, never through a torn file.
fn replace(folder: &OsStr, text: &str) -> io::Result<()> {
    let staged = Path::new(folder).join(std::process::id().to_string());
    fs::write(&staged, text)?;
    fs::rename(staged, file_in(folder))
}

/// A fenced directory is a link into its fence's own folder, where nothing else may write.
fn scratch_parent(path: &Path) -> PathBuf {
    let folder = if path.is_dir() { path } else { folder_of(path) };
    let real = fs::canonicalize(folder).unwrap_or_default();
    let is_a_fence = |above: &&Path| {
        above.extension().is_some_and(|end| end == "fencepost") && above.join("versions").is_dir()
    };
    real.ancestors()
        .find(is_a_fence)
        .map_or(folder, folder_of)
        .to_owned()
}

fn folder_of(path: &Path) -> &Path {
    let parent = path
        .parent()
        .filter(|parent| !parent.as_os_str().is_empty());
    parent.unwrap_or(Path::new("."))
}

fn file_in(folder: &OsStr) -> PathBuf {
    Path::new(folder).join("cert.pem")
}

impl fmt::Display for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.location {
            Location::Folder(folder) => write!(f, "folder {}", folder.display()),
            Location::Postgres(table) => write!(f, "table {}", table.name()),
            Location::Table(table) => write!(f, "table {}", table.name),
            Location::Object(object) => write!(f, "object {}", object.name),
            Location::Gate(resource) => resource.fmt(f),
        }
    }
}
