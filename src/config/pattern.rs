//! The path that a rule is for, with wildcards and placeholders. Matching never backtracks.

use memchr::memmem;
use percent_encoding::percent_decode_str;

use super::table::Parsed;
use crate::http::target;

/// Stands for one whole segment. No path holds it.
pub(super) const PLACEHOLDER: u8 = 0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Syntax {
    /// Only `*` is special.
    Toml,
    /// `:name` is a segment, and a last slash does not count.
    Netlify,
}

#[derive(Clone, Debug)]
pub(super) struct Pattern {
    /// The decoded text before the first wildcard, and after each.
    parts: Vec<Vec<u8>>,
    syntax: Syntax,
}

impl Pattern {
    /// Also returns the names of what it captures, in order. That of a wildcard is `splat`.
    pub fn parse(text: &str, syntax: Syntax) -> Parsed<(Self, Vec<&str>)> {
        let is_clean = !text.contains(['?', '#', '\0']) && !text.contains("//");
        if !text.starts_with('/') || !is_clean || text.contains("%00") {
            return Err("use a URL path such as /old or /blog/*, with no host or query".into());
        }
        let (mut parts, mut part, mut names) = (Vec::new(), Vec::new(), Vec::new());
        for segment in text[1..].split('/') {
            part.push(b'/');
            let name = segment.strip_prefix(':').filter(|it| !it.is_empty() && !it.contains('*'));
            if let (Some(name), Syntax::Netlify) = (name, syntax) {
                part.push(PLACEHOLDER);
                names.push(name);
                continue;
            }
            for (index, literal) in segment.replace("**", "*").split('*').enumerate() {
                if index > 0 {
                    parts.push(std::mem::take(&mut part));
                    names.push("splat");
                }
                part.extend(percent_decode_str(literal));
            }
        }
        parts.push(part);
        Ok((Self { parts, syntax }, names))
    }

    pub fn has_wildcard(&self) -> bool {
        self.parts.len() > 1
    }

    /// Whether it cannot tell two paths apart.
    pub fn equates(&self, a: &[u8], b: &[u8]) -> bool {
        a == b
            || self.syntax == Syntax::Netlify
                && (a.strip_suffix(b"/") == Some(b) || b.strip_suffix(b"/") == Some(a))
    }

    /// The whole segments that every match starts with. Each may be a [`PLACEHOLDER`].
    pub fn leading_segments(&self) -> impl Iterator<Item = &[u8]> {
        let mut segments = self.parts[0].split(|&byte| byte == b'/');
        if self.has_wildcard() {
            segments.next_back();
        }
        segments.filter(|segment| !segment.is_empty())
    }

    /// A URL prefix that holds all that the text could be meant to match. It is for guards, which a slip must not open.
    pub fn lenient_prefix(text: &str) -> String {
        let path = target::split_absolute(text).map_or(text, |(_, path)| path);
        let segments = path.split('/').filter(|segment| !matches!(*segment, "" | "."));
        let is_literal =
            |it: &&str| *it != ".." && !it.starts_with(':') && !it.contains(['*', '?', '#']);
        let decoded = |segment| format!("/{}", percent_decode_str(segment).decode_utf8_lossy());
        segments.take_while(is_literal).map(decoded).collect()
    }

    /// Some path that it matches.
    pub fn example(&self) -> Vec<u8> {
        let path = self.parts.join(&b'x');
        path.into_iter().map(|byte| if byte == PLACEHOLDER { b'x' } else { byte }).collect()
    }

    /// What each placeholder and wildcard matched. Each wildcard but the last takes as little as it can.
    pub fn captures(&self, path: &[u8]) -> Option<Vec<Vec<u8>>> {
        self.captures_exactly(path).or_else(|| match (self.syntax, path.strip_suffix(b"/")) {
            (Syntax::Toml, _) => None,
            (Syntax::Netlify, Some(bare)) => self.captures_exactly(bare),
            (Syntax::Netlify, None) => self.captures_exactly(&[path, b"/"].concat()),
        })
    }

    fn captures_exactly(&self, path: &[u8]) -> Option<Vec<Vec<u8>>> {
        let (mut captures, mut rest) = strip_part(path, &self.parts[0])?;
        for (index, part) in self.parts.iter().enumerate().skip(1) {
            let is_last = index == self.parts.len() - 1;
            let opening = part.split(|&byte| byte == PLACEHOLDER).next().unwrap_or_default();
            let mut start = match is_last && opening.len() == part.len() {
                true => rest.len().checked_sub(part.len())?,
                false => 0,
            };
            let (segments, after) = loop {
                start += memmem::find(rest.get(start..)?, opening)?;
                match strip_part(&rest[start..], part) {
                    Some((segments, after)) if !is_last || after.is_empty() => {
                        break (segments, after);
                    }
                    _ => start += 1,
                }
            };
            captures.push(&rest[..start]);
            captures.extend(segments);
            rest = after;
        }
        rest.is_empty().then(|| captures.into_iter().map(<[u8]>::to_vec).collect())
    }
}

/// If `path` starts with `part`: the segments that its placeholders took, and what follows.
fn strip_part<'p>(mut path: &'p [u8], part: &[u8]) -> Option<(Vec<&'p [u8]>, &'p [u8])> {
    let mut segments = Vec::new();
    for (index, literal) in part.split(|&byte| byte == PLACEHOLDER).enumerate() {
        if index > 0 {
            let length = memchr::memchr(b'/', path).unwrap_or(path.len());
            segments.push(path.split_off(..length).filter(|it| !it.is_empty())?);
        }
        path = path.strip_prefix(literal)?;
    }
    Some((segments, path))
}
