//! Running a server that cannot outlive the test process.
//!
//! ```no_run
//! use std::process::Command;
//! use testkit::process::{Scratch, Server, find};
//!
//! let server = Server::start(Scratch::new("redis"), |_folder, port| {
//!     let mut command = Command::new(find("redis-server", "redis-server"));
//!     command.args(["--bind", "127.0.0.1", "--port", &port.to_string()]);
//!     command
//! });
//! server.freeze();
//! ```

mod scratch;
mod server;
mod tree;

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};

pub use scratch::Scratch;
pub use server::Server;

/// Finds `program` on `PATH` or in `/usr/sbin`. Panics, naming the Debian `package`, if it is missing.
pub fn find(program: &str, package: &str) -> PathBuf {
    find_in([], program, package)
}

/// Like [`find`], but looks in `folders` first.
pub fn find_in(
    folders: impl IntoIterator<Item = PathBuf>,
    program: &str,
    package: &str,
) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    folders
        .into_iter()
        .chain(env::split_paths(&path))
        .chain(["/usr/sbin".into()])
        .map(|folder| folder.join(program))
        .find(|candidate| candidate.is_file())
        .unwrap_or_else(|| panic!("{program} is missing: install {package}, or run scripts/test"))
}

/// Finds a program of a `server` that scripts/install-server installs. Panics if it is missing.
pub fn find_installed(server: &str, program: &str) -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME")
        .filter(|cache| !cache.is_empty())
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")));
    cache
        .map(|cache| cache.join(format!("fencepost/{server}/bin/{program}")))
        .filter(|path| path.is_file())
        .unwrap_or_else(|| panic!("{program} is missing: run scripts/install-server {server}"))
}

/// Runs `command` and returns what it printed, less the last newline. Panics if it fails.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let output = match command.stdin(Stdio::null()).output() {
        Ok(output) => output,
        Err(error) => panic!("cannot run {command:?}: {error}"),
    };
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success(),
        "{command:?} failed ({}):\n{printed}{}",
        output.status,
        String::from_utf8_lossy(&output.stderr),
    );
    printed.strip_suffix('\n').unwrap_or(&printed).to_owned()
}
