//! Writing the results into the docs, with what they were measured on.

use std::fs;
use std::io::Write;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};
use bench::chart::{self, Bar};
use bench::page::with_results;
use bench::stats::{Spread, figure};
use bench::table::Table;
use testkit::Postgres;
use testkit::process::{find_installed, output};
use testkit::zookeeper::java;

use crate::options::Options;
use crate::servers::Servers;

const PAGE: &str = "docs/internals/performance.md";
const CHART: &str = "docs/images/performance.svg";
const FIGURE: &str =
    "![Fencepost's grants a second, as a multiple of each peer's](../images/performance.svg)";

pub(crate) fn write(
    options: &Options,
    servers: &Servers,
    tables: &[Table],
    bars: &[Bar],
) -> Result<()> {
    let mut results = format!("{FIGURE}\n\n{}", setting(options, servers)?);
    for table in tables {
        results += &format!("\n{table}");
    }
    let page = fs::read_to_string(PAGE).with_context(|| format!("cannot read {PAGE}"))?;
    fs::write(PAGE, with_results(&page, &results)?)?;
    fs::write(CHART, chart::svg(bars))?;
    eprintln!("Wrote {PAGE} and {CHART}");
    Ok(())
}

fn setting(options: &Options, servers: &Servers) -> Result<Table> {
    let mut table = Table::new("Measured on", &["Part", "What"]);
    table.push(&[&"Machine", &machine()?]);
    let append = figure(append_time(servers)?);
    table.push(&[&"Disk", &format!("{append} ms to append 4 KiB and sync it")]);
    table.push(&[&"Servers", &server_versions()]);
    table.push(&[&"Clients", &client_versions()?]);
    let (rounds, time) = (options.rounds, options.time.as_secs_f64());
    table.push(&[&"Rounds", &format!("{rounds}, with samples of {time} s")]);
    Ok(table)
}

fn machine() -> Result<String> {
    let field = |file, name: &str| -> Result<String> {
        let text = fs::read_to_string(file)?;
        let value = text
            .lines()
            .find_map(|line| line.strip_prefix(name)?.split_once(':'));
        Ok(value
            .map_or("unknown", |(_, value)| value.trim())
            .to_owned())
    };
    let kibibytes: f64 = field("/proc/meminfo", "MemTotal")?
        .trim_end_matches(" kB")
        .parse()?;
    Ok(format!(
        "{} CPUs ({}), {:.0} GiB, Linux {}",
        std::thread::available_parallelism()?,
        field("/proc/cpuinfo", "model name")?,
        kibibytes / 1024.0 / 1024.0,
        first_version(&rustix::system::uname().release().to_string_lossy()),
    ))
}

/// The median, in milliseconds.
fn append_time(servers: &Servers) -> Result<f64> {
    let mut file = tempfile::tempfile_in(servers.folder.path())?;
    let mut times = Vec::new();
    for _ in 0..200 {
        let start = Instant::now();
        file.write_all(&[1; 4096])?;
        file.sync_data()?;
        times.push(start.elapsed().as_secs_f64() * 1e3);
    }
    Ok(Spread::of(times).median)
}

fn first_version(text: &str) -> &str {
    let mut numbers = text.split(|c: char| !c.is_ascii_digit() && c != '.');
    numbers
        .find(|number| number.len() > 2 && number.contains('.'))
        .unwrap_or("unknown")
}

fn version_of(name: &str, mut command: Command, argument: &str) -> String {
    format!("{name} {}", first_version(&output(command.arg(argument))))
}

fn server_versions() -> String {
    let installed = |server, program| Command::new(find_installed(server, program));
    [
        format!("SQLite {}", rusqlite::version()),
        version_of("Postgres", Postgres::command("postgres"), "--version"),
        version_of("etcd", Command::new("etcd"), "--version"),
        version_of(
            "ZooKeeper",
            java(&[]),
            "org.apache.zookeeper.version.VersionInfoMain",
        ),
        version_of("Redis", Command::new("redis-server"), "--version"),
        version_of("MySQL", installed("mysql", "mysqld"), "--version"),
        version_of(
            "Kubernetes",
            installed("kubernetes", "kube-apiserver"),
            "--version",
        ),
        "MinIO".to_owned(),
    ]
    .join(", ")
}

fn client_versions() -> Result<String> {
    let lockfile = fs::read_to_string("Cargo.lock")?;
    let crates = [
        "fencepost",
        "etcd-client",
        "mysql_async",
        "rslock",
        "rusqlite",
        "tokio-postgres",
        "zookeeper-client",
    ];
    let mut versions = Vec::from(crates.map(|name| {
        let entry = lockfile.split_once(&format!("name = \"{name}\"\n"));
        format!("{name} {}", first_version(entry.unwrap_or_default().1))
    }));
    let mut curator = Command::new("dpkg-query");
    curator.arg("--show");
    versions.push(version_of("Curator", curator, "libcurator-recipes-java"));
    versions.push(version_of("Java", Command::new("java"), "--version"));
    versions.push(version_of("Rust", Command::new("rustc"), "--version"));
    Ok(versions.join(", "))
}
