//! Parsers for configured headers. A response header that is accepted here is well formed, and
//! cannot break the framing or the validators of a response.

use http::{HeaderName, HeaderValue};

use super::table::{Parsed, Value};

/// A name and a value.
pub(super) type Header = (String, String);

/// The headers that only the server may write.
const RESERVED: &[&str] = &[
    "connection",
    "content-length",
    "content-range",
    "date",
    "etag",
    "keep-alive",
    "last-modified",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// Splits `Name: value`.
pub(super) fn split(line: &str) -> Parsed<Header> {
    let (name, value) = line.split_once(':').ok_or("write it as 'Name: value'")?;
    well_formed(name.trim(), value.trim())
}

/// A response header, written as `Name: value`.
pub(super) fn line(value: &Value) -> Parsed<Header> {
    let (name, value) = split(&value.text)?;
    settable(&name, &value)
}

fn well_formed(name: &str, value: &str) -> Parsed<Header> {
    HeaderName::try_from(name).map_err(|_| "a header's name has letters, digits and hyphens")?;
    HeaderValue::try_from(value)
        .map_err(|_| "a header's value is one line, with no control characters")?;
    Ok((name.to_owned(), value.to_owned()))
}

pub(super) fn settable(name: &str, value: &str) -> Parsed<Header> {
    if RESERVED.iter().any(|reserved| name.eq_ignore_ascii_case(reserved)) {
        return Err(format!("the server writes {name} itself; remove it"));
    }
    well_formed(name, value)
}

/// A media type, perhaps with parameters.
pub(super) fn media_type(value: &Value) -> Parsed<String> {
    let (essence, parameters) =
        value.text.split_at(value.text.find(';').unwrap_or(value.text.len()));
    let is_token = |text: &str| HeaderName::try_from(text).is_ok();
    let essence = essence.trim_end().to_ascii_lowercase();
    if !essence.split_once('/').is_some_and(|(kind, sub)| is_token(kind) && is_token(sub)) {
        return Err("use a media type such as application/gpx+xml".into());
    }
    Ok(well_formed("Content-Type", &(essence + parameters))?.1)
}
