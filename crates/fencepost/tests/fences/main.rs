//! One suite that every fence must pass, and each fence's own tests.

#![allow(clippy::unwrap_used)]

#[cfg(target_os = "linux")]
mod file;
mod grants;
mod http;
mod postgres;
mod s3;
mod suite;
mod tables;
