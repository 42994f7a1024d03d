//! Running `true` under a lock from the command line.

use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Result, ensure};
use bench::table::Table;
use testkit::unique;
use tokio::sync::Mutex;

use super::timings::{self, Case};
use crate::child;
use crate::options::Options;
use crate::servers::{Kind, Servers};

pub(super) async fn run(options: &Options, servers: &Servers) -> Result<Table> {
    let mut cases = Vec::new();
    for &kind in &options.stores {
        let site = servers.site(kind, None);
        let mut ours = child::fencepost()?;
        ours.args(["run", "--store", &site.url]);
        if kind == Kind::Redis {
            ours.args(["--for", "efficiency"]);
        }
        ours.arg("x").arg("--");
        let ours = case(&format!("`fencepost run` on {kind}"), ours);
        match kind {
            Kind::Sqlite => {
                let mut flock = Command::new("flock");
                flock.arg(servers.folder.path().join(unique("flock")));
                cases.push(case("`flock`", flock).baseline());
                cases.push(ours.compared());
            }
            Kind::Etcd => {
                let mut etcdctl = Command::new("etcdctl");
                etcdctl.args(["--endpoints", &site.address, "lock", "x", "--"]);
                cases.push(case("`etcdctl lock`", etcdctl).baseline());
                cases.push(ours.compared());
            }
            _ => cases.push(ours),
        }
    }
    timings::run("Running `true` under a lock", options, cases).await
}

fn case(name: &str, mut command: Command) -> Case {
    command
        .arg("true")
        .stdin(Stdio::null())
        .stdout(Stdio::null());
    Case::new(
        name,
        Mutex::new(command),
        async |command: Arc<Mutex<Command>>| {
            let status = command.lock().await.status()?;
            ensure!(status.success(), "it ended with {status}");
            Ok(())
        },
    )
}
