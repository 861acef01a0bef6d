//! The certificates in use, chosen by SNI and renewed when their files change. A bad pair never replaces a good one.

#![allow(
    clippy::disallowed_methods,
    reason = "files are read at start and on the reload thread, never on a loop"
)]

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::config::{Address, Certificate, Config, Role};
use crate::error::Error;
use crate::observe::events;

#[derive(Debug, Default)]
pub struct Certificates(Mutex<Table>);

#[derive(Debug, Default)]
struct Table {
    pairs: Vec<Pair>,
    /// Knows which site a name belongs to.
    config: Option<Arc<Config>>,
    /// By site: its pair's index.
    by_site: Vec<Option<usize>>,
    /// For a name that no site with a pair has. If there is none, the first pair stands in.
    self_signed: Option<Arc<CertifiedKey>>,
}

#[derive(Clone, Debug)]
struct Pair {
    files: Certificate,
    /// A hash of what the files last held, good or bad, so that each change is handled once.
    seen: Option<u64>,
    key: Arc<CertifiedKey>,
}

/// Each distinct pair of files, the top-level one first.
pub fn pairs(config: &Config) -> Vec<&Certificate> {
    let mut pairs = Vec::new();
    for pair in config
        .certificate
        .iter()
        .chain(config.sites.iter().filter_map(|site| site.certificate.as_ref()))
    {
        if !pairs.contains(&pair) {
            pairs.push(pair);
        }
    }
    pairs
}

impl Certificates {
    /// Takes on a configuration's certificates: all of them or none.
    pub fn load(&self, config: &Arc<Config>) -> Result<(), Error> {
        let files = pairs(config);
        if files.is_empty()
            && !config.tls_self_signed
            && config.listeners.iter().any(|it| it.role == Role::Tls)
        {
            return Err(Error::new("the HTTPS listeners would have no certificate")
                .hint("restart to serve plain HTTP"));
        }
        let load_pair = |&files: &&Certificate| {
            let contents = read(files)?;
            Ok(Pair {
                files: files.clone(),
                seen: Some(fingerprint(&contents)),
                key: parse(files, &contents)?,
            })
        };
        let pairs = files.iter().map(load_pair).collect::<Result<_, Error>>()?;
        let by_site = config
            .sites
            .iter()
            .map(|site| files.iter().position(|&it| Some(it) == site.certificate.as_ref()));
        // Keeping it spares whoever has told a browser to trust it.
        let earlier = self.lock().self_signed.clone();
        let self_signed = config
            .tls_self_signed
            .then(|| earlier.map_or_else(|| self_signed(config), Ok))
            .transpose()?;
        *self.lock() = Table {
            pairs,
            config: Some(Arc::clone(config)),
            by_site: by_site.collect(),
            self_signed,
        };
        Ok(())
    }

    /// Rereads the files. Comparing their contents sees through links, mounts and frozen times.
    pub fn renew(&self) {
        let pairs = self.lock().pairs.clone();
        for (index, mut pair) in pairs.into_iter().enumerate() {
            let contents = read(&pair.files);
            let seen = contents.as_ref().ok().map(fingerprint);
            if std::mem::replace(&mut pair.seen, seen) == seen {
                continue;
            }
            let renewed = contents
                .and_then(|contents| parse(&pair.files, &contents))
                .map(|key| pair.key = key);
            let chain = pair.files.chain.clone();
            self.lock().pairs[index] = pair;
            match renewed {
                Ok(()) => {
                    events::info(format_args!("reloaded the certificate {}", chain.display()))
                }
                Err(error) => events::error(format_args!(
                    "cannot reload the certificate, so the old one stays: {error}"
                )),
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let table = self.lock();
        let site =
            table.config.as_ref()?.site_for(hello.server_name().unwrap_or_default().as_bytes());
        let own = site.and_then(|site| table.by_site[site]).map(|pair| &table.pairs[pair].key);
        own.or(table.self_signed.as_ref()).or(table.pairs.first().map(|pair| &pair.key)).cloned()
    }
}

fn read(files: &Certificate) -> Result<[Vec<u8>; 2], Error> {
    let read = |path: &Path| {
        std::fs::read(path)
            .map_err(|error| Error::new(format!("cannot read {}: {error}", path.display())))
    };
    Ok([read(&files.chain)?, read(&files.key)?])
}

fn fingerprint(contents: &[Vec<u8>; 2]) -> u64 {
    twox_hash::XxHash3_64::oneshot(&contents.concat())
}

fn parse(files: &Certificate, contents: &[Vec<u8>; 2]) -> Result<Arc<CertifiedKey>, Error> {
    let (chain_path, key_path) = (files.chain.display(), files.key.display());
    let [chain, key] =
        contents.each_ref().map(|pem| pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem));
    let chain = CertificateDer::pem_slice_iter(chain)
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|it| !it.is_empty());
    let chain = chain.ok_or_else(|| {
        Error::new(format!("{chain_path} holds no valid PEM certificate"))
            .hint("--tls-cert takes the whole chain, such as certbot's fullchain.pem")
    })?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| {
        Error::new(format!("{key_path} holds no valid PEM private key"))
            .hint("--tls-key takes a key without a passphrase; `openssl pkey -in OLD -out NEW` removes one")
    })?;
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

fn certified(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<Arc<CertifiedKey>, rustls::Error> {
    CertifiedKey::from_der(chain, key, &rustls::crypto::aws_lc_rs::default_provider()).map(Arc::new)
}

/// For this machine's names, the listeners' and the sites'.
fn self_signed(config: &Config) -> Result<Arc<CertifiedKey>, Error> {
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
