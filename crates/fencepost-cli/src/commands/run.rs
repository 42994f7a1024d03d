//! `fencepost run`

use fencepost::{Guard, Lock, Sequencer, Store};

use crate::failure::Result;
use crate::hold::{self, Purpose, Settings, waiting};
use crate::signals::Signals;
use crate::store::StoreFlag;
use crate::supervise::{self, Supervisor};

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
    let supervisor = Supervisor::fork(&settings.command)?;
    let mut signals = Signals::catch()?;
    let opening = supervisor.while_alive(flag.open_for(&mut settings));
    let store = signals.interrupt(opening).await?;
    settings.variables.push(flag.variable(&store));
    let lock = settings.describe(&store);
    let mut run = Run {
        flag,
        store: &store,
        settings: &settings,
        signals,
        supervisor,
    };
    let outcome = match settings.purpose {
        Purpose::Correctness => run.hold(lock, |guard| Some(guard.sequencer())).await,
        Purpose::Efficiency => run.hold(lock.for_efficiency(), |_| None).await,
    };
    // This also finishes the release of a guard or entry that was dropped on the way out.
    let flushed = run.signals.winding_up(store.flush()).await;
    outcome.and_then(|code| flushed.map(|()| code))
}

struct Run<'a> {
    flag: &'a StoreFlag,
    store: &'a Store,
    settings: &'a Settings,
    signals: Signals,
    supervisor: Supervisor,
}

impl Run<'_> {
    async fn hold<P: fencepost::Purpose>(
        &mut self,
        lock: Lock<P>,
        sequencer: fn(&Guard<P>) -> Option<&Sequencer>,
    ) -> Result<u8> {
        let (flag, store, settings) = (self.flag, self.store, self.settings);
        let get_ready = async {
            hold::check(store, settings).await?;
            let acquired = waiting::acquire(lock, store, settings).await;
            let guard = acquired.map_err(|failure| flag.name_if_default(store, failure))?;
            let job = hold::prepare(store, settings, &guard, sequencer(&guard)).await?;
            Ok((guard, job))
        };
        let get_ready = self.supervisor.while_alive(get_ready);
        let (guard, job) = self.signals.interrupt(get_ready).await?;
        match supervise::run(&mut self.supervisor, job, &guard, &mut self.signals).await {
            Ok(code) => self.signals.winding_up(hold::release(guard, code)).await?,
            Err(failure) => Err(hold::abandon(guard, settings, failure)),
        }
    }
}
