//! Requests and replies as tests see them, whatever the protocol.

use std::fmt;
use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};

/// A request whose target goes out exactly as written.
#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub target: String,
    pub host: String,
    pub headers: Vec<(String, String)>,
}

impl Request {
    pub fn new(method: &str, target: &str) -> Request {
        let host = "localhost".to_owned();
        Request { method: method.to_owned(), target: target.to_owned(), host, headers: vec![] }
    }

    pub fn get(target: &str) -> Request {
        Request::new("GET", target)
    }

    pub fn head(target: &str) -> Request {
        Request::new("HEAD", target)
    }

    pub fn host(self, host: &str) -> Request {
        Request { host: host.to_owned(), ..self }
    }

    pub fn header(mut self, name: &str, value: &str) -> Request {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Adds Basic authentication, from `name:password`.
    pub fn login(self, credentials: &str) -> Request {
        self.header("Authorization", &format!("Basic {}", BASE64_STANDARD.encode(credentials)))
    }

    pub fn to_message(&self, scheme: &str) -> http::Request<()> {
        let uri = http::Uri::builder().scheme(scheme).authority(self.host.as_str());
        let uri = uri.path_and_query(self.target.as_str()).build().unwrap();
        let mut message = http::Request::builder().method(self.method.as_str()).uri(uri);
        for (name, value) in &self.headers {
            message = message.header(name, value.as_bytes());
        }
        message.body(()).unwrap()
    }

    /// The request as HTTP/1.1 puts it on the wire.
    pub fn to_http1(&self) -> String {
        let Request { method, target, host, headers } = self;
        let fields: String =
            headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        format!("{method} {target} HTTP/1.1\r\nHost: {host}\r\n{fields}\r\n")
    }
}

#[derive(Clone, Default)]
pub struct Reply {
    pub status: u16,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    /// What was asked, for failure messages.
    pub(super) asked: String,
}

impl Reply {
    pub fn from_message<T>(response: &http::Response<T>) -> Reply {
        let headers = response.headers().iter().map(|(name, value)| {
            (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned())
        });
        Reply { status: response.status().as_u16(), headers: headers.collect(), ..Reply::default() }
    }

    /// The value of a header, which must not be repeated.
    #[track_caller]
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut values = self.values(name);
        let first = values.next();
        assert!(values.next().is_none(), "{name} is repeated in {self:?}");
        first
    }

    /// The value of a header that must be there.
    #[track_caller]
    pub fn required(&self, name: &str) -> &str {
        match self.header(name) {
            Some(value) => value,
            None => panic!("no {name} in {self:?}"),
        }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// The body with its `Content-Encoding` undone.
    pub fn decoded(&self) -> Vec<u8> {
        let body = self.body.as_slice();
        let mut decoder: Box<dyn Read> = match self.header("content-encoding") {
            Some(_) if body.is_empty() => return vec![],
            None => return body.to_vec(),
            Some("gzip") => Box::new(flate2::read::GzDecoder::new(body)),
            Some("br") => Box::new(brotli::Decompressor::new(body, 65536)),
            Some("zstd") => Box::new(zstd::Decoder::new(body).unwrap()),
            Some(other) => panic!("unknown encoding {other}"),
        };
        let mut decoded = vec![];
        decoder.read_to_end(&mut decoded).unwrap_or_else(|error| panic!("{error} in {self:?}"));
        decoded
    }

    #[track_caller]
    pub fn has_status(&self, status: u16) -> &Reply {
        self.has_status_in(&[status])
    }

    #[track_caller]
    pub fn has_status_in(&self, statuses: &[u16]) -> &Reply {
        assert!(statuses.contains(&self.status), "expected {statuses:?}, got {self:?}");
        self
    }

    #[track_caller]
    pub fn has_header(&self, name: &str, value: &str) -> &Reply {
        assert!(self.header(name) == Some(value), "expected {name}: {value}, got {self:?}");
        self
    }

    #[track_caller]
    pub fn lacks_header(&self, name: &str) -> &Reply {
        assert!(self.header(name).is_none(), "expected no {name}, got {self:?}");
        self
    }

    /// Asserts that a header whose value is a list has `item` in it, in any letter case.
    #[track_caller]
    pub fn lists(&self, name: &str, item: &str) -> &Reply {
        let mut items = self.values(name).flat_map(|value| value.split(','));
        let found = items.any(|each| each.trim().eq_ignore_ascii_case(item));
        assert!(found, "expected {item} in {name}, got {self:?}");
        self
    }

    #[track_caller]
    pub fn has_body(&self, body: impl AsRef<[u8]>) -> &Reply {
        let body = body.as_ref();
        assert!(self.body == body, "expected the body {}, got {self:?}", excerpt(body));
        self
    }

    /// Asserts a 200 with exactly this body.
    #[track_caller]
    pub fn serves(&self, body: impl AsRef<[u8]>) -> &Reply {
        self.has_status(200).has_body(body)
    }

    /// Asserts a 200 with this content, in any coding.
    #[track_caller]
    pub fn decodes_to(&self, content: impl AsRef<[u8]>) -> &Reply {
        assert!(self.has_status(200).decoded() == content.as_ref(), "wrong content in {self:?}");
        self
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        let name = name.to_ascii_lowercase();
        self.headers.iter().filter(move |(each, _)| *each == name).map(|(_, value)| value.as_str())
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{} for {}", self.status, excerpt(self.asked.as_bytes()))?;
        for (name, value) in &self.headers {
            writeln!(f, "  {name}: {value}")?;
        }
        write!(f, "  {}", excerpt(&self.body))
    }
}

fn excerpt(bytes: &[u8]) -> String {
    format!("\"{}\" ({} bytes)", bytes[..bytes.len().min(240)].escape_ascii(), bytes.len())
}
