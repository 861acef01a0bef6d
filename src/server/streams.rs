//! An HTTP/2 stream's way from its request to the last of its body.
//!
//! A file is read only when the transport has taken all earlier output and the stream's window is open, and the streams
//! share one allowance, so memory is bounded whatever the client's windows.

use std::cell::RefCell;
use std::rc::Rc;
use std::task::Poll;

use ::http::header::EXPECT;
use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, SendStream};

use super::connection::{GRACE, Turn};
use super::context::{LoopContext, Progress};
use super::download::{Download, Fetch};
use super::pending::Waiter;
use super::exchange::Exchange;
use crate::clock::Moment;
use crate::proto::http2::{self, Incoming};
use crate::proto::wire::Buffers;
use crate::site::content::Piece;

/// A last piece up to this size is queued without asking for room. A stream has only one.
const MAX_UNASKED: u64 = 64 << 10;

pub enum Stream {
    /// A request can prove malformed up to its end (§8.1.1), so a short body is waited for, though none is used.
    Receiving {
        request: Box<Incoming>,
        reply: SendResponse<Bytes>,
        until: Moment,
    },
    Deciding {
        request: Box<Incoming>,
        reply: SendResponse<Bytes>,
        exchange: Exchange,
    },
    Sending(Sending),
}

pub struct Sending {
    sender: SendStream<Bytes>,
    download: Download,
    moved_at: Moment,
}

/// One pass over the streams.
pub struct Round<'a, 'b> {
    pub turn: &'a mut Turn<'b>,
    pub tasks: &'a Rc<()>,
    pub buffers: &'a RefCell<Buffers>,
    /// How much each stream may queue.
    pub share: usize,
    pub has_moved: bool,
    pub wake_at: Moment,
}

impl Stream {
    /// Records its response, if it has begun one.
    pub fn abandon(self, context: &mut LoopContext) {
        if let Self::Sending(sending) = self {
            sending.download.end(context);
        }
    }

    /// Starts its send timeout anew.
    pub fn excuse(&mut self, now: Moment) {
        if let Self::Sending(sending) = self {
            sending.moved_at = now;
        }
    }
}

impl Round<'_, '_> {
    /// Returns the new stream unless it has ended already.
    #[inline(always)]
    pub fn begin(&mut self, request: Incoming, mut reply: SendResponse<Bytes>) -> Option<Stream> {
        let now = self.turn.context.now;
        if !request.body().is_end_stream() && !request.headers().contains_key(EXPECT) {
            return Some(Stream::Receiving { request: request.into(), reply, until: now + GRACE });
        }
        let mut exchange = Exchange::new(now);
        match self.decide(&request, &mut reply, &mut exchange) {
            Poll::Ready(stream) => stream,
            Poll::Pending => Some(Stream::Deciding { request: request.into(), reply, exchange }),
        }
    }

    /// Returns the stream unless it has ended.
    pub fn advance(&mut self, stream: Stream) -> Option<Stream> {
        match stream {
            Stream::Receiving { mut request, reply, until } => {
                let now = self.turn.context.now;
                if http2::skip_body(request.body_mut()).ok()? || now >= until {
                    return self.advance(Stream::Deciding {
                        request,
                        reply,
                        exchange: Exchange::new(now),
                    });
                }
                self.wake_at = self.wake_at.min(until);
                Some(Stream::Receiving { request, reply, until })
            }
            Stream::Deciding { request, mut reply, mut exchange } => {
                if reply.poll_reset(&mut http2::context()).is_ready() {
                    return None;
                }
                match self.decide(&request, &mut reply, &mut exchange) {
                    Poll::Ready(stream) => stream,
                    Poll::Pending => Some(Stream::Deciding { request, reply, exchange }),
                }
            }
            Stream::Sending(sending) => self.send(sending, true),
        }
    }

