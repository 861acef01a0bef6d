//! Certificates for test servers, and a TLS client that lets the test judge which one it got.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::PublicKeyData;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};

/// A new self-signed certificate and its key.
pub struct Identity {
    pub certificate_pem: String,
    pub certificate_der: Vec<u8>,
    pub key_pem: String,
}

impl Identity {
    pub fn new(names: &[&str]) -> Identity {
        let names: Vec<String> = names.iter().map(|name| name.to_string()).collect();
        let pair = rcgen::generate_simple_self_signed(names).unwrap();
        Identity {
            certificate_pem: pair.cert.pem(),
            certificate_der: pair.cert.der().to_vec(),
            key_pem: pair.signing_key.serialize_pem(),
        }
    }
}

/// Makes Chromium trust this key's certificate without counting it as an error, which would turn its cache off.
pub fn chromium_trust_flag(key_pem: &str) -> String {
    let public = rcgen::KeyPair::from_pem(key_pem).unwrap().subject_public_key_info();
    let hash = BASE64_STANDARD.encode(digest(&SHA256, &public));
    format!("--ignore-certificate-errors-spki-list={hash}")
}

/// Accepts any certificate whose key the server holds.
pub fn client_config(alpn: &[&str]) -> Arc<ClientConfig> {
    let mut provider = crypto::aws_lc_rs::default_provider();
    if alpn == ["h3"] {
        // So the hello fits one datagram, which leaves the server the least to answer with.
        provider.kx_groups = vec![crypto::aws_lc_rs::kx_group::X25519];
    }
    let provider = Arc::new(provider);
    let algorithms = provider.signature_verification_algorithms;
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(AnyIssuer(algorithms)))
        .with_no_client_auth();
    config.alpn_protocols = alpn.iter().map(|name| name.as_bytes().to_vec()).collect();
    Arc::new(config)
}

#[derive(Debug)]
struct AnyIssuer(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyIssuer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
