//! Drives an HTTP/2 connection: the streams send in the order of their priorities, and one that waits holds up no other.
//!
//! Order counts only while little is queued below it. So frames are chosen when the socket is writable, a batch at a
//! time, and files are read only for the streams that send next.

use std::io;
use std::mem::take;
use std::rc::Rc;
use std::time::Duration;

use super::transport::{MAX_WRITE, Pace};
use super::turn::{GRACE, Next, TURN_BYTES, Turn};
use crate::clock::Moment;
use crate::http::StatusCode;
use crate::http::request::{Rejected, Version};
use crate::proto::http2::frame::Header;
use crate::proto::http2::{Connection, ErrorCode, Event, MAX_PAYLOAD, MAX_STREAMS, StreamId};
use crate::proto::scheduler::Scheduler;
use crate::server::request::{LoopContext, Step, Transaction, Waiter};

/// How much may wait unsent in the socket, where it can no longer be overtaken.
pub const MAX_UNSENT: u32 = 16 << 10;
/// A reset stream counts until its task ends, so resetting cannot pile up work.
const MAX_TASKS: usize = 2 * MAX_STREAMS;
/// How much is read from disk for the streams ahead of one before it must wait for its own turn to read.
const READ_AHEAD: usize = 512 << 10;
/// A read that has taken this long is waiting for storage, and no longer counts as ahead. A busy pool looks the same, so
/// the reads that pass many such are small, and are given longer.
const SLOW_READ: Duration = Duration::from_millis(50);
/// Less urgent streams wait this long for a look-up. What they queued meanwhile could cost it a round trip.
const PROMPT_LOOKUP: Duration = Duration::from_millis(10);
/// A link is fast once it has taken this many bytes with no wait longer than this. Then a batch is a whole packet.
const FAST_LINK: (usize, Duration) = (256 << 10, Duration::from_millis(2));
/// Input is taken while output is blocked, so that an urgent request can overtake; but only this much of it.
const MAX_INPUT_WHILE_BLOCKED: usize = 32 << 10;

pub struct Http2 {
    connection: Connection,
    streams: Scheduler<StreamId, Transaction>,
    task_count: Rc<()>,
    /// Output that the transport did not take.
    unsent: Vec<u8>,
    blocked: Option<Blocked>,
    /// Since the last long wait for the socket.
    sent_promptly: usize,
    /// When a stream last began or moved. Pings and settings do not count.
    active_at: Moment,
    /// Since when a response has waited for window, and the connection has sent less than a full frame.
    window_shut_at: Moment,
    /// Towards that frame.
    trickled: usize,
    has_had_request: bool,
}

#[derive(Clone, Copy)]
struct Blocked {
    since: Moment,
    input: usize,
}

/// How far one pass over the streams got.
enum Batch {
    Full,
    /// The rate limit allows no more for now.
    Paced,
    /// No stream can send more before an event, or this time.
    Exhausted(Moment),
}

impl Http2 {
    pub fn new(now: Moment) -> Self {
        let mut unsent = Vec::new();
        Self {
            connection: Connection::new(&mut unsent),
            streams: Scheduler::default(),
            task_count: Rc::default(),
            unsent,
            blocked: None,
            sent_promptly: 0,
            active_at: now,
            window_shut_at: Moment::NEVER,
            trickled: 0,
            has_had_request: false,
        }
    }

    pub fn wants_input(&self) -> bool {
        self.blocked.is_none_or(|it| it.input < MAX_INPUT_WHILE_BLOCKED)
    }

    pub fn idle_since(&self) -> Option<Moment> {
        (!self.connection.has_streams() && self.blocked.is_none()).then_some(self.active_at)
    }

    /// Since when it has moved next to nothing, if a response waits for the client's window.
    pub fn stalled_since(&self) -> Option<Moment> {
        (self.window_shut_at != Moment::NEVER).then_some(self.window_shut_at)
    }

    pub fn transactions(&self) -> impl Iterator<Item = &Transaction> {
        self.streams.iter()
    }

    pub fn heap_size(&self) -> usize {
        let own = size_of::<Self>() + self.connection.heap_size() + self.unsent.capacity();
        own + self.streams.heap_size()
            + self.transactions().map(Transaction::heap_size).sum::<usize>()
    }

