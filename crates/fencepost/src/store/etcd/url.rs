//! What an `etcd://` URL says.

use std::sync::Arc;

use super::connection::Access;
use super::layout::Layout;
use super::proto::Authenticate;
use crate::store::address::{Address, Endpoint};
use crate::{Error, Result};

const DEFAULT_PORT: u16 = 2379;

pub(super) struct Settings {
    pub(super) endpoints: Vec<Endpoint>,
    pub(super) access: Access,
    pub(super) layout: Layout,
}

pub(super) fn parse(url: &str) -> Result<Settings> {
    let address = Address::parse(url, DEFAULT_PORT, &["compat"])?;
    let etcdctl = address.choice("compat", &["etcdctl"])?.is_some();
    let layout = Layout::new(&address.path, etcdctl)?;
    let tls = address.tls(false)?.map(|mut tls| {
        tls.alpn_protocols = vec![b"h2".to_vec()];
        Arc::new(tls)
    });
    let login = match (address.user, address.password) {
        (Some(user), Some(password)) => Some(Authenticate { user, password }),
        (None, None) => None,
        _ => {
            let cause = "bad store URL: etcd needs both a user and a password, or neither";
            return Err(Error::invalid(cause)
                .hint("write etcd://USER:PASSWORD@HOST, or etcd://USER@HOST?password_file=FILE"));
        }
    };
    Ok(Settings {
        endpoints: address.endpoints,
        access: Access { tls, login },
        layout,
    })
}
