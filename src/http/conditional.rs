//! Conditional requests (RFC 9110 §13).

use std::cmp::Ordering;
use std::time::UNIX_EPOCH;

use super::fields::split_once;
use super::request::{Field, Request};

/// What identifies one version of a representation.
#[derive(Clone, Copy, Debug)]
pub struct Validators<'a> {
    /// With its quotes, and `W/` if it is weak.
    pub etag: &'a str,
    /// Whole seconds since 1970. Without it, dates in the request validate nothing.
    pub modified: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Proceed,
    NotModified,
    PreconditionFailed,
}

#[derive(Clone, Copy, PartialEq)]
enum Comparison {
    Strong,
    Weak,
}

impl Validators<'_> {
    /// Evaluates the preconditions of a GET or HEAD in the order of §13.2.2.
    pub fn evaluate(&self, request: &Request<'_>) -> Verdict {
        let listed =
            |field, comparison| request.all(field).any(|tags| self.is_among(tags, comparison));
        let compare = |field| Some(self.modified?.cmp(&date(request, field)?));

        let failed = match request.has(Field::IfMatch) {
            true => !listed(Field::IfMatch, Comparison::Strong),
            false => compare(Field::IfUnmodifiedSince) == Some(Ordering::Greater),
        };
        if failed {
            return Verdict::PreconditionFailed;
        }
        let unchanged = match request.has(Field::IfNoneMatch) {
            true => listed(Field::IfNoneMatch, Comparison::Weak),
            // After a rollback the client's date is the later one, and its copy is not current.
            false => compare(Field::IfModifiedSince) == Some(Ordering::Equal),
        };
        if unchanged { Verdict::NotModified } else { Verdict::Proceed }
    }

    /// Whether `If-Range` is absent, or names exactly this version (§13.1.5).
    pub fn allow_range(&self, request: &Request<'_>) -> bool {
        let Some(condition) = request.get(Field::IfRange) else { return true };
        let same_tag = condition.starts_with(b"\"") && condition == self.etag.as_bytes();
        same_tag
            || self.modified.is_some_and(|modified| date(request, Field::IfRange) == Some(modified))
    }

    fn is_among(&self, mut tags: &[u8], comparison: Comparison) -> bool {
        if tags == b"*" {
            return true;
        }
        let ours = self.etag.trim_start_matches("W/").trim_matches('"').as_bytes();
        // Split at quotes, since a tag may hold a comma.
        while let Some((before, rest)) = split_once(tags, b'"')
            && let Some((tag, rest)) = split_once(rest, b'"')
        {
            let either_weak = before.ends_with(b"W/") || self.etag.starts_with("W/");
            if tag == ours && (comparison == Comparison::Weak || !either_weak) {
                return true;
            }
            tags = rest;
        }
        false
    }
}

/// A malformed or repeated date is ignored (§13.1.3).
fn date(request: &Request<'_>, field: Field) -> Option<u64> {
    let text = request.get(field).filter(|_| !request.is_repeated(field))?;
    let time = httpdate::parse_http_date(str::from_utf8(text).ok()?).ok()?;
    Some(time.duration_since(UNIX_EPOCH).ok()?.as_secs())
}