    /// Once the response is decided, returns what is left of the stream.
    fn decide(
        &mut self,
        request: &Incoming,
        reply: &mut SendResponse<Bytes>,
        exchange: &mut Exchange,
    ) -> Poll<Option<Stream>> {
        let Turn { context, client, slot, .. } = self.turn;
        let progress = http2::with_request(request, |request| match request {
            Ok(request) => context.answer(
                request,
                exchange,
                *client,
                Waiter { slot: *slot, tally: Some(self.tasks) },
            ),
            Err(status) => {
                let (response, log_record) = context.reject(status, *client);
                Progress::Ready(response, log_record)
            }
        });
        let (response, log_record) = match progress {
            None => {
                reply.send_reset(Reason::PROTOCOL_ERROR);
                self.has_moved = true;
                return Poll::Ready(None);
            }
            Some(Progress::Ready(response, log_record)) => (response, log_record),
            Some(Progress::Waiting(until)) => {
                self.wake_at = self.wake_at.min(until);
                return Poll::Pending;
            }
        };
        self.has_moved = true;
        let sender = http2::send_head(reply, &response, &context.date, &mut self.buffers.borrow_mut());
        let download = Download::new(response.body, log_record);
        Poll::Ready(match sender {
            Ok(sender) => {
                self.send(Sending { sender, download, moved_at: self.turn.context.now }, false)
            }
            Err(_) => {
                download.end(self.turn.context);
                None
            }
        })
    }

    /// `transport_is_clear` says that all earlier output has gone, so that a large piece may be queued.
    #[inline(always)]
    fn send(&mut self, mut sending: Sending, transport_is_clear: bool) -> Option<Stream> {
        match self.queue_body(&mut sending, transport_is_clear) {
            Ok(Some(wake_at)) => {
                self.wake_at = self.wake_at.min(wake_at);
                return Some(Stream::Sending(sending));
            }
            Ok(None) => {}
            Err(reason) => sending.sender.send_reset(reason),
        }
        self.has_moved = true;
        sending.download.end(self.turn.context);
        None
    }

    /// Returns when to look again, or `None` once the whole body is queued.
    fn queue_body(
        &mut self,
        sending: &mut Sending,
        transport_is_clear: bool,
    ) -> Result<Option<Moment>, Reason> {
        let (Sending { sender, download, moved_at }, context) = (sending, &mut *self.turn.context);
        if transport_is_clear && sender.poll_reset(&mut http2::context()).is_ready() {
            return Err(Reason::CANCEL);
        }
        let mut share = self.share;
        loop {
            if let Fetch::Pending(deadline) =
                download.settle(context).map_err(|_| Reason::INTERNAL_ERROR)?
            {
                *moved_at = context.now;
                return Ok(Some(deadline));
            }
            let Some(piece) = download.body.next() else { return Ok(None) };
            let wanted = piece.len().min(share as u64) as usize;
            let room = match piece {
                Piece::Memory(_) if download.body.is_last() && piece.len() <= MAX_UNASKED => {
                    piece.len() as usize
                }
                _ if !transport_is_clear || share == 0 => return Ok(Some(Moment::NEVER)),
                _ => {
                    sender.reserve_capacity(wanted);
                    sender.capacity().min(wanted)
                }
            };
            if room == 0 {
                let deadline = *moved_at + context.config().timeouts.send;
                return if context.now < deadline { Ok(Some(deadline)) } else { Err(Reason::CANCEL) };
            }
            (self.has_moved, *moved_at, share) = (true, context.now, share.saturating_sub(room));
            match piece {
                Piece::Memory(_) => {
                    let chunk = download.take(room);
                    self.buffers.borrow_mut().outbox.expect(&chunk);
                    sender
                        .send_data(chunk, download.body.is_empty())
                        .map_err(|_| Reason::CANCEL)?;
                }
                Piece::Disk { .. } => {
                    // Window that is held while storage is slow would be missing to the other streams.
                    sender.reserve_capacity(0);
                    let waiter = Waiter { slot: self.turn.slot, tally: Some(self.tasks) };
                    download.read(room, context, waiter);
                }
            }
        }
    }
}
