//! A soak that runs until the test has seen enough. Shared with the tests of the command line.

use std::fs;

use rustix::process::Signal;
use testkit::wait_until;

use crate::support::{Launch, Running, Scratch};

pub(crate) struct Soak<'a> {
    scratch: &'a Scratch,
    /// Gone once it has been interrupted.
    drill: Option<Running>,
}

impl<'a> Soak<'a> {
    pub(crate) fn start(scratch: &'a Scratch, flags: &str) -> Self {
        // It must end even if the test is killed.
        let line = format!("exec setpriv --pdeathsig INT fencepost drill --soak 6h {flags} 2>&1");
        let drill = Some(scratch.shell(&line).start());
        Self { scratch, drill }
    }

    pub(crate) fn drill(&self) -> &Running {
        self.drill.as_ref().unwrap()
    }

    /// Waits until the newest write in the scratch file is this many later than now.
    #[track_caller]
    pub(crate) fn await_writes(&self, more: u64) {
        let goal = self.newest_write().unwrap_or(0) + more;
        // Each write has its own limit of time, as a loaded machine may take long for all.
        while let newest = self.newest_write()
            && newest < Some(goal)
        {
            wait_until("another write", || self.newest_write() > newest);
        }
    }

    pub(crate) fn newest_write(&self) -> Option<u64> {
        let mut entries = fs::read_dir(self.scratch.path("")).unwrap().flatten();
        let value =
            entries.find_map(|entry| fs::read_to_string(entry.path().join("cert.pem")).ok())?;
        value.split(' ').next_back()?.parse().ok()
    }

    /// Presses Ctrl-C, and returns all that the soak has said.
    #[track_caller]
    pub(crate) fn interrupt(mut self) -> String {
        self.drill().signal_group(Signal::INT);
        let told = self.drill.take().unwrap().exits(130).stdout;
        assert!(
            !told.contains("panicked") && !told.contains("left behind"),
            "{told}"
        );
        told
    }
}

impl Drop for Soak<'_> {
    fn drop(&mut self) {
        if let Some(drill) = self.drill.as_ref().filter(|_| std::thread::panicking()) {
            eprintln!("{}", drill.stdout());
        }
    }
}

/// One of the counts that a soak prints at its end.
#[track_caller]
pub(crate) fn count(told: &str, name: &str) -> u64 {
    let number = |line: &str| line.trim().strip_prefix(name)?.trim().parse().ok();
    let found = told.lines().find_map(number);
    found.unwrap_or_else(|| panic!("no count of {name} in {told}"))
}
