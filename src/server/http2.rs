//! Drives an HTTP/2 connection. Streams advance side by side, so one that waits for storage holds up no other.
//!
//! A file is read only when the link has taken all earlier output and the stream's window is open, and the streams
//! share one allowance, so memory is bounded whatever the client's windows.

use std::cell::{RefCell, RefMut};
use std::io;
use std::rc::Rc;

use ::http::header::EXPECT;
use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, SendStream};
use smallvec::SmallVec;

use super::connection::{GRACE, Next, TURN_BYTES, Turn};
use super::desk::{Desk, Progress};
use super::download::{Download, Fetch};
use super::errands::Sponsor;
use super::exchange::Exchange;
use crate::clock::Moment;
use crate::proto::frame::MAX_PAYLOAD;
use crate::proto::http2::{self, Incoming, MAX_STREAM_BUFFER, MAX_STREAMS, Session};
use crate::proto::wire::Buffers;
use crate::site::content::Piece;

/// A reset stream counts until its task ends, so resetting cannot pile up work.
const MAX_TASKS: usize = 2 * MAX_STREAMS;
/// What all the streams together queue in one round.
const ALLOWANCE: usize = 1 << 20;

/// A last piece up to this size is queued without asking for room. A stream has only one.
const MAX_UNASKED: u64 = 64 << 10;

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

enum Stream {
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

struct Sending {
    sender: SendStream<Bytes>,
    download: Download,
    moved_at: Moment,
}

/// One pass over the streams.
struct Round<'a, 'b> {
    turn: &'a mut Turn<'b>,
    tasks: &'a Rc<()>,
    buffers: &'a RefCell<Buffers>,
    /// How much each stream may queue.
    share: usize,
    has_moved: bool,
    wake_at: Moment,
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

    pub fn abandon(mut self, desk: &mut Desk) {
        self.end_streams(desk);
    }

    pub fn take_turn(&mut self, input: &[u8], turn: &mut Turn<'_>) -> io::Result<Next> {
        let was_deaf = !self.wants_input() || turn.link.has_output();
        self.session.buffers.borrow_mut().inbox.feed(input);
        self.session.buffers.borrow_mut().outbox.move_into(turn.out);
        let next = self.run(turn, was_deaf);
        self.session.buffers.borrow_mut().outbox.move_out(turn.out);
        next
    }

    /// `was_deaf` says that earlier output kept the socket from being read for this turn.
    fn run(&mut self, turn: &mut Turn<'_>, was_deaf: bool) -> io::Result<Next> {
        let (now, pace, mut sent) = (turn.desk.now, turn.desk.pace(), 0);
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
                } else if request.body().is_end_stream() || request.headers().contains_key(EXPECT) {
                    self.streams.extend(round.decide(request, reply, Exchange::new(now)));
                } else {
                    let (request, until) = (request.into(), now + GRACE);
                    self.streams.push(Stream::Receiving { request, reply, until });
                }
            }

            let mut outbox = RefMut::map(buffers.borrow_mut(), |it| &mut it.outbox);
            let (was_full, link) = (outbox.is_full(), &mut *round.turn.link);
            let count =
                link.send_all(&mut outbox.parts().collect::<SmallVec<[_; 64]>>(), false, pace)?;
            outbox.advance(count);
            sent += count;
            if !(outbox.is_empty() && link.flush_tls(now)?) {
                // The wait is the link's, not the streams'.
                self.active_at = now;
                self.streams.iter_mut().for_each(|stream| stream.excuse(now));
                return round.turn.blocked();
            }
            drop(outbox);
            if self.session.has_ended() || round.turn.link.input_has_ended() {
                self.end_streams(turn.desk);
                return Ok(Next::LingerAndClose);
            } else if was_deaf && round.turn.link.is_readable() {
                // Or a download that keeps the link full would shut out new requests.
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
            } else if let Some(deadline) = self.keep_or_close(turn.desk) {
                return Ok(Next::Until(wake_at.min(deadline)));
            }
        }
        Ok(Next::Again)
    }

    /// The connection's own deadline. `None` if it has just been told to go away, which is then to be sent.
    fn keep_or_close(&mut self, desk: &Desk) -> Option<Moment> {
        let timeouts = desk.config().timeouts;
        if desk.draining_since.is_some() && self.stage != Stage::Finishing {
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
            Stage::Finishing => self.active_at.max(desk.draining_since?) + GRACE,
        };
        if desk.now >= deadline {
            self.session.end();
            return None;
        }
        Some(deadline)
    }

    fn end_streams(&mut self, desk: &mut Desk) {
        for stream in self.streams.drain(..) {
            if let Stream::Sending(sending) = stream {
                sending.download.end(desk);
            }
        }
    }
}

