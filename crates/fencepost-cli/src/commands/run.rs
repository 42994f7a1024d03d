//! `fencepost run`

use fencepost::{Guard, Lock, Sequencer, Store};

use crate::failure::Result;
use crate::hold::{self, Purpose, Settings, waiting};
use crate::signals::Signals;
use crate::store::StoreFlag;
use crate::supervise::{self, Standby};

#[derive(clap::Args)]
#[command(after_help = hold::AFTER_HELP)]
#[command(override_usage = "fencepost run [OPTIONS] LOCK -- COMMAND…\n       \
                            fencepost run [OPTIONS] LOCK -c 'SHELL LINE'")]
pub(crate) struct Args {
    /// The name of the lock: 1 to 512 bytes, compared exactly
    lock: String,
    #[command(flatten)]
    flags: hold::Flags,
}

pub(super) async fn execute(args: Args, flag: &StoreFlag) -> Result<u8> {
    let mut settings = args.flags.resolve(args.lock, Purpose::Correctness)?;
    let mut warden = Standby::fork(&settings.command)?;
    let mut signals = Signals::catch()?;
    let store = signals.interrupt(flag.open()).await?;
    settings.variables.push(flag.variable(&store));
    let lock = settings.describe(&store);
    let outcome = match settings.purpose {
        Purpose::Correctness => {
            run(
                lock,
                |guard| Some(guard.sequencer()),
                &store,
                &settings,
                &mut signals,
                &mut warden,
            )
            .await
        }
        Purpose::Efficiency => {
            run(
                lock.for_efficiency(),
                |_| None,
                &store,
                &settings,
                &mut signals,
                &mut warden,
            )
            .await
        }
    };
    // This also finishes the release of a guard or place that was dropped on the way out.
    store.flush().await;
    outcome
}

async fn run<P: fencepost::Purpose>(
    lock: Lock<P>,
    sequencer: fn(&Guard<P>) -> Option<&Sequencer>,
    store: &Store,
    settings: &Settings,
    signals: &mut Signals,
    warden: &mut Standby,
) -> Result<u8> {
    let get_ready = async {
        hold::check(store, settings).await?;
        let guard = waiting::acquire(lock, store, settings).await?;
        let job = hold::prepare(store, settings, &guard, sequencer(&guard)).await?;
        Ok((guard, job))
    };
    let (guard, job) = signals.interrupt(warden.outlasting(get_ready)).await?;
    match supervise::run(warden, job, &guard, signals).await {
        Ok(code) => hold::release(guard, code).await,
        Err(failure) => Err(hold::abandon(guard, settings, failure)),
    }
}
