//! TLS settings that the drivers share.

mod legacy;
mod verifier;

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{AlertDescription, CertificateError, ClientConfig};

use self::verifier::Verifier;
use crate::{Error, ErrorKind, Result};

/// Whom to trust to vouch for a server.
#[derive(Clone, Debug, PartialEq)]
pub enum Roots {
    System,
    /// The certificates in a PEM file.
    File(PathBuf),
}

/// How much of the server's certificate is checked.
#[derive(Clone, Debug, PartialEq)]
pub enum Verify {
    /// Its chain and its host name.
    Full(Roots),
    /// The same, but as in libpq, a common name can stand in for the alternative names.
    FullOrCommonName(Roots),
    /// Its chain only.
    Ca(Roots),
    /// Nothing: the connection is encrypted, but to anyone.
    None,
}

/// The PEM files of a client certificate.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub cert: PathBuf,
    pub key: PathBuf,
}

/// Reads the files and builds a driver's settings. A bad file is `InvalidInput`.
pub fn client_config(verify: &Verify, identity: Option<&Identity>) -> Result<ClientConfig> {
    // Named outright: rustls panics if left to choose in a build that also links ring.
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let verifier = Verifier::load(verify, provider.signature_verification_algorithms)?;
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::new(ErrorKind::Unfit, format!("cannot set up TLS: {error}")))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let Some(identity) = identity else {
        return Ok(builder.with_no_client_auth());
    };
    let resolver = SingleCertAndKey::from(read_identity(identity, &provider)?);
    Ok(builder.with_client_cert_resolver(Arc::new(resolver)))
}

fn read_identity(
    Identity { cert, key }: &Identity,
    provider: &CryptoProvider,
) -> Result<CertifiedKey> {
    let chain = read_certificates("client certificate", cert)?;
    let secret = read_pem(key)
        .and_then(|text| PrivateKeyDer::from_pem_slice(&text))
        .map_err(|error| unreadable("client key", key, error, "unencrypted private key"))?;
    let signer = provider.key_provider.load_private_key(secret);
    let signer = signer.map_err(|error| bad_file("client key", key, error))?;
    // rustls's own comparison refuses a version 1 certificate.
    let certified = legacy::Certificate::parse(&chain[0]).and_then(|leaf| leaf.public_key());
    if let (Ok(certified), Some(own)) = (certified, signer.public_key())
        && certified != own.as_ref()
    {
        return Err(
            bad_file("client key", key, "it does not match the certificate")
                .hint(format!("it must be the key of {}", cert.display())),
        );
    }
    Ok(CertifiedKey::new(chain, signer))
}

/// Whether `error` is one that OpenSSL would have had too: one side does not trust the other.
/// Other failures of TLS may be this client's own shortcoming.
pub fn is_distrust(error: &(dyn std::error::Error + 'static)) -> bool {
    match find_cause(error) {
        Some(rustls::Error::InvalidCertificate(problem)) => matches!(
            problem,
            CertificateError::UnknownIssuer
                | CertificateError::BadSignature
                | CertificateError::Expired
                | CertificateError::ExpiredContext { .. }
                | CertificateError::NotValidYet
                | CertificateError::NotValidYetContext { .. }
        ),
        Some(rustls::Error::AlertReceived(alert)) => is_about_our_certificate(*alert),
        _ => false,
    }
}

/// If TLS itself is among the causes of `error`, says what was wrong, as a `Denied` error for the
/// caller to [`wrap`](Error::wrap) with its endpoint.
pub fn explain(error: &(dyn std::error::Error + 'static)) -> Option<Error> {
    let denied = |message: &str| Error::new(ErrorKind::Denied, message);
    Some(match find_cause(error)? {
        rustls::Error::InvalidCertificate(
            problem @ (CertificateError::NotValidForName
            | CertificateError::NotValidForNameContext { .. }),
        ) => denied(&format!(
            "the server's certificate is for another host name ({problem})"
        ))
        .hint("connect by a name that the certificate lists as a subject alternative name"),
        rustls::Error::InvalidCertificate(
            CertificateError::UnknownIssuer | CertificateError::BadSignature,
        ) => denied("the server's certificate is not signed by a trusted CA")
            .hint("name the file of the CA that signed it"),
        rustls::Error::InvalidCertificate(CertificateError::Expired) => {
            denied("the server's certificate, or that of its CA, has expired")
        }
        rustls::Error::InvalidCertificate(problem) => {
            denied(&format!("the server's certificate is not valid: {problem}"))
        }
        rustls::Error::AlertReceived(alert) if is_about_our_certificate(*alert) => denied(
            &format!("the server wants a client certificate that it trusts ({alert:?})"),
        ),
        other => Error::new(ErrorKind::Unreachable, format!("TLS failed: {other}")),
    })
}

fn is_about_our_certificate(alert: AlertDescription) -> bool {
    matches!(
        alert,
        AlertDescription::BadCertificate
            | AlertDescription::CertificateExpired
            | AlertDescription::CertificateRequired
            | AlertDescription::CertificateRevoked
            | AlertDescription::CertificateUnknown
            | AlertDescription::UnknownCA
    )
}

fn find_cause<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a rustls::Error> {
    // `io::Error::source` skips the error that it wraps.
    match error.downcast_ref::<io::Error>() {
        Some(error) => find_cause(error.get_ref()?),
        None => error.downcast_ref().or_else(|| find_cause(error.source()?)),
    }
}

/// Without the byte-order mark that some editors add, which would hide the first section.
fn read_pem(path: &Path) -> Result<Vec<u8>, pem::Error> {
    let text = std::fs::read(path).map_err(pem::Error::Io)?;
    Ok(text
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(&text)
        .to_vec())
}

fn read_certificates(what: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    read_pem(path)
        .and_then(|text| CertificateDer::pem_slice_iter(&text).collect::<Result<Vec<_>, _>>())
        .and_then(|found| {
            if found.is_empty() {
                Err(pem::Error::NoItemsFound)
            } else {
                Ok(found)
            }
        })
        .map_err(|error| unreadable(what, path, error, "certificate"))
}

fn unreadable(what: &str, path: &Path, error: pem::Error, expected: &str) -> Error {
    match error {
        pem::Error::Io(error) => bad_file(what, path, error),
        // The parser's own messages quote the file, which may be a key.
        _ => bad_file(what, path, format!("it holds no {expected} in PEM form")),
    }
}

fn bad_file(what: &str, path: &Path, problem: impl Display) -> Error {
    Error::invalid(format!(
        "cannot use the {what} {}: {problem}",
        path.display()
    ))
}
