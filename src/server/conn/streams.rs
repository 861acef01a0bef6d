//! The responses of one HTTP/2 or HTTP/3 connection: they send in the order of their priorities, and one that waits holds
//! up no other.
//!
//! Order counts only while little is queued below it. So bodies go a batch at a time, and files are read only for the
//! streams that send next.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::rate::{Pace, RateLimiter};
use super::tls::TlsConfig;
use super::transport::MAX_WRITE;
use super::turn::GRACE;
use crate::cache::open_file::BLOCK;
use crate::clock::{Date, Moment};
use crate::http::StatusCode;
use crate::http::request::{Rejected, Version};
use crate::proto::field_section::{FieldSection, MAX_STREAMS};
use crate::proto::priority::Priority;
use crate::proto::scheduler::Scheduler;
use crate::server::request::{Client, LoopContext, Step, Transaction, Waiter};
use crate::site::response::Response;

/// A reset stream counts until its task ends, so resetting cannot pile up work.
const MAX_TASKS: usize = 2 * MAX_STREAMS;
/// How much is read from disk for the streams ahead of one before it must wait for its own turn to read.
const READ_AHEAD: usize = 512 << 10;
/// A read that has taken this long is waiting for storage, and no longer counts as ahead. A busy pool looks the same, so
/// the reads that pass many such are small, and are given longer.
const SLOW_READ: Duration = Duration::from_millis(50);
/// Less urgent streams wait this long for a look-up. What they queued meanwhile could cost it a round trip.
const PROMPT_LOOKUP: Duration = Duration::from_millis(10);
/// A batch with less room than this is full.
const MIN_PIECE: usize = 1 << 10;

/// Where the responses go. A response ends its stream with its last byte, or with its head if it has no body.
pub trait Multiplexer {
    type Id: Copy + Ord;

    fn is_closed(&self) -> bool;

    /// Whether what is queued is gone before an urgent stream would notice it.
    fn is_fast(&self) -> bool;

    /// How much more this batch may hold.
    fn room(&self) -> usize;

    /// How much the client lets this stream send.
    fn window(&self, stream: Self::Id) -> usize;

    /// Whether a stream with no window may be lacking only the connection's.
    fn may_be_shut(&self) -> bool;

    fn send_head(&mut self, stream: Self::Id, response: &Response, date: &Date);

    /// Sends up to `limit` of the bytes, and returns how many. If none, the stream now has no window.
    fn send_data(&mut self, stream: Self::Id, bytes: &Bytes, limit: usize, is_last: bool) -> usize;

    fn reset(&mut self, stream: Self::Id, failure: Failure);
}

#[derive(Clone, Copy)]
pub enum Failure {
    /// The client has taken nothing for the send timeout.
    Stalled,
    /// See [`Step::Failed`].
    Storage,
}

/// How far one pass over the streams got.
pub enum Batch {
    /// Some stream can send more once there is room.
    Full,
    /// No stream can send more before an event, or this time.
    Exhausted(Moment),
}

/// A request's head, and how it came.
pub struct Head<'a> {
    pub fields: &'a FieldSection,
    pub version: Version,
    pub client: Client,
    /// The name that the client gave in its handshake. One that gave none checks no certificate.
    pub server_name: Option<(&'a str, &'a TlsConfig)>,
}

pub struct Streams<Id> {
    scheduler: Scheduler<Id, Transaction>,
    task_count: Rc<()>,
    /// When a stream last began or moved. Pings and settings do not count.
    pub active_at: Moment,
    /// Since when a response has waited for window, and the connection has sent less than a block.
    window_shut_at: Moment,
    /// Towards that block.
    trickled: usize,
    has_had_request: bool,
}

impl<Id: Copy + Ord> Streams<Id> {
    pub fn new(now: Moment) -> Self {
        Self {
            scheduler: Scheduler::default(),
            task_count: Rc::default(),
            active_at: now,
            window_shut_at: Moment::NEVER,
            trickled: 0,
            has_had_request: false,
        }
    }

