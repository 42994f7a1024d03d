//! Prints what a drill says: its account on stdout, and warnings and progress on stderr.

use std::cell::Cell;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use fencepost_drill::{Observer, Progress};

use crate::duration::show_roughly;
use crate::output::{say, say_lines, write_line};

/// In a log, the gap between progress lines doubles from the first of these to the second.
const FIRST_GAP: Duration = Duration::from_secs(5);
const LONGEST_GAP: Duration = Duration::from_secs(60);

pub(super) struct Console {
    is_terminal: bool,
    shows_progress: Cell<bool>,
    /// When the last progress line was logged, and the gap until the next.
    log: Cell<(Duration, Duration)>,
}

impl Console {
    pub(super) fn new() -> Self {
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        Self {
            is_terminal: io::stderr().is_terminal() && !is_dumb,
            shows_progress: Cell::new(false),
            log: Cell::new((Duration::ZERO, FIRST_GAP)),
        }
    }

    fn clear_progress(&self) {
        if self.shows_progress.replace(false) {
            redraw("");
        }
    }
}

/// Wrapping is off meanwhile, or a narrow terminal would scroll.
fn redraw(line: &str) {
    drop(io::stderr().write_all(format!("\r\x1b[K\x1b[?7l{line}\x1b[?7h").as_bytes()));
}

impl Observer for Console {
    fn line(&self, text: &str) -> io::Result<()> {
        write_line(text)
    }

    fn warning(&self, text: &str) {
        self.clear_progress();
        say_lines(text);
    }

    fn progress(&self, progress: Option<Progress>) {
        let Some(progress) = progress else {
            return self.clear_progress();
        };
        let line = format!(
            "{} of {}: {} faults, {} grants, {} writes, {} refused",
            show_roughly(progress.elapsed),
            show_roughly(progress.duration),
            progress.faults,
            progress.grants,
            progress.writes,
            progress.refused,
        );
        let (last, gap) = self.log.get();
        if self.is_terminal {
            self.shows_progress.set(true);
            redraw(&line);
        } else if progress.elapsed >= last + gap {
            self.log.set((last + gap, LONGEST_GAP.min(gap * 2)));
            say(line);
        }
    }
}