    pub fn close(&mut self, context: &mut LoopContext) {
        while !self.streams.is_empty() {
            self.streams.remove(0).finish(context);
        }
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
                Event::Request { stream, .. } if Rc::strong_count(&self.task_count) > MAX_TASKS => {
                    self.connection.reset(stream, ErrorCode::RefusedStream, turn.out);
                }
                Event::Request { stream, priority } => {
                    (self.active_at, self.has_had_request) = (now, true);
                    self.streams.insert(stream, priority, begin(turn, &self.task_count));
                }
                Event::Reset(stream) => {
                    if let Some(position) = self.streams.position(stream) {
                        self.streams.remove(position).finish(turn.context);
                    }
                }
                Event::Priority { stream, priority } => {
                    if let Some(position) = self.streams.position(stream) {
                        self.streams.reprioritise(position, priority);
                    }
                }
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
        let (heads_due, mut budget) = (self.send_heads(turn), TURN_BYTES);
        loop {
            let batch = self.send_bodies(turn);
            let deadline = self.deadline(turn.context);
            if turn.context.now >= deadline {
                self.connection.close(turn.out);
            }
            budget = budget.saturating_sub(turn.out.len());
            if !self.flush(turn)? {
                return turn.blocked();
            } else if self.connection.is_closed() || turn.transport.input_has_ended() {
                self.close(turn.context);
                return Ok(Next::LingerAndClose);
            }
            let until = heads_due.min(deadline).min(self.connection.deadline());
            return Ok(match batch {
                Batch::Full if budget > 0 => continue,
                Batch::Full => Next::Again,
                Batch::Paced => Next::Until(
                    until.min(turn.transport.retry_at(turn.context.now, Duration::MAX)?),
                ),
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
            self.active_at = if self.connection.has_streams() { self.active_at } else { now };
            self.sent_promptly =
                if now - blocked.since > FAST_LINK.1 { 0 } else { self.sent_promptly };
        }
        Ok(is_flushed)
    }

    fn is_fast(&self) -> bool {
        self.sent_promptly >= FAST_LINK.0
    }

    /// Heads are small, and may be whole responses, so they wait for no body. Returns the next deadline of a decision.
    fn send_heads(&mut self, turn: &mut Turn<'_>) -> Moment {
        let (mut position, mut due) = (0, Moment::NEVER);
        let waiter = Waiter { slot: turn.slot, task_count: Some(&self.task_count) };
        while let Some((stream, transaction)) =
            self.streams.get_mut(position).filter(|_| !self.connection.is_closed())
        {
            position += 1;
            if transaction.has_sent_head() {
                continue;
            }
            match transaction.poll(waiter, turn.context) {
                Step::Head(response) => {
                    let is_whole = response.body.is_empty();
                    self.connection.send_head(stream, response, &turn.context.date, turn.out);
                    transaction.on_head_sent();
                    self.active_at = turn.context.now;
                    if is_whole {
                        position -= 1;
                        self.streams.remove(position).finish(turn.context);
                    }
                }
                Step::Pending(until) => due = due.min(until),
                _ => {}
            }
        }
        due
    }

    /// Adds one batch of DATA frames to the output.
    fn send_bodies(&mut self, turn: &mut Turn<'_>) -> Batch {
        let (now, pace) = (turn.context.now, turn.pace());
        let waiter = Waiter { slot: turn.slot, task_count: Some(&self.task_count) };
        let batch_size = if self.is_fast() { MAX_WRITE } else { MAX_PAYLOAD };
        let read_size = (READ_AHEAD / self.streams.len().max(1)).max(MAX_WRITE);
        let (mut position, mut read_ahead, mut due, mut is_shut) = (0, 0, Moment::NEVER, false);
        let (is_fast, mut last_urgency, mut overdue) = (self.is_fast(), u8::MAX, 0);
        while let Some(urgency) = self.streams.urgency(position).filter(|&it| it <= last_urgency)
            && let Some((stream, transaction)) =
                self.streams.get_mut(position).filter(|_| !self.connection.is_closed())
        {
            if !transaction.has_sent_head() {
                let prompt_until = transaction.deciding_since().map(|it| it + PROMPT_LOOKUP);
                if let Some(moment) = prompt_until.filter(|&it| now < it && !is_fast) {
                    (due, last_urgency) = (due.min(moment), urgency);
                }
                position += 1;
                continue;
            }
            let (window, quota) = (self.connection.window(stream), turn.transport.quota(pace));
            let room = batch_size.saturating_sub(turn.out.len() + Header::SIZE);
            let ending = match transaction.poll(waiter, turn.context) {
                Step::Data { .. } | Step::Fetch if window == 0 => {
                    is_shut = true;
                    // With the connection's window shut, a stream waits for as long as any other moves.
                    let deadline = match self.connection.connection_window() {
                        0 => self.window_shut_at.min(now) + turn.context.config().timeouts.send,
                        _ => transaction.on_blocked(turn.context),
                    };
                    if now < deadline {
                        (due, position) = (due.min(deadline), position + 1);
                        continue;
                    }
                    Some(ErrorCode::Cancel)
                }
                Step::Data { .. } | Step::Fetch if quota == 0 => return Batch::Paced,
                Step::Data { .. } if room < MAX_PAYLOAD / 16 => return Batch::Full,
                Step::Data { memory, is_last } => {
                    let length =
                        memory.bytes.len().min(window).min(quota).min(room).min(MAX_PAYLOAD);
                    let ends_piece = length == memory.bytes.len();
                    self.connection.send_data(
                        stream,
                        &memory.bytes[..length],
                        is_last && ends_piece,
                        turn.out,
                    );
                    transaction.on_sent(length);
                    turn.transport.pace(length, pace);
                    (self.active_at, self.trickled) = (now, self.trickled + length);
                    if self.trickled >= MAX_PAYLOAD {
                        (self.window_shut_at, self.trickled) = (Moment::NEVER, 0);
                    }
                    if !(is_last && ends_piece) {
                        // A chunk that was read goes out in one turn, or every stream would come to hold one.
                        if !transaction.holds_chunk() && self.streams.rotate(position) {
                            (position, read_ahead, overdue) = (0, 0, 0);
                        }
                        continue;
                    }
                    None
                }
                Step::Fetch if read_ahead < READ_AHEAD => {
                    let size = if overdue < READ_AHEAD { read_size } else { MAX_PAYLOAD };
                    transaction.fetch(window.min(size), None, waiter, turn.context);
                    continue;
                }
                Step::Failed => Some(ErrorCode::InternalError),
                step => {
                    due = if let Step::Pending(until) = step { due.min(until) } else { due };
                    let patience = SLOW_READ * (1 + overdue / READ_AHEAD) as u32;
                    match transaction.fetching_since().map(|it| it + patience) {
                        Some(slow_at) if now < slow_at => {
                            (read_ahead, due) = (read_ahead + read_size, due.min(slow_at));
                        }
                        Some(_) => overdue += read_size,
                        None => {}
                    }
                    position += 1;
                    continue;
                }
            };
            ending.into_iter().for_each(|code| self.connection.reset(stream, code, turn.out));
            self.active_at = now;
            self.streams.remove(position).finish(turn.context);
        }
        self.window_shut_at = if is_shut && !self.streams.is_empty() {
            self.window_shut_at.min(now)
        } else {
            Moment::NEVER
        };
        Batch::Exhausted(due)
    }

    /// When a connection with no stream is closed.
    fn deadline(&self, context: &LoopContext) -> Moment {
        let timeouts = context.config().timeouts;
        match context.draining_since {
            _ if self.connection.has_streams() => Moment::NEVER,
            // The client has this long to acknowledge the GOAWAY.
            Some(since) => self.active_at.max(since) + GRACE,
            None if self.has_had_request => self.active_at + timeouts.idle,
            None => self.active_at + timeouts.header,
        }
    }
}

/// The transaction for the request whose head has just been decoded.
#[inline]
fn begin(turn: &mut Turn<'_>, task_count: &Rc<()>) -> Transaction {
    let Turn { fields, context, transport, client, slot, tls, .. } = turn;
    fields.with_request(Version::Http2, |request| match request {
        Err(rejected) => Transaction::rejected(rejected, None, *client, context),
        // A browser reuses a connection for other hosts, and tries a new one after 421 (RFC 9113 §9.1.1).
        Ok(request)
            if transport
                .tls
                .as_ref()
                .zip(*tls)
                .is_some_and(|(tls, config)| !tls.covers(request.host, config)) =>
        {
            let rejected = Rejected {
                status: StatusCode::MISDIRECTED_REQUEST,
                is_head: request.method == "HEAD",
            };
            Transaction::rejected(rejected, Some(request), *client, context)
        }
        Ok(request) => Transaction::new(
            request,
            *client,
            Waiter { slot: *slot, task_count: Some(task_count) },
            context,
        ),
    })
}