impl Stream {
    fn excuse(&mut self, now: Moment) {
        if let Self::Sending(sending) = self {
            sending.moved_at = now;
        }
    }
}

impl Round<'_, '_> {
    /// Returns the stream unless it has ended.
    fn advance(&mut self, stream: Stream) -> Option<Stream> {
        match stream {
            Stream::Receiving { mut request, reply, until } => {
                let now = self.turn.desk.now;
                if http2::skip_body(request.body_mut()).ok()? || now >= until {
                    return self.decide(request, reply, Exchange::new(now));
                }
                self.wake_at = self.wake_at.min(until);
                Some(Stream::Receiving { request, reply, until })
            }
            Stream::Deciding { request, mut reply, exchange } => {
                let is_open = reply.poll_reset(&mut http2::context()).is_pending();
                is_open.then(|| self.decide(request, reply, exchange))?
            }
            Stream::Sending(sending) => self.send(sending, true),
        }
    }

    fn decide<P>(
        &mut self,
        request: P,
        mut reply: SendResponse<Bytes>,
        mut exchange: Exchange,
    ) -> Option<Stream>
    where
        P: std::borrow::Borrow<Incoming> + Into<Box<Incoming>>,
    {
        let Turn { desk, client, slot, .. } = self.turn;
        let progress = http2::with_request(request.borrow(), |request| match request {
            Ok(request) => desk.answer(
                request,
                &mut exchange,
                *client,
                Sponsor { slot: *slot, tally: Some(self.tasks) },
            ),
            Err(status) => {
                let (response, receipt) = desk.reject(status, *client);
                Progress::Ready(response, receipt)
            }
        });
        let (response, receipt) = match progress {
            None => {
                reply.send_reset(Reason::PROTOCOL_ERROR);
                self.has_moved = true;
                return None;
            }
            Some(Progress::Ready(response, receipt)) => (response, receipt),
            Some(Progress::Waiting(until)) => {
                self.wake_at = self.wake_at.min(until);
                return Some(Stream::Deciding { request: request.into(), reply, exchange });
            }
        };
        self.has_moved = true;
        let sender =
            http2::send_head(&mut reply, &response, &desk.date, &mut self.buffers.borrow_mut());
        let download = Download::new(response.body, receipt);
        match sender {
            Ok(sender) => {
                self.send(Sending { sender, download, moved_at: self.turn.desk.now }, false)
            }
            Err(_) => {
                download.end(self.turn.desk);
                None
            }
        }
    }

    /// `link_is_clear` says that all earlier output has gone, so that a large piece may be queued.
    fn send(&mut self, mut sending: Sending, link_is_clear: bool) -> Option<Stream> {
        match self.queue_body(&mut sending, link_is_clear) {
            Ok(Some(wake_at)) => {
                self.wake_at = self.wake_at.min(wake_at);
                return Some(Stream::Sending(sending));
            }
            Ok(None) => {}
            Err(reason) => sending.sender.send_reset(reason),
        }
        self.has_moved = true;
        sending.download.end(self.turn.desk);
        None
    }

    /// Returns when to look again, or `None` once the whole body is queued.
    fn queue_body(
        &mut self,
        sending: &mut Sending,
        link_is_clear: bool,
    ) -> Result<Option<Moment>, Reason> {
        let (Sending { sender, download, moved_at }, desk) = (sending, &mut *self.turn.desk);
        if link_is_clear && sender.poll_reset(&mut http2::context()).is_ready() {
            return Err(Reason::CANCEL);
        }
        let mut share = self.share;
        loop {
            if let Fetch::Pending(deadline) =
                download.settle(desk).map_err(|_| Reason::INTERNAL_ERROR)?
            {
                *moved_at = desk.now;
                return Ok(Some(deadline));
            }
            let Some(piece) = download.body.next() else { return Ok(None) };
            let wanted = piece.len().min(share as u64) as usize;
            let room = match piece {
                Piece::Memory(_) if download.body.is_last() && piece.len() <= MAX_UNASKED => {
                    piece.len() as usize
                }
                _ if !link_is_clear || share == 0 => return Ok(Some(Moment::NEVER)),
                _ => {
                    sender.reserve_capacity(wanted);
                    sender.capacity().min(wanted)
                }
            };
            if room == 0 {
                let deadline = *moved_at + desk.config().timeouts.send;
                return if desk.now < deadline { Ok(Some(deadline)) } else { Err(Reason::CANCEL) };
            }
            (self.has_moved, *moved_at, share) = (true, desk.now, share.saturating_sub(room));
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
                    let sponsor = Sponsor { slot: self.turn.slot, tally: Some(self.tasks) };
                    download.read(room, desk, sponsor);
                }
            }
        }
    }
}
