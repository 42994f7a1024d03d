//! `fencepost drill`

mod console;
mod report_file;

use std::ffi::OsString;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use fencepost::{ErrorKind, Store};
use fencepost_drill::{Drill, Fencing, Outcome, Reason, Target};
use rustix::process::Signal;
use tempfile::TempDir;

use self::console::Console;
use self::report_file::ReportFile;
use crate::failure::{Failure, Result};
use crate::output::{print, printable};
use crate::signals::Signals;
use crate::store::StoreFlag;

const INCONCLUSIVE: u8 = 79;
const FAILED: u8 = 80;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The fence to try, with scratch storage: a path, or the URL of a database, bucket or gate
    /// [default: a temporary folder]
    #[arg(long, value_name = "TARGET")]
    fence: Option<OsString>,
    /// Instead of the story, run workers for this long while pausing, killing, revoking and
    /// disconnecting them, and check that no write is lost
    #[arg(long, value_name = "DURATION", value_parser = crate::duration::parse)]
    soak: Option<Duration>,
    /// Soak with the lock alone, to see what is lost without a fence
    #[arg(long, requires = "soak")]
    lock_only: bool,
    /// Save what happened as one HTML page
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

pub(super) async fn execute(args: Args, flag: &StoreFlag) -> Result<()> {
    let target = args.fence.as_deref().map(Target::parse).transpose()?;
    let file = args.report.as_deref().map(ReportFile::check).transpose()?;
    crate::supervise::check_host()?;
    let mut signals = Signals::catch()?;
    let (store, _folder) = signals.interrupt(open_store(flag)).await?;
    let console = Console::new();
    let drill = Drill::new(&store, target.unwrap_or_default(), &console);
    let (outcome, signal) = run(&drill, &args, &mut signals).await;
    let saved = file.map_or(Ok(()), |file| save(&outcome, &file));
    store.flush().await;

    let Err(error) = outcome.into_result() else {
        return saved;
    };
    saved.unwrap_or_else(|unsaved| unsaved.tell());
    Err(match signal {
        Some(signal) if error.reason() == Reason::Interrupted => Failure::interrupted(signal),
        _ => error.into(),
    })
}

/// With no store named and no home for the embedded one, as in a container, it opens a store in
/// a temporary folder. That is safe here, since no one else needs the drill's locks.
async fn open_store(flag: &StoreFlag) -> Result<(Store, Option<TempDir>)> {
    let has_no_home = || Store::embedded_url().is_err_and(|it| it.kind() != ErrorKind::Unfit);
    if flag.chosen()?.is_some() || !has_no_home() {
        return Ok((flag.open().await?, None));
    }
    let folder = TempDir::with_prefix("fencepost_drill_")
        .map_err(|error| Failure::io("cannot create a temporary store", error))?;
    let url = format!("sqlite:{}/locks.db", folder.path().display());
    Ok((Store::open(&url).await?, Some(folder)))
}

/// Also returns the last signal that came meanwhile.
async fn run(drill: &Drill<'_>, args: &Args, signals: &mut Signals) -> (Outcome, Option<Signal>) {
    let mut running = pin!(async {
        match args.soak {
            Some(duration) if args.lock_only => drill.soak(duration, Fencing::Off).await,
            Some(duration) => drill.soak(duration, Fencing::On).await,
            None => drill.story().await,
        }
    });
    let mut signal = None;
    loop {
        tokio::select! {
            biased;
            caught = signals.next() => {
                signal = Some(caught.signal);
                drill.interrupt();
            }
            outcome = &mut running => return (outcome, signal),
        }
    }
}

/// With no events there is no page, so an earlier report is kept.
fn save(outcome: &Outcome, file: &ReportFile) -> Result<()> {
    let Some(page) = outcome.report() else {
        return Ok(());
    };
    file.save(&page)?;
    print(printable(format_args!("Report: {}", file.path().display())))
}

impl From<fencepost_drill::Error> for Failure {
    fn from(error: fencepost_drill::Error) -> Self {
        let of_kind = |kind| Self::from_lines(kind, error.lines().iter().map(String::as_str));
        match error.reason() {
            Reason::CouldNotRun(kind) => of_kind(kind),
            Reason::Failed => of_kind(ErrorKind::Unfit).exiting_with(FAILED),
            Reason::Inconclusive | Reason::Interrupted => {
                of_kind(ErrorKind::Unfit).exiting_with(INCONCLUSIVE)
            }
        }
    }
}
