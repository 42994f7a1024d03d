//! Runs each example as it would be deployed, and pauses or kills it from outside.

#![allow(clippy::unwrap_used)]

mod authority;
mod indexer;
mod renew_certificate;
mod renew_with_lego;
mod run;
mod weekly_report;
