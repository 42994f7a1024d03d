//! A simulated store behind a bad network.

mod client;
mod documents;
mod server;

pub(crate) use client::Client;
pub(crate) use documents::{DocumentClient, Documents};
pub(crate) use server::Server;
