//! The decoded head of an HTTP/2 or HTTP/3 request: its checks (RFC 9113 §8.1.1, §8.3), and the [`Request`] in it.
//!
//! One section serves a whole loop, request after request. It keeps only the values that the server reads.

use std::ops::Range;

use httparse::Header;
use smallvec::SmallVec;

use super::field_line::{FieldLine, Kind, Pseudo};
use super::priority::Priority;
use crate::http::StatusCode;
use crate::http::fields::decimal;
use crate::http::request::{Field, MAX_FIELDS, MAX_HEAD, MAX_TARGET, Rejected, Request, Version};

/// How many requests a client may have under way on one connection.
pub const MAX_STREAMS: usize = 128;
/// Up to this size as it is sent, an oversized head is decoded, so that it can get 431 and the connection go on (§10.5.1).
pub const MAX_BLOCK: usize = 2 * MAX_HEAD;

/// A clone is no larger than its content, and suits a request that has to wait.
#[derive(Clone, Debug, Default)]
pub struct FieldSection {
    values: Vec<u8>,
    known: Vec<(Field, Span)>,
    summary: Summary,
    scratch: Scratch,
}

#[derive(Clone, Debug, Default)]
struct Summary {
    /// By [`Pseudo`].
    pseudo: [Option<Span>; 4],
    host: Option<Span>,
    /// The regular fields, with all of the cookie's crumbs as one (§8.2.3).
    count: usize,
    /// About what HTTP/1.1 would take for the same head, so that both have the same limit.
    size: usize,
    content_length: Option<u64>,
    priority: Option<Priority>,
    has_cookie: bool,
    has_expect: bool,
    has_invalid_line: bool,
}

/// A stretch of [`FieldSection::values`].
#[derive(Clone, Copy, Debug)]
struct Span {
    start: u32,
    end: u32,
}

impl Span {
    fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// Room for a decoder's strings. It is here so that no connection needs its own, and a clone starts without it.
#[derive(Debug, Default)]
struct Scratch(Vec<u8>);

impl Clone for Scratch {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl FieldSection {
    /// Replaces the content with the lines that `decode` adds. It is lent a buffer for its own use.
    #[inline]
    pub fn refill<T>(&mut self, decode: impl FnOnce(&mut Self, &mut Vec<u8>) -> T) -> T {
        self.values.clear();
        self.known.clear();
        self.summary = Summary::default();
        let mut scratch = std::mem::take(&mut self.scratch.0);
        let outcome = decode(self, &mut scratch);
        self.scratch.0 = scratch;
        outcome
    }

    /// Past the limits on a head, regular fields are checked and counted, and not kept.
    #[inline]
    pub fn add(&mut self, FieldLine { name, value, is_valid }: FieldLine<'_>) {
        let summary = &mut self.summary;
        summary.has_invalid_line |= !is_valid;
        if name.kind == Kind::Cookie && summary.has_cookie {
            summary.size += "; ".len() + value.len();
            return;
        }
        summary.size += name.length as usize + ": \r\n".len() + value.len();
        let mut keep = || {
            let start = self.values.len() as u32;
            self.values.extend_from_slice(value);
            Span { start, end: self.values.len() as u32 }
        };
        match name.kind {
            Kind::Pseudo(pseudo) => {
                // §8.3: each stands once, and before all regular fields.
                match &mut summary.pseudo[pseudo as usize] {
                    slot @ None if summary.count == 0 => *slot = Some(keep()),
                    _ => summary.has_invalid_line = true,
                }
                return;
            }
            Kind::Known(field) => {
                if field == Field::ContentLength {
                    let (earlier, length) = (summary.content_length, decimal(value));
                    summary.has_invalid_line |=
                        length.is_none() || earlier.is_some() && earlier != length;
                    summary.content_length = length;
                }
                if summary.size <= MAX_HEAD && summary.count < MAX_FIELDS {
                    let span = keep();
                    self.known.push((field, span));
                    summary.host = summary.host.or((field == Field::Host).then_some(span));
                }
            }
            Kind::Priority if summary.size <= MAX_HEAD => {
                summary.priority = match summary.priority {
                    Some(earlier) => earlier.amended_by(value),
                    None => Priority::parse(value),
                }
            }
            Kind::Cookie => summary.has_cookie = true,
            Kind::Expect => summary.has_expect = true,
            _ => {}
        }
        summary.count += 1;
    }

