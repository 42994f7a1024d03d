//! Curator's `InterProcessMutex`, in a JVM that runs the same loop as [`super::contenders`].

use std::time::Duration;

use anyhow::Result;
use testkit::process::Scratch;
use testkit::unique;
use tokio::process::Command;

use super::contenders::{Sample, Shape, Tally};
use crate::child::Child;
use crate::servers::Site;

/// On top of the round that everyone gets, for the JIT compiler.
const WARM_UP: Duration = Duration::from_secs(3);

pub(super) struct Curator {
    jvm: Child,
    _source: Scratch,
}

impl Curator {
    pub(super) async fn start(site: &Site, shape: Shape) -> Result<Self> {
        let source = Scratch::new("curator");
        let jars = ["curator-recipes", "zookeeper", "slf4j-simple"]
            .map(|jar| format!("/usr/share/java/{jar}.jar"));
        let (clients, locks) = shape.size();
        let mut command = Command::new("java");
        command
            .args([
                "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
                "-cp",
                &jars.join(":"),
            ])
            .arg(source.write("CuratorCrowd.java", include_str!("CuratorCrowd.java")))
            .args([&site.address, &unique("/lock")])
            .args([clients, locks].map(|count| count.to_string()))
            .arg(shape.hold().as_nanos().to_string());
        let mut curator = Self {
            jvm: Child::start(&mut command)?,
            _source: source,
        };
        curator.sample(WARM_UP).await?;
        Ok(curator)
    }

    pub(super) async fn sample(&mut self, span: Duration) -> Result<Sample> {
        let tallies: Vec<(usize, u64)> = self.jvm.ask(&span.as_nanos().to_string()).await?;
        let tally = |(grants, nanoseconds)| Tally {
            grants,
            longest_wait: Duration::from_nanos(nanoseconds),
        };
        let tallies = tallies.into_iter().map(tally).collect();
        Ok(Sample { tallies, span })
    }
}
