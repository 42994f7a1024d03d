//! The thread that owns the connection, since SQLite's calls block.
//!
//! It is not tokio's blocking pool, which the application could fill ahead of a renewal.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use rusqlite::TransactionBehavior;
use tokio::sync::oneshot;

use super::connection::{Location, OpenFile};
use super::tables::Tables;
use super::watch;
use crate::sync::fork::ClosedBeforeFork;
use crate::{Error, ErrorKind, Result};

const STAY_AWAKE: Duration = Duration::from_micros(100);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Access {
    /// Takes no lock, so a reader that is paused stalls no one.
    Read,
    /// A power cut may undo it, but that ends every holder too.
    Write,
    /// On disk before it returns.
    Durable,
}

type Job = Box<dyn FnOnce(&mut Option<OpenFile>, &Location) + Send>;

pub(super) struct Worker(mpsc::Sender<Job>);

impl Worker {
    pub(super) fn start(location: Location) -> Result<Self> {
        let (sender, jobs) = mpsc::channel::<Job>();
        let serve = move || {
            let file = ClosedBeforeFork::default();
            while let Some(job) = next_job(&jobs) {
                file.with(|slot| job(slot, &location));
            }
        };
        match std::thread::Builder::new()
            .name("fencepost-sqlite".into())
            .spawn(serve)
        {
            Ok(_) => Ok(Self(sender)),
            Err(error) => Err(Error::new(
                ErrorKind::Io,
                format_args!("cannot start a thread: {error}"),
            )),
        }
    }

    /// Runs `work` in one transaction, on tables that hold nothing expired.
    pub(super) async fn transact<T: Send + 'static>(
        &self,
        access: Access,
        work: impl FnOnce(&mut Tables<'_>) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run(move |slot, location| {
            let file = match slot.take().filter(|file| file.is_still_at(location)) {
                Some(file) => slot.insert(file),
                None => slot.insert(OpenFile::open(location)?),
            };
            transact(file, access, work).map_err(|error| location.explain(error))
        })
        .await
    }

    /// Whether the file is there and has been set up.
    pub(super) async fn exists(&self) -> Result<bool> {
        self.run(|slot, location| {
            if !slot.as_ref().is_some_and(|file| file.is_still_at(location)) {
                *slot = OpenFile::open_existing(location)?;
            }
            Ok(slot.is_some())
        })
        .await
    }

    /// The last process to close the file folds the write-ahead log into it.
    pub(super) async fn close_file(&self) -> Result<()> {
        self.run(|slot, _| {
            *slot = None;
            Ok(())
        })
        .await
    }

    async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Option<OpenFile>, &Location) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (caller, answer) = oneshot::channel();
        drop(self.0.send(Box::new(move |slot, location| {
            if !caller.is_closed() {
                drop(caller.send(job(slot, location)));
            }
        })));
        let stopped = |_| Err(Error::new(ErrorKind::Io, "the SQLite thread has stopped"));
        answer.await.unwrap_or_else(stopped)
    }
}

/// A caller often asks again at once, and waking a thread that sleeps takes longer than its work.
fn next_job(jobs: &mpsc::Receiver<Job>) -> Option<Job> {
    let idle_since = Instant::now();
    while idle_since.elapsed() < STAY_AWAKE {
        match jobs.try_recv() {
            Ok(job) => return Some(job),
            Err(_) => std::thread::yield_now(),
        }
    }
    jobs.recv().ok()
}

fn transact<T>(
    file: &mut OpenFile,
    access: Access,
    work: impl FnOnce(&mut Tables<'_>) -> rusqlite::Result<T>,
) -> rusqlite::Result<T> {
    if access == Access::Read {
        let snapshot = file.connection.transaction()?;
        let mut tables = Tables::new(&snapshot);
        if !tables.needs_expiry()? {
            return work(&mut tables);
        }
    }
    file.sync_commits(access == Access::Durable)?;
    let transaction = file
        .connection
        .transaction_with_behavior(TransactionBehavior::Immediate)?;
    let mut tables = Tables::new(&transaction);
    if tables.needs_expiry()? {
        tables.expire()?;
    }
    let output = work(&mut tables)?;
    let notifications = tables.finish()?;
    transaction.commit()?;
    for notification in &notifications {
        drop(watch::notify(notification));
    }
    Ok(output)
}
