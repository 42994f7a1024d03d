//! The S3 fence, against a plain PUT.

use std::sync::Arc;

use anyhow::Result;
use bench::table::Table;
use fencepost::fence::{self, Entered, plain};
use testkit::s3::S3;

use super::Grants;
use crate::options::Options;
use crate::servers::Servers;
use crate::workloads::timings::{self, Case};

const CONTENT: &[u8] = &[b'x'; 4096];

pub(crate) async fn run(options: &Options, servers: &Servers) -> Result<Table> {
    let (server, grants) = (S3::start(), Grants::open(servers).await?);
    let url = |key| server.url_via(server.port(), key);
    let fenced = fence::open(url("written"))?
        .enter(&grants.next("written").await?)
        .await?;
    let put = async |object: Arc<plain::Object>| Ok(object.put(CONTENT).await?);
    let write = async |fenced: Arc<Box<dyn Entered>>| Ok(fenced.write(CONTENT).await?);
    let cases = vec![
        Case::new("PUT", plain::Object::new(&url("plain"))?, put).baseline(),
        Case::new("fenced `write`", fenced, write).compared(),
        grants.entry_case("`enter`", fence::open(url("entered"))?),
    ];
    timings::run("The S3 fence: replacing 4 KiB", options, cases).await
}
