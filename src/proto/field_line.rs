//! One decoded field of an HTTP/2 or HTTP/3 request, and whether it is valid by itself (RFC 9113 §8.2).
//!
//! A line is classified and checked once. A compression table keeps the result, so a line that a client repeats by its
//! index is not looked at again.

use crate::http::request::Field;

/// What a field's name means to the server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Pseudo(Pseudo),
    /// One that a [`Request`](crate::http::request::Request) can be asked for.
    Known(Field),
    Cookie,
    Expect,
    Priority,
    Te,
    Other,
    /// Makes a request malformed, whatever its value.
    Forbidden,
}

/// §8.3.1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pseudo {
    Method,
    Scheme,
    Authority,
    Path,
}

/// All that is needed of a field's name. Its text is not kept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Name {
    pub kind: Kind,
    pub length: u32,
}

impl Name {
    pub fn new(name: &[u8]) -> Self {
        let kind = match name {
            b":method" => Kind::Pseudo(Pseudo::Method),
            b":scheme" => Kind::Pseudo(Pseudo::Scheme),
            b":authority" => Kind::Pseudo(Pseudo::Authority),
            b":path" => Kind::Pseudo(Pseudo::Path),
            b"cookie" => Kind::Cookie,
            b"expect" => Kind::Expect,
            b"priority" => Kind::Priority,
            b"te" => Kind::Te,
            // §8.2.2.
            b"connection" | b"keep-alive" | b"proxy-connection" | b"transfer-encoding"
            | b"upgrade" => Kind::Forbidden,
            _ if !is_token(name) || name.iter().any(u8::is_ascii_uppercase) => Kind::Forbidden,
            _ => str::from_utf8(name).ok().and_then(Field::named).map_or(Kind::Other, Kind::Known),
        };
        Self { kind, length: name.len() as u32 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FieldLine<'a> {
    pub name: Name,
    pub value: &'a [u8],
    pub is_valid: bool,
}

impl<'a> FieldLine<'a> {
    pub fn new(name: Name, value: &'a [u8]) -> Self {
        let is_valid = match name.kind {
            Kind::Forbidden => false,
            Kind::Te => value.eq_ignore_ascii_case(b"trailers"),
            Kind::Pseudo(Pseudo::Method | Pseudo::Scheme) => is_token(value),
            Kind::Pseudo(Pseudo::Path) => {
                matches!(value, [b'/', ..] | b"*") && is_field_value(value)
            }
            _ => is_field_value(value),
        };
        Self { name, value, is_valid }
    }

    /// As compression tables and limits count it (RFC 7541 §4.1).
    pub fn size(&self) -> usize {
        self.name.length as usize + self.value.len() + 32
    }
}

/// RFC 9110 §5.6.2.
fn is_token(text: &[u8]) -> bool {
    let is_tchar = |byte: &u8| byte.is_ascii_alphanumeric() || b"-!#$%&'*+.^_`|~".contains(byte);
    !text.is_empty() && text.iter().all(is_tchar)
}

/// RFC 9110 §5.5, which is also what HTTP/1.1 lets through.
fn is_field_value(value: &[u8]) -> bool {
    // No branch and no early exit, which lets the compiler test many bytes at once.
    let is_control = |&byte: &u8| (byte < b' ') & (byte != b'\t') | (byte == 0x7f);
    !value.iter().map(is_control).fold(false, |any, this| any | this)
        && !matches!(value, [b' ' | b'\t', ..] | [.., b' ' | b'\t'])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_valid(name: &[u8], value: &[u8]) -> bool {
        FieldLine::new(Name::new(name), value).is_valid
    }

    #[test]
    fn bytes_are_valid_where_http1_takes_them_but_for_capitals_in_names() {
        let http1_takes = |name: &[u8], value: &[u8]| {
            let head = [name, b": ", value, b"\r\n\r\n"].concat();
            let mut slots = [httparse::EMPTY_HEADER; 2];
            matches!(
                httparse::parse_headers(&head, &mut slots),
                Ok(httparse::Status::Complete((_, [only]))) if only.name.as_bytes() == name && only.value == value
            )
        };
        for byte in 0..=255 {
            for text in [&[b'a', byte, b'a'][..], &[byte, b'a'], &[b'a', byte]] {
                assert_eq!(is_valid(b"a", text), http1_takes(b"a", text), "{text:?}");
                let expected = http1_takes(text, b"a") && !byte.is_ascii_uppercase();
                assert_eq!(is_valid(text, b"a"), expected, "{text:?}");
            }
        }
    }

    #[test]
    fn fields_of_a_connection_or_a_response_are_invalid() {
        for name in ["connection", "transfer-encoding", "upgrade", "te", ":status", ":protocol", ""]
        {
            assert!(!is_valid(name.as_bytes(), b"a"), "{name}");
        }
        assert!(is_valid(b"te", b"trailers"));
    }
}
