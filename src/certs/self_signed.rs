//! A certificate for development.

use std::sync::Arc;

use rustls::sign::CertifiedKey;

use super::files::certified;
use crate::config::{Address, Config};
use crate::error::Error;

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
    let made = rcgen::generate_simple_self_signed(names).map_err(|error| failed(&error))?;
    certified(vec![made.cert.into()], made.signing_key.into()).map_err(|error| failed(&error))
}
