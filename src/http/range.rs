//! The `Range` field (RFC 9110 §14).

use std::ops::Range;

use super::fields::{self, decimal, split_once, strip_prefix_ignoring_case};

const MAX_RANGES: usize = 200;

/// What to send of a representation. Every range is non-empty and lies within it.
#[derive(Debug, PartialEq)]
pub enum Selection {
    Whole,
    One(Range<u64>),
    Many(Vec<Range<u64>>),
    Unsatisfiable,
}

/// A field that is malformed, or that would cost more than the whole representation, is ignored (§14.2).
pub fn select(field: &[u8], length: u64) -> Selection {
    match satisfiable_ranges(field, length) {
        None => Selection::Whole,
        Some(ranges) => match &ranges[..] {
            [] => Selection::Unsatisfiable,
            [only] => Selection::One(only.clone()),
            _ => Selection::Many(ranges),
        },
    }
}

fn satisfiable_ranges(field: &[u8], length: u64) -> Option<Vec<Range<u64>>> {
    let (mut ranges, mut asked, mut bytes_left) = (Vec::new(), 0, length);
    for member in fields::list(strip_prefix_ignoring_case(field, "bytes=")?) {
        asked += 1;
        if asked > MAX_RANGES {
            return None;
        }
        let range = match split_once(member, b'-')? {
            (b"", suffix) => length.saturating_sub(decimal(suffix)?)..length,
            (first, b"") => decimal(first)?..length,
            (first, last) => {
                let (first, last) = (decimal(first)?, decimal(last)?);
                (first <= last).then(|| first..last.saturating_add(1).min(length))?
            }
        };
        if !range.is_empty() {
            bytes_left = bytes_left.checked_sub(range.end - range.start)?;
            ranges.push(range);
        }
    }
    (asked > 0 && length > 0).then_some(ranges)
}

/// The value of `Content-Range` for a part.
pub fn content_range(range: &Range<u64>, length: u64) -> String {
    let [mut first, mut last, mut whole] = [itoa::Buffer::new(); 3];
    let (first, last) = (first.format(range.start), last.format(range.end - 1));
    ["bytes ", first, "-", last, "/", whole.format(length)].concat()
}
