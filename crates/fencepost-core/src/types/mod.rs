//! The values that locks, stores and fences pass to each other. None does any I/O.

pub(crate) mod detached;
pub(crate) mod finding;
pub mod id;
pub(crate) mod mode;
pub mod name;
pub(crate) mod sequencer;
pub(crate) mod token;
