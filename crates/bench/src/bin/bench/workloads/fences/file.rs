//! The file fence, against the usual way to replace a file safely.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use bench::table::Table;
use fencepost::fence::{FencedFile, FileFence};

use super::Grants;
use crate::options::Options;
use crate::servers::Servers;
use crate::workloads::timings::{self, Case};

const CONTENT: &[u8] = &[b'x'; 4096];

pub(crate) async fn run(options: &Options, servers: &Servers) -> Result<Table> {
    let grants = Grants::open(servers).await?;
    let folder = tempfile::tempdir_in(servers.folder.path())?;
    let fence = |name| FileFence::new(folder.path().join(name));
    let fenced = fence("written")
        .enter(&grants.next("written").await?)
        .await?;

    let plain = async |folder: Arc<PathBuf>| replace(&folder);
    let write = async |fenced: Arc<FencedFile>| Ok(fenced.write(CONTENT).await?);
    let cases = vec![
        Case::new(
            "write, sync, rename, sync the folder",
            folder.path().to_owned(),
            plain,
        )
        .baseline(),
        Case::new("fenced `write`", fenced, write).compared(),
        grants.entry_case("`enter`", Box::new(fence("entered"))),
    ];
    timings::run("The file fence: replacing 4 KiB", options, cases).await
}

fn replace(folder: &Path) -> Result<()> {
    let staged = folder.join("staged");
    let mut file = File::create(&staged)?;
    file.write_all(CONTENT)?;
    file.sync_all()?;
    fs::rename(staged, folder.join("plain"))?;
    Ok(File::open(folder)?.sync_all()?)
}
