//! A certificate for development.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rcgen::{CertificateParams, ExtendedKeyUsagePurpose, KeyPair};
use rustls::sign::CertifiedKey;

use super::files::certified;
use crate::config::{Address, Config};
use crate::error::Error;

const DAY: Duration = Duration::from_secs(86_400);

/// For this machine's names, the listeners' and the sites'.
pub fn generate(config: &Config) -> Result<Arc<CertifiedKey>, Error> {
    let mut names: Vec<String> = ["localhost", "127.0.0.1", "::1"].map(String::from).into();
    names.extend(config.sites.iter().flat_map(|site| site.hosts.clone()));
    names.extend(config.listeners.iter().filter_map(|listener| match &listener.address {
        Address::Host { host, .. } => Some(host.clone()),
        _ => None,
    }));
    names.sort();
    names.dedup();
    let failed = |error: &dyn std::fmt::Display| {
        Error::new(format!("cannot make a self-signed certificate: {error}"))
    };
    let make = || {
        let (mut params, key, now) =
            (CertificateParams::new(names)?, KeyPair::generate()?, SystemTime::now());
        // Apple's systems want both, and at most 825 days.
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        (params.not_before, params.not_after) = ((now - DAY).into(), (now + 800 * DAY).into());
        Ok::<_, rcgen::Error>((params.self_signed(&key)?, key))
    };
    let (certificate, key) = make().map_err(|error| failed(&error))?;
    certified(vec![certificate.into()], key.into()).map_err(|error| failed(&error))
}