    pub fn len(&self) -> usize {
        self.scheduler.len()
    }

    pub fn is_empty(&self) -> bool {
        self.scheduler.is_empty()
    }

    /// If not, a new request is to be refused.
    pub fn can_begin(&self) -> bool {
        Rc::strong_count(&self.task_count) <= MAX_TASKS
    }

    #[inline]
    pub fn begin(
        &mut self,
        stream: Id,
        priority: Priority,
        Head { fields, version, client, server_name }: Head<'_>,
        slot: usize,
        context: &mut LoopContext,
    ) {
        (self.active_at, self.has_had_request) = (context.now, true);
        let waiter = Waiter { slot, task_count: Some(&self.task_count) };
        let transaction = fields.with_request(version, |request| match request {
            Err(rejected) => Transaction::rejected(rejected, None, client, context),
            // A browser reuses a connection for other hosts, and tries a new one after 421 (RFC 9113 §9.1.1).
            Ok(request)
                if server_name.is_some_and(|(name, tls)| !tls.covers(name, request.host)) =>
            {
                let rejected = Rejected {
                    status: StatusCode::MISDIRECTED_REQUEST,
                    is_head: request.method == "HEAD",
                    accepts_html: request.accepts_html(),
                };
                Transaction::rejected(rejected, Some(request), client, context)
            }
            Ok(request) => Transaction::new(request, client, waiter, context),
        });
        self.scheduler.insert(stream, priority, transaction);
    }

    /// Harmless if the stream has ended.
    pub fn cancel(&mut self, stream: Id, context: &mut LoopContext) {
        if let Some(position) = self.scheduler.position(stream) {
            self.scheduler.remove(position).finish(context);
        }
    }

    pub fn reprioritise(&mut self, stream: Id, priority: Priority) {
        if let Some(position) = self.scheduler.position(stream) {
            self.scheduler.reprioritise(position, priority);
        }
    }

    /// Logs the requests that were under way.
    pub fn close(&mut self, context: &mut LoopContext) {
        while !self.scheduler.is_empty() {
            self.scheduler.remove(0).finish(context);
        }
    }

    /// Since when it has moved next to nothing, if a response waits for the client's window.
    pub fn stalled_since(&self) -> Option<Moment> {
        (self.window_shut_at != Moment::NEVER).then_some(self.window_shut_at)
    }

    /// When the connection is closed, if it has no stream.
    pub fn idle_deadline(&self, context: &LoopContext) -> Moment {
        let timeouts = context.config().timeouts;
        match context.draining_since {
            // The client has this long to hear of the GOAWAY.
            Some(since) => self.active_at.max(since) + GRACE,
            None if self.has_had_request => self.active_at + timeouts.idle,
            None => self.active_at + timeouts.header,
        }
    }

    pub fn has_download(&self) -> bool {
        self.scheduler.iter().any(Transaction::is_download)
    }

    pub fn heap_size(&self) -> usize {
        self.scheduler.heap_size()
            + self.scheduler.iter().map(Transaction::heap_size).sum::<usize>()
    }

    /// Heads are small, and may be whole responses, so they wait for no body. Returns the next deadline of a decision.
    pub fn send_heads(
        &mut self,
        multiplexer: &mut impl Multiplexer<Id = Id>,
        slot: usize,
        context: &mut LoopContext,
    ) -> Moment {
        let (mut position, mut due) = (0, Moment::NEVER);
        let waiter = Waiter { slot, task_count: Some(&self.task_count) };
        while let Some((stream, transaction)) =
            self.scheduler.get_mut(position).filter(|_| !multiplexer.is_closed())
        {
            position += 1;
            if transaction.has_sent_head() {
                continue;
            }
            match transaction.poll(waiter, context) {
                Step::Head(response) => {
                    let is_whole = response.body.is_empty();
                    multiplexer.send_head(stream, response, &context.date);
                    transaction.on_head_sent();
                    self.active_at = context.now;
                    if is_whole {
                        position -= 1;
                        self.scheduler.remove(position).finish(context);
                    }
                }
                Step::Pending(until) => due = due.min(until),
                _ => {}
            }
        }
        due
    }

