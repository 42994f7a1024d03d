//! Certificates that OpenSSL accepts and rustls does not.
//!
//! `openssl x509 -req` makes X.509 version 1 unless it is given extensions, `openssl req -x509`
//! marks its certificate as a CA, and both put the host in the common name only. Postgres's manual
//! gives those commands, so such servers are common.

use rustls::CertificateError;
use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use x509_cert::Version;
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::{rfc4519, rfc5280};
use x509_cert::der::{self, Decode, Encode};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{
    BasicConstraints, ExtendedKeyUsage, KeyUsage, NameConstraints, SubjectAltName,
};
use x509_cert::spki::AlgorithmIdentifierOwned;

/// As in rustls.
const MOST_INTERMEDIATES: u8 = 6;

type Algorithm = &'static dyn SignatureVerificationAlgorithm;
type Checked<T = ()> = Result<T, CertificateError>;

#[derive(PartialEq)]
pub(super) struct Certificate(x509_cert::Certificate);

impl Certificate {
    pub(super) fn parse(encoded: &CertificateDer<'_>) -> Checked<Self> {
        decoded(x509_cert::Certificate::from_der(encoded)).map(Self)
    }

    /// The SubjectPublicKeyInfo, in DER.
    pub(super) fn public_key(&self) -> Checked<Vec<u8>> {
        decoded(self.0.tbs_certificate.subject_public_key_info.to_der())
    }

    /// Whether this certificate's key signed `message`, with one of `algorithms`.
    pub(super) fn signed(
        &self,
        message: &[u8],
        signature: &[u8],
        algorithms: &[Algorithm],
    ) -> bool {
        let key = &self.0.tbs_certificate.subject_public_key_info;
        let bits = key.subject_public_key.raw_bytes();
        algorithms.iter().any(|algorithm| {
            is_algorithm(&key.algorithm, &algorithm.public_key_alg_id())
                && algorithm.verify_signature(bits, message, signature).is_ok()
        })
    }

