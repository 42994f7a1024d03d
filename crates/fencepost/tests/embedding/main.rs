//! The library inside someone else's program: blocking, events, metrics and threads.

#![allow(clippy::unwrap_used)]

mod blocking;
mod capture;
mod telemetry;
mod threads;

fn url_in(folder: &tempfile::TempDir) -> String {
    format!("sqlite:{}/locks.db", folder.path().display())
}
