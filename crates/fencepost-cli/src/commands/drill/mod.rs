//! `fencepost drill`: a holder is paused past its lease, first with no fence and then with one.

mod actor;
mod events;
pub(crate) mod renewer;
mod report;
mod soak;
mod storage;
mod story;
mod table;

use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::time::Duration;

use fencepost::{ErrorKind, Store};

use self::events::History;
use self::report::ReportFile;
use self::storage::Storage;
use self::story::{Act, Ending, Scene};
use crate::failure::{Failure, Result};
use crate::output::{print, printable};
use crate::signals::Signals;
use crate::store::StoreFlag;
use crate::target::Target;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The fence to try, with scratch storage: a path, or a Postgres or gate URL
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

/// The drill proved nothing either way.
fn inconclusive(cause: &str) -> Failure {
    Failure::new(ErrorKind::Unfit, cause).exiting_with(79)
}

/// The drill saw damage. Its own code keeps that apart from a drill that was set up wrongly.
fn failed(cause: &str) -> Failure {
    Failure::new(ErrorKind::Unfit, cause).exiting_with(80)
}

fn explain_lack_of_tokens(error: fencepost::Error) -> Failure {
    match Failure::from(error) {
        unfit if unfit.is(ErrorKind::Unfit) => {
            unfit.hint("to see what its lock alone loses, give --soak 1m --lock-only")
        }
        other => other,
    }
}

pub(super) async fn execute(args: Args, store: &StoreFlag) -> Result<()> {
    let target = match &args.fence {
        Some(given) => Target::parse(given)?,
        None => Target::File(std::env::temp_dir()),
    };
    let file = args.report.as_deref().map(ReportFile::check).transpose()?;
    crate::supervise::check_host()?;
    let mut signals = Signals::catch()?;
    let store = signals.interrupt(store.open()).await?;
    let outcome = drill(&args, &store, &target, file.as_ref(), &mut signals).await;
    store.flush().await;
    outcome
}

async fn drill(
    args: &Args,
    store: &Store,
    target: &Target,
    file: Option<&ReportFile>,
    signals: &mut Signals,
) -> Result<()> {
    // A store without tokens is refused before anything is made.
    let check = async { store.issuer().await.map_err(explain_lack_of_tokens) };
    let fenced = !args.lock_only;
    if fenced {
        signals.interrupt(check).await?;
    }
    let shown = store.to_string();
    print(printable(format_args!("Store: {shown}")))?;

    let (page, outcome) = if let Some(duration) = args.soak {
        let plan = soak::Plan {
            store,
            target,
            duration,
            fenced,
        };
        let (findings, outcome) = soak::run(plan, signals).await?;
        let page = || report::soak_page(&shown, &findings, fenced, duration);
        (
            (file.is_some() && !findings.events.is_empty()).then(page),
            outcome,
        )
    } else {
        let mut acts = Vec::new();
        let outcome = both_acts(store, target, &mut acts, signals).await;
        let page = || report::story_page(&shown, &acts, outcome.as_ref().err());
        ((file.is_some() && !acts.is_empty()).then(page), outcome)
    };
    // With no events there is no page, and an earlier report is worth more than an empty one.
    let saved = file.zip(page).map_or(Ok(()), |(file, page)| {
        file.save(&page)?;
        print(printable(format_args!("Report: {}", file.path().display())))
    });
    if let (Err(_), Err(unsaved)) = (&outcome, &saved) {
        unsaved.tell();
    }
    outcome.and(saved)
}

async fn both_acts(
    store: &Store,
    target: &Target,
    acts: &mut Vec<Act>,
    signals: &mut Signals,
) -> Result<()> {
    print("\nWithout a fence")?;
    let unfenced = act(store, target, false, acts, signals).await?;
    if unfenced != Ending::Overwritten {
        let cause = "the story could not be played: with no fence, A's write should have landed";
        return Err(inconclusive(cause));
    }
    print("  The lock alone did not help: the old certificate won.")?;

    print("\nWith the fence")?;
    let cause = match act(store, target, true, acts, signals).await? {
        Ending::Protected => return print("\nThe fence held: A's stale write was refused."),
        Ending::Overwritten => "the fence did not hold: A's stale write landed",
        Ending::Muddled => "the fence did not hold: its answer to A does not match what is stored",
    };
    Err(failed(cause).hint("do not rely on this fence until a drill passes"))
}

/// Plays the story once, on a scratch lock and scratch storage, and removes both whatever happens.
/// If anything was recorded, that is added to `acts`.
async fn act(
    store: &Store,
    target: &Target,
    fenced: bool,
    acts: &mut Vec<Act>,
    signals: &mut Signals,
) -> Result<Ending> {
    let name = format!("fencepost_drill_{:016x}", RandomState::new().hash_one(()));
    let storage = Storage::new(target, &name, fenced);
    let scene = Scene {
        store,
        lock: &name,
        storage: &storage,
    };
    signals.interrupt(storage.reach()).await?;
    let mut history = History::begin();
    let play = async {
        // Not interrupted, or a server could finish it after the cleaning.
        storage.create().await?;
        print(printable(format_args!("  Scratch storage: {storage}")))?;
        signals.interrupt(scene.play(&mut history)).await
    };
    // However the play ends, its processes are gone, so none can write after the cleaning.
    let end = play.await;
    let events = history.into_events();
    if !events.is_empty() {
        acts.push(Act {
            fenced,
            storage: storage.to_string(),
            events,
            end: end.as_ref().ok().cloned(),
        });
    }
    scene.clean_up().await;
    end.map(|(_, ending)| ending)
}
