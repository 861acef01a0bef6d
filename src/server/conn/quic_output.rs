//! Hands HTTP/3 responses to quinn, which keeps them until they are acknowledged.
//!
//! It gets little more than the congestion window can use, and each stream's urgency, so an urgent one overtakes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use quinn_proto::{Connection, Dir, StreamId, VarInt, WriteError};

use super::streams::{Failure, Multiplexer};
use super::transport::MAX_WRITE;
use crate::cache::open_file::BLOCK;
use crate::clock::Date;
use crate::proto::http3::{self, ErrorCode};
use crate::proto::priority::Priority;
use crate::site::response::Response;

/// What may be unacknowledged: the least, and the most, which is also Linux's for TCP.
const UNACKNOWLEDGED: (usize, usize) = (64 << 10, 4 << 20);
/// The end of a body goes uncounted if it is no longer than this. The limit on streams bounds those.
pub const UNCOUNTED: usize = 2 << 10;
const FAST_ROUND_TRIP: Duration = Duration::from_millis(2);

pub fn error_code(code: ErrorCode) -> VarInt {
    VarInt::from_u32(code as u32)
}

/// What outlasts a turn.
#[derive(Default)]
pub struct Backlog {
    control: Option<StreamId>,
    /// The streams that the client has given no room.
    blocked: Vec<Blocked>,
    unacknowledged: Arc<AtomicUsize>,
}

struct Blocked {
    stream: StreamId,
    /// The rest of a head, or of the control stream's frames.
    unsent: Bytes,
    ends_stream: bool,
}

impl Backlog {
    pub fn unacknowledged(&self) -> usize {
        self.unacknowledged.load(Ordering::Relaxed)
    }

    pub fn heap_size(&self) -> usize {
        let blocked = self.blocked.iter().map(|it| size_of::<Blocked>() + it.unsent.len());
        self.unacknowledged() + blocked.sum::<usize>()
    }

    pub fn has_control_stream(&self) -> bool {
        self.control.is_some()
    }
}

/// A piece of a body that counts until quinn drops it, which it does once all of it is acknowledged.
struct Counted(Bytes, Arc<AtomicUsize>);

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.1.fetch_sub(self.0.len(), Ordering::Relaxed);
    }
}

pub struct Output<'a> {
    pub quic: &'a mut Connection,
    pub protocol: &'a mut http3::Connection,
    backlog: &'a mut Backlog,
    scratch: &'a mut Vec<u8>,
    max_unacknowledged: usize,
}

impl<'a> Output<'a> {
    pub fn new(
        quic: &'a mut Connection,
        protocol: &'a mut http3::Connection,
        backlog: &'a mut Backlog,
        scratch: &'a mut Vec<u8>,
        is_short_of_memory: bool,
    ) -> Self {
        let (least, most) = UNACKNOWLEDGED;
        // While a loss is repaired, what was sent after it stays too.
        let wanted = quic.congestion_state().window().saturating_mul(2).min(most as u64) as usize;
        let max_unacknowledged = if is_short_of_memory { least } else { least + wanted };
        Self { quic, protocol, backlog, scratch, max_unacknowledged }
    }

    /// Opens the control stream as soon as the handshake allows.
    pub fn open_control(&mut self) {
        if self.backlog.control.is_none()
            && let Some(stream) = self.quic.streams().open(Dir::Uni)
        {
            self.backlog.control = Some(stream);
            self.quic.send_stream(stream).set_priority(i32::MAX).ok();
            self.write_all(stream, http3::Connection::preface().into(), false);
        }
    }

    pub fn send_goaway(&mut self) {
        let Some(stream) = self.backlog.control else { return };
        let mut frames = self.take_blocked(stream).map_or_else(Vec::new, |it| it.unsent.into());
        self.protocol.drain(&mut frames);
        if !frames.is_empty() {
            self.write_all(stream, frames.into(), false);
        }
    }

    /// quinn sends the highest priority first, and equal ones in turns.
    pub fn set_priority(&mut self, stream: StreamId, priority: Priority) {
        const PER_URGENCY: i32 = 1 << 24;
        let place =
            if priority.is_incremental { 0 } else { 1 + stream.index() % (PER_URGENCY as u64 - 1) };
        let level = i32::from(Priority::DEFAULT.urgency) - i32::from(priority.urgency);
        self.quic.send_stream(stream).set_priority(level * PER_URGENCY - place as i32).ok();
    }

