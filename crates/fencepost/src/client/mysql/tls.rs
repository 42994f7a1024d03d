//! The driver's TLS settings for each `ssl-mode`.

use mysql_async::{ClientIdentity, SslOpts};
use rustls::RootCertStore;
use rustls::crypto::aws_lc_rs;

use super::url::{SslMode, Target};
use crate::Result;
use crate::tls::{self, Identity, Roots, Verify};

/// The driver forgives a wrong host name only if the error's text has this word, which rustls no
/// longer prints. It does print the name that was expected, and only in that error.
const FORGIVEN_NAME: &str = "NotValidForName";

pub(super) fn options(target: &Target) -> Result<Option<SslOpts>> {
    if target.ssl_mode == SslMode::Disabled || target.socket.is_some() {
        return Ok(None);
    }
    let identity = target.cert.clone().zip(target.key.clone());
    let identity = identity.map(|(cert, key)| Identity { cert, key });
    // The driver reads the files only as it connects, and does not say which of them is bad.
    let roots = target.ca.clone().map(Roots::File);
    tls::client_config(&roots.map_or(Verify::None, Verify::Ca), identity.as_ref())?;
    // The driver takes the process's provider, and panics if there is none and ring is linked too.
    let _ = aws_lc_rs::default_provider().install_default();

    let identity = identity.map(|files| ClientIdentity::new(files.cert.into(), files.key.into()));
    let options = SslOpts::default().with_client_identity(identity);
    let options = match &target.ca {
        Some(file) => options
            .with_root_certs(vec![file.clone().into()])
            .with_disable_built_in_roots(true),
        None if target.ssl_mode == SslMode::VerifyIdentity => {
            let mut system = rustls_native_certs::load_native_certs().certs;
            system.retain(|root| RootCertStore::empty().add(root.clone()).is_ok());
            options.with_root_certs(system.iter().map(|root| root.to_vec().into()).collect())
        }
        None => options.with_danger_accept_invalid_certs(true),
    };
    Ok(Some(match target.ssl_mode {
        SslMode::VerifyCa => options
            .with_danger_skip_domain_validation(true)
            .with_danger_tls_hostname_override(Some(FORGIVEN_NAME)),
        _ => options,
    }))
}
