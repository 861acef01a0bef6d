//! The files of a TLS identity. The certificate and the key are given together or not at all.

use std::path::PathBuf;

use super::settings::{TLS_CERT, TLS_KEY};
use super::table::Layers;
use crate::error::Error;

/// The two PEM files of a TLS identity.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Certificate {
    /// The certificate, followed by its intermediates.
    pub chain: PathBuf,
    /// The private key.
    pub key: PathBuf,
}

pub(super) fn certificate(layers: &Layers) -> Result<Option<Certificate>, Error> {
    let (given, missing) = match (layers.optional(&TLS_CERT)?, layers.optional(&TLS_KEY)?) {
        (Some(chain), Some(key)) => return Ok(Some(Certificate { chain, key })),
        (None, None) => return Ok(None),
        (Some(_), None) => (&TLS_CERT, &TLS_KEY),
        (None, Some(_)) => (&TLS_KEY, &TLS_CERT),
    };
    let missing = layers.origin(given).spell(missing.name);
    let hint = "give both the certificate and its private key; they may be the same file";
    Err(layers.error(given, format!("needs {missing}")).hint(hint))
}