    /// If not, the request is malformed, and its stream must be reset (§8.1.1).
    pub fn is_valid_request(&self) -> bool {
        let [method, scheme, authority, path] = self.summary.pseudo;
        let has_target = match method.map(|it| self.value(it)) {
            None => false,
            // §8.5.
            Some(b"CONNECT") => scheme.is_none() && path.is_none() && authority.is_some(),
            Some(_) => scheme.is_some() && path.is_some(),
        };
        let has_one_authority = match (authority, self.summary.host) {
            (Some(authority), Some(host)) => {
                self.value(authority).eq_ignore_ascii_case(self.value(host))
            }
            // The field may be among those that were not kept.
            (None, None) => self.is_too_large(),
            _ => true,
        };
        has_target && has_one_authority && !self.summary.has_invalid_line
    }

    /// §8.1.
    pub fn is_valid_trailer(&self) -> bool {
        !self.summary.has_invalid_line && self.summary.pseudo.iter().all(Option::is_none)
    }

    pub fn content_length(&self) -> Option<u64> {
        self.summary.content_length
    }

    /// Whether the client waits for an answer before it sends its body.
    pub fn has_expect(&self) -> bool {
        self.summary.has_expect
    }

    pub fn priority(&self) -> Priority {
        self.summary.priority.unwrap_or(Priority::UNSIGNALLED)
    }

    pub fn heap_size(&self) -> usize {
        self.values.capacity()
            + self.known.capacity() * size_of::<(Field, Span)>()
            + self.scratch.0.capacity()
    }

    /// Shows `inspect` the request, which must have passed [`Self::is_valid_request`].
    #[inline]
    pub fn with_request<T>(
        &self,
        version: Version,
        inspect: impl FnOnce(Result<&Request<'_>, Rejected>) -> T,
    ) -> T {
        let mut headers = SmallVec::<[_; 16]>::new();
        for &(field, span) in &self.known {
            headers.push(Header { name: field.name(), value: self.value(span) });
        }
        let request = self.request(version, &headers);
        inspect(request.as_ref().map_err(|&status| Rejected {
            status,
            is_head: self.pseudo(Pseudo::Method) == b"HEAD",
            accepts_html: Request::new("", "", version, &headers).accepts_html(),
        }))
    }

    #[inline]
    fn request<'a>(
        &'a self,
        version: Version,
        headers: &'a [Header<'a>],
    ) -> Result<Request<'a>, StatusCode> {
        const BAD: StatusCode = StatusCode::BAD_REQUEST;
        let path = self.pseudo(Pseudo::Path);
        if path.len() > MAX_TARGET {
            return Err(StatusCode::URI_TOO_LONG);
        } else if self.is_too_large() {
            return Err(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE);
        }
        // A valid line has no other byte that HTTP/1.1 refuses in a target.
        let has_space = path.iter().fold(false, |any, &byte| any | (byte <= b' '));
        let target = str::from_utf8(path).ok().filter(|_| !has_space).ok_or(BAD)?;
        let method = match self.pseudo(Pseudo::Method) {
            b"GET" => "GET",
            other => str::from_utf8(other).or(Err(BAD))?,
        };
        let mut request = Request::new(method, target, version, headers);
        let authority = self.summary.pseudo[Pseudo::Authority as usize].or(self.summary.host);
        let authority = authority.filter(|_| !request.is_repeated(Field::Host)).ok_or(BAD)?;
        request.set_authority(self.value(authority)).ok_or(BAD)?;
        Ok(request)
    }

    fn is_too_large(&self) -> bool {
        self.summary.size > MAX_HEAD || self.summary.count > MAX_FIELDS
    }

    fn pseudo(&self, pseudo: Pseudo) -> &[u8] {
        self.summary.pseudo[pseudo as usize].map_or(&[], |span| self.value(span))
    }

