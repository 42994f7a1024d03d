//! A simulated store behind a bad network.

mod client;
mod server;

pub(crate) use client::Client;
pub(crate) use server::Server;