    /// Sends one batch of the bodies.
    pub fn send_bodies(
        &mut self,
        multiplexer: &mut impl Multiplexer<Id = Id>,
        limiter: &mut RateLimiter,
        slot: usize,
        context: &mut LoopContext,
    ) -> Batch {
        let (now, pace) = (context.now, Pace::of(context));
        let waiter = Waiter { slot, task_count: Some(&self.task_count) };
        let read_size = (READ_AHEAD / self.scheduler.len().max(1)).max(MAX_WRITE);
        let (mut position, mut read_ahead, mut due, mut is_shut) = (0, 0, Moment::NEVER, false);
        let (is_fast, mut last_urgency, mut overdue) = (multiplexer.is_fast(), u8::MAX, 0);
        while let Some(urgency) = self.scheduler.urgency(position).filter(|&it| it <= last_urgency)
            && let Some((stream, transaction)) =
                self.scheduler.get_mut(position).filter(|_| !multiplexer.is_closed())
        {
            if !transaction.has_sent_head() {
                let prompt_until = transaction.deciding_since().map(|it| it + PROMPT_LOOKUP);
                if let Some(moment) = prompt_until.filter(|&it| now < it && !is_fast) {
                    (due, last_urgency) = (due.min(moment), urgency);
                }
                position += 1;
                continue;
            }
            let (window, quota, room) =
                (multiplexer.window(stream), limiter.quota(pace), multiplexer.room());
            let failure = match transaction.poll(waiter, context) {
                Step::Data { .. } | Step::Fetch if window == 0 => {
                    is_shut = true;
                    // With the connection's window shut, a stream waits for as long as any other moves.
                    let deadline = match multiplexer.may_be_shut() {
                        true => self.window_shut_at.min(now) + context.config().timeouts.send,
                        false => transaction.on_blocked(context),
                    };
                    if now < deadline {
                        (due, position) = (due.min(deadline), position + 1);
                        continue;
                    }
                    Some(Failure::Stalled)
                }
                Step::Data { .. } | Step::Fetch if quota == 0 => {
                    return Batch::Exhausted(due.min(limiter.next_quota_at(now)));
                }
                Step::Data { .. } if room < MIN_PIECE => return Batch::Full,
                Step::Data { memory, is_last } => {
                    let limit = window.min(quota).min(room);
                    let length = multiplexer.send_data(stream, &memory.bytes, limit, is_last);
                    let is_complete = is_last && length == memory.bytes.len();
                    if length == 0 {
                        continue;
                    }
                    transaction.on_sent(length);
                    limiter.charge(length, pace);
                    (self.active_at, self.trickled) = (now, self.trickled + length);
                    if self.trickled >= BLOCK {
                        (self.window_shut_at, self.trickled) = (Moment::NEVER, 0);
                    }
                    if !is_complete {
                        // A chunk that was read goes out in one turn, or every stream would come to hold one.
                        if !transaction.holds_chunk() && self.scheduler.rotate(position) {
                            (position, read_ahead, overdue) = (0, 0, 0);
                        }
                        continue;
                    }
                    None
                }
                Step::Fetch if read_ahead < READ_AHEAD => {
                    let size = if overdue < READ_AHEAD { read_size } else { BLOCK };
                    transaction.fetch(window.min(size), None, waiter, context);
                    continue;
                }
                Step::Failed => Some(Failure::Storage),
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
            failure.into_iter().for_each(|failure| multiplexer.reset(stream, failure));
            self.active_at = now;
            self.scheduler.remove(position).finish(context);
        }
        self.window_shut_at = if is_shut && !self.scheduler.is_empty() {
            self.window_shut_at.min(now)
        } else {
            Moment::NEVER
        };
        Batch::Exhausted(due)
    }
}
