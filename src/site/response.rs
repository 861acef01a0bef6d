//! A decided response. It names bytes; the transport picks how to send them.

use std::sync::Arc;

use bytes::Bytes;

use super::content::{Body, Piece};
use super::entry::Representation;
use crate::http::StatusCode;
use crate::http::fields::Lines;
use crate::http::request::Request;

pub struct Response {
    pub status: StatusCode,
    /// A representation whose whole prebuilt head comes before `lines`.
    pub prebuilt: Option<Arc<Representation>>,
    pub lines: Lines,
    pub body: Body,
    /// Why the request was refused or redirected, for the operator. Never sent.
    pub reason: &'static str,
}

impl Response {
    /// Has no body, and does not say so: the caller adds any `Content-Length`.
    pub fn new(status: StatusCode, lines: Lines) -> Self {
        Self { status, prebuilt: None, lines, body: Body::default(), reason: "" }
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
    pub fn fitted_to(self, request: &Request<'_>) -> Self {
        if request.method == "HEAD" { Self { body: Body::default(), ..self } } else { self }
    }

    pub fn because(self, reason: &'static str) -> Self {
        Self { reason, ..self }
    }

    /// All the fields, in the order in which they are sent.
    pub fn all_lines(&self) -> impl Iterator<Item = &Lines> {
        self.prebuilt.iter().map(|representation| representation.head.whole()).chain([&self.lines])
    }
}
