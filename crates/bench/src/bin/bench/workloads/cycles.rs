//! Acquiring and releasing as fast as possible, beside the peers.

use anyhow::{Context, Result};
use bench::chart::Bar;
use bench::stats::{Spread, count, figure};
use bench::table::Table;

use super::contenders::{Contenders, Sample, Shape};
use crate::locks::System;
use crate::options::Options;
use crate::rounds;
use crate::servers::{self, Kind, Servers, Site};

const COLUMNS: &[&str] = &[
    "Store",
    "Lock",
    "Grants/s",
    "Longest wait, ms",
    "Fewest/most",
    "Connections",
    "Fencepost ÷ this",
];

pub(super) async fn run(
    options: &Options,
    servers: &Servers,
    shape: Shape,
    distant: bool,
    bars: &mut Vec<Bar>,
) -> Result<Table> {
    let mut title = String::from(match shape {
        Shape::One => "One client",
        Shape::Many => "64 tasks on 64 locks",
        Shape::Contended => "Eight contenders on one lock, held 1 ms",
    });
    if distant {
        let measured = servers::distant_round_trip()?.median;
        title += &format!(", with a round trip of {} ms", figure(measured));
    }
    let mut table = Table::new(&title, COLUMNS);
    for &kind in &options.stores {
        let proxy = match servers.port(kind) {
            Some(port) if distant => Some(servers::distant(port)),
            None if distant => continue,
            _ => None,
        };
        let site = || servers.site(kind, proxy.as_ref());
        let records = race(options, shape, distant, kind, site).await?;
        for record in &records {
            record.add_row(&mut table, &records[0]);
            if !distant && !matches!(record.system, System::Fencepost | System::Floor) {
                bars.push(Bar {
                    group: title.clone(),
                    label: format!("{kind}: {}", record.system.name()),
                    ratio: Spread::of_ratios(&records[0].rates(), &record.rates()),
                });
            }
        }
    }
    Ok(table)
}

/// How one system did.
struct Record {
    shape: Shape,
    kind: Kind,
    system: System,
    samples: Vec<Sample>,
    connections: Option<usize>,
}

/// Fencepost's record is the first.
async fn race(
    options: &Options,
    shape: Shape,
    distant: bool,
    kind: Kind,
    site: impl Fn() -> Site,
) -> Result<Vec<Record>> {
    let mut entrants = Vec::new();
    for &system in System::on(kind) {
        let is_wanted = match system {
            System::Fencepost => true,
            System::Floor => !options.alone && shape == Shape::One,
            // Its warm-up is long, and zookeeper-client makes the same round trips.
            System::Curator => !options.alone && !distant,
            _ => !options.alone,
        };
        if is_wanted {
            let site = site();
            entrants.push((
                system,
                Contenders::connect(system, &site, shape).await?,
                site,
            ));
        }
    }
    let span = options.time * if shape == Shape::Contended { 2 } else { 1 };
    let samples = rounds::shuffled(
        &mut entrants,
        options.rounds,
        async |(system, contenders, site)| {
            let sample = contenders.sample(span).await;
            let sample = sample.with_context(|| format!("{} on {kind}", system.name()))?;
            let counted = (shape == Shape::Many).then(|| connections(site));
            Ok((sample, counted.flatten()))
        },
    );
    let samples = samples.await?;
    let mut records = Vec::new();
    for ((system, contenders, _), samples) in entrants.into_iter().zip(samples) {
        contenders.close().await;
        records.push(Record {
            shape,
            kind,
            system,
            connections: samples.iter().filter_map(|(_, count)| *count).max(),
            samples: samples.into_iter().map(|(sample, _)| sample).collect(),
        });
    }
    Ok(records)
}

/// How many connections Postgres has to the database of `site`.
fn connections(site: &Site) -> Option<usize> {
    let others = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database()
        AND backend_type = 'client backend' AND pid <> pg_backend_pid()";
    Some(site.database.as_ref()?.sql(others).lines().count())
}

impl Record {
    fn rates(&self) -> Vec<f64> {
        self.samples.iter().map(Sample::rate).collect()
    }

    /// In milliseconds, over all rounds.
    fn longest_wait(&self) -> f64 {
        let tallies = self.samples.iter().flat_map(|sample| &sample.tallies);
        Spread::of(tallies.map(|tally| tally.longest_wait.as_secs_f64() * 1e3)).most
    }

    /// The fewest and the most grants that a contender got, in the round of median fairness.
    fn shares(&self) -> (f64, f64) {
        let mut rounds = Vec::from_iter(self.samples.iter().map(|sample| {
            let grants = Spread::of(sample.tallies.iter().map(|tally| tally.grants as f64));
            (grants.least, grants.most)
        }));
        rounds.sort_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)));
        rounds[(rounds.len() - 1) / 2]
    }

    fn add_row(&self, table: &mut Table, ours: &Self) {
        let only = |shown: bool, text: String| if shown { text } else { String::new() };
        let is_contended = self.shape == Shape::Contended;
        let ratio = Spread::of_ratios(&ours.rates(), &self.rates());
        let (fewest, most) = self.shares();
        table.push(&[
            &self.kind,
            &self.system.name(),
            &Spread::of(self.rates()),
            &only(is_contended, figure(self.longest_wait())),
            &only(is_contended, format!("{fewest}/{most}")),
            &self.connections.map(count).unwrap_or_default(),
            &only(self.system != System::Fencepost, ratio.to_string()),
        ]);
    }
}
