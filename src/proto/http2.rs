//! HTTP/2 (RFC 9113) through the `h2` crate, over plain buffers and without a runtime.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use h2::server::{Builder, Connection, Handshake, SendResponse};
use h2::{RecvStream, SendStream};
use smallvec::SmallVec;

use super::frame::MAX_PAYLOAD;
use super::wire::{Buffers, Wire};
use super::{Rejection, hpack};
use crate::clock::Date;
use crate::http::request::{Field, MAX_FIELDS, MAX_HEAD, MAX_TARGET, Request, Version};
use crate::http::{StatusCode, target};
use crate::site::response::Response;

pub const MAX_STREAMS: usize = 128;
/// The most that one stream may have queued, whatever the client's window.
pub const MAX_STREAM_BUFFER: usize = 256 << 10;

/// The loop polls whenever something has happened, so nothing needs waking.
pub fn context() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

/// A request's head, and the end at which its body would come.
pub type Incoming = ::http::Request<RecvStream>;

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
    #[inline]
    pub fn poll(&mut self) -> Option<(Incoming, SendResponse<Bytes>)> {
        loop {
            self.stage = match &mut self.stage {
                Stage::Greeting(handshake) => match Pin::new(handshake).poll(&mut context()) {
                    Poll::Pending => return None,
                    Poll::Ready(opened) => {
                        opened.map_or(Stage::Ended, |it| Stage::Open(Box::new(it)))
                    }
                },
                Stage::Open(connection) => match connection.poll_accept(&mut context()) {
                    Poll::Pending => {
                        let mut buffers = self.buffers.borrow_mut();
                        buffers.forget_unwritten();
                        // The frames before a fault are dealt with first, for which `h2` needs room.
                        let fault = buffers.inbox.fault().filter(|_| !buffers.outbox.is_full())?;
                        drop(buffers);
                        connection.abrupt_shutdown(fault);
                        let _ = connection.poll_closed(&mut context());
                        Stage::Ended
                    }
                    Poll::Ready(Some(Ok(arrival))) => return Some(arrival),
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

/// Discards what has come of a request's body. Says whether to answer now: it has ended, or is too long to wait for.
pub fn skip_body(body: &mut RecvStream) -> Result<bool, h2::Error> {
    while let Poll::Ready(chunk) = body.poll_data(&mut context()) {
        if chunk.transpose()?.is_none() {
            return Ok(true);
        }
    }
    Ok(body.flow_control().used_capacity() > MAX_PAYLOAD)
}

/// Shows a request to `inspect` in the form that the core takes. `None` if RFC 9113 calls it malformed and `h2` has
/// let it through: for a padded value (§8.2.1), or a missing or contradicted authority (§8.3.1, §8.5).
pub fn with_request<T>(
    incoming: &Incoming,
    inspect: impl FnOnce(Result<&Request<'_>, Rejection>) -> T,
) -> Option<T> {
    let mut headers = SmallVec::<[_; 16]>::new();
    for (name, value) in incoming.headers() {
        let value = Some(value.as_bytes()).filter(|it| it.trim_ascii().len() == it.len())?;
        headers.push(httparse::Header { name: name.as_str(), value });
    }
    let (method, uri) = (incoming.method().as_str(), incoming.uri());
    let target = uri.path_and_query().map_or("", |target| target.as_str());
    let mut request = Request::new(method, target, Version::Http2, &headers);
    let authority =
        match (uri.authority().map(|it| it.as_str().as_bytes()), request.get(Field::Host)) {
            (Some(authority), host) if host.is_none_or(|it| it.eq_ignore_ascii_case(authority)) => {
                authority
            }
            (None, Some(host)) if method != "CONNECT" => host,
            _ => return None,
        };
    Some(inspect(match target::host_of(authority) {
        _ if headers.len() > MAX_FIELDS => Err(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE),
        _ if target.len() > MAX_TARGET => Err(StatusCode::URI_TOO_LONG),
        None => Err(StatusCode::BAD_REQUEST),
        Some(host) => {
            request.host = host;
            Ok(&request)
        }
    }))
}

/// Queues a response's head.
pub fn send_head(
    reply: &mut SendResponse<Bytes>,
    response: &Response,
    now: &Date,
    buffers: &mut Buffers,
) -> Result<SendStream<Bytes>, h2::Error> {
    buffers.add_fields(reply.stream_id().as_u32(), |out| {
        hpack::write_field(out, hpack::DATE, &now.text);
        if let Some(representation) = &response.prebuilt {
            out.extend_from_slice(representation.hpack.get_or_init(|| {
                let mut block = Vec::new();
                hpack::write_lines(&mut block, representation.head.whole());
                block.into()
            }));
        }
        hpack::write_lines(out, &response.lines);
    });
    let mut head = ::http::Response::new(());
    *head.status_mut() = response.status;
    reply.send_response(head, response.body.is_empty())
}
