//! The fields of Compression Dictionary Transport (RFC 9842).

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::fields::{decimal, list, strip_prefix_ignoring_case};
use super::request::{Field, Request};

/// The SHA-256 of a dictionary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DictionaryId(pub [u8; 32]);

impl DictionaryId {
    pub fn of(bytes: &[u8]) -> Self {
        let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes);
        Self(digest.as_ref().try_into().expect("SHA-256 has 32 bytes"))
    }

    /// The one that the client holds (§2.2).
    pub fn available_to(request: &Request<'_>) -> Option<Self> {
        let field = request
            .get(Field::AvailableDictionary)
            .filter(|_| !request.is_repeated(Field::AvailableDictionary))?;
        let encoded = field.strip_prefix(b":")?.strip_suffix(b":").filter(|it| it.len() == 44)?;
        BASE64_STANDARD.decode(encoded).ok()?.try_into().ok().map(Self)
    }
}

/// Whether a browser will keep a response with this `Cache-Control` fresh for a while, and so as a dictionary (§2.2.1).
pub fn has_lifetime(cache_control: &str) -> bool {
    let directives = || list(cache_control.as_bytes());
    directives().any(|it| strip_prefix_ignoring_case(it, "max-age=").and_then(decimal) > Some(0))
        && !directives()
            .any(|it| it.eq_ignore_ascii_case(b"no-store") || it.eq_ignore_ascii_case(b"no-cache"))
}

/// Whether the page that asks may read the response, so that a delta's size tells it nothing new (§9.3.3).
pub fn is_readable(request: &Request<'_>, allowed_origin: Option<&[u8]>) -> bool {
    match (request.get(Field::FetchSite), request.get(Field::FetchMode)) {
        (None | Some(b"same-origin"), _) | (_, None | Some(b"navigate" | b"same-origin")) => true,
        (_, Some(b"cors")) => request
            .get(Field::Origin)
            .zip(allowed_origin)
            .is_some_and(|(origin, allowed)| allowed == b"*" || allowed == origin),
        _ => false,
    }
}

/// The value of `Use-As-Dictionary` for a decoded URL path. It matches that path, with any other hash in its name.
pub fn offer(path: &[u8]) -> String {
    let pattern = match around_hash(path) {
        Some((before, after)) => format!("{}*{}", literal(before), literal(after)),
        None => literal(path),
    };
    format!("match=\"{pattern}\"")
}

/// Whether two paths, or two names, may be two builds of one file.
pub fn are_versions(a: &[u8], b: &[u8]) -> bool {
    a == b || around_hash(a).is_some_and(|parts| around_hash(b) == Some(parts))
}

fn around_hash(path: &[u8]) -> Option<(&[u8], &[u8])> {
    let name_start = memchr::memrchr(b'/', path).map_or(0, |slash| slash + 1);
    let hash = hash_in(&path[name_start..])?;
    Some((&path[..name_start + hash.start], &path[name_start + hash.end..]))
}

/// Where a bundler has put a hash: before a dot, as eight or more hex digits or as eight characters of Base64.
fn hash_in(name: &[u8]) -> Option<Range<usize>> {
    const LENGTH: usize = 8;
    let ends = || memchr::memrchr_iter(b'.', name);
    let follows_separator = |start: usize| matches!(name[..start], [.., b'.' | b'-' | b'_']);
    let hex = ends().find_map(|end| {
        let start =
            end - name[..end].iter().rev().take_while(|byte| byte.is_ascii_hexdigit()).count();
        (end - start >= LENGTH && (start == 0 || follows_separator(start))).then_some(start..end)
    });
    hex.or_else(|| {
        ends().filter_map(|end| Some(end.checked_sub(LENGTH)?..end)).find(|range| {
            let text = &name[range.clone()];
            let is_word = !text[0].is_ascii_digit()
                && !text[1..].iter().any(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit());
            follows_separator(range.start)
                && !is_word
                && text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte))
        })
    })
}

/// As a browser spells it in a URL, as text of a URL pattern, inside a structured field's string.
fn literal(path: &[u8]) -> String {
    const ENCODED: &AsciiSet = &CONTROLS
        .add(b' ')
        .add(b'"')
        .add(b'#')
        .add(b'%')
        .add(b'<')
        .add(b'>')
        .add(b'?')
        .add(b'[')
        .add(b'\\')
        .add(b']')
        .add(b'^')
        .add(b'`')
        .add(b'{')
        .add(b'|')
        .add(b'}');
    let mut text = String::with_capacity(path.len());
    for character in percent_encode(path, ENCODED).flat_map(str::chars) {
        match character {
            '*' | '+' | '(' | ')' => text.extend(['\\', '\\', character]),
            // Outside a group, even an escaped colon would end a scheme.
            ':' => text.push_str(r"{\\:}"),
            _ => text.push(character),
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pattern_frees_the_hash_and_nothing_else() {
        for (name, pattern) in [
            ("index-B3x_k-9Q.js", "index-*.js"),
            ("vendor-react--3x_kA9_.js.map", "vendor-react-*.js.map"),
            ("main.3f2a9c1e.chunk.js", "main.*.chunk.js"),
            ("12345678.3f2a9c1e.chunk.js", "12345678.*.chunk.js"),
            ("app-5JXQ7TKA.css", "app-*.css"),
            ("index.a1b2c3d4.js", "index.*.js"),
            ("page-0f1e2d3c4b5a6978.js", "page-*.js"),
            ("0f1e2d3c4b5a6978.css", "*.css"),
            ("[slug]-0f1e2d3c4b5a6978.js", "%5Bslug%5D-*.js"),
            (
                "style.min.9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08.css",
                "style.min.*.css",
            ),
            ("hoisted.BScVxmeO.js", "hoisted.*.js"),
            ("date-selector.js", "date-selector.js"),
            ("user-Settings.js", "user-Settings.js"),
            ("jquery-3.7.1.min.js", "jquery-3.7.1.min.js"),
            ("MyWidget.js", "MyWidget.js"),
            ("a (1)+*:é\".js", r"a%20\\(1\\)\\+\\*{\\:}%C3%A9%22.js"),
        ] {
            let path = format!("/v-12345678.d/{name}");
            assert_eq!(offer(path.as_bytes()), format!("match=\"/v-12345678.d/{pattern}\""));
        }
    }

    #[test]
    fn only_a_positive_max_age_is_a_lifetime() {
        assert!(has_lifetime("public, Max-Age=60") && has_lifetime("private,max-age=1,immutable"));
        for value in
            ["no-cache", "max-age=0", "s-maxage=60", "max-age=60, no-store", "max-age=x", ""]
        {
            assert!(!has_lifetime(value), "{value}");
        }
    }
}
