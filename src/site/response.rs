//! A decided response. It names bytes; the transport picks how to send them.

use std::sync::Arc;

use arrayvec::ArrayString;
use bytes::Bytes;

use crate::cache::body::Body;
use crate::cache::content::Piece;
use crate::cache::representation::Representation;
use crate::config;
use crate::http::StatusCode;
use crate::http::fields::Lines;

pub struct Response {
    pub status: StatusCode,
    /// A representation whose whole prebuilt head comes before `lines`.
    pub prebuilt: Option<Arc<Representation>>,
    pub lines: Lines,
    /// The UDP port to advertise.
    pub http3_port: Option<u16>,
    pub body: Body,
    /// If the body is a delta, how much shorter it is than the usual one.
    pub saved_bytes: u32,
    /// Why the request was refused or redirected, for the operator. Never sent.
    pub reason: &'static str,
}

impl Response {
    /// Has no body, and does not say so: the caller adds any `Content-Length`.
    pub fn new(status: StatusCode, lines: Lines) -> Self {
        Self {
            status,
            prebuilt: None,
            lines,
            http3_port: None,
            body: Body::default(),
            saved_bytes: 0,
            reason: "",
        }
    }

    pub fn with_content(
        status: StatusCode,
        mut lines: Lines,
        content_type: &str,
        content: impl Into<Bytes>,
    ) -> Self {
        let content: Bytes = content.into();
        lines.add("Content-Type", content_type).add_number("Content-Length", content.len() as u64);
        Self { body: Piece::Memory(content.into()).into(), ..Self::new(status, lines) }
    }

    /// A response whose body only names its status.
    pub fn plain(status: StatusCode, lines: Lines) -> Self {
        let text = match status {
            StatusCode::NOT_FOUND => Bytes::from_static(b"404 Not Found\n"),
            _ => format!("{status}\n").into(),
        };
        Self::with_content(status, lines, "text/plain; charset=utf-8", text)
    }

    /// The answer to HEAD is the answer to GET without its body.
    pub fn fitted_to(self, is_head: bool) -> Self {
        if is_head { Self { body: Body::default(), saved_bytes: 0, ..self } } else { self }
    }

    /// Adds a field, unless the site's own headers have given it.
    pub fn add_default(&mut self, config: &config::Site, name: &str, value: impl AsRef<[u8]>) {
        if !self.has_configured(config, name) {
            self.lines.add(name, value);
        }
    }

    /// Advertises HTTP/3, unless the site's own headers set or remove `Alt-Svc`.
    #[inline]
    pub fn advertise_http3(&mut self, config: Option<&config::Site>, port: u16) {
        const NAME: &str = "Alt-Svc";
        let is_configured = |config: &config::Site| {
            config.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case(NAME))
                || self.has_configured(config, NAME)
        };
        self.http3_port = (!config.is_some_and(is_configured)).then_some(port);
    }

    /// The value of `Alt-Svc` (RFC 7838), which holds for a day. It is apart from `lines`, so that a hit allocates nothing.
    #[inline]
    pub fn alt_svc(&self) -> Option<ArrayString<11>> {
        let (port, mut value) = (self.http3_port?, ArrayString::new());
        for part in ["h3=\":", itoa::Buffer::new().format(port), "\""] {
            value.push_str(part);
        }
        Some(value)
    }

    fn has_configured(&self, config: &config::Site, name: &str) -> bool {
        config.may_set_header(name) && self.all_lines().any(|lines| lines.get(name).is_some())
    }

    pub fn because(self, reason: &'static str) -> Self {
        Self { reason, ..self }
    }

    /// All the fields, in the order in which they are sent.
    pub fn all_lines(&self) -> impl Iterator<Item = &Lines> {
        self.prebuilt.iter().map(|representation| representation.head.whole()).chain([&self.lines])
    }
}
