//! One set of suites that every store must pass, and each store's own tests.

#![allow(clippy::unwrap_used, unreachable_pub)]

#[macro_use]
mod suites;
mod stores;
mod support;