    fn value(&self, span: Span) -> &[u8] {
        &self.values[span.range()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::field_line::Name;

    type Line<'a> = (&'a str, &'a str);

    const GET: [Line<'_>; 4] =
        [(":method", "GET"), (":scheme", "https"), (":path", "/"), (":authority", "a:1")];

    fn section(lines: &[Line<'_>]) -> FieldSection {
        let mut section = FieldSection::default();
        for (name, value) in lines {
            section.add(FieldLine::new(Name::new(name.as_bytes()), value.as_bytes()));
        }
        section
    }

    /// The status of its rejection, or 200. `None` if it is malformed.
    fn status(parts: &[&[Line<'_>]]) -> Option<u16> {
        let section = section(&parts.concat());
        let status = |request: Result<&Request<'_>, Rejected>| {
            request.map_or_else(|it| it.status.as_u16(), |_| 200)
        };
        section.is_valid_request().then(|| section.with_request(Version::Http2, status))
    }

    #[test]
    fn request_has_the_fields_that_the_server_reads() {
        let lines = [("range", "bytes=0-"), ("x", "y"), ("accept", "a"), ("accept", "b")];
        section(&[GET, lines].concat()).clone().with_request(Version::Http2, |request| {
            let request = request.unwrap();
            assert_eq!((request.method, request.target, request.host), ("GET", "/", &b"a"[..]));
            assert_eq!(request.get(Field::Range).unwrap(), b"bytes=0-");
            assert_eq!(request.all(Field::Accept).collect::<Vec<_>>(), [b"a", b"b"]);
        });
    }

    #[test]
    fn pseudo_fields_stand_once_and_first() {
        for missing in 0..GET.len() {
            assert_eq!(status(&[&GET[..missing], &GET[missing + 1..]]), None);
            assert_eq!(status(&[&GET, &[GET[missing]]]), None);
            assert_eq!(status(&[&GET[..missing], &[("cookie", "a")], &GET[missing..]]), None);
        }
        assert_eq!(status(&[&[(":method", "CONNECT")], &GET[3..]]), Some(200));
        assert_eq!(status(&[&[(":method", "CONNECT")], &GET[2..]]), None);
    }

    #[test]
    fn request_has_one_authority() {
        assert_eq!(status(&[&GET[..3], &[("host", "b")]]), Some(200));
        assert_eq!(status(&[&GET, &[("host", "A:1")]]), Some(200));
        assert_eq!(status(&[&GET, &[("host", "b")]]), None);
        assert_eq!(status(&[&GET, &[("host", "a:1"), ("host", "b")]]), Some(400));
        assert_eq!(status(&[&GET[..3], &[("host", "a"); 2]]), Some(400));
        assert_eq!(status(&[&GET[..3], &[(":authority", "user@a")]]), Some(400));
    }

    #[test]
    fn content_length_is_one_number() {
        assert_eq!(status(&[&GET, &[("content-length", "1"); 2]]), Some(200));
        assert_eq!(status(&[&GET, &[("content-length", "1"), ("content-length", "2")]]), None);
        assert_eq!(status(&[&GET, &[("content-length", "-1")]]), None);
    }

    #[test]
    fn target_is_accepted_exactly_where_http1_accepts_it() {
        for byte in 0..=255 {
            for path in [&[b'/', byte, b'a'][..], &[b'/', 0xc3, byte]] {
                let mut section = section(&[GET[0], GET[1], GET[3]]);
                section.add(FieldLine::new(Name::new(b":path"), path));
                let ours = section.is_valid_request()
                    && section.with_request(Version::Http2, |it| it.is_ok());
                let head = [b"GET ", path, b" HTTP/1.1\r\n\r\n"].concat();
                assert_eq!(ours, httparse::Request::new(&mut []).parse(&head).is_ok(), "{path:?}");
            }
        }
    }

    #[test]
    fn cookie_crumbs_count_as_one_field_of_their_whole_size() {
        assert_eq!(status(&[&GET, &[("x", "y"); 99], &[("cookie", "a=b"); 3000]]), Some(200));
        assert_eq!(status(&[&GET, &[("x", "y"); 100], &[("cookie", "a=b")]]), Some(431));
        assert_eq!(status(&[&GET, &[("cookie", "a=b"); 7000]]), Some(431));
    }

    #[test]
    fn oversized_head_is_rejected_with_its_method_known() {
        let long = "/".repeat(MAX_HEAD);
        for (lines, status) in [
            ([(":path", &*long), GET[1], (":method", "HEAD"), ("host", "a")], 414),
            ([GET[2], GET[1], (":method", "HEAD"), ("referer", &long)], 431),
        ] {
            let section = section(&lines);
            assert!(section.is_valid_request() && section.known.is_empty());
            let rejected = section.with_request(Version::Http2, |it| it.unwrap_err());
            assert_eq!((rejected.status.as_u16(), rejected.is_head), (status, true));
        }
    }

    #[test]
    fn only_a_request_with_no_priority_field_is_incremental_unasked() {
        assert_eq!(section(&GET).priority(), Priority { urgency: 3, is_incremental: true });
        assert_eq!(section(&[("priority", "u=3")]).priority(), Priority::DEFAULT);
        let two_lines = section(&[("priority", "u=1"), ("priority", "i")]);
        assert_eq!(two_lines.priority(), Priority { urgency: 1, is_incremental: true });
    }
}
