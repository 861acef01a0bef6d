//! Basic authentication (RFC 7617): which realm guards a path, and whether credentials open it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{ACME_DIRECTORY, is_acme_token};
use crate::config::{self, Realm};
use crate::http::encoding::Encoding;
use crate::http::fields::{split_once, strip_prefix_ignoring_case};
use crate::http::request::{Field, Request};
use crate::http::target;

/// Far above any real name and password; bcrypt reads only 72 bytes.
const MAX_CREDENTIALS: usize = 1024;

/// A set of a site's realms.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Realms(u64);

impl Realms {
    /// The realm with the longest prefix of the path, or of a path that serves the same content: a precompressed
    /// sibling is guarded like its source, and a page like its clean URL.
    pub fn guarding(site: &config::Site, path: &[u8]) -> Self {
        if site.realms.is_empty() {
            return Self::default();
        }
        let source = Encoding::ALL
            .iter()
            .find_map(|it| path.strip_suffix(it.suffix().as_bytes()))
            .unwrap_or(path);
        let clean = source.strip_suffix(b".html").filter(|_| site.clean_urls).unwrap_or(source);
        let guards = |realm: &Realm| {
            [path, source, clean].iter().any(|it| target::below(it, &realm.prefix).is_some())
        };
        let spares =
            |realm: &Realm| realm.prefix.len() < ACME_DIRECTORY.len() && is_acme_token(path);
        Self(
            site.realms
                .iter()
                .position(|realm| guards(realm) && !spares(realm))
                .map_or(0, |index| 1 << index),
        )
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn includes(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub fn indexes(self) -> impl Iterator<Item = u8> {
        (0..u64::BITS - self.0.leading_zeros())
            .filter(move |index| self.0 & (1 << index) != 0)
            .map(|index| index as u8)
    }
}

/// The request's `name:password`, still in Base64.
pub fn credentials<'a>(request: &Request<'a>) -> Option<&'a [u8]> {
    let encoded =
        strip_prefix_ignoring_case(request.get(Field::Authorization)?, "basic ")?.trim_ascii();
    (encoded.len() <= MAX_CREDENTIALS).then_some(encoded)
}

pub fn name_and_password(credentials: &[u8]) -> Option<(String, Vec<u8>)> {
    let decoded = BASE64_STANDARD.decode(credentials).ok()?;
    let (name, password) = split_once(&decoded, b':')?;
    Some((str::from_utf8(name).ok()?.to_owned(), password.to_vec()))
}

/// Slow by design, so it belongs on a worker.
pub fn verify(realm: &Realm, credentials: &[u8]) -> bool {
    let Some((name, password)) = name_and_password(credentials) else { return false };
    let own_hash = realm.users.get(&name);
    // An unknown name takes as long as a known one, so that timing does not tell them apart.
    let hash = own_hash.or(realm.users.values().next());
    hash.is_some_and(|hash| bcrypt::verify(password, hash).unwrap_or(false)) && own_hash.is_some()
}