    /// Checks that a server's certificate is one of `trusted`, or leads up to one.
    pub(super) fn verify_chain(
        &self,
        intermediates: &[CertificateDer<'_>],
        trusted: &[CertificateDer<'_>],
        now: UnixTime,
        algorithms: &[Algorithm],
    ) -> Checked {
        let parse_all = |encoded: &[CertificateDer<'_>]| -> Vec<Self> {
            encoded.iter().flat_map(Self::parse).collect()
        };
        let (intermediates, trusted) = (parse_all(intermediates), parse_all(trusted));
        self.check_alone(now)?;
        let serves_tls = |usage: KeyUsage| {
            usage.digital_signature() || usage.key_encipherment() || usage.key_agreement()
        };
        if !self.extension::<KeyUsage>()?.is_none_or(serves_tls) {
            return Err(CertificateError::InvalidPurpose);
        }
        if trusted.contains(self) {
            return Ok(());
        }
        let mut subject = self;
        for below in 0..=MOST_INTERMEDIATES {
            let issued = |issuer: &&Self| issuer.issued(subject, algorithms);
            if let Some(root) = trusted.iter().find(issued) {
                root.check_alone(now)?;
                // Version 1 cannot say that it is a CA, so a trusted one counts if it is a root.
                let content = &root.0.tbs_certificate;
                return match content.version {
                    Version::V1 if content.subject == content.issuer => Ok(()),
                    _ => root.check_is_ca(below),
                };
            }
            let issuer = intermediates.iter().find(issued);
            subject = issuer.ok_or(CertificateError::UnknownIssuer)?;
            subject.check_alone(now)?;
            subject.check_is_ca(below)?;
        }
        Err(CertificateError::UnknownIssuer)
    }

    /// libpq's rule: the common name counts unless an alternative name has the host's own kind.
    pub(super) fn has_common_name(&self, host: &ServerName<'_>) -> Checked<bool> {
        let alternatives = self.extension::<SubjectAltName>()?;
        let overrides = |name: &GeneralName| match host {
            ServerName::IpAddress(_) => matches!(name, GeneralName::IpAddress(_)),
            _ => matches!(name, GeneralName::DnsName(_)),
        };
        if alternatives.is_some_and(|names| names.0.iter().any(overrides)) {
            return Ok(false);
        }
        let parts = self.0.tbs_certificate.subject.0.iter();
        let mut attributes = parts.flat_map(|part| part.0.iter());
        let common = attributes.find(|attribute| attribute.oid == rfc4519::CN);
        Ok(common.is_some_and(|common| names_host(common.value.value(), host)))
    }

    fn issued(&self, subject: &Self, algorithms: &[Algorithm]) -> bool {
        let (content, signature) = (&subject.0.tbs_certificate, subject.0.signature.raw_bytes());
        let mut algorithms = algorithms.to_vec();
        algorithms.retain(|known| is_algorithm(&content.signature, &known.signature_alg_id()));
        self.0.tbs_certificate.subject == content.issuer
            && content
                .to_der()
                .is_ok_and(|message| self.signed(&message, signature, &algorithms))
    }

    /// The checks for every certificate in a chain.
    fn check_alone(&self, now: UnixTime) -> Checked {
        let content = &self.0.tbs_certificate;
        if now.as_secs() < content.validity.not_before.to_unix_duration().as_secs() {
            return Err(CertificateError::NotValidYet);
        }
        if now.as_secs() > content.validity.not_after.to_unix_duration().as_secs() {
            return Err(CertificateError::Expired);
        }
        let understood = [
            BasicConstraints::OID,
            ExtendedKeyUsage::OID,
            KeyUsage::OID,
            SubjectAltName::OID,
        ];
        // Name constraints are not evaluated here, so a chain that has any is refused.
        if content.extensions.iter().flatten().any(|extension| {
            extension.extn_id == NameConstraints::OID
                || (extension.critical && !understood.contains(&extension.extn_id))
        }) {
            return Err(CertificateError::UnhandledCriticalExtension);
        }
        match self.extension::<ExtendedKeyUsage>()? {
            Some(purposes) if !purposes.0.contains(&rfc5280::ID_KP_SERVER_AUTH) => {
                Err(CertificateError::InvalidPurpose)
            }
            _ => Ok(()),
        }
    }

    /// `below` is the number of CAs between this one and the server.
    fn check_is_ca(&self, below: u8) -> Checked {
        let is_ca = self.extension::<BasicConstraints>()?.is_some_and(|limits| {
            limits.ca && limits.path_len_constraint.is_none_or(|most| below <= most)
        });
        let usage = self.extension::<KeyUsage>()?;
        if is_ca && usage.is_none_or(|usage| usage.key_cert_sign()) {
            return Ok(());
        }
        Err(CertificateError::UnknownIssuer)
    }

    fn extension<'a, T: Decode<'a> + AssociatedOid>(&'a self) -> Checked<Option<T>> {
        let found = decoded(self.0.tbs_certificate.get::<T>())?;
        Ok(found.map(|(_critical, extension)| extension))
    }
}

/// A leading `*.` stands for one label of a DNS name.
fn names_host(pattern: &[u8], host: &ServerName<'_>) -> bool {
    let text = host.to_str();
    match (pattern.strip_prefix(b"*."), text.split_once('.'), host) {
        (Some(domain), Some((_, rest)), ServerName::DnsName(_)) => {
            domain.eq_ignore_ascii_case(rest.as_bytes())
        }
        _ => pattern.eq_ignore_ascii_case(text.as_bytes()),
    }
}

/// rustls gives an algorithm's identifier in DER, without the outer tag and length.
fn is_algorithm(identifier: &AlgorithmIdentifierOwned, known: &[u8]) -> bool {
    der::Any::encode_from(identifier).is_ok_and(|encoded| encoded.value() == known)
}

fn decoded<T>(outcome: der::Result<T>) -> Checked<T> {
    outcome.map_err(|_| CertificateError::BadEncoding)
}
