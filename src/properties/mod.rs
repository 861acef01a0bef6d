//! What must hold for any input to the parsers that we wrote. Each function panics if it does not.
//!
//! The seeded property tests beside this file and the fuzz targets in `.ci/fuzz` both call them.

mod hpack;
mod http2;
#[cfg(test)]
mod http2_seeded;
mod http3;
#[cfg(test)]
mod http3_seeded;
mod rules_files;
#[cfg(test)]
mod seeded;

pub use hpack::hpack_agrees_with;
pub use http2::responses_stay_whole;
pub use http3::http3_ignores_splits;
use httparse::Header;
pub use rules_files::rules_stay_inert;

use crate::http::conditional::{Validators, Verdict};
use crate::http::encoding::Accepted;
use crate::http::range::{self, Selection};
use crate::http::request::{Field, Request, Version};
use crate::http::target::{self, CleanPath};
use crate::proto::http1::{Decoder, Message, Then};

/// A target that parses stays below the root, and survives being sent back in a `Location`.
pub fn target_stays_inside(encoded: &str) {
    target::host_of(
        target::split_absolute(encoded).map_or(encoded, |(authority, _)| authority).as_bytes(),
    );
    let Some(path) = CleanPath::parse(target::split_query(encoded).0) else { return };
    let bytes = path.as_bytes();
    assert!(bytes.starts_with(b"/") && !bytes.contains(&0));
    assert!(!bytes.windows(2).any(|pair| pair == b"//"));
    assert!(bytes.split(|&byte| byte == b'/').all(|name| name != b"." && name != b".."));

    let location = target::encode(bytes).to_string();
    assert!(location.bytes().all(|byte| byte.is_ascii_graphic() && !b"\\?#\"<".contains(&byte)));
    assert_eq!(CleanPath::parse(&location), Some(path));
}

/// Ranges are not empty, lie within the file, and together are no longer than it.
pub fn ranges_fit(field: &[u8], length: u64) {
    let ranges = match range::select(field, length) {
        Selection::Whole => return,
        Selection::Unsatisfiable => return assert!(length > 0),
        Selection::One(range) => vec![range],
        Selection::Many(ranges) => ranges,
    };
    assert!(
        ranges.len() <= 200
            && ranges.iter().all(|range| range.start < range.end && range.end <= length)
    );
    assert!(
        ranges.iter().map(|range| u128::from(range.end - range.start)).sum::<u128>()
            <= length.into()
    );
}

/// Whatever a field holds, only our own tag or `*` matches, and only a named encoding or `*` is accepted.
pub fn fields_are_read_strictly(value: &[u8]) {
    let mentions =
        |text: &str| value.windows(text.len()).any(|it| it.eq_ignore_ascii_case(text.as_bytes()));
    let validators = Validators { etag: "\"abc\"", modified: Some(1_000_000_000) };
    let verdict = |name| with_fields(&[(name, value)], |request| validators.evaluate(request));
    let may_match = value == b"*" || mentions("\"abc\"");
    assert!(may_match || verdict("If-None-Match") == Verdict::Proceed);
    assert!(may_match || verdict("If-Match") == Verdict::PreconditionFailed);
    assert!(
        verdict("If-Modified-Since") == Verdict::Proceed
            || verdict("If-Unmodified-Since") == Verdict::Proceed
    );
    assert!(
        mentions("abc")
            || mentions("46:40")
            || !with_fields(&[("If-Range", value)], |it| validators.allow_range(it))
    );

    let accepted = with_fields(&[("Accept-Encoding", value)], Accepted::by);
    assert!(accepted.all.includes(accepted.favourites));
    assert!(accepted.all.iter().all(|encoding| mentions(encoding.name()) || mentions("*")));
}

/// The same messages come out whether `input` arrives whole, or in pieces of these sizes with pauses between.
pub fn splitting_changes_nothing(input: &[u8], sizes: &[u8]) {
    // A fault in an unfinished line is found only when the line ends.
    let input = [input, b"\n"].concat();
    let interrupted = [Then::Repeat, Then::Pause, Then::Continue];
    assert_eq!(
        transcript([&input[..]].into_iter(), &[Then::Continue]),
        transcript(in_pieces(&input, sizes), &interrupted)
    );
}

fn in_pieces<'a>(mut input: &'a [u8], sizes: &[u8]) -> impl Iterator<Item = &'a [u8]> {
    let mut sizes = sizes.iter().map(|&size| usize::from(size).max(1)).cycle();
    std::iter::from_fn(move || {
        let size = sizes.next().unwrap_or(1).min(input.len());
        input.split_off(..size).filter(|piece| !piece.is_empty())
    })
}

/// What a decoder makes of its input, up to the message that ends the connection.
fn transcript<'a>(pieces: impl Iterator<Item = &'a [u8]>, reactions: &[Then]) -> Vec<String> {
    let (mut decoder, mut seen, mut reactions) =
        (Decoder::default(), Vec::new(), reactions.iter().cycle());
    for piece in pieces {
        let mut fresh = piece;
        while !fresh.is_empty() || !decoder.needs_input() {
            let mut has_ended = false;
            decoder.decode(std::mem::take(&mut fresh), |message| {
                let then = reactions.next().copied().unwrap_or(Then::Continue);
                if then == Then::Repeat {
                    return then;
                }
                let (description, goes_on) = match message {
                    Message::Request(it, next) => {
                        let facts =
                            (it.method, it.target, it.version, it.host, it.get(Field::Range), next);
                        (format!("{facts:?}"), next.keeps_alive())
                    }
                    Message::Rejected(rejected) => (format!("{rejected:?}"), false),
                    Message::Http2Preface => ("preface".to_owned(), false),
                };
                seen.push(description);
                has_ended = !goes_on;
                if goes_on { then } else { Then::Pause }
            });
            if has_ended {
                return seen;
            }
        }
    }
    seen
}

fn with_fields<T>(fields: &[(&str, &[u8])], inspect: impl FnOnce(&Request<'_>) -> T) -> T {
    let headers: Vec<_> = fields.iter().map(|&(name, value)| Header { name, value }).collect();
    inspect(&Request::new("GET", "/", Version::Http11, &headers))
}
