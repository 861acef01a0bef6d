//! Drives an HTTP/2 connection. Frames are chosen only when the socket is writable, so that little is queued ahead of an
//! urgent one.

use std::io;
use std::mem::take;
use std::time::Duration;

use bytes::Bytes;

use super::rate::Pace;
use super::streams::{Batch, Failure, Head, Multiplexer, Streams};
use super::transport::MAX_WRITE;
use super::turn::{Next, TURN_BYTES, Turn};
use crate::clock::{Date, Moment};
use crate::http::request::Version;
use crate::proto::http2::frame::Header;
use crate::proto::http2::{Connection, ErrorCode, Event, MAX_PAYLOAD, StreamId};
use crate::site::response::Response;

/// How much may wait unsent in the socket, where it can no longer be overtaken.
pub const MAX_UNSENT: u32 = 16 << 10;
/// A link is fast once it has taken this many bytes with no wait longer than this. Then a batch is a whole packet.
const FAST_LINK: (usize, Duration) = (256 << 10, Duration::from_millis(2));
/// Input is taken while output is blocked, so that an urgent request can overtake; but only this much of it.
const MAX_INPUT_WHILE_BLOCKED: usize = 32 << 10;

pub struct Http2 {
    connection: Connection,
    pub streams: Streams<StreamId>,
    /// Output that the transport did not take.
    unsent: Vec<u8>,
    blocked: Option<Blocked>,
    /// Since the last long wait for the socket.
    sent_promptly: usize,
}

#[derive(Clone, Copy)]
struct Blocked {
    since: Moment,
    input: usize,
}

impl Http2 {
    pub fn new(now: Moment) -> Self {
        let mut unsent = Vec::new();
        Self {
            connection: Connection::new(&mut unsent),
            streams: Streams::new(now),
            unsent,
            blocked: None,
            sent_promptly: 0,
        }
    }

    pub fn wants_input(&self) -> bool {
        self.blocked.is_none_or(|it| it.input < MAX_INPUT_WHILE_BLOCKED)
    }

    pub fn idle_since(&self) -> Option<Moment> {
        (!self.connection.has_streams() && self.blocked.is_none()).then_some(self.streams.active_at)
    }

    pub fn heap_size(&self) -> usize {
        size_of::<Self>()
            + self.connection.heap_size()
            + self.unsent.capacity()
            + self.streams.heap_size()
    }

    pub fn take_turn(&mut self, input: &[u8], turn: &mut Turn<'_>) -> io::Result<Next> {
        turn.out.extend_from_slice(&take(&mut self.unsent));
        self.blocked.iter_mut().for_each(|it| it.input += input.len());
        self.receive(input, turn);
        let next = self.send(turn);
        self.unsent = turn.out.to_vec();
        next
    }

    fn receive(&mut self, mut input: &[u8], turn: &mut Turn<'_>) {
        let now = turn.context.now;
        while let Some(event) = self.connection.poll_event(&mut input, turn.fields, now, turn.out) {
            match event {
                Event::Request { stream, .. } if !self.streams.can_begin() => {
                    self.connection.reset(stream, ErrorCode::RefusedStream, turn.out);
                }
                Event::Request { stream, priority } => {
                    let server_name = turn.transport.tls.as_ref().and_then(|tls| tls.server_name());
                    let head = Head {
                        fields: turn.fields,
                        version: Version::Http2,
                        client: turn.client,
                        server_name: server_name.zip(turn.tls),
                    };
                    self.streams.begin(stream, priority, head, turn.slot, turn.context);
                }
                Event::Reset(stream) => self.streams.cancel(stream, turn.context),
                Event::Priority { stream, priority } => self.streams.reprioritise(stream, priority),
            }
        }
        if turn.context.draining_since.is_some() {
            self.connection.drain(turn.out);
        }
    }

