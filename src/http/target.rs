//! The request target (RFC 3986): its host, and the one way from its path to a name below the root.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, percent_decode, percent_encode};

use super::fields::{split_once, strip_prefix_ignoring_case};

/// A decoded path that starts with `/` and holds no NUL and no empty, `.` or `..` segment, so it stays below
/// whatever it is appended to. Names are bytes and are never Unicode-normalised.
#[derive(Clone, Debug, PartialEq)]
pub struct CleanPath<'a>(Cow<'a, [u8]>);

impl<'a> CleanPath<'a> {
    pub const ROOT: Self = Self(Cow::Borrowed(b"/"));

    /// Decodes once, then resolves dot segments. `None` for a bad escape, a NUL, or a path that climbs above the root.
    pub fn parse(encoded: &'a str) -> Option<Self> {
        let encoded = encoded.as_bytes();
        if encoded.first() != Some(&b'/') {
            return None;
        }
        // No branch and no early exit, which lets the compiler test many bytes at once.
        let needs_work = |(&before, &byte): (&u8, &u8)| {
            (before == b'/') & ((byte == b'/') | (byte == b'.')) | (byte == b'%') | (byte == 0)
        };
        if !encoded.iter().zip(&encoded[1..]).map(needs_work).fold(false, |any, this| any | this) {
            return Some(Self(Cow::Borrowed(encoded)));
        }
        // `percent_decode` lets a malformed escape through.
        let is_escape = |at: usize| {
            encoded.get(at + 1..at + 3).is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit))
        };
        let decoded = Cow::from(percent_decode(encoded));
        if !memchr::memchr_iter(b'%', encoded).all(is_escape) || decoded.contains(&0) {
            return None;
        }
        let mut clean = Vec::with_capacity(decoded.len());
        let mut names_directory = false;
        for segment in decoded.split(|&byte| byte == b'/') {
            names_directory = matches!(segment, b"" | b"." | b"..");
            if segment == b".." {
                clean.truncate(memchr::memrchr(b'/', &clean)?);
            } else if !names_directory {
                clean.push(b'/');
                clean.extend_from_slice(segment);
            }
        }
        clean.extend(names_directory.then_some(b'/'));
        Some(Self(Cow::Owned(clean)))
    }

    /// The path of a link within the site, without its query and fragment.
    pub fn of_link(link: &'a str) -> Option<Self> {
        Self::parse(link.split(['?', '#']).next()?)
    }

    /// For a path that is made of decoded parts.
    pub fn of_decoded(path: &[u8]) -> Option<CleanPath<'static>> {
        Some(CleanPath::parse(&encode(path).to_string())?.to_static())
    }

    /// The file `name` in each directory that this path is in or names, from the innermost to just below the root.
    pub fn in_each_ancestor(&self, name: &'static str) -> impl Iterator<Item = CleanPath<'static>> {
        let slashes = memchr::memrchr_iter(b'/', &self.0).filter(|&slash| slash > 0);
        slashes.map(move |slash| CleanPath([&self.0[..=slash], name.as_bytes()].concat().into()))
    }

    /// The directory that its first `length` bytes are in or name.
    pub fn directory_within(&self, length: usize) -> CleanPath<'static> {
        let slash = memchr::memrchr(b'/', &self.0[..length]).unwrap_or(0);
        CleanPath(self.0[..=slash].to_vec().into())
    }

    pub fn to_static(&self) -> CleanPath<'static> {
        CleanPath(self.0.to_vec().into())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The rest of the path after the whole segments of `prefix`; `None` if nothing is left, or it lies elsewhere.
    pub fn below(&self, prefix: &str) -> Option<CleanPath<'_>> {
        let rest = below(&self.0, prefix).filter(|rest| !rest.is_empty())?;
        Some(CleanPath(Cow::Borrowed(rest)))
    }
}

/// What follows the whole segments of `prefix`: nothing, or something that starts with `/`.
pub fn below<'a>(path: &'a [u8], prefix: &str) -> Option<&'a [u8]> {
    // Comparing with an empty string is slow: `memcmp` touches its dangling pointer with a masked load.
    let rest = if prefix.is_empty() { path } else { path.strip_prefix(prefix.as_bytes())? };
    matches!(rest.first(), None | Some(b'/')).then_some(rest)
}

/// Encodes a decoded path for a `Location` or a link. A backslash is encoded, as browsers would read it as a slash.
pub fn encode(path: &[u8]) -> PercentEncode<'_> {
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    percent_encode(path, RESERVED)
}

/// The path, and the query with its `?` or empty.
pub fn split_query(target: &str) -> (&str, &str) {
    target.split_at(target.bytes().position(|byte| byte == b'?').unwrap_or(target.len()))
}

/// The authority and the rest of an absolute-form target (RFC 9112 §3.2.2).
pub fn split_absolute(target: &str) -> Option<(&str, &str)> {
    let rest = ["http://", "https://"]
        .iter()
        .find_map(|scheme| strip_prefix_ignoring_case(target.as_bytes(), scheme))?;
    let rest = &target[target.len() - rest.len()..];
    Some(rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len())))
}

/// What follows an authority, as an origin-form target.
pub fn rooted(rest: &str) -> Cow<'_, str> {
    if rest.starts_with('/') { rest.into() } else { format!("/{rest}").into() }
}

/// The host of a well-formed `host[:port]` (RFC 9110 §7.2).
pub fn host_of(authority: &[u8]) -> Option<&[u8]> {
    const IN_NAME: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0);
        while byte < 128u8 {
            table[byte as usize] = byte.is_ascii_alphanumeric()
                || matches!(byte, b'-' | b'.' | b'_' | b'~' | b'!' | b'$'..=b',' | b';' | b'=');
            byte += 1;
        }
        table
    };
    let host_len = match authority.strip_prefix(b"[") {
        Some(bracketed) => {
            let (address, _) = split_once(bracketed, b']')?;
            str::from_utf8(address).ok()?.parse::<std::net::Ipv6Addr>().ok()?;
            address.len() + 2
        }
        None => authority.iter().take_while(|&&byte| IN_NAME[usize::from(byte)]).count(),
    };
    match authority.split_at(host_len) {
        (host, []) => Some(host),
        (host @ [_, ..], [b':', port @ ..]) if port.iter().all(u8::is_ascii_digit) => Some(host),
        _ => None,
    }
}
