//! Tasks that acquire and release in a loop, in the same way for every system.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bench::exclusion::Exclusion;
use testkit::{Timer, unique};
use tokio::task::JoinSet;

use super::curator::Curator;
use crate::locks::{Client, Contender, System, TTL};
use crate::servers::Site;

/// How long after its end a sample may take to wind down.
const TIME_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Shape {
    One,
    Many,
    Contended,
}

impl Shape {
    /// How many clients there are, and how many locks each of them wants.
    pub(super) fn size(self) -> (usize, usize) {
        match self {
            Self::One => (1, 1),
            Self::Many => (1, 64),
            Self::Contended => (8, 1),
        }
    }

    pub(super) fn hold(self) -> Duration {
        Duration::from_millis((self == Self::Contended).into())
    }
}

/// What one task did in one sample.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub(super) grants: usize,
    pub(super) longest_wait: Duration,
}

pub(super) struct Sample {
    pub(super) tallies: Vec<Tally>,
    pub(super) span: Duration,
}

impl Sample {
    pub(super) fn rate(&self) -> f64 {
        let grants: usize = self.tallies.iter().map(|tally| tally.grants).sum();
        grants as f64 / self.span.as_secs_f64()
    }
}

struct Task {
    contender: Box<dyn Contender>,
    exclusion: Arc<Exclusion>,
    hold: Duration,
    timer: Timer,
}

impl Task {
    /// A grant after `end` is not counted, but the wait for it is: that is where starvation shows.
    async fn cycle_until(&mut self, end: Instant) -> Result<Tally> {
        let mut tally = Tally::default();
        let mut asked = Instant::now();
        while asked < end {
            let token = self.contender.acquire().await?;
            self.exclusion.enter(token)?;
            let granted = Instant::now();
            tally.grants += usize::from(granted < end);
            tally.longest_wait = tally.longest_wait.max(granted - asked);
            self.timer.sleep_until(granted + self.hold).await?;
            self.exclusion.leave();
            self.contender.release().await?;
            asked = Instant::now();
        }
        Ok(tally)
    }
}

pub(super) enum Contenders {
    Here(Tasks),
    InJvm(Box<Curator>),
}

impl Contenders {
    pub(super) async fn connect(system: System, site: &Site, shape: Shape) -> Result<Self> {
        Ok(match system {
            System::Curator => Self::InJvm(Box::new(Curator::start(site, shape).await?)),
            _ => {
                if shape != Shape::Contended && system != System::Floor {
                    Tasks::prove_exclusion(system, site, shape).await?;
                }
                Self::Here(Tasks::connect(system, site, shape.size(), shape.hold()).await?)
            }
        })
    }

    pub(super) async fn sample(&mut self, span: Duration) -> Result<Sample> {
        match self {
            Self::Here(tasks) => tasks.sample(span).await,
            Self::InJvm(curator) => curator.sample(span).await,
        }
    }

    pub(super) async fn close(self) {
        if let Self::Here(tasks) = self {
            tasks.close().await;
        }
    }
}

pub(super) struct Tasks {
    clients: Vec<Box<dyn Client>>,
    tasks: Vec<Task>,
}

impl Tasks {
    /// With one task to a lock, no holders could overlap. So two clients share the locks first.
    async fn prove_exclusion(system: System, site: &Site, shape: Shape) -> Result<()> {
        let size = (2, shape.size().1.min(16));
        let mut rivals = Self::connect(system, site, size, Shape::Contended.hold()).await?;
        rivals.sample(Duration::from_millis(50)).await?;
        rivals.close().await;
        Ok(())
    }

    async fn close(self) {
        for client in &self.clients {
            client.close().await;
        }
    }

    async fn connect(
        system: System,
        site: &Site,
        (client_count, lock_count): (usize, usize),
        hold: Duration,
    ) -> Result<Self> {
        let locks = Vec::from_iter((0..lock_count).map(|_| (unique("lock"), Arc::default())));
        let (mut clients, mut tasks) = (Vec::new(), Vec::new());
        for _ in 0..client_count {
            let client = system.connect(site, TTL).await?;
            for (name, exclusion) in &locks {
                tasks.push(Task {
                    contender: client.contender(name).await?,
                    exclusion: Arc::clone(exclusion),
                    hold,
                    timer: Timer::default(),
                });
            }
            clients.push(client);
        }
        Ok(Self { clients, tasks })
    }

    async fn sample(&mut self, span: Duration) -> Result<Sample> {
        let end = Instant::now() + span;
        let mut running = JoinSet::new();
        for mut task in self.tasks.drain(..) {
            running.spawn(async move { task.cycle_until(end).await.map(|tally| (task, tally)) });
        }
        let mut tallies = Vec::new();
        let next = async |running: &mut JoinSet<_>| {
            let next = tokio::time::timeout(span + TIME_LIMIT, running.join_next());
            next.await.context("a contender is stuck")
        };
        while let Some(outcome) = next(&mut running).await? {
            let (task, tally) = outcome??;
            self.tasks.push(task);
            tallies.push(tally);
        }
        Ok(Sample { tallies, span })
    }
}
