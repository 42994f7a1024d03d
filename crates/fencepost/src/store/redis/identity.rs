//! Recognises one server behind two Redlock endpoints, which would vote twice.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Mutex;

use super::url::listed_twice;
use crate::Result;
use crate::store::address::Endpoint;
use crate::sync::locked;

/// The server that each endpoint last led to.
#[derive(Default)]
pub(super) struct Identities(Mutex<HashMap<Endpoint, Identity>>);

#[derive(Clone)]
pub(super) struct Identity {
    /// `None` for a Unix socket.
    pub(super) peer: Option<SocketAddr>,
    /// `None` if the user may not run INFO.
    pub(super) run_id: Option<String>,
}

impl Identities {
    pub(super) fn get(&self, endpoint: &Endpoint) -> Option<Identity> {
        locked(&self.0).get(endpoint).cloned()
    }

    pub(super) fn insert(&self, endpoint: &Endpoint, identity: Identity) {
        locked(&self.0).insert(endpoint.clone(), identity);
    }

    /// Fails if another endpoint has led to the same server.
    pub(super) fn check(&self, endpoint: &Endpoint) -> Result<()> {
        let identities = locked(&self.0);
        let Some(own) = identities.get(endpoint) else {
            return Ok(());
        };
        let same = |other: &Identity| match (&own.run_id, &other.run_id) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => own.peer == other.peer,
        };
        match identities
            .iter()
            .find(|&(at, other)| at != endpoint && same(other))
        {
            Some((other, _)) => Err(listed_twice(format_args!(
                "{endpoint} and {other} are the same server"
            ))),
            None => Ok(()),
        }
    }
}
