//! One module per command.

mod acquire;
mod advance;
mod check;
mod completions;
mod doctor;
mod drill;
mod fence;
mod gate;
mod handle;
mod job;
mod leader;
mod list;
mod man;
mod once;
mod read;
mod revoke;
mod run;
mod write;

use crate::failure::Result;
use crate::store::StoreFlag;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Hold LOCK while COMMAND runs
    Run(run::Args),
    /// Replace a file, directory or object, unless a newer holder has entered its fence
    Write(write::Args),
    /// Print a file or object, unless a newer holder has entered its fence
    Read(read::Args),
    /// Run COMMAND once per period, however many hosts start it
    Once(once::Args),
    /// List, check and clear the jobs that `once` runs
    #[command(subcommand)]
    Job(job::Command),
    /// Take LOCK and leave no process behind, for a later step to release
    Acquire(acquire::Args),
    /// Start the lease of a grant from `acquire` afresh
    Renew(handle::Args),
    /// Release a grant from `acquire`
    Release(handle::Args),
    /// Print the value of LOCK's exclusive holder, or exit 75 if there is none
    Leader(leader::Args),
    /// Show holders and waiters
    List(list::Args),
    /// End the current grant of a lock
    Revoke(revoke::Args),
    /// Ask the store whether a grant is still held: exit 0 if so, 77 if not
    Check(check::Args),
    /// Make all later tokens higher than TOKEN, after a store has gone backwards
    Advance(advance::Args),
    /// Set up, enter, show and reset fences
    #[command(subcommand)]
    Fence(fence::Command),
    /// Fence an HTTP service that knows nothing of tokens, as a reverse proxy
    Gate(gate::Args),
    /// Check whether a store is fit, and for which purpose
    Doctor(doctor::Args),
    /// Pause a real holder past its lease, and see whether the fence refuses its write
    Drill(drill::Args),
    /// Print a script that completes these commands in a shell
    Completions(completions::Args),
    /// Write a man page for each command
    Man(man::Args),
}

impl Command {
    /// Returns the exit code.
    pub(crate) async fn execute(self, store: &StoreFlag) -> Result<u8> {
        match self {
            Self::Run(args) => return run::execute(args, store).await,
            Self::Write(args) => write::execute(args).await,
            Self::Read(args) => read::execute(args).await,
            // This future is large, and every command would pay for copying it.
            Self::Once(args) => return Box::pin(once::execute(args, store)).await,
            Self::Job(command) => job::execute(command, store).await,
            Self::Gate(args) => gate::execute(args, store).await,
            Self::Doctor(args) => doctor::execute(args, store).await,
            Self::Acquire(args) => acquire::execute(args, store).await,
            Self::Renew(args) => handle::renew(args, store).await,
            Self::Release(args) => handle::release(args, store).await,
            Self::Leader(args) => leader::execute(args, store).await,
            Self::List(args) => list::execute(args, store).await,
            Self::Revoke(args) => revoke::execute(args, store).await,
            Self::Check(args) => check::execute(args, store).await,
            Self::Advance(args) => advance::execute(args, store).await,
            Self::Fence(command) => fence::execute(command, store).await,
            Self::Drill(args) => drill::execute(args, store).await,
            Self::Completions(args) => completions::execute(&args),
            Self::Man(args) => man::execute(&args),
        }
        .map(|()| 0)
    }
}
