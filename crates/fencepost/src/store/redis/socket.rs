//! Opening a TCP, TLS or Unix socket to one server.

use std::net::{IpAddr, SocketAddr};

use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

use super::error::failed;
use super::server::Server;
use crate::store::address::Endpoint;
use crate::{Error, ErrorKind, Result};

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

impl Server {
    pub(super) async fn open_socket(&self) -> Result<(Box<dyn Stream>, Option<SocketAddr>)> {
        if let Some(path) = &self.settings.socket {
            return match UnixStream::connect(path).await {
                Ok(socket) => Ok((Box::new(socket), None)),
                Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                    let cause = format!("this user may not connect to {self}");
                    Err(Error::new(ErrorKind::Denied, cause)
                        .hint("check the socket's group, and unixsocketperm"))
                }
                Err(error) => Err(self.cannot_connect(&error)),
            };
        }
        let Endpoint { host, .. } = &self.endpoint;
        let opened = self.open_tcp(host).await;
        // A cluster or a Sentinel may announce bare addresses, which few certificates list. The name
        // in the URL is then good enough, since the user trusts it.
        let named = &self.settings.address.endpoints;
        let is_announced = !named.contains(&self.endpoint) && host.parse::<IpAddr>().is_ok();
        match (opened, named.first()) {
            (Err(error), Some(first)) if is_announced && error.kind() == ErrorKind::Denied => {
                self.open_tcp(&first.host).await.map_err(|_| error)
            }
            (opened, _) => opened,
        }
    }

    /// With TLS, the certificate must be for `name`.
    async fn open_tcp(&self, name: &str) -> Result<(Box<dyn Stream>, Option<SocketAddr>)> {
        let cannot = |error| self.cannot_connect(&error);
        let Endpoint { host, port } = &self.endpoint;
        let socket = TcpStream::connect((host.as_str(), *port))
            .await
            .map_err(cannot)?;
        socket.set_nodelay(true).map_err(cannot)?;
        let peer = Some(socket.peer_addr().map_err(cannot)?);
        let Some(tls) = &self.settings.tls else {
            return Ok((Box::new(socket), peer));
        };
        let name = ServerName::try_from(name.to_owned()).map_err(|_| {
            Error::invalid(format_args!("no certificate can be for the host {name}"))
        })?;
        let stream = tls.connect(name, socket).await.map_err(cannot)?;
        Ok((Box::new(stream), peer))
    }

    fn cannot_connect(&self, error: &std::io::Error) -> Error {
        failed(format_args!("cannot connect to {self}"), error)
    }
}