    fn send(&mut self, turn: &mut Turn<'_>) -> io::Result<Next> {
        let was_not_reading = !self.wants_input();
        if self.blocked.is_some() && !self.flush(turn)? {
            return turn.blocked();
        } else if was_not_reading && turn.transport.is_readable() {
            return Ok(Next::Again);
        }
        let (mut heads_due, mut budget) = (None, TURN_BYTES);
        loop {
            let is_fast = self.is_fast();
            let frames = &mut Frames { connection: &mut self.connection, out: turn.out, is_fast };
            let heads_due = *heads_due
                .get_or_insert_with(|| self.streams.send_heads(frames, turn.slot, turn.context));
            let batch = self.streams.send_bodies(
                frames,
                &mut turn.transport.limiter,
                turn.slot,
                turn.context,
            );
            let deadline = match self.connection.has_streams() {
                true => Moment::NEVER,
                false => self.streams.idle_deadline(turn.context),
            };
            if turn.context.now >= deadline {
                self.connection.close(turn.out);
            }
            budget = budget.saturating_sub(turn.out.len());
            if !self.flush(turn)? {
                return turn.blocked();
            } else if self.connection.is_closed() || turn.transport.input_has_ended() {
                self.streams.close(turn.context);
                return Ok(Next::LingerAndClose);
            }
            let until = heads_due.min(deadline).min(self.connection.deadline());
            return Ok(match batch {
                Batch::Full if budget > 0 => continue,
                Batch::Full => Next::Again,
                Batch::Exhausted(moment) => Next::Until(until.min(moment)),
            });
        }
    }

    /// Only bodies are paced, and before they are framed, so no answer to a PING waits for the rate limit.
    fn flush(&mut self, turn: &mut Turn<'_>) -> io::Result<bool> {
        let (now, length) = (turn.context.now, turn.out.len());
        let mut is_flushed = turn.transport.flush(turn.out, false, Pace { now, rate: None })?;
        // A write that fits in the last unsent packet, of up to 64 KiB, is taken however much is unsent.
        if is_flushed && !self.is_fast() && (length >= MAX_PAYLOAD / 2 || self.blocked.is_some()) {
            is_flushed = turn.transport.socket.has_room();
            turn.transport.is_writable = is_flushed;
        }
        self.sent_promptly = self.sent_promptly.saturating_add(length - turn.out.len());
        if !is_flushed {
            self.blocked.get_or_insert(Blocked { since: now, input: 0 });
        } else if let Some(blocked) = self.blocked.take() {
            // The wait was the link's, so it does not count as idleness.
            if !self.connection.has_streams() {
                self.streams.active_at = now;
            }
            self.sent_promptly =
                if now - blocked.since > FAST_LINK.1 { 0 } else { self.sent_promptly };
        }
        Ok(is_flushed)
    }

    fn is_fast(&self) -> bool {
        self.sent_promptly >= FAST_LINK.0
    }
}

/// One batch of output.
struct Frames<'a> {
    connection: &'a mut Connection,
    out: &'a mut Vec<u8>,
    is_fast: bool,
}

impl Multiplexer for Frames<'_> {
    type Id = StreamId;

    fn is_closed(&self) -> bool {
        self.connection.is_closed()
    }

    fn is_fast(&self) -> bool {
        self.is_fast
    }

    fn room(&self) -> usize {
        let batch_size = if self.is_fast { MAX_WRITE } else { MAX_PAYLOAD };
        batch_size.saturating_sub(self.out.len() + Header::SIZE)
    }

    fn window(&self, stream: StreamId) -> usize {
        self.connection.window(stream)
    }

    fn may_be_shut(&self) -> bool {
        self.connection.connection_window() == 0
    }

    fn send_head(&mut self, stream: StreamId, response: &Response, date: &Date) {
        self.connection.send_head(stream, response, date, self.out);
    }

    fn send_data(&mut self, stream: StreamId, bytes: &Bytes, limit: usize, is_last: bool) -> usize {
        let length = bytes.len().min(limit).min(MAX_PAYLOAD);
        self.connection.send_data(
            stream,
            &bytes[..length],
            is_last && length == bytes.len(),
            self.out,
        );
        length
    }

    fn reset(&mut self, stream: StreamId, failure: Failure) {
        let code = match failure {
            Failure::Stalled => ErrorCode::Cancel,
            Failure::Storage => ErrorCode::InternalError,
        };
        self.connection.reset(stream, code, self.out);
    }
}
