//! `fencepost acquire`

use std::env;

use fencepost::{Detached, Store};

use crate::failure::{Failure, Result};
use crate::hold::{self, Purpose, Settings, waiting};
use crate::output::deliver;
use crate::signals::Signals;
use crate::store::StoreFlag;

pub(super) const HANDLE: &str = "FENCEPOST_HANDLE";
const TOKEN: &str = "FENCEPOST_TOKEN";
const SEQUENCER: &str = "FENCEPOST_SEQUENCER";

#[derive(clap::Args)]
#[command(
    after_help = AFTER_HELP,
    // No default suits a lease that nothing renews.
    mut_arg("ttl", |flag| flag.required(true).default_value(None::<&str>)
        .help("The lease: the grant ends after this long, unless it is renewed or released")),
    override_usage = "fencepost acquire [OPTIONS] LOCK --ttl DURATION"
)]
pub(crate) struct Args {
    /// The name of the lock: 1 to 512 bytes, compared exactly
    lock: String,
    #[command(flatten)]
    flags: hold::LockFlags,
}

const AFTER_HELP: &str = "\
Prints NAME=value lines that need no quoting: FENCEPOST_HANDLE, and for correctness
FENCEPOST_TOKEN and FENCEPOST_SEQUENCER. If it fails, it prints none.

Example:
  grant=$(fencepost acquire deploy --ttl 30m) && export $grant && ./deploy; fencepost release

Exit codes:
  64 bad usage   69 unreachable   75 busy   76 lost   77 refused   78 unfit";

pub(super) async fn execute(args: Args, flag: &StoreFlag) -> Result<()> {
    let mut settings = args.flags.resolve(args.lock, Purpose::Correctness)?;
    let mut signals = Signals::catch()?;
    let store = signals.interrupt(flag.open_for(&mut settings)).await?;
    let failure = match signals.interrupt(acquire(&store, &settings)).await {
        Ok(grant) => {
            if !settings.quiet {
                flag.say_if_default(&store);
            }
            let Err(failure) = signals
                .interrupt(hand_over(&store, &settings, &grant))
                .await
            else {
                // The handle is out, so a signal from here on must not make this look failed.
                signals.command_ended(0);
                return Ok(());
            };
            give_back(&store, &grant, failure, &mut signals).await
        }
        Err(failure) => flag.name_if_default(&store, failure),
    };
    signals.winding_up(store.flush()).await?;
    Err(failure)
}

async fn acquire(store: &Store, settings: &Settings) -> Result<Detached> {
    hold::check(store, settings).await?;
    let (lock, wait) = (settings.describe(store), settings.wait);
    let acquiring = async {
        match settings.purpose {
            Purpose::Correctness => lock.acquire_detached(wait).await,
            Purpose::Efficiency => lock.for_efficiency().acquire_detached(wait).await,
        }
    };
    waiting::explained(acquiring, store, settings).await
}

/// Enters the fences and prints the variables.
async fn hand_over(store: &Store, settings: &Settings, grant: &Detached) -> Result<()> {
    hold::say_if_lease_differs(settings, grant.ttl());
    let mut lines = format!("{HANDLE}={grant}");
    match grant.sequencer() {
        Some(sequencer) => {
            hold::enter_fences(settings, std::slice::from_ref(sequencer)).await?;
            lines += &format!("\n{TOKEN}={}\n{SEQUENCER}={sequencer}", sequencer.token());
        }
        None if env::var_os(SEQUENCER).is_some() => lines += &format!("\n{TOKEN}=\n{SEQUENCER}="),
        None => {}
    }
    // Entering can wait for an old holder's writes, and use up the lease.
    if !settings.fences.is_empty() {
        store.renew(grant).await?;
    }
    store.flush().await;
    deliver(lines).map_err(|error| Failure::io("cannot write the handle to stdout", error))
}

/// No one has the handle, so no one else could release the grant.
async fn give_back(
    store: &Store,
    grant: &Detached,
    failure: Failure,
    signals: &mut Signals,
) -> Failure {
    match signals.winding_up(store.release(grant)).await {
        Ok(Ok(())) => failure,
        Ok(Err(error)) if error.kind() == fencepost::ErrorKind::Lost => failure,
        _ => failure.hint(format_args!(
            "the lock may stay held until its lease ends; to free it: fencepost release {grant}"
        )),
    }
}
