//! The library's fence rule, around a counter.

#[cfg(test)]
mod model;

use fencepost_core::fence::{self as rule, Mark};
use fencepost_core::{Sequencer, Token};

/// A number that holders read, and write back one higher.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct FencedCounter {
    pub(crate) value: u32,
    mark: Option<Mark>,
}

impl FencedCounter {
    pub(crate) fn enter(&mut self, sequencer: &Sequencer) -> bool {
        let admitted = rule::may_enter(self.mark.as_ref(), sequencer).is_ok();
        if admitted {
            self.mark = Some(Mark::of(sequencer));
        }
        admitted
    }

    pub(crate) fn write(&mut self, sequencer: &Sequencer, value: u32) -> bool {
        let admitted = rule::may_write(self.mark.as_ref(), sequencer).is_ok();
        if admitted {
            self.value = value;
        }
        admitted
    }

    pub(crate) fn marked_token(&self) -> Option<Token> {
        self.mark.as_ref().and_then(Mark::token)
    }
}
