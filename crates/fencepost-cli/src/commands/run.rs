//! `fencepost run`

use fencepost::{Guard, Lock, LockSet, Sequencer, Store};

use crate::failure::Result;
use crate::hold::{self, Purpose, Settings, waiting};
use crate::signals::Signals;
use crate::store::StoreFlag;
use crate::supervise::{self, Supervisor};

#[derive(clap::Args)]
#[command(after_help = hold::AFTER_HELP)]
#[command(
    override_usage = "fencepost run [OPTIONS] LOCK [--and LOCK…] -- COMMAND…\n       \
                            fencepost run [OPTIONS] LOCK [--and LOCK…] -c 'SHELL LINE'"
)]
pub(crate) struct Args {
    #[command(flatten)]
    names: hold::Names,
    #[command(flatten)]
    flags: hold::Flags,
}

pub(super) async fn execute(args: Args, flag: &StoreFlag) -> Result<u8> {
    let mut settings = args.flags.resolve(args.names.lock, Purpose::Correctness)?;
    settings.others = args.names.others;
    let supervisor = Supervisor::fork(&settings.command)?;
    let mut signals = Signals::catch()?;
    let opening = supervisor.while_alive(flag.open_for(&mut settings));
    let store = signals.interrupt(opening).await?;
    supervisor.track(&store);
    settings.variables.push(flag.variable(&store));
    let locks = settings
        .locks()
        .map(|name| settings.describe_named(&store, name));
    let mut run = Run {
        flag,
        store: &store,
        settings: &settings,
        signals,
        supervisor,
    };
    let outcome = match settings.purpose {
        Purpose::Correctness => {
            run.hold(locks.collect(), |guard| Some(guard.sequencer()))
                .await
        }
        Purpose::Efficiency => {
            run.hold(locks.map(Lock::for_efficiency).collect(), |_| None)
                .await
        }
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
        locks: LockSet<P>,
        sequencer: fn(&Guard<P>) -> Option<&Sequencer>,
    ) -> Result<u8> {
        let (flag, store, settings) = (self.flag, self.store, self.settings);
        let acquiring = async {
            match settings.wait {
                Some(limit) => locks.acquire_within(limit).await,
                None => locks.acquire().await,
            }
        };
        let get_ready = async {
            hold::check(store, settings).await?;
            let acquired = waiting::explained(acquiring, store, settings).await;
            let guards = acquired.map_err(|failure| flag.name_if_default(store, failure))?;
            let as_named = settings.locks().filter_map(|name| guards.get(name));
            let job =
                hold::prepare(store, settings, &guards, as_named.filter_map(sequencer)).await?;
            Ok((guards, job))
        };
        let get_ready = self.supervisor.while_alive(get_ready);
        let (guards, job) = self.signals.interrupt(get_ready).await?;
        match supervise::run(&mut self.supervisor, job, &guards, &mut self.signals).await {
            Ok(ended) => {
                self.signals
                    .winding_up(hold::release(guards, settings, ended))
                    .await?
            }
            Err(failure) => Err(hold::abandon(guards, settings, failure)),
        }
    }
}
