//! Connecting to Postgres the way libpq does.
//!
//! The URL, a service file and `PG*` variables each supply options, in that order of precedence.
//! The password file and the TLS files are read anew for each connection, so they can be rotated.
//!
//! This crate serves Fencepost's Postgres store and fence, and changes between releases.

#![warn(missing_docs)]

mod connect;
mod environment;
mod error;
mod frameworks;
mod options;
mod passfile;
mod service;
mod ssl;
mod target;
#[cfg(test)]
mod tests;
mod url;

pub use connect::Connection;
pub use target::Target;
pub use url::is_url;
