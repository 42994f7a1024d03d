//! A renewer that is killed, paused or failed at each of its system calls, by strace.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;
use tempfile::NamedTempFile;

use crate::file::child::{self, Running, renewer, with_child};
use crate::file::site::{SHAPES, Shape, Site, entries};

/// Every change to the disk is one of these calls, or lies between two. A line lists the
/// names of one call on different platforms: strace counts each name apart.
const STEPS: [&str; 7] = [
    "?mkdir,?mkdirat",
    "?rename,?renameat,?renameat2",
    "?symlink,?symlinkat",
    "?unlink",
    "unlinkat",
    "fchmod",
    "fsync",
];

/// A renewer with token 5, under strace.
struct Traced {
    process: Running,
    log: NamedTempFile,
}

impl Traced {
    fn start(site: &Site, shape: Shape, calls: &str, fault: &str, nth: usize) -> Self {
        let log = NamedTempFile::new().unwrap();
        let trace = format!("trace={calls}");
        let inject = format!("inject={calls}:{fault}:when={nth}");
        // With -D the renewer itself is our child.
        let options = ["strace", "-Dfy", "-e", &trace, "-e", &inject, "-o"];
        let mut wrapper = options.map(OsStr::new).to_vec();
        wrapper.push(log.path().as_os_str());
        let process = Running::start(child::renewal(&wrapper, &site.target, shape, 5));
        Self { process, log }
    }

    fn log(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap()
    }

    /// False if the renewer finished before the chosen call came.
    fn stops(&mut self) -> bool {
        testkit::wait_until("the renewer stops or ends", || {
            self.log().contains("stopped by SIGSTOP") || self.process.has_ended()
        });
        !self.process.has_ended()
    }
}

/// A site with `history` earlier renewals. Enough of them give the next one versions to delete.
async fn site_after(shape: Shape, history: i64) -> Site {
    let site = Site::new();
    for token in 1..=history {
        shape.write(&site.enter(token).await, "old").await.unwrap();
    }
    site
}

/// Runs `case` for each step in turn. It returns false when the renewer had no such step.
async fn at_each_step(case: impl AsyncFn(Site, Shape, &str, usize) -> bool) {
    for shape in SHAPES {
        for history in [0, 3] {
            let mut steps = 0;
            for calls in STEPS {
                let mut nth = 1;
                while case(site_after(shape, history).await, shape, calls, nth).await {
                    nth += 1;
                }
                steps += nth - 1;
            }
            println!("{shape:?} after {history} renewals: {steps} steps");
            assert!(steps >= 8, "strace hit only {steps} steps");
        }
    }
}

#[track_caller]
fn assert_tidy(site: &Site) {
    assert_eq!(entries(site.root()), [site.folder(), site.target.clone()]);
    assert_eq!(site.staged().len(), 0, "{:?}", site.staged());
    assert!(site.versions().len() <= 3, "{:?}", site.versions());
}

#[test]
#[ignore = "needs strace"]
fn killed_at_each_step_the_pair_matches_and_the_next_holder_recovers() {
    let test = at_each_step(async |site, shape, calls, nth| {
        let before = shape.read(&site.target);
        let status = Traced::start(&site, shape, calls, "signal=KILL", nth)
            .process
            .wait();
        let after = shape.read(&site.target);
        if status.success() {
            assert_eq!(after.unwrap(), "5");
            return false;
        }
        assert_eq!(status.signal(), Some(Signal::KILL.as_raw()), "{status}");
        assert!(
            after == before || after.as_deref() == Some("5"),
            "{calls} {nth}: {after:?}"
        );

        let next = site.enter(6).await;
        assert_eq!(shape.read(&site.target), after);
        shape.write(&next, "next").await.unwrap();
        assert_eq!(shape.read(&site.target).unwrap(), "next");
        assert_tidy(&site);
        true
    });
    with_child(renewer, test);
}

#[test]
#[ignore = "needs strace"]
fn paused_at_each_step_it_neither_blocks_nor_harms_its_successor() {
    let test = at_each_step(async |site, shape, calls, nth| {
        let mut paused = Traced::start(&site, shape, calls, "signal=STOP", nth);
        if !paused.stops() {
            return false;
        }
        let next = site.enter(6).await;
        let had_landed = shape.read(&site.target).as_deref() == Some("5");
        shape.write(&next, "next").await.unwrap();
        let open = match shape {
            Shape::File => Some(site.open_write(&next, "last").await),
            Shape::Directory => None,
        };

        paused.process.signal(Signal::CONT);
        let expected = if had_landed { 0 } else { child::STALE };
        assert_eq!(
            paused.process.wait().code(),
            Some(expected),
            "{calls} {nth}"
        );
        assert_eq!(shape.read(&site.target).unwrap(), "next", "{calls} {nth}");
        match open {
            Some(write) => write.finish().await.unwrap(),
            None => shape.write(&next, "last").await.unwrap(),
        }
        assert_eq!(shape.read(&site.target).unwrap(), "last");
        assert_tidy(&site);
        true
    });
    with_child(renewer, test);
}

#[test]
#[ignore = "needs strace"]
fn a_failed_sync_is_an_unknown_outcome_only_after_publishing() {
    with_child(renewer, async {
        for shape in SHAPES {
            let mut failures = Vec::new();
            for nth in 1.. {
                let site = site_after(shape, 1).await;
                let status = Traced::start(&site, shape, "fsync", "error=EIO", nth)
                    .process
                    .wait();
                if status.success() {
                    break;
                }
                failures.push((status.code().unwrap(), shape.read(&site.target).unwrap()));
            }
            assert_eq!(
                failures.pop(),
                Some((child::OUTCOME_UNKNOWN, "5".to_owned()))
            );
            failures.dedup();
            assert_eq!(failures, [(child::IO, "old".to_owned())]);
        }
    });
}

#[test]
#[ignore = "needs strace"]
fn the_mark_and_the_content_are_synced_before_publishing_and_the_parent_after() {
    with_child(renewer, async {
        let site = site_after(Shape::Directory, 1).await;
        let calls = format!("fsync,{}", STEPS[1]);
        let never = 1000;
        let mut traced = Traced::start(&site, Shape::Directory, &calls, "error=EIO", never);
        assert!(traced.process.wait().success());
        testkit::wait_until("the log is complete", || {
            traced.log().contains("+++ exited")
        });

        let log = traced.log();
        let (before, after) = log.split_once("/tls\")").unwrap();
        let (_, since_entering) = before.split_once("rename").unwrap();
        for synced in [
            "/mark",
            "/cert.pem",
            "/private/key.pem",
            "/private",
            "/versions",
        ] {
            assert!(
                since_entering.contains(&format!("{synced}>)")),
                "{synced}:\n{log}"
            );
        }
        let parent = site.root().file_name().unwrap().to_str().unwrap();
        assert!(after.contains(&format!("{parent}>)")), "{log}");
    });
}
