//! QPACK (RFC 9204), to which the section numbers here refer, with no dynamic table in either direction.
//!
//! So no stream waits for another, and a cached file's fields are encoded once.

use std::sync::LazyLock;

use crate::clock::Date;
use crate::proto::field_line::{FieldLine, Name};
use crate::proto::primitives::{integer, string, write_integer, write_name, write_string};
use crate::site::response::Response;

/// Appendix A.
#[rustfmt::skip]
pub const STATIC: [(&str, &str); 99] = [
    (":authority", ""), (":path", "/"), ("age", "0"), ("content-disposition", ""), ("content-length", "0"),
    ("cookie", ""), ("date", ""), ("etag", ""), ("if-modified-since", ""), ("if-none-match", ""),
    ("last-modified", ""), ("link", ""), ("location", ""), ("referer", ""), ("set-cookie", ""),
    (":method", "CONNECT"), (":method", "DELETE"), (":method", "GET"), (":method", "HEAD"), (":method", "OPTIONS"),
    (":method", "POST"), (":method", "PUT"), (":scheme", "http"), (":scheme", "https"), (":status", "103"),
    (":status", "200"), (":status", "304"), (":status", "404"), (":status", "503"), ("accept", "*/*"),
    ("accept", "application/dns-message"), ("accept-encoding", "gzip, deflate, br"), ("accept-ranges", "bytes"),
    ("access-control-allow-headers", "cache-control"), ("access-control-allow-headers", "content-type"),
    ("access-control-allow-origin", "*"), ("cache-control", "max-age=0"), ("cache-control", "max-age=2592000"),
    ("cache-control", "max-age=604800"), ("cache-control", "no-cache"), ("cache-control", "no-store"),
    ("cache-control", "public, max-age=31536000"), ("content-encoding", "br"), ("content-encoding", "gzip"),
    ("content-type", "application/dns-message"), ("content-type", "application/javascript"),
    ("content-type", "application/json"), ("content-type", "application/x-www-form-urlencoded"),
    ("content-type", "image/gif"), ("content-type", "image/jpeg"), ("content-type", "image/png"),
    ("content-type", "text/css"), ("content-type", "text/html; charset=utf-8"), ("content-type", "text/plain"),
    ("content-type", "text/plain;charset=utf-8"), ("range", "bytes=0-"),
    ("strict-transport-security", "max-age=31536000"),
    ("strict-transport-security", "max-age=31536000; includesubdomains"),
    ("strict-transport-security", "max-age=31536000; includesubdomains; preload"), ("vary", "accept-encoding"),
    ("vary", "origin"), ("x-content-type-options", "nosniff"), ("x-xss-protection", "1; mode=block"),
    (":status", "100"), (":status", "204"), (":status", "206"), (":status", "302"), (":status", "400"),
    (":status", "403"), (":status", "421"), (":status", "425"), (":status", "500"), ("accept-language", ""),
    ("access-control-allow-credentials", "FALSE"), ("access-control-allow-credentials", "TRUE"),
    ("access-control-allow-headers", "*"), ("access-control-allow-methods", "get"),
    ("access-control-allow-methods", "get, post, options"), ("access-control-allow-methods", "options"),
    ("access-control-expose-headers", "content-length"), ("access-control-request-headers", "content-type"),
    ("access-control-request-method", "get"), ("access-control-request-method", "post"), ("alt-svc", "clear"),
    ("authorization", ""), ("content-security-policy", "script-src 'none'; object-src 'none'; base-uri 'none'"),
    ("early-data", "1"), ("expect-ct", ""), ("forwarded", ""), ("if-range", ""), ("origin", ""),
    ("purpose", "prefetch"), ("server", ""), ("timing-allow-origin", "*"), ("upgrade-insecure-requests", "1"),
    ("user-agent", ""), ("x-forwarded-for", ""), ("x-frame-options", "deny"), ("x-frame-options", "sameorigin"),
];
const DATE: usize = 6;
const STATUS_200: usize = 25;

/// The flags of a field line that refers to the static table or to none (§4.5.2, §4.5.4, §4.5.6).
const INDEXED: u8 = 0xc0;
const NAME_REFERENCE: u8 = 0x50;
const LITERAL_NAME: u8 = 0x20;

static STATIC_LINES: LazyLock<[FieldLine<'static>; STATIC.len()]> = LazyLock::new(|| {
    STATIC.map(|(name, value)| FieldLine::new(Name::new(name.as_bytes()), value.as_bytes()))
});

/// Gives `each` the lines of a whole section, and returns the sum of their sizes. `None` if it is malformed.
#[inline]
pub fn decode(
    mut block: &[u8],
    scratch: &mut Vec<u8>,
    mut each: impl FnMut(FieldLine<'_>),
) -> Option<usize> {
    let (block, table, mut expanded) = (&mut block, &*STATIC_LINES, 0);
    // §4.5.1: it requires no insert, and so its base must not be negative.
    integer(block, 8).filter(|&count| count == 0 && matches!(block, [..0x80, ..]))?;
    integer(block, 7)?;
    while let Some(first) = block.first() {
        let line = match first {
            INDEXED.. => *table.get(integer(block, 6)?)?,
            0x50..0x60 | 0x70..0x80 => {
                FieldLine::new(table.get(integer(block, 4)?)?.name, string(block, 7, scratch)?)
            }
            0x20..0x40 => {
                FieldLine::new(Name::new(string(block, 3, scratch)?), string(block, 7, scratch)?)
            }
            _ => return None,
        };
        expanded += line.size();
        each(line);
    }
    Some(expanded)
}

#[inline]
pub fn encode(response: &Response, date: &Date, out: &mut Vec<u8>) {
    out.extend_from_slice(&[0, 0]);
    match response.status.as_u16() {
        200 => write_integer(out, INDEXED, 6, STATUS_200),
        _ => write_line(out, (b":status", response.status.as_str().as_bytes())),
    }
    write_integer(out, NAME_REFERENCE, 4, DATE);
    write_string(out, 0, 7, &date.text);
    if let Some(representation) = &response.prebuilt {
        out.extend_from_slice(representation.qpack.get_or_init(|| {
            let mut block = Vec::new();
            representation.head.whole().iter().for_each(|line| write_line(&mut block, line));
            block.into()
        }));
    }
    response.lines.iter().for_each(|line| write_line(out, line));
}

pub fn write_line(out: &mut Vec<u8>, (name, value): (&[u8], &[u8])) {
    let has_name = |&index: &usize| STATIC[index].0.as_bytes().eq_ignore_ascii_case(name);
    let named = || (0..STATIC.len()).filter(has_name);
    if let Some(index) = named().find(|&index| STATIC[index].1.as_bytes() == value) {
        return write_integer(out, INDEXED, 6, index);
    }
    match named().next() {
        Some(index) => write_integer(out, NAME_REFERENCE, 4, index),
        None => write_name(out, LITERAL_NAME, 3, name),
    }
    write_string(out, 0, 7, value);
}
