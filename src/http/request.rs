//! A parsed request head, whichever protocol carried it. It borrows from the connection's input.

use httparse::Header;
use smallvec::SmallVec;

use ::http::StatusCode;

use super::{fields, target};

pub const MAX_TARGET: usize = 8 << 10;
pub const MAX_HEAD: usize = 32 << 10;
pub const MAX_FIELDS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    Http10,
    Http11,
    Http2,
    Http3,
}

impl Version {
    pub fn name(self) -> &'static str {
        match self {
            Self::Http10 => "HTTP/1.0",
            Self::Http11 => "HTTP/1.1",
            Self::Http2 => "HTTP/2.0",
            Self::Http3 => "HTTP/3.0",
        }
    }
}

/// A request that is too malformed or too large to be parsed. The status is its whole answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rejected {
    pub status: StatusCode,
    /// If so, the answer must have no body.
    pub is_head: bool,
    /// As far as can be told.
    pub accepts_html: bool,
}

impl Rejected {
    /// For input that says nothing of its sender.
    pub fn bare(status: StatusCode) -> Self {
        Self { status, is_head: false, accepts_html: false }
    }
}

macro_rules! known_fields {
    ($($variant:ident = $name:literal,)*) => {
        /// The request fields that the server reads.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Field { $($variant,)* }

        impl Field {
            const ALL: &[(Self, &str)] = &[$((Self::$variant, $name),)*];
            const COUNT: usize = Self::ALL.len();

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub fn named(name: &str) -> Option<Self> {
                $(if name.eq_ignore_ascii_case($name) { return Some(Self::$variant) })*
                None
            }
        }
    };
}

known_fields! {
    Host = "host",
    Accept = "accept",
    AcceptEncoding = "accept-encoding",
    Authorization = "authorization",
    AvailableDictionary = "available-dictionary",
    Connection = "connection",
    ContentLength = "content-length",
    FetchMode = "sec-fetch-mode",
    FetchSite = "sec-fetch-site",
    ForwardedFor = "x-forwarded-for",
    ForwardedProto = "x-forwarded-proto",
    IfMatch = "if-match",
    IfModifiedSince = "if-modified-since",
    IfNoneMatch = "if-none-match",
    IfRange = "if-range",
    IfUnmodifiedSince = "if-unmodified-since",
    Origin = "origin",
    PreflightHeaders = "access-control-request-headers",
    PreflightMethod = "access-control-request-method",
    Range = "range",
    Referer = "referer",
    TransferEncoding = "transfer-encoding",
    UserAgent = "user-agent",
}

#[derive(Debug)]
pub struct Request<'a> {
    pub method: &'a str,
    /// Path and query, still percent-encoded; or `*`.
    pub target: &'a str,
    pub version: Version,
    /// The host without its port. Empty if the client named none.
    pub host: &'a [u8],
    /// The port that the client named. Behind a port mapping it is not the listener's.
    pub port: Option<u16>,
    headers: &'a [Header<'a>],
    /// Where in `headers` each known field first stands, so that an absent one costs no search.
    first: [u8; Field::COUNT],
    /// A bit for each known field that stands more than once.
    repeated: u32,
}

impl<'a> Request<'a> {
    const ABSENT: u8 = u8::MAX;

    /// Reads no more than [`MAX_FIELDS`] headers.
    pub fn new(
        method: &'a str,
        target: &'a str,
        version: Version,
        headers: &'a [Header<'a>],
    ) -> Self {
        let (mut first, mut repeated) = ([Self::ABSENT; Field::COUNT], 0);
        for (position, header) in (0..MAX_FIELDS as u8).zip(headers) {
            match Field::named(header.name) {
                Some(field) if first[field as usize] == Self::ABSENT => {
                    first[field as usize] = position
                }
                Some(field) => repeated |= 1 << field as u32,
                None => {}
            }
        }
        Self { method, target, version, host: b"", port: None, headers, first, repeated }
    }

    /// `None` unless it is a well-formed `host[:port]`.
    #[inline]
    pub fn set_authority(&mut self, authority: &'a [u8]) -> Option<()> {
        self.host = target::host_of(authority)?;
        let digits = authority.get(self.host.len() + 1..);
        self.port = digits.and_then(fields::decimal).and_then(|port| port.try_into().ok());
        Some(())
    }

    pub fn has(&self, field: Field) -> bool {
        self.first[field as usize] != Self::ABSENT
    }

    pub fn is_repeated(&self, field: Field) -> bool {
        self.repeated & (1 << field as u32) != 0
    }

    /// The field's first value.
    pub fn get(&self, field: Field) -> Option<&'a [u8]> {
        self.has(field).then(|| self.headers[usize::from(self.first[field as usize])].value)
    }

    /// The value of every line that has this field.
    pub fn all(&self, field: Field) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let later = if self.is_repeated(field) {
            &self.headers[usize::from(self.first[field as usize]) + 1..]
        } else {
            &[]
        };
        let later = later.iter().filter(move |header| Field::named(header.name) == Some(field));
        self.get(field).into_iter().chain(later.map(|header| header.value))
    }

    /// The members of a list field, over all its lines.
    pub fn list(&self, field: Field) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.all(field).flat_map(fields::list)
    }

    /// Whether it names HTML, as a browser does when it opens a page.
    pub fn accepts_html(&self) -> bool {
        self.weight_of("text/html") > 0
    }

    /// The weight that `Accept` gives to exactly this media type; wildcards do not count.
    pub fn weight_of(&self, media_type: &str) -> u16 {
        let mut members = self.list(Field::Accept).map(fields::weighted);
        members
            .find(|(name, _)| name.eq_ignore_ascii_case(media_type.as_bytes()))
            .map_or(0, |(_, weight)| weight)
    }
}

/// A copy of a request that outlives the connection's input. It holds only the fields that the server reads.
pub struct OwnedRequest {
    /// The method and the target, then the host and the values.
    bytes: Vec<u8>,
    /// Where the first three end.
    ends: [usize; 3],
    /// Each with the length of its value.
    fields: SmallVec<[(Field, u32); 6]>,
    version: Version,
    port: Option<u16>,
}

impl OwnedRequest {
    pub fn new(request: &Request<'_>) -> Self {
        let parts = [request.method.as_bytes(), request.target.as_bytes(), request.host];
        let (mut bytes, mut fields) = (Vec::with_capacity(512), SmallVec::new());
        let ends = parts.map(|part| {
            bytes.extend_from_slice(part);
            bytes.len()
        });
        for (field, _) in Field::ALL {
            for value in request.all(*field) {
                bytes.extend_from_slice(value);
                fields.push((*field, value.len() as u32));
            }
        }
        Self { bytes, ends, fields, version: request.version, port: request.port }
    }

    pub fn heap_size(&self) -> usize {
        self.bytes.capacity()
    }

    pub fn with<T>(&self, inspect: impl FnOnce(&Request<'_>) -> T) -> T {
        let [method_end, target_end, host_end] = self.ends;
        let mut values = &self.bytes[host_end..];
        let headers = self.fields.iter().map(|&(field, length)| Header {
            name: field.name(),
            value: values.split_off(..length as usize).unwrap_or_default(),
        });
        let headers: SmallVec<[_; 8]> = headers.collect();
        let text = str::from_utf8(&self.bytes[..target_end]).expect("both were text");
        let (method, target) = text.split_at(method_end);
        let mut request = Request::new(method, target, self.version, &headers);
        (request.host, request.port) = (&self.bytes[target_end..host_end], self.port);
        inspect(&request)
    }
}
