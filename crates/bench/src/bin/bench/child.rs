//! Other processes, which take orders and answer in lines of JSON.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{ChildStdin, ChildStdout, Command};

use crate::workloads::{death, held};

const TIME_LIMIT: Duration = Duration::from_secs(300);

/// What a copy of this program can be started to do.
#[derive(Serialize, Deserialize)]
pub(crate) enum Role {
    Doomed(death::Doomed),
    Hoarder(held::Hoarder),
}

pub(crate) async fn play(role: &str) -> Result<()> {
    match serde_json::from_str(role)? {
        Role::Doomed(doomed) => doomed.play().await,
        Role::Hoarder(hoarder) => hoarder.play().await,
    }
}

/// In a child, sends `value` to the parent and waits for the word to go on.
pub(crate) async fn report(value: impl Serialize) -> Result<()> {
    println!("{}", serde_json::to_string(&value)?);
    let order = tokio::task::spawn_blocking(|| std::io::stdin().read_line(&mut String::new()));
    ensure!(order.await?? > 0, "the benchmark has ended");
    Ok(())
}

/// The `fencepost` command that was built with this program, deaf to this process's variables.
pub(crate) fn fencepost() -> Result<std::process::Command> {
    let program: PathBuf = std::env::current_exe()?.with_file_name("fencepost");
    ensure!(
        program.exists(),
        "{} is missing: run scripts/bench",
        program.display()
    );
    let mut command = std::process::Command::new(program);
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"FENCEPOST_") {
            command.env_remove(name);
        }
    }
    Ok(command)
}

/// It gets SIGKILL when dropped.
pub(crate) struct Child {
    _process: tokio::process::Child,
    orders: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Child {
    pub(crate) fn playing(role: &Role) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        Self::start(command.arg("--role").arg(serde_json::to_string(role)?))
    }

    pub(crate) fn start(command: &mut Command) -> Result<Self> {
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true);
        let mut process = command
            .spawn()
            .with_context(|| format!("cannot start {command:?}"))?;
        Ok(Self {
            orders: process.stdin.take().context("no stdin")?,
            answers: BufReader::new(process.stdout.take().context("no stdout")?).lines(),
            _process: process,
        })
    }

    pub(crate) async fn line(&mut self) -> Result<String> {
        let line = tokio::time::timeout(TIME_LIMIT, self.answers.next_line()).await;
        line.context("a child process is stuck")??
            .context("a child process failed")
    }

    pub(crate) async fn answer<T: DeserializeOwned>(&mut self) -> Result<T> {
        Ok(serde_json::from_str(&self.line().await?)?)
    }

    pub(crate) async fn ask<T: DeserializeOwned>(&mut self, order: &str) -> Result<T> {
        self.orders
            .write_all(format!("{order}\n").as_bytes())
            .await?;
        self.answer().await
    }
}
