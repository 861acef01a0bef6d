//! Which site answers for a host name: an exact name, then the longest wildcard, then the default.
//! A look-up does not allocate, and its cost does not grow with the number of sites.

use std::net::Ipv6Addr;

use super::table::{Parsed, Value};

/// The longest name that DNS can hold (RFC 1035 §2.3.4), without the final dot.
const MAX_NAME: usize = 253;

/// Site indices by host name.
#[derive(Debug, Default)]
pub(super) struct Hosts {
    /// A wildcard stands here without its star, as `.example.com`.
    names: foldhash::HashMap<Box<[u8]>, usize>,
    has_wildcards: bool,
    /// Whether any name leads elsewhere than to the default site.
    needs_look_up: bool,
    default: Option<usize>,
}

impl Hosts {
    pub fn new(default: Option<usize>) -> Self {
        Self { default, ..Self::default() }
    }

    /// Gives the result of [`pattern`] to `site`. Returns false if another site has it.
    pub fn insert(&mut self, pattern: &str, site: usize) -> bool {
        self.has_wildcards |= pattern.starts_with('*');
        self.needs_look_up |= self.default != Some(site);
        let name = bare(pattern.trim_start_matches('*').as_bytes());
        *self.names.entry(name.into()).or_insert(site) == site
    }

    #[inline]
    pub fn find(&self, host: &[u8]) -> Option<usize> {
        if self.needs_look_up { self.look_up(bare(host)).or(self.default) } else { self.default }
    }

    fn look_up(&self, host: &[u8]) -> Option<usize> {
        let mut buffer = [0; MAX_NAME];
        let name = buffer.get_mut(..host.len()).filter(|_| !host.starts_with(b"."))?;
        name.copy_from_slice(host);
        name.make_ascii_lowercase();
        let site = match self.names.get(&*name) {
            None if self.has_wildcards => {
                memchr::memchr_iter(b'.', name).find_map(|dot| self.names.get(&name[dot..]))
            }
            exact => exact,
        };
        site.copied()
    }
}

/// Drops the brackets of an IPv6 address, or the final dot of a name.
fn bare(host: &[u8]) -> &[u8] {
    match host {
        [b'[', bare @ .., b']'] | [bare @ .., b'.'] | bare => bare,
    }
}

/// Whether `text` has the form of a host name or an IPv4 address.
pub(super) fn is_name(text: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
    };
    text.len() <= MAX_NAME && text.strip_suffix('.').unwrap_or(text).split('.').all(is_label)
}

/// A name, a name after `*.`, or an IP address; in lower case.
pub(super) fn pattern(value: &Value) -> Parsed<String> {
    let text = value.text.to_ascii_lowercase();
    if let Ok(ip) = text.trim_matches(['[', ']']).parse::<Ipv6Addr>() {
        return Ok(format!("[{ip}]"));
    }
    if is_name(text.strip_prefix("*.").unwrap_or(&text)) {
        return Ok(text.trim_end_matches('.').to_owned());
    }
    Err(match text.as_str() {
        "*" => "to answer for every other host, set default = true",
        text if !text.is_ascii() => "write an international name in its xn-- form",
        _ => "use a name such as example.com or *.example.com, with no scheme, port or path",
    }
    .into())
}
