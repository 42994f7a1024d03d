//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum, value_parser};

use crate::servers::Kind;
use crate::workloads::Workload;

/// Measures Fencepost beside its peers and the floor of each store, on servers that it starts.
#[derive(Debug, Parser)]
#[command(name = "scripts/bench", bin_name = "scripts/bench")]
pub(crate) struct Options {
    /// The stores, with commas between
    #[arg(
        short,
        long,
        alias = "store",
        value_delimiter = ',',
        ignore_case = true
    )]
    #[arg(default_values_t = Kind::value_variants().to_vec(), value_enum, hide_default_value = true)]
    pub(crate) stores: Vec<Kind>,

    /// The workloads, with commas between
    #[arg(
        short,
        long,
        alias = "workload",
        value_delimiter = ',',
        ignore_case = true
    )]
    #[arg(default_values_t = Workload::value_variants().to_vec(), value_enum, hide_default_value = true)]
    pub(crate) workloads: Vec<Workload>,

    /// How many rounds follow the warm-up
    #[arg(short, long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    pub(crate) rounds: u32,

    /// The length of one sample; twice this under contention, and half for single operations
    #[arg(short, long, value_name = "SECONDS", default_value = "0.4", value_parser = seconds)]
    pub(crate) time: Duration,

    /// Leave out peers and floors, as for a profile
    #[arg(long)]
    pub(crate) alone: bool,

    /// Where the servers keep their data: a folder on a real disk, open to all users
    #[arg(long, value_name = "FOLDER", default_value = "/var/tmp")]
    pub(crate) data: PathBuf,

    /// Put the tables in docs/internals/performance.md, and redraw its chart
    #[arg(long, conflicts_with_all = ["stores", "workloads", "alone"])]
    pub(crate) write: bool,

    /// Set in a child process.
    #[arg(long, hide = true)]
    pub(crate) role: Option<String>,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    match text.trim().trim_end_matches('s').parse() {
        Ok(seconds @ 0.01..=3600.0) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err("give seconds, from 0.01 to 3600"),
    }
}
