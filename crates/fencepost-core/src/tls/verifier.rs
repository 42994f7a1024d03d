//! Checks a server's certificate, as far as the URL asks.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::legacy::Certificate;
use super::{Roots, Verify, bad_file, read_certificates};
use crate::{Error, Result};

#[derive(Debug)]
pub(super) struct Verifier {
    verify: Verify,
    anchors: RootCertStore,
    trusted: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub(super) fn load(verify: &Verify, algorithms: WebPkiSupportedAlgorithms) -> Result<Self> {
        let roots = match verify {
            Verify::Full(roots) | Verify::FullOrCommonName(roots) | Verify::Ca(roots) => {
                Some(roots)
            }
            Verify::None => None,
        };
        let trusted = match roots {
            Some(Roots::System) => rustls_native_certs::load_native_certs().certs,
            Some(Roots::File(path)) => read_certificates("CA file", path)?,
            None => Vec::new(),
        };
        let mut anchors = RootCertStore::empty();
        anchors.add_parsable_certificates(trusted.iter().cloned());
        match roots.filter(|_| anchors.is_empty()) {
            Some(Roots::File(path)) => {
                Err(bad_file("CA file", path, "its certificates are damaged"))
            }
            Some(Roots::System) => Err(Error::invalid("this system trusts no CA")
                .hint("install the package ca-certificates, or name a CA file")),
            None => Ok(Self {
                verify: verify.clone(),
                anchors,
                trusted,
                algorithms,
            }),
        }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.verify == Verify::None {
            return Ok(ServerCertVerified::assertion());
        }
        let algorithms = self.algorithms.all;
        let legacy = || Certificate::parse(presented);
        let legacy_chain = || legacy()?.verify_chain(intermediates, &self.trusted, now, algorithms);
        let parsed = ParsedCertificate::try_from(presented).ok();
        let chain = parsed.as_ref().map(|parsed| {
            verify_server_cert_signed_by_trust_anchor(
                parsed,
                &self.anchors,
                intermediates,
                now,
                algorithms,
            )
        });
        match chain {
            None => legacy_chain()?,
            // The error's type is not exported, hence the text.
            Some(Err(error)) if format!("{error:?}").contains("CaUsedAsEndEntity") => {
                legacy_chain()?
            }
            Some(outcome) => outcome?,
        }

        let name = match &parsed {
            _ if matches!(self.verify, Verify::Ca(_)) => Ok(()),
            Some(parsed) => verify_server_name(parsed, host),
            None => Err(CertificateError::NotValidForName.into()),
        };
        let takes_common_name = matches!(self.verify, Verify::FullOrCommonName(_));
        if name.is_err() && takes_common_name && legacy()?.has_common_name(host)? {
            // rustls does not hold a common name to a CA's name constraints. This refuses those.
            legacy_chain()?;
        } else {
            name?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if ParsedCertificate::try_from(certificate).is_ok() {
            return crypto::verify_tls12_signature(
                message,
                certificate,
                signature,
                &self.algorithms,
            );
        }
        let certificate = Certificate::parse(certificate)?;
        let is_valid = self.algorithms.mapping.iter().any(|(scheme, algorithms)| {
            *scheme == signature.scheme
                && certificate.signed(message, signature.signature(), algorithms)
        });
        if !is_valid {
            return Err(CertificateError::BadSignature.into());
        }
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key = match ParsedCertificate::try_from(certificate) {
            Ok(parsed) => parsed.subject_public_key_info(),
            Err(_) => Certificate::parse(certificate)?.public_key()?.into(),
        };
        crypto::verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
