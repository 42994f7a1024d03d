//! Restores the terminal's modes after a command that was killed before it could.

use std::fs::File;

use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};

use crate::sys;

pub(super) struct SavedModes {
    terminal: File,
    modes: Termios,
}

impl SavedModes {
    /// In the background the modes are another job's, so there is nothing to save.
    pub(super) fn save() -> Option<Self> {
        let terminal = File::open("/dev/tty").ok()?;
        let modes = tcgetattr(&terminal).ok()?;
        sys::is_in_foreground().then_some(Self { terminal, modes })
    }

    pub(super) fn restore(self) {
        if sys::is_in_foreground() {
            // This fails only if the terminal is gone.
            let _ = tcsetattr(&self.terminal, OptionalActions::Now, &self.modes);
        }
    }
}
