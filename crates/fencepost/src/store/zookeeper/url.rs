//! What a `zk://` URL says.

use super::layout::{Layout, Scheme};
use super::servers::Servers;
use crate::Result;
use crate::store::address::Address;

const DEFAULT_PORT: u16 = 2181;

pub(super) struct Settings {
    /// Names the store in messages.
    pub(super) label: String,
    pub(super) layout: Layout,
    pub(super) servers: Servers,
    /// Whether new nodes are closed to other identities.
    pub(super) is_private: bool,
}

pub(super) fn parse(url: &str) -> Result<Settings> {
    let address = Address::parse(url, DEFAULT_PORT, &["compat", "acl"])?;
    let scheme = match address.choice("compat", &["curator", "kazoo"])? {
        Some("curator") => Scheme::Curator,
        Some(_) => Scheme::Kazoo,
        None => Scheme::Native,
    };
    let (layout, servers) = (Layout::new(&address.path, scheme)?, Servers::new(&address)?);
    let acl = address.choice("acl", &["creator", "open"])?;
    Ok(Settings {
        label: format!("ZooKeeper at {address}{}", layout.chroot),
        is_private: acl.map_or(servers.has_password(), |acl| acl == "creator"),
        layout,
        servers,
    })
}
