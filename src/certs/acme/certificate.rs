//! An issued certificate, and the one that answers a challenge.

use std::path::Path;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use instant_acme::CertificateIdentifier;
use rcgen::{CertificateParams, CustomExtension, KeyPair};
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::sign::CertifiedKey;

use crate::certs::files;
use crate::config::Certificate;
use crate::error::Error;

#[derive(Clone)]
pub struct Issued {
    pub key: Arc<CertifiedKey>,
    /// In seconds since 1970.
    pub not_before: u64,
    pub not_after: u64,
    /// In hex.
    pub serial: String,
}

impl Issued {
    /// `pem` has the key and the chain.
    pub fn parse(pem: &[u8], path: &Path) -> Result<Self, Error> {
        let key = files::parse(
            &Certificate { chain: path.into(), key: path.into() },
            &[pem.into(), pem.into()],
        )?;
        let (_, leaf) = x509_parser::parse_x509_certificate(&key.cert[0]).map_err(Error::new)?;
        let [not_before, not_after] = [leaf.validity.not_before, leaf.validity.not_after]
            .map(|it| it.timestamp().max(0) as u64);
        Ok(Self {
            not_before,
            not_after,
            serial: format!("{:x}", leaf.serial),
            key: Arc::clone(&key),
        })
    }

    pub fn lifetime(&self) -> u64 {
        self.not_after.saturating_sub(self.not_before)
    }

    /// RFC 9773 §4.1.
    pub fn id(&self) -> Option<CertificateIdentifier<'static>> {
        CertificateIdentifier::try_from(&self.key.cert[0]).ok()
    }
}

/// RFC 8737 §3.
pub fn for_challenge(name: &str, key_authorization: &str) -> Option<Arc<CertifiedKey>> {
    let (mut params, key) =
        (CertificateParams::new([name.to_owned()]).ok()?, KeyPair::generate().ok()?);
    params.custom_extensions = vec![CustomExtension::new_acme_identifier(
        digest(&SHA256, key_authorization.as_bytes()).as_ref(),
    )];
    let chain = vec![params.self_signed(&key).ok()?.into()];
    // The usual check of a pair would refuse that critical extension.
    Some(Arc::new(CertifiedKey::new(chain, any_supported_type(&key.into()).ok()?)))
}
