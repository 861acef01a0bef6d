//! The names that an authority certifies, as the loops see them: each one's certificate, and any challenge under way.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustls::sign::CertifiedKey;

use crate::observe::metrics::CertificateStatus;

#[derive(Debug, Default)]
pub struct Managed(Mutex<BTreeMap<String, Name>>);

#[derive(Clone, Debug, Default)]
pub struct Name {
    pub certificate: Option<Arc<CertifiedKey>>,
    pub challenge: Option<Challenge>,
    pub status: CertificateStatus,
}

#[derive(Clone, Debug)]
pub struct Challenge {
    /// The answer for HTTP-01: the token, a dot, and the account's thumbprint.
    pub key_authorization: String,
    /// The answer for TLS-ALPN-01.
    pub certificate: Arc<CertifiedKey>,
}

impl Managed {
    pub(super) fn replace(&self, names: BTreeMap<String, Name>) {
        let _dropped_after_unlocking = std::mem::replace(&mut *self.lock(), names);
    }

    pub fn key_authorization(&self, token: &str) -> Option<String> {
        let answers = |it: &&Challenge| {
            it.key_authorization.split_once('.').is_some_and(|(ours, _)| ours == token)
        };
        self.lock()
            .values()
            .flat_map(|name| &name.challenge)
            .find(answers)
            .map(|it| it.key_authorization.clone())
    }

    pub fn statuses(&self) -> Vec<CertificateStatus> {
        self.lock().values().map(|name| name.status.clone()).collect()
    }

    pub(super) fn certificate(&self, name: &[u8]) -> Option<Arc<CertifiedKey>> {
        self.lock().get(str::from_utf8(name).ok()?.trim_end_matches('.'))?.certificate.clone()
    }

    pub(super) fn any_certificate(&self) -> Option<Arc<CertifiedKey>> {
        self.lock().values().find_map(|name| name.certificate.clone())
    }

    pub(super) fn challenge_certificate(&self, name: &str) -> Option<Arc<CertifiedKey>> {
        self.lock()
            .get(name)?
            .challenge
            .as_ref()
            .map(|challenge| Arc::clone(&challenge.certificate))
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, Name>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
