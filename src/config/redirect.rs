//! Redirect rules. Matching never backtracks, and what a wildcard captures can change neither the
//! host of the target nor the framing of the response.

use memchr::memmem;
use percent_encoding::{
    AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, percent_encode, utf8_percent_encode,
};

use super::document::expect_keys;
use super::table::{Key, Parsed, Table, Value};
use crate::error::Error;

const FROM: Key<Pattern> = Key::new("from", Pattern::parse);
const TO: Key<Vec<Piece>> = Key::new("to", target);
const STATUS: Key<u16> = Key { default: Some("301"), ..Key::new("status", status) };

/// A capture may land in a path, a query or a fragment, so it keeps only what is inert in all.
const IN_CAPTURE: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// The target is a URL already; only what no URL may hold is encoded.
const IN_TARGET: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\');

/// One `[[redirect]]`.
#[derive(Debug)]
pub(super) struct Redirect {
    from: Pattern,
    to: Vec<Piece>,
    status: u16,
}

/// The decoded text before the first wildcard, and after each.
#[derive(Debug)]
struct Pattern {
    start: Vec<u8>,
    after_wildcards: Vec<Vec<u8>>,
}

#[derive(Debug)]
enum Piece {
    Text(String),
    /// The index of a wildcard, from 0.
    Capture(usize),
}

impl Redirect {
    pub fn new(table: &Table) -> Result<Self, Error> {
        expect_keys(table, "[[redirect]]", [FROM.name, TO.name, STATUS.name])?;
        let rule = table.alone();
        let (from, to, status) = (rule.get(&FROM)?, rule.get(&TO)?, rule.get(&STATUS)?);
        let wildcards = from.after_wildcards.len();
        for piece in &to {
            match piece {
                Piece::Capture(index) if *index >= wildcards => {
                    let what = format!("uses ${}, but from has {wildcards} of *", index + 1);
                    return Err(rule.error(&TO, what).hint("$1 stands for the first * in from"));
                }
                Piece::Text(text) if (wildcards, text.as_bytes()) == (0, &from.start) => {
                    let error = rule.error(&TO, "is the same as from");
                    return Err(error.hint("a browser would loop; remove the rule"));
                }
                _ => {}
            }
        }
        Ok(Self { from, to, status })
    }

    /// The status and the `Location`, if this rule matches `path`.
    #[inline]
    pub fn apply(&self, path: &[u8]) -> Option<(u16, String)> {
        let captures = self.from.captures(path)?;
        let mut location = String::new();
        for piece in &self.to {
            match piece {
                Piece::Text(text) => location.push_str(text),
                Piece::Capture(index) => {
                    location.extend(percent_encode(captures[*index], IN_CAPTURE));
                }
            }
        }
        // `//name` would lead to another host.
        let slashes = location.bytes().take_while(|byte| *byte == b'/').count();
        location.drain(..slashes.saturating_sub(1));
        Some((self.status, location))
    }
}

impl Pattern {
    fn parse(value: &Value) -> Parsed<Self> {
        let text = &value.text;
        if !text.starts_with('/') || text.contains(['?', '#']) || text.contains("//") {
            return Err("use a URL path such as /old or /blog/*, with no host or query".into());
        }
        let text = text.replace("**", "*");
        let mut literals = text.split('*').map(|literal| percent_decode_str(literal).collect());
        Ok(Self { start: literals.next().unwrap_or_default(), after_wildcards: literals.collect() })
    }

    /// What each wildcard matched. Each but the last takes as little as it can.
    #[inline]
    fn captures<'p>(&self, path: &'p [u8]) -> Option<Vec<&'p [u8]>> {
        let rest = path.strip_prefix(self.start.as_slice())?;
        let Some((end, between)) = self.after_wildcards.split_last() else {
            return rest.is_empty().then(Vec::new);
        };
        let mut rest = rest.strip_suffix(end.as_slice())?;
        let mut captures = Vec::new();
        for literal in between {
            let at = memmem::find(rest, literal)?;
            captures.push(&rest[..at]);
            rest = &rest[at + literal.len()..];
        }
        captures.push(rest);
        Some(captures)
    }
}

fn target(value: &Value) -> Parsed<Vec<Piece>> {
    let text = value.text.as_str();
    let is_local = text.starts_with('/') && !text.starts_with("//");
    if !is_local {
        let host = text
            .split_once("://")
            .filter(|(scheme, _)| matches!(&*scheme.to_ascii_lowercase(), "http" | "https"))
            .and_then(|(_, rest)| rest.split(['/', '?', '#']).next())
            .filter(|host| !host.is_empty())
            .ok_or("use a path such as /news/$1, or a URL such as https://example.com/$1")?;
        if host.contains('$') {
            return Err("a visitor could choose the host; put a / between it and the $".into());
        }
    }

    let encoded = utf8_percent_encode(text, IN_TARGET).to_string();
    let mut parts = encoded.split('$');
    let mut pieces = Vec::from_iter(parts.next().map(|first| Piece::Text(first.into())));
    for part in parts {
        let Some(digit @ b'1'..=b'9') = part.bytes().next() else {
            return Err("after $ comes a wildcard's number, 1 to 9; write %24 for a dollar".into());
        };
        pieces.push(Piece::Capture(usize::from(digit - b'1')));
        pieces.extend((part.len() > 1).then(|| Piece::Text(part[1..].into())));
    }
    Ok(pieces)
}

fn status(value: &Value) -> Parsed<u16> {
    let status = value.text.parse().ok().filter(|status| matches!(status, 301..=303 | 307 | 308));
    status.ok_or_else(|| "use 301, 302, 303, 307 or 308".into())
}
