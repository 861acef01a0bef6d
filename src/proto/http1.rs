//! HTTP/1.1 messages (RFC 9112). However the input is split, the same requests come out.
//!
//! No request to a file server needs a body. One that has a body is answered and ends the connection, so its bytes can
//! never be read as a request.

use std::mem::MaybeUninit;

use crate::clock::Date;
use crate::http::fields::decimal;
use crate::http::request::{Field, MAX_FIELDS, MAX_HEAD, MAX_TARGET, Rejected, Request, Version};
use crate::http::{StatusCode, target};
use crate::site::response::Response;

/// What every response starts with.
pub const RESPONSE_START: &[u8] = b"HTTP/1.1 ";
/// As much of HTTP/2's preface as it takes for HTTP/1.1 to fail on it.
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2";

/// Room for a browser's request, which an empty decoder keeps for the next one.
const KEPT_ROOM: usize = 1 << 10;

/// What becomes of the connection after a response.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Persistence {
    KeepAlive,
    /// An HTTP/1.0 client has asked for it, and must be told.
    KeepAliveAnnounced,
    /// The client has said that it sends no more.
    Close,
    /// More may come. Closing on unread input resets the connection, which can destroy the response (§9.6).
    LingerAndClose,
}

impl Persistence {
    pub fn keeps_alive(self) -> bool {
        matches!(self, Self::KeepAlive | Self::KeepAliveAnnounced)
    }
}

pub enum Message<'a> {
    Request(&'a Request<'a>, Persistence),
    Rejected(Rejected),
    Http2Preface,
}

/// What the decoder is to do after a message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Then {
    Continue,
    /// Stop; the next call starts with the next message.
    Pause,
    /// Stop; the next call starts with this message again.
    Repeat,
}

/// Holds only what it could not use at once, so an idle connection needs no buffer.
#[derive(Debug, Default)]
pub struct Decoder {
    held: Vec<u8>,
    /// How many held bytes are known to be an unfinished head.
    unfinished: usize,
}

