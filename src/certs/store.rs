//! The certificates in use, chosen by SNI and renewed when their files change. A bad pair never replaces a good one.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustls::pki_types::ServerName;
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use super::files::{fingerprint, parse, read};
use super::managed::Managed;
use super::self_signed;
use crate::config::{Certificate, Config, Role};
use crate::error::Error;
use crate::observe::events;

/// RFC 8737 §6.2.
pub const CHALLENGE_PROTOCOL: &[u8] = b"acme-tls/1";

/// Whether it is from an authority that checks TLS-ALPN-01.
pub fn is_challenge(hello: &ClientHello<'_>) -> bool {
    hello.alpn().is_some_and(|offered| offered.eq([CHALLENGE_PROTOCOL]))
}

#[derive(Debug, Default)]
pub struct Certificates {
    table: Mutex<Table>,
    pub managed: Managed,
}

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

impl Table {
    fn for_name(&self, name: &[u8]) -> Option<&Arc<CertifiedKey>> {
        let site = self.config.as_ref()?.site_for(name);
        let own = site.and_then(|site| self.by_site[site]).map(|pair| &self.pairs[pair].key);
        own.or(self.self_signed.as_ref()).or(self.pairs.first().map(|pair| &pair.key))
    }
}

impl Certificates {
    /// Takes on a configuration's certificates: all of them or none.
    pub fn load(&self, config: &Arc<Config>) -> Result<(), Error> {
        let files = config.certificates();
        if files.is_empty()
            && !config.tls_self_signed
            && config.acme_names.is_empty()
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
            .then(|| earlier.map_or_else(|| self_signed::generate(config), Ok))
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

    /// Whether a connection that was opened for `server_name` may ask for `host` too (RFC 9110 §7.4).
    pub fn covers(&self, server_name: &str, host: &[u8]) -> bool {
        let (Some(shown), Some(own)) = (self.for_name(server_name.as_bytes()), self.for_name(host))
        else {
            return true;
        };
        let names_host = || {
            let host = ServerName::try_from(host).ok()?;
            let certificate = ParsedCertificate::try_from(shown.end_entity_cert().ok()?).ok()?;
            rustls::client::verify_server_name(&certificate, &host).ok()
        };
        Arc::ptr_eq(&shown, &own) || names_host().is_some()
    }

    /// Until a name has its own from the authority, any other stands in.
    fn for_name(&self, name: &[u8]) -> Option<Arc<CertifiedKey>> {
        let from_files = || self.lock().for_name(name).cloned();
        self.managed
            .certificate(name)
            .or_else(from_files)
            .or_else(|| self.managed.any_certificate())
    }

    fn lock(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().unwrap_or_default();
        if is_challenge(&hello) {
            self.managed.challenge_certificate(name)
        } else {
            self.for_name(name.as_bytes())
        }
    }
}
