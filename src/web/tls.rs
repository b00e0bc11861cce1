//! Which servers a client trusts: the system's authorities, or those in its `caCertificate`.

use std::sync::Arc;

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use x509_parser::{certificate::X509Certificate, parse_x509_certificate};

use crate::model::error::{ModelError, Result};

/// Blocks.
pub fn config(ca_certificate: Option<&str>) -> Result<ClientConfig> {
    let invalid = |problem: &dyn std::fmt::Display| ModelError::invalid("caCertificate", problem.to_string());
    #[expect(deprecated, reason = "kube uses ring too, and with two providers built in rustls cannot choose")]
    let provider = Arc::new(ring::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| invalid(&error))?;
    let mut roots = RootCertStore::empty();
    let Some(pem) = ca_certificate else {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        return Ok(builder.with_root_certificates(roots).with_no_client_auth());
    };
    // Text that was pasted into YAML is often indented.
    let pem = pem.lines().map(str::trim).collect::<Vec<_>>().join("\n");
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect();
    roots.add_parsable_certificates(certificates.clone());
    if roots.is_empty() {
        return Err(invalid(&"it holds no certificate in PEM"));
    }
    let verifier = Arc::new(OwnAuthorities { certificates, roots, algorithms });
    Ok(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
}

/// Verifies as rustls does, with two allowances that curl makes and that `openssl req -x509` needs. A server may show
/// one of the trusted certificates itself, even if that is an authority's. And a certificate with no alternative names
/// is for its common name.
#[derive(Debug)]
struct OwnAuthorities {
    certificates: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for OwnAuthorities {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(shown)?;
        let (_, fields) = parse_x509_certificate(shown).map_err(|_| CertificateError::BadEncoding)?;
        if self.certificates.iter().any(|trusted| trusted == shown) {
            check_validity(&fields, now)?;
        } else {
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, self.algorithms.all)?;
        }
        if !is_for_common_name(&fields, name) {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn check_validity(certificate: &X509Certificate, now: UnixTime) -> Result<(), CertificateError> {
    let validity = certificate.validity();
    match now.as_secs().cast_signed() {
        now if now < validity.not_before.timestamp() => Err(CertificateError::NotValidYet),
        now if now > validity.not_after.timestamp() => Err(CertificateError::Expired),
        _ => Ok(()),
    }
}

fn is_for_common_name(certificate: &X509Certificate, name: &ServerName) -> bool {
    let common_name = certificate.subject().iter_common_name().last().and_then(|found| found.as_str().ok());
    matches!(certificate.subject_alternative_name(), Ok(None))
        && common_name.is_some_and(|common_name| common_name.eq_ignore_ascii_case(&name.to_str()))
}

/// Explains the refusals whose own message is only the name of a code.
pub fn explain(message: &str) -> Option<&'static str> {
    [
        (
            "UnknownIssuer",
            "no trusted authority has signed the server's certificate; give its authority as caCertificate",
        ),
        (
            "CaUsedAsEndEntity",
            "the server's certificate is an authority's; give that very certificate as caCertificate",
        ),
        (
            "UnsupportedCertVersion",
            "the server's certificate is of X.509 version 1; issue it again with a subjectAltName",
        ),
    ]
    .into_iter()
    .find_map(|(code, explanation)| message.contains(code).then_some(explanation))
}
