//! This crate is the `fencepost` command, and has no API. Programs depend on `fencepost`.
//!
//! Cargo lets a package depend only on a library, and the Python package's wheel needs this crate.
