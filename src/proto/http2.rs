//! HTTP/2 (RFC 9113) through the `h2` crate, over plain buffers and without a runtime.
//!
//! `h2` flushes after nearly every frame. Here a flush does nothing, and the loop sends what has gathered in one write.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use ::http::header::{DATE, HOST, HeaderMap, HeaderName, HeaderValue};
use ::http::request::Parts;
use bytes::Bytes;
use h2::server::{Builder, Connection, Handshake, SendResponse};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Rejection;
use crate::http::fields::Lines;
use crate::http::request::{Field, MAX_FIELDS, MAX_HEAD, MAX_TARGET, Request, Version};
use crate::http::{StatusCode, target};
use crate::site::response::Response;

pub const MAX_STREAMS: usize = 128;
/// The most that one stream may have queued, whatever the client's window.
pub const MAX_STREAM_BUFFER: usize = 256 << 10;
/// `h2` is told to wait once this much output has gathered.
const MAX_OUTPUT: usize = 128 << 10;

/// The bytes on their way to and from `h2`.
#[derive(Default)]
pub struct Buffers {
    input: Vec<u8>,
    consumed: usize,
    pub output: Vec<u8>,
}

impl Buffers {
    pub fn is_full(&self) -> bool {
        self.output.len() >= MAX_OUTPUT
    }

    pub fn needs_input(&self) -> bool {
        self.consumed == self.input.len()
    }

    pub fn feed(&mut self, fresh: &[u8]) {
        self.input.drain(..std::mem::take(&mut self.consumed));
        self.input.extend_from_slice(fresh);
    }
}

struct Wire(Rc<RefCell<Buffers>>);

impl AsyncRead for Wire {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Buffers { input, consumed, .. } = &mut *self.0.borrow_mut();
        let count = into.remaining().min(input.len() - *consumed);
        if count == 0 {
            return Poll::Pending;
        }
        into.put_slice(&input[*consumed..][..count]);
        *consumed += count;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut buffers = self.0.borrow_mut();
        if buffers.is_full() {
            Poll::Pending
        } else {
            Poll::Ready(io::Write::write_vectored(&mut buffers.output, parts))
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

/// The loop polls whenever something has happened, so nothing needs waking.
pub fn context() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

pub struct Session {
    pub buffers: Rc<RefCell<Buffers>>,
    stage: Stage,
}

enum Stage {
    Greeting(Box<Handshake<Wire>>),
    Open(Box<Connection<Wire, Bytes>>),
    Ended,
}

impl Session {
    pub fn new() -> Self {
        let buffers = Rc::default();
        let mut builder = Builder::new();
        builder.max_concurrent_streams(MAX_STREAMS as u32).max_header_list_size(MAX_HEAD as u32);
        // A browser that leaves a page cancels all its streams at once.
        builder
            .max_pending_accept_reset_streams(MAX_STREAMS)
            .max_send_buffer_size(MAX_STREAM_BUFFER);
        Self {
            stage: Stage::Greeting(Box::new(builder.handshake(Wire(Rc::clone(&buffers))))),
            buffers,
        }
    }

    /// Reads and writes what frames it can, and returns the next new request.
    pub fn poll(&mut self) -> Option<(Parts, SendResponse<Bytes>)> {
        loop {
            self.stage = match &mut self.stage {
                Stage::Greeting(handshake) => match Pin::new(handshake).poll(&mut context()) {
                    Poll::Pending => return None,
                    Poll::Ready(opened) => {
                        opened.map_or(Stage::Ended, |it| Stage::Open(Box::new(it)))
                    }
                },
                Stage::Open(connection) => match connection.poll_accept(&mut context()) {
                    Poll::Pending => return None,
                    Poll::Ready(Some(Ok((request, reply)))) => {
                        return Some((request.into_parts().0, reply));
                    }
                    Poll::Ready(_) => Stage::Ended,
                },
                Stage::Ended => return None,
            };
        }
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.stage, Stage::Ended)
    }

    pub fn has_streams(&self) -> bool {
        matches!(&self.stage, Stage::Open(connection) if connection.has_streams())
    }

    /// Sends GOAWAY, and ends once the open streams have.
    pub fn finish(&mut self) {
        match &mut self.stage {
            Stage::Open(connection) => connection.graceful_shutdown(),
            _ => self.stage = Stage::Ended,
        }
    }

    /// Sends GOAWAY, and ends now.
    pub fn end(&mut self) {
        match &mut self.stage {
            Stage::Open(connection) => connection.abrupt_shutdown(h2::Reason::NO_ERROR),
            _ => self.stage = Stage::Ended,
        }
    }
}

/// What RFC 9113 calls malformed and `h2` lets through: padded values (§8.2.1), and a missing or
/// contradicted authority (§8.3.1, §8.5).
pub fn is_malformed(parts: &Parts) -> bool {
    let is_padded = |value: &HeaderValue| value.as_bytes().trim_ascii().len() != value.len();
    let has_one_authority = match (parts.uri.authority(), parts.headers.get(HOST)) {
        (Some(authority), Some(host)) => {
            authority.as_str().as_bytes().eq_ignore_ascii_case(host.as_bytes())
        }
        (Some(_), None) => true,
        (None, host) => host.is_some() && parts.method != ::http::Method::CONNECT,
    };
    !has_one_authority || parts.headers.values().any(is_padded)
}

/// Shows a request to `inspect` in the form that the core takes.
pub fn with_request<T>(
    parts: &Parts,
    inspect: impl FnOnce(Result<&Request<'_>, Rejection>) -> T,
) -> T {
    let headers = parts
        .headers
        .iter()
        .map(|(name, value)| httparse::Header { name: name.as_str(), value: value.as_bytes() });
    let headers: Vec<_> = headers.collect();
    let target = parts.uri.path_and_query().map_or("", |target| target.as_str());
    let mut request = Request::new(parts.method.as_str(), target, Version::Http2, &headers);
    let authority =
        parts.uri.authority().map(|it| it.as_str().as_bytes()).or(request.get(Field::Host));
    inspect(match authority.and_then(target::host_of) {
        _ if headers.len() > MAX_FIELDS => Err(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE),
        _ if target.len() > MAX_TARGET => Err(StatusCode::URI_TOO_LONG),
        None => Err(StatusCode::BAD_REQUEST),
        Some(host) => {
            request.host = host;
            Ok(&request)
        }
    })
}

pub fn head(response: &Response, date: &HeaderValue) -> ::http::Response<()> {
    let prebuilt = response.prebuilt.as_ref().map(|representation| {
        representation.header_map.get_or_init(|| {
            // With a date, so that setting the real one does not grow the copy.
            let mut fields = HeaderMap::from_iter([(DATE, date.clone())]);
            append(&mut fields, representation.head.whole());
            Box::new(fields)
        })
    });
    let mut head = ::http::Response::new(());
    *head.status_mut() = response.status;
    *head.headers_mut() =
        prebuilt.map_or_else(|| HeaderMap::with_capacity(12), |fields| (**fields).clone());
    head.headers_mut().insert(DATE, date.clone());
    append(head.headers_mut(), &response.lines);
    head
}

fn append(fields: &mut HeaderMap, lines: &Lines) {
    for (name, value) in lines.iter() {
        if let (Ok(name), Ok(value)) =
            (HeaderName::from_bytes(name), HeaderValue::from_bytes(value))
        {
            fields.append(name, value);
        }
    }
}
