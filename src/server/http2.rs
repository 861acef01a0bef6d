//! Drives an HTTP/2 connection. Streams advance side by side, so one that waits for storage holds up no other.

use std::cell::RefMut;
use std::io;
use std::rc::Rc;

use h2::Reason;
use smallvec::SmallVec;

use super::connection::{GRACE, Next, TURN_BYTES, Turn};
use super::context::LoopContext;
use super::streams::{Round, Stream};
use crate::clock::Moment;
use crate::proto::frame::MAX_PAYLOAD;
use crate::proto::http2::{MAX_STREAM_BUFFER, MAX_STREAMS, Session};

/// A reset stream counts until its task ends, so resetting cannot pile up work.
const MAX_TASKS: usize = 2 * MAX_STREAMS;
/// What all the streams together queue in one round.
const ALLOWANCE: usize = 1 << 20;

pub struct Http2 {
    session: Session,
    streams: Vec<Stream>,
    tasks: Rc<()>,
    /// When a stream last began or moved. Pings and settings do not count.
    active_at: Moment,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// No request yet, so the header timeout runs.
    New,
    Serving,
    Finishing,
}

impl Http2 {
    pub fn new(now: Moment) -> Self {
        Self {
            session: Session::new(),
            streams: Vec::new(),
            tasks: Rc::default(),
            active_at: now,
            stage: Stage::New,
        }
    }

    pub fn wants_input(&self) -> bool {
        let buffers = self.session.buffers.borrow();
        buffers.inbox.is_drained() && buffers.outbox.is_empty()
    }

    pub fn idle_since(&self) -> Option<Moment> {
        let has_output = !self.session.buffers.borrow().outbox.is_empty();
        (self.streams.is_empty() && !self.session.has_streams() && !has_output)
            .then_some(self.active_at)
    }

    pub fn abandon(mut self, context: &mut LoopContext) {
        self.end_streams(context);
    }

    pub fn take_turn(&mut self, input: &[u8], turn: &mut Turn<'_>) -> io::Result<Next> {
        let was_deaf = !self.wants_input() || turn.transport.has_output();
        self.session.buffers.borrow_mut().inbox.feed(input);
        self.session.buffers.borrow_mut().outbox.move_into(turn.out);
        let next = self.run(turn, was_deaf);
        self.session.buffers.borrow_mut().outbox.move_out(turn.out);
        next
    }

    /// `was_deaf` says that earlier output kept the socket from being read for this turn.
    fn run(&mut self, turn: &mut Turn<'_>, was_deaf: bool) -> io::Result<Next> {
        let (now, pace, mut sent) = (turn.context.now, turn.context.pace(), 0);
        let buffers = &Rc::clone(&self.session.buffers);
        while sent < TURN_BYTES {
            let tasks = &self.tasks;
            let share =
                (ALLOWANCE / (self.streams.len() + 1)).clamp(MAX_PAYLOAD, MAX_STREAM_BUFFER);
            let mut round =
                Round { turn, tasks, buffers, share, has_moved: false, wake_at: Moment::NEVER };
            while let Some((request, mut reply)) = self.session.poll() {
                self.active_at = now;
                self.stage = if self.stage == Stage::New { Stage::Serving } else { self.stage };
                if Rc::strong_count(tasks).max(self.streams.len()) > MAX_TASKS {
                    reply.send_reset(Reason::REFUSED_STREAM);
                } else {
                    self.streams.extend(round.begin(request, reply));
                }
            }

            let mut outbox = RefMut::map(buffers.borrow_mut(), |it| &mut it.outbox);
            let (was_full, transport) = (outbox.is_full(), &mut *round.turn.transport);
            let count =
                transport.send_all(&mut outbox.parts().collect::<SmallVec<[_; 64]>>(), false, pace)?;
            outbox.advance(count);
            sent += count;
            if !(outbox.is_empty() && transport.flush_tls(now)?) {
                // The wait is the transport's, not the streams'.
                self.active_at = now;
                self.streams.iter_mut().for_each(|stream| stream.excuse(now));
                return round.turn.blocked();
            }
            drop(outbox);
            if self.session.has_ended() || round.turn.transport.input_has_ended() {
                self.end_streams(turn.context);
                return Ok(Next::LingerAndClose);
            } else if was_deaf && round.turn.transport.is_readable() {
                // Or a download that keeps the transport full would shut out new requests.
                return Ok(Next::Again);
            } else if was_full {
                continue;
            }

            round.has_moved = false;
            let advanced =
                self.streams.drain(..).filter_map(|stream| round.advance(stream)).collect();
            self.streams = advanced;
            let (has_moved, wake_at) = (round.has_moved, round.wake_at);
            if has_moved {
                self.active_at = now;
            } else if let Some(deadline) = self.keep_or_close(turn.context) {
                return Ok(Next::Until(wake_at.min(deadline)));
            }
        }
        Ok(Next::Again)
    }

    /// The connection's own deadline. `None` if it has just been told to go away, which is then to be sent.
    fn keep_or_close(&mut self, context: &LoopContext) -> Option<Moment> {
        let timeouts = context.config().timeouts;
        if context.draining_since.is_some() && self.stage != Stage::Finishing {
            self.stage = Stage::Finishing;
            self.session.finish();
            return None;
        }
        let deadline = match self.stage {
            _ if !self.streams.is_empty() => Moment::NEVER,
            // What we have queued waits for the client's window.
            _ if self.session.has_streams() => self.active_at + timeouts.send,
            Stage::New => self.active_at + timeouts.header,
            Stage::Serving => self.active_at + timeouts.idle,
            // The client has this long to acknowledge the GOAWAY.
            Stage::Finishing => self.active_at.max(context.draining_since?) + GRACE,
        };
        if context.now >= deadline {
            self.session.end();
            return None;
        }
        Some(deadline)
    }

    fn end_streams(&mut self, context: &mut LoopContext) {
        self.streams.drain(..).for_each(|stream| stream.abandon(context));
    }
}
