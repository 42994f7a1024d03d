//! Processes that add to one counter while they are paused at random.
//!
//! Nothing keeps them apart: each takes a new token whenever it likes, as if every lease ended at
//! the worst moment.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use fencepost::fence::FileFence;
use fencepost::{ErrorKind, Result};
use rustix::process::Signal;

use crate::file::child::{self, Running, with_child};
use crate::file::site::Site;
use crate::grants::grant;

const UPDATES: u64 = 300;
const PAUSES: u32 = 100;

/// Appends a byte, and returns a number that no other call gets.
fn tally(path: &Path) -> u64 {
    let mut file = File::options()
        .create(true)
        .append(true)
        .open(path)
        .unwrap();
    file.write_all(b".").unwrap();
    file.stream_position().unwrap()
}

fn total(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |file| file.len())
}

fn counter(target: &Path) -> u64 {
    fs::read_to_string(target).unwrap().parse().unwrap()
}

async fn keep_adding(target: &Path, add_one: impl AsyncFn() -> Result<()>) -> Result<()> {
    // The directory check ends a process whose test was killed and cleaned up.
    while target.exists() && !target.with_file_name("stop").exists() {
        match add_one().await {
            Ok(()) => tally(&target.with_file_name("acknowledged")),
            Err(error) if error.kind() == ErrorKind::Stale => {
                tally(&target.with_file_name("refused"))
            }
            Err(error) => panic!("{error:?}"),
        };
        std::thread::sleep(Duration::from_micros(rand::random_range(0..8000)));
    }
    Ok(())
}

async fn fenced(target: PathBuf) -> Result<()> {
    keep_adding(&target, async || {
        let token = tally(&target.with_file_name("tokens")) as i64;
        let file = FileFence::new(&target).enter(&grant(token)).await?;
        file.write((counter(&target) + 1).to_string()).await
    })
    .await
}

/// The usual careful replace: write aside, sync, rename.
async fn unfenced(target: PathBuf) -> Result<()> {
    keep_adding(&target, async || {
        let mut aside = tempfile::NamedTempFile::new_in(target.parent().unwrap()).unwrap();
        write!(aside, "{}", counter(&target) + 1).unwrap();
        aside.as_file().sync_all().unwrap();
        aside.persist(&target).unwrap();
        Ok(())
    })
    .await
}

/// Runs three holders until `enough`, and returns the updates acknowledged and those kept.
fn run_with_pauses(enough: impl Fn(&Site) -> bool) -> (u64, u64) {
    let site = Site::new();
    fs::write(&site.target, "0").unwrap();
    let mut holders = [(); 3].map(|()| Running::start(child::command(&[], &site.target)));
    let mut pauses = 0;
    testkit::wait_until("enough updates", || {
        let paused = &mut holders[rand::random_range(0..3)];
        assert!(!paused.has_ended(), "a holder failed");
        paused.signal(Signal::STOP);
        std::thread::sleep(Duration::from_millis(rand::random_range(1..30)));
        paused.signal(Signal::CONT);
        pauses += 1;
        pauses >= PAUSES && total(&site.path("acknowledged")) >= UPDATES && enough(&site)
    });
    fs::write(site.path("stop"), "").unwrap();
    assert!(holders.iter_mut().all(|holder| holder.wait().success()));
    let (acknowledged, kept) = (total(&site.path("acknowledged")), counter(&site.target));
    let refused = total(&site.path("refused"));
    println!("{pauses} pauses: {acknowledged} acknowledged, {kept} kept, {refused} refused");
    (acknowledged, kept)
}

#[test]
fn under_random_pauses_every_acknowledged_update_is_kept() {
    with_child(fenced, async {
        let (acknowledged, kept) = run_with_pauses(|site| total(&site.path("refused")) >= 10);
        assert_eq!(kept, acknowledged);
    });
}

#[test]
fn without_the_fence_the_same_pauses_lose_updates() {
    with_child(unfenced, async {
        let is_behind = |site: &Site| total(&site.path("acknowledged")) > counter(&site.target);
        let (acknowledged, kept) = run_with_pauses(is_behind);
        assert!(kept < acknowledged);
    });
}