impl Decoder {
    /// Hands over each whole message in what was held and `fresh`, until told to stop.
    pub fn decode(&mut self, fresh: &[u8], mut handle: impl FnMut(Message<'_>) -> Then) {
        let was_empty = self.held.is_empty();
        if !was_empty {
            self.held.extend_from_slice(fresh);
            // httparse starts over each time, so a head that trickles in is parsed only once a line.
            if self.unfinished > 0
                && self.held.len() < MAX_HEAD
                && !self.held[self.unfinished..].contains(&b'\n')
            {
                self.unfinished = self.held.len();
                return;
            }
        }
        let mut rest = if was_empty { fresh } else { &self.held };
        let mut then = Then::Continue;
        while then == Then::Continue {
            // §2.2: empty lines before a request are ignored.
            rest = &rest[rest.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count()..];
            let Some((length, asked)) = parse(rest, &mut handle) else { break };
            then = asked;
            rest = &rest[if then == Then::Repeat { 0 } else { length }..];
        }
        self.unfinished = if then == Then::Continue { rest.len() } else { 0 };
        let left = rest.len();
        if was_empty {
            self.held.extend_from_slice(&fresh[fresh.len() - left..]);
        } else {
            self.held.drain(..self.held.len() - left);
            if self.held.is_empty() {
                self.held.shrink_to(KEPT_ROOM);
            }
        }
    }

    /// Keeps input for a later call.
    pub fn hold(&mut self, fresh: &[u8]) {
        self.held.extend_from_slice(fresh);
    }

    pub fn heap_size(&self) -> usize {
        self.held.capacity()
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// Whether decoding can get no further without more input.
    pub fn needs_input(&self) -> bool {
        self.unfinished == self.held.len()
    }

    pub fn into_held(self) -> Vec<u8> {
        self.held
    }
}

/// Hands over the first message, and returns its length; `None` if it is not all there.
fn parse(input: &[u8], handle: &mut impl FnMut(Message<'_>) -> Then) -> Option<(usize, Then)> {
    if input.is_empty() {
        return None;
    }
    let mut slots = [MaybeUninit::uninit(); MAX_FIELDS];
    let mut head = httparse::Request::new(&mut []);
    let rejection = match head
        .parse_with_uninit_headers(&input[..input.len().min(MAX_HEAD)], &mut slots)
    {
        Ok(httparse::Status::Complete(length)) => {
            let rooted_target;
            let (authority, target) = match head.path? {
                target if target.starts_with('/') => (None, target),
                target => match target::split_absolute(target) {
                    Some((authority, rest)) => {
                        rooted_target = target::rooted(rest);
                        (Some(authority), &*rooted_target)
                    }
                    None => (None, target),
                },
            };
            let version = if head.version? == 0 { Version::Http10 } else { Version::Http11 };
            let mut request = Request::new(head.method?, target, version, head.headers);
            match check(&mut request, authority) {
                Ok(persistence) => {
                    return Some((length, handle(Message::Request(&request, persistence))));
                }
                Err(rejection) => rejection,
            }
        }
        Ok(httparse::Status::Partial) if input.len() < MAX_HEAD => return None,
        Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => match head.path {
            Some(target) if target.len() <= MAX_TARGET => {
                StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE
            }
            _ => StatusCode::URI_TOO_LONG,
        },
        Err(_) if input.starts_with(HTTP2_PREFACE) => {
            return Some((input.len(), handle(Message::Http2Preface)));
        }
        Err(_) => StatusCode::BAD_REQUEST,
    };
    // Browsers send heads that are too large, but none that are malformed.
    let accepts_html = rejection != StatusCode::BAD_REQUEST
        && memchr::memmem::find(&input[..input.len().min(MAX_HEAD)], b"\nAccept: text/html")
            .is_some();
    let rejected =
        Rejected { status: rejection, is_head: input.starts_with(b"HEAD "), accepts_html };
    Some((input.len(), handle(Message::Rejected(rejected))))
}

/// Checks what httparse leaves to us, and sets the request's host.
fn check<'a>(
    request: &mut Request<'a>,
    authority: Option<&'a str>,
) -> Result<Persistence, StatusCode> {
    const BAD: StatusCode = StatusCode::BAD_REQUEST;
    if request.target.len() > MAX_TARGET {
        return Err(StatusCode::URI_TOO_LONG);
    }
    // §3.2: exactly one valid Host, though the target's own authority overrides it.
    match request.get(Field::Host) {
        Some(host) if !request.is_repeated(Field::Host) => {
            request.set_authority(host).ok_or(BAD)?
        }
        None if request.version == Version::Http10 => {}
        _ => return Err(BAD),
    }
    if let Some(authority) = authority {
        request
            .set_authority(authority.as_bytes())
            .filter(|()| !request.host.is_empty())
            .ok_or(BAD)?;
    }
    if has_body(request).ok_or(BAD)? {
        return Ok(Persistence::LingerAndClose);
    }
    let asks_for = |option: &[u8]| {
        request.has(Field::Connection)
            && request.list(Field::Connection).any(|it| it.eq_ignore_ascii_case(option))
    };
    Ok(match request.version {
        _ if asks_for(b"close") => Persistence::Close,
        Version::Http10 if asks_for(b"keep-alive") => Persistence::KeepAliveAnnounced,
        Version::Http10 => Persistence::Close,
        _ => Persistence::KeepAlive,
    })
}

/// `None` if the framing is ambiguous or malformed (§6.3).
fn has_body(request: &Request<'_>) -> Option<bool> {
    match (request.has(Field::TransferEncoding), request.has(Field::ContentLength)) {
        (false, false) => Some(false),
        (true, true) => None,
        (true, false) => {
            let is_chunked =
                request.list(Field::TransferEncoding).last()?.eq_ignore_ascii_case(b"chunked");
            (is_chunked && request.version == Version::Http11).then_some(true)
        }
        (false, true) => {
            let members = request
                .all(Field::ContentLength)
                .flat_map(|value| value.split(|&byte| byte == b','));
            let mut lengths = members
                .map(|member| decimal(member.trim_ascii()).filter(|&length| length < u64::MAX));
            let first = lengths.next()??;
            lengths.all(|length| length == Some(first)).then_some(first > 0)
        }
    }
}

pub fn write_head(out: &mut Vec<u8>, response: &Response, persistence: Persistence, now: &Date) {
    match response.status {
        StatusCode::OK => out.extend_from_slice(b"HTTP/1.1 200 OK\r\nDate: "),
        status => {
            let reason = status.canonical_reason().unwrap_or_default().as_bytes();
            for part in [RESPONSE_START, status.as_str().as_bytes(), b" ", reason, b"\r\nDate: "] {
                out.extend_from_slice(part);
            }
        }
    }
    out.extend_from_slice(&now.text);
    out.extend_from_slice(b"\r\n");
    response.all_lines().for_each(|lines| out.extend_from_slice(lines.as_bytes()));
    if let Some(value) = response.alt_svc() {
        for part in [b"Alt-Svc: ", value.as_bytes(), b"\r\n"] {
            out.extend_from_slice(part);
        }
    }
    match persistence {
        Persistence::KeepAlive => out.extend_from_slice(b"\r\n"),
        Persistence::KeepAliveAnnounced => out.extend_from_slice(b"Connection: keep-alive\r\n\r\n"),
        Persistence::Close | Persistence::LingerAndClose => {
            out.extend_from_slice(b"Connection: close\r\n\r\n")
        }
    }
}
