//! Mutual TLS with no certificate authority. Each process makes a key that never leaves its memory, and publishes the
//! fingerprint through the API server, whose access control vouches for it.

use std::sync::Arc;

use rustls::{
    CipherSuite, ClientConfig, DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{CryptoProvider, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime},
    server::danger::{ClientCertVerified, ClientCertVerifier},
    version::TLS13,
};
use sha2::{Digest, Sha256};

use super::error::{Result, TransferError};
use crate::host::error::HostError;

/// The name in every certificate. Nothing checks it.
pub const NAME: &str = "cistern";

pub struct PeerIdentity {
    certificate: CertificateDer<'static>,
    key: PrivateKeyDer<'static>,
    provider: Arc<CryptoProvider>,
}

pub fn fingerprint(certificate: &CertificateDer) -> String {
    hex::encode(Sha256::digest(certificate))
}

impl PeerIdentity {
    pub fn generate() -> Result<Arc<Self>> {
        let made = rcgen::generate_simple_self_signed([NAME.into()]).map_err(unusable)?;
        let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
        #[expect(deprecated, reason = "kube uses ring too, and with two providers built in rustls cannot choose")]
        let mut provider = rustls::crypto::ring::default_provider();
        if !has_aes_instructions() {
            provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_CHACHA20_POLY1305_SHA256);
        }
        Ok(Arc::new(Self { certificate: made.cert.der().clone(), key, provider: provider.into() }))
    }

    pub fn fingerprint(&self) -> String {
        fingerprint(&self.certificate)
    }

    /// A client config that accepts only the certificate with the `expected` fingerprint.
    pub(super) fn client(&self, expected: &str) -> Result<ClientConfig> {
        let verifier = Arc::new(Verifier { expected: expected.into(), provider: self.provider.clone() });
        let builder = ClientConfig::builder_with_provider(self.provider.clone()).with_protocol_versions(&[&TLS13]);
        let builder = builder.map_err(unusable)?.dangerous().with_custom_certificate_verifier(verifier);
        let mut config =
            builder.with_client_auth_cert(vec![self.certificate.clone()], self.key.clone_key()).map_err(unusable)?;
        config.alpn_protocols = vec![b"h2".into()];
        Ok(config)
    }

    /// A server config that accepts any client which holds its certificate's key. Each call then checks
    /// the fingerprint.
    pub(super) fn server(&self) -> Result<ServerConfig> {
        let verifier = Arc::new(Verifier { expected: String::new(), provider: self.provider.clone() });
        let builder = ServerConfig::builder_with_provider(self.provider.clone()).with_protocol_versions(&[&TLS13]);
        let builder = builder.map_err(unusable)?.with_client_cert_verifier(verifier);
        let mut config =
            builder.with_single_cert(vec![self.certificate.clone()], self.key.clone_key()).map_err(unusable)?;
        config.alpn_protocols = vec![b"h2".into()];
        config.send_tls13_tickets = 0;
        config.ignore_client_order = !has_aes_instructions();
        Ok(config)
    }
}

/// Whether the CPU accelerates AES. If either side's does not, ChaCha20 is several times as fast.
fn has_aes_instructions() -> bool {
    cfg_select! {
        target_arch = "x86_64" => std::arch::is_x86_feature_detected!("aes"),
        target_arch = "aarch64" => std::arch::is_aarch64_feature_detected!("aes"),
        _ => false,
    }
}

fn unusable(error: impl std::error::Error + Send + Sync + 'static) -> TransferError {
    HostError::unreadable("this process's certificate", error).into()
}

#[derive(Debug)]
struct Verifier {
    expected: String,
    provider: Arc<CryptoProvider>,
}

type Verdict<T> = std::result::Result<T, rustls::Error>;

/// The part of a verifier that checks that the other side has its certificate's key.
macro_rules! proof_of_key {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Verdict<HandshakeSignatureValid> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Verdict<HandshakeSignatureValid> {
            verify_tls13_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.provider.signature_verification_algorithms.supported_schemes()
        }
    };
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        if fingerprint(certificate) == self.expected {
            Ok(ServerCertVerified::assertion())
        } else {
            Err(rustls::Error::General("its certificate is not the one in its NodePools".into()))
        }
    }

    proof_of_key!();
}

impl ClientCertVerifier for Verifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(&self, _: &CertificateDer, _: &[CertificateDer], _: UnixTime) -> Verdict<ClientCertVerified> {
        Ok(ClientCertVerified::assertion())
    }

    proof_of_key!();
}
