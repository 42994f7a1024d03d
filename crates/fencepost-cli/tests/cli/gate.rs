//! `gate`, and a gate as a fence.

pub(crate) mod harness;
mod monitor;
mod starting;
mod targets;
mod webdav;
mod wire;
