//! Reads a certificate chain and its key from PEM files, as people really put them together.

#![allow(
    clippy::disallowed_methods,
    reason = "files are read at start and on the reload thread, never on a loop"
)]

use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use crate::config::Certificate;
use crate::error::Error;

pub fn read(files: &Certificate) -> Result<[Vec<u8>; 2], Error> {
    let read = |path: &Path| {
        std::fs::read(path)
            .map_err(|error| Error::new(format!("cannot read {}: {error}", path.display())))
    };
    Ok([read(&files.chain)?, read(&files.key)?])
}

pub fn fingerprint(contents: &[Vec<u8>; 2]) -> u64 {
    twox_hash::XxHash3_64::oneshot(&contents.concat())
}

pub fn parse(files: &Certificate, contents: &[Vec<u8>; 2]) -> Result<Arc<CertifiedKey>, Error> {
    let (chain_path, key_path) = (files.chain.display(), files.key.display());
    let [chain, key] = contents.each_ref().map(|pem| normalised(pem));
    let sections = chain.matches("CERTIFICATE-----").count().div_ceil(2);
    let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<Vec<_>, _>>();
    let chain = chain.ok().filter(|it| !it.is_empty());
    let chain = chain.ok_or_else(|| {
        Error::new(format!("{chain_path} holds no valid PEM certificate"))
            .hint("--tls-cert takes the whole chain, such as certbot's fullchain.pem")
    })?;
    if chain.len() < sections {
        let error = Error::new(format!(
            "{chain_path} has {sections} certificates, of which only {} can be read",
            chain.len()
        ));
        return Err(error.hint(
            "each must stand between -----BEGIN CERTIFICATE----- and -----END CERTIFICATE-----",
        ));
    }
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| {
        Error::new(format!("{key_path} holds no valid PEM private key"))
            .hint("--tls-key takes a key without a passphrase; `openssl pkey -in OLD -out NEW` removes one")
    })?;
    if x509_parser::parse_x509_certificate(&chain[0]).is_ok_and(|(_, it)| it.version().0 == 0) {
        return Err(Error::new(format!("{chain_path} is an X.509 version 1 certificate, which can name no host")).hint(format!(
            "make a new one: openssl req -x509 -key {key_path} -out {chain_path} -days 365 -subj /CN=HOST -addext subjectAltName=DNS:HOST"
        )));
    }
    certified(chain, key).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => {
            Error::new(format!("the key {key_path} does not match the certificate {chain_path}"))
                .hint("the server's own certificate must come first in the chain")
        }
        error => Error::new(format!(
            "cannot use the certificate {chain_path} with the key {key_path}: {error}"
        ))
        .hint("the key must be RSA of 2048 bits or more, ECDSA or Ed25519"),
    })
}

pub fn certified(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<Arc<CertifiedKey>, rustls::Error> {
    CertifiedKey::from_der(chain, key, &rustls::crypto::aws_lc_rs::default_provider()).map(Arc::new)
}

/// Puts each boundary on a line of its own. `cat` joins files that have no final newline, or that start with a
/// byte-order mark, and a parser would pass over a section whose boundary is so hidden.
fn normalised(pem: &[u8]) -> String {
    let text = String::from_utf8_lossy(pem)
        .replace("-----BEGIN ", "\n-----BEGIN ")
        .replace('\u{feff}', "");
    let lines = text.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty());
    lines.flat_map(|line| [line, "\n"]).collect()
}
