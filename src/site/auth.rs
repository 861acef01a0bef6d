//! Basic authentication (RFC 7617): which realm guards a path, and whether credentials open it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::cache::realms::Realms;
use crate::config::{self, Login, Realm};
use crate::http::encoding::Encoding;
use crate::http::fields::{split_once, strip_prefix_ignoring_case};
use crate::http::request::{Field, Request};
use crate::http::target;

/// Far above any real name and password; bcrypt reads only 72 bytes.
const MAX_CREDENTIALS: usize = 1024;

/// Of the operator's realms and of the rules files', each the one with the longest prefix of the path; or, if there is
/// none, that of its [source](of_source).
pub fn guarding(site: &config::Site, path: &[u8]) -> Realms {
    if site.realms.is_empty() {
        return Realms::default();
    }
    let guards = |realm: &Realm| {
        let is_exempt = realm.prefix.len() < ACME_DIRECTORY.len() && is_acme_token(path);
        realm.strip_from(path).is_some_and(|rest| matches!(rest, [] | [b'/', ..])) && !is_exempt
    };
    let nearest = |is_of_rules_file| {
        let mut realms =
            (0..).zip(&site.realms).filter(|(_, it)| it.is_of_rules_file == is_of_rules_file);
        let own = realms.clone().find(|(_, it)| guards(it));
        let found = own.or_else(|| realms.find(|(_, it)| copy_suffix(site, it, path).is_some()));
        found.map_or(Realms::default(), |(index, _)| Realms::only(index))
    };
    nearest(false).union(nearest(true))
}

/// A precompressed sibling has the content of its source, and a page that of its clean URL. If a realm names one of
/// those, these are such realms, each with the length of what the path adds to its prefix.
pub fn of_source(site: &config::Site, path: &[u8]) -> impl Iterator<Item = (Realms, usize)> {
    let realms = site.realms.iter().enumerate();
    realms.filter_map(|(index, realm)| Some((Realms::only(index), copy_suffix(site, realm, path)?)))
}

fn copy_suffix(site: &config::Site, realm: &Realm, path: &[u8]) -> Option<usize> {
    let added = realm.strip_from(path)?;
    let is_suffix = |(page, encoding): (&str, &str)| {
        added.strip_prefix(page.as_bytes()) == Some(encoding.as_bytes())
    };
    (!added.is_empty() && suffixes(site).any(is_suffix)).then_some(added.len())
}

/// Whether a forced rule refuses the file at `path`, there or at a URL that has the same content.
pub fn is_refused(site: &config::Site, path: &[u8]) -> bool {
    suffixes(site).any(|(page, encoding)| {
        let url =
            path.strip_suffix(encoding.as_bytes()).and_then(|it| it.strip_suffix(page.as_bytes()));
        url.is_some_and(|url| site.redirects.refuses(url))
    })
}

/// What a file's name may add to the URL that it is served at: a page's extension, then an encoding's.
pub fn suffixes(site: &config::Site) -> impl Iterator<Item = (&'static str, &'static str)> {
    let encodings = || [""].into_iter().chain(Encoding::ALL.map(Encoding::suffix));
    let pages = [""].into_iter().chain((site.clean_urls || site.rules_files).then_some(".html"));
    pages.flat_map(move |page| encodings().map(move |encoding| (page, encoding)))
}

/// Where a certificate authority looks for its token (RFC 8555 §8.3).
pub const ACME_DIRECTORY: &str = "/.well-known/acme-challenge";

/// The authority has no password and must reach the token, so rules for the whole site pass these by.
pub fn is_acme_token(path: &[u8]) -> bool {
    target::below(path, ACME_DIRECTORY)
        .is_some_and(|token| token.len() > 1 && !token[1..].contains(&b'/'))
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
pub fn verify(login: &Login, credentials: &[u8]) -> bool {
    let Some((name, password)) = name_and_password(credentials) else { return false };
    let own_hash = login.users.get(&name);
    // An unknown name takes as long as a known one, so that timing does not tell them apart.
    let hash = own_hash.or(login.users.values().next());
    hash.is_some_and(|hash| hash.verify(&password)) && own_hash.is_some()
}
