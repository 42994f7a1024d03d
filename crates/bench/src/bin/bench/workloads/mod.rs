//! What is measured.

mod command;
mod contenders;
mod curator;
mod cycles;
pub(crate) mod death;
mod documents;
mod fences;
pub(crate) mod held;
mod timings;
mod waiters;

use anyhow::Result;
use bench::chart::Bar;
use bench::table::Table;
use clap::ValueEnum;

use self::contenders::Shape;
use crate::options::Options;
use crate::servers::Servers;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Workload {
    /// One client acquires and releases
    One,
    /// 64 tasks on 64 locks
    Many,
    /// Eight contenders on one lock, held 1 ms
    Contended,
    /// `one`, with 2 ms added to each round trip
    OneDistant,
    /// `many`, likewise
    ManyDistant,
    /// `contended`, likewise
    ContendedDistant,
    /// `fencepost run x -- true`
    Run,
    /// From a holder's SIGKILL to the next grant
    Death,
    /// 100,000 locks held by one process, against 10,000
    Held,
    /// 1,000 waiters on one lock, against 100
    Waiters,
    /// From a release to the next grant, on MySQL, Kubernetes and S3
    HandOver,
    /// The requests of one grant on S3
    Requests,
    /// Updating one row of a guarded table
    PostgresFence,
    /// The same in MySQL
    MysqlFence,
    /// The same in SQLite
    SqliteFence,
    /// Replacing a fenced object
    S3Fence,
    /// Replacing a fenced file
    FileFence,
    /// A request through the gate, and through the layer
    HttpFence,
}

impl Workload {
    pub(crate) async fn run(
        self,
        options: &Options,
        servers: &Servers,
        bars: &mut Vec<Bar>,
    ) -> Result<Table> {
        let mut cycles =
            async |shape, distant| cycles::run(options, servers, shape, distant, bars).await;
        match self {
            Self::One => cycles(Shape::One, false).await,
            Self::Many => cycles(Shape::Many, false).await,
            Self::Contended => cycles(Shape::Contended, false).await,
            Self::OneDistant => cycles(Shape::One, true).await,
            Self::ManyDistant => cycles(Shape::Many, true).await,
            Self::ContendedDistant => cycles(Shape::Contended, true).await,
            Self::Run => command::run(options, servers).await,
            Self::Death => death::run(options, servers).await,
            Self::Held => held::run(options, servers).await,
            Self::Waiters => waiters::run(options, servers).await,
            Self::HandOver => documents::hand_over(options, servers).await,
            Self::Requests => documents::requests(options, servers).await,
            Self::PostgresFence => fences::postgres::run(options, servers).await,
            Self::MysqlFence => fences::tables::mysql(options, servers).await,
            Self::SqliteFence => fences::tables::sqlite(options, servers).await,
            Self::S3Fence => fences::s3::run(options, servers).await,
            Self::FileFence => fences::file::run(options, servers).await,
            Self::HttpFence => fences::http::run(options, servers).await,
        }
    }
}
