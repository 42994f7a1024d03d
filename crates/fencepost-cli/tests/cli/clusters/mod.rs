//! The soak, through the real binary, while the store's own servers fail.
//!
//! Each soak lasts at least 30 s, or as many seconds as `FENCEPOST_SOAK_SECONDS` says. Its counts
//! show with `--nocapture`.

mod documents;
mod etcd;
mod postgres;
mod promotion;
mod zookeeper;

use std::time::{Duration, Instant};

use crate::soaking::{Soak, count};
use crate::support::Scratch;

/// Enough for the soak to deal a fault of its own meanwhile.
const SOME_WRITES: u64 = 15;

/// Breaks the cluster and repairs it.
type Fault<'a> = (&'a str, &'a dyn Fn(&Soak<'_>));

/// Deals each fault at least once, and demands that the work goes on after each.
fn soak_through(store: String, faults: &[Fault<'_>]) {
    let seconds = std::env::var("FENCEPOST_SOAK_SECONDS").map_or(30, |text| {
        text.parse()
            .expect("FENCEPOST_SOAK_SECONDS is a whole number")
    });
    let scratch = Scratch::on(store);
    let soak = Soak::start(&scratch, "");
    soak.await_writes(SOME_WRITES);
    let (began, mut dealt) = (Instant::now(), vec![0; faults.len()]);
    for turn in (0..faults.len()).cycle() {
        if dealt[turn] > 0 && began.elapsed() > Duration::from_secs(seconds) {
            break;
        }
        faults[turn].1(&soak);
        dealt[turn] += 1;
        soak.await_writes(SOME_WRITES);
    }

    let told = soak.interrupt();
    let dealt = faults.iter().zip(dealt);
    let dealt = Vec::from_iter(dealt.map(|((name, _), times)| format!("{name}: {times}")));
    println!("{told}\nCluster faults\n  {}", dealt.join("\n  "));
    assert!(told.contains("The fence held"));
    assert!(count(&told, "connection cuts") > 0);
}
