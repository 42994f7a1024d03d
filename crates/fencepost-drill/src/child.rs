//! The start of a child process. It reads requests from stdin and replies on stdout, in JSON lines.

use std::io::{self, Write};

use rustix::process::{Signal, set_parent_process_death_signal};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::soak::worker;
use crate::storage::Storage;
use crate::story::renewer;

/// The only argument of the processes that a drill starts. A program that gets it calls [`serve`].
pub const CHILD_ARGUMENT: &str = "__renewer";

/// The first request. URLs go through stdin, which other users cannot read.
#[derive(Serialize, Deserialize)]
pub(crate) struct Setup {
    pub(crate) role: Role,
    pub(crate) store_url: String,
    pub(crate) lock: String,
    pub(crate) storage: Storage,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Role {
    Renewer(renewer::Timing),
    Worker,
}

/// Runs this process as one of a drill's holders, until the drill is done with it.
pub async fn serve() -> Result<()> {
    // Even a KILL of the drill must leave no stopped process.
    set_parent_process_death_signal(Some(Signal::KILL))
        .map_err(|error| Error::io("cannot follow the drill", error))?;
    let setup: Setup = next_request().await?;
    match &setup.role {
        Role::Renewer(timing) => renewer::serve(&setup, timing).await,
        Role::Worker => worker::serve(&setup).await,
    }
}

pub(crate) async fn next_request<T: DeserializeOwned + Send + 'static>() -> Result<T> {
    let read = || serde_json::from_str(&io::stdin().lines().next()?.ok()?).ok();
    let request = tokio::task::spawn_blocking(read).await.ok().flatten();
    request.ok_or_else(|| Error::invalid("only a drill can control this process"))
}

pub(crate) fn reply(reply: &impl Serialize) -> Result<()> {
    let send = || writeln!(io::stdout(), "{}", serde_json::to_string(reply)?);
    send().map_err(|error| Error::io("cannot reply", error))
}