    pub fn on_writable(&mut self, stream: StreamId) {
        if let Some(blocked) = self.take_blocked(stream).filter(|it| !it.unsent.is_empty()) {
            self.write_all(stream, blocked.unsent, blocked.ends_stream);
        }
    }

    /// Ends a request stream in both directions.
    pub fn abort(&mut self, stream: StreamId, code: ErrorCode) {
        self.take_blocked(stream);
        self.protocol.forget(stream.into());
        self.quic.recv_stream(stream).stop(error_code(code)).ok();
        self.quic.send_stream(stream).reset(error_code(code)).ok();
    }

    fn take_blocked(&mut self, stream: StreamId) -> Option<Blocked> {
        let blocked = &mut self.backlog.blocked;
        blocked.iter().position(|it| it.stream == stream).map(|at| blocked.swap_remove(at))
    }

    /// Takes what it can off the front of `bytes`. Only a write that is refused makes quinn say when there is room.
    #[inline]
    fn write(&mut self, stream: StreamId, bytes: &mut Bytes) -> Result<(), WriteError> {
        while !bytes.is_empty() {
            self.quic.send_stream(stream).write_chunks(std::slice::from_mut(bytes))?;
        }
        Ok(())
    }

    fn write_all(&mut self, stream: StreamId, mut unsent: Bytes, ends_stream: bool) {
        match self.write(stream, &mut unsent) {
            Ok(()) if ends_stream => self.finish(stream),
            Ok(()) => {}
            Err(_) => self.backlog.blocked.push(Blocked { stream, unsent, ends_stream }),
        }
    }

    fn finish(&mut self, stream: StreamId) {
        self.quic.send_stream(stream).finish().ok();
        self.protocol.on_response_completed();
    }
}

impl Multiplexer for Output<'_> {
    type Id = StreamId;

    fn is_closed(&self) -> bool {
        self.quic.is_closed()
    }

    fn is_fast(&self) -> bool {
        self.quic.rtt() < FAST_ROUND_TRIP
    }

    fn room(&self) -> usize {
        let room = self.max_unacknowledged.saturating_sub(self.backlog.unacknowledged());
        if room < BLOCK { 0 } else { room }
    }

    /// quinn tells only by refusing a write.
    fn window(&self, stream: StreamId) -> usize {
        if self.backlog.blocked.iter().any(|it| it.stream == stream) { 0 } else { usize::MAX }
    }

    fn may_be_shut(&self) -> bool {
        true
    }

    fn send_head(&mut self, stream: StreamId, response: &Response, date: &Date) {
        let mut head = Vec::new();
        http3::Connection::write_head(response, date, self.scratch, &mut head);
        self.write_all(stream, head.into(), response.body.is_empty());
    }

    fn send_data(&mut self, stream: StreamId, bytes: &Bytes, limit: usize, is_last: bool) -> usize {
        let piece_size = (self.max_unacknowledged / 16).clamp(BLOCK, MAX_WRITE);
        let length = bytes.len().min(limit).min(piece_size);
        let (mut piece, is_end) = (bytes.slice(..length), is_last && length == bytes.len());
        if !is_end || length > UNCOUNTED {
            self.backlog.unacknowledged.fetch_add(length, Ordering::Relaxed);
            piece = Bytes::from_owner(Counted(piece, Arc::clone(&self.backlog.unacknowledged)));
        }
        match self.write(stream, &mut piece) {
            Ok(()) if is_end => self.finish(stream),
            Ok(()) => {}
            Err(_) => self.backlog.blocked.push(Blocked {
                stream,
                unsent: Bytes::new(),
                ends_stream: false,
            }),
        }
        self.protocol.on_data_sent(length - piece.len());
        length - piece.len()
    }

    fn reset(&mut self, stream: StreamId, failure: Failure) {
        let code = match failure {
            Failure::Stalled => ErrorCode::RequestCancelled,
            Failure::Storage => ErrorCode::InternalError,
        };
        self.abort(stream, code);
    }
}
