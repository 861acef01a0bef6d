//! Parsers for the settings of automatic HTTPS.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use super::table::{Parsed, Value};
use super::{hosts, parse};

pub(super) enum Wanted {
    /// Whether a `[[site]]`'s own hosts are.
    Hosts(bool),
    Name(String),
}

pub(super) fn wanted(value: &Value) -> Parsed<Wanted> {
    parse::switch(value).map(Wanted::Hosts).or_else(|_| hosts::pattern(value).map(Wanted::Name))
}

pub(super) fn email(value: &Value) -> Parsed<String> {
    let is_plain = |part: &str| {
        !part.is_empty() && !part.contains(|c: char| c.is_whitespace() || "@,?<>".contains(c))
    };
    match value.text.split_once('@') {
        Some((name, domain)) if is_plain(name) && is_plain(domain) => Ok(value.text.clone()),
        _ => Err("use one address, such as admin@example.com".into()),
    }
}

pub(super) fn directory(value: &Value) -> Parsed<String> {
    match value.text.parse::<http::Uri>() {
        Ok(url) if url.scheme_str() == Some("https") && url.host().is_some() => Ok(url.to_string()),
        _ => Err("use the https:// URL of the authority's ACME directory".into()),
    }
}

/// Authorities hand it out in either alphabet, padded or not.
pub(super) fn binding_key(value: &Value) -> Parsed<Vec<u8>> {
    let text = value.text.trim_end_matches('=').replace('+', "-").replace('/', "_");
    let key = BASE64_URL_SAFE_NO_PAD.decode(text).ok().filter(|key| !key.is_empty());
    key.ok_or_else(|| "use the HMAC key as the authority gave it, in Base64".into())
}
