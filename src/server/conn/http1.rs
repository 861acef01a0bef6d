//! Drives an HTTP/1.1 connection: one request at a time and in order, with small responses gathered into one write.

use std::io;
use std::mem::{replace, take};
use std::net::Shutdown;

use super::turn::{GRACE, Next, TURN_BYTES, Turn};
use crate::clock::Moment;
use crate::http::StatusCode;
use crate::http::request::Rejected;
use crate::proto::http1::{self, Decoder, Message, Persistence, RESPONSE_START, Then};
use crate::server::request::{LoopContext, Step, Transaction, Waiter};

/// A piece of body up to this size is copied in behind its head.
const MAX_COPIED: usize = 16 << 10;
/// Gathered responses are sent once they reach this size.
const MAX_GATHERED: usize = 64 << 10;

pub struct Http1 {
    pub has_answered: bool,
    decoder: Decoder,
    /// Gathered output that the transport did not take.
    unsent: Vec<u8>,
    phase: Phase,
}

#[allow(clippy::large_enum_variant, reason = "it is boxed as a whole whenever it outlasts a turn")]
enum Phase {
    Reading { head_began: Option<Moment> },
    Serving(Exchange),
    Closing(Persistence),
    Upgrading,
}

const READING: Phase = Phase::Reading { head_began: None };

struct Exchange {
    transaction: Transaction,
    persistence: Persistence,
    /// Whether the start of the status line has been sent ahead.
    has_probed: bool,
}

impl Http1 {
    pub fn new(has_answered: bool) -> Self {
        Self { has_answered, decoder: Decoder::default(), unsent: Vec::new(), phase: READING }
    }

    /// Whether there is nothing to keep until the next request.
    pub fn is_idle(&self) -> bool {
        matches!(self.phase, Phase::Reading { head_began: None })
            && self.decoder.is_empty()
            && self.unsent.is_empty()
    }

    pub fn wants_input(&self) -> bool {
        matches!(self.phase, Phase::Reading { .. })
            && self.decoder.needs_input()
            && self.unsent.is_empty()
    }

    pub fn reading_head_since(&self) -> Option<Moment> {
        match self.phase {
            Phase::Reading { head_began } if self.wants_input() => head_began,
            _ => None,
        }
    }

    pub fn transaction(&self) -> Option<&Transaction> {
        if let Phase::Serving(exchange) = &self.phase { Some(&exchange.transaction) } else { None }
    }

    pub fn heap_size(&self) -> usize {
        size_of::<Self>()
            + self.decoder.heap_size()
            + self.unsent.capacity()
            + self.transaction().map_or(0, Transaction::heap_size)
    }

    pub fn close(self, context: &mut LoopContext) {
        if let Phase::Serving(exchange) = self.phase {
            exchange.transaction.finish(context);
        }
    }

    pub fn take_turn(&mut self, mut input: &[u8], turn: &mut Turn<'_>) -> io::Result<Next> {
        turn.out.extend_from_slice(&take(&mut self.unsent));
        let next = self.run(&mut input, turn);
        self.decoder.hold(input);
        self.unsent = turn.out.to_vec();
        next
    }

    fn run(&mut self, input: &mut &[u8], turn: &mut Turn<'_>) -> io::Result<Next> {
        let (pace, mut budget) = (turn.pace(), TURN_BYTES);
        while budget > 0 {
            if matches!(self.phase, Phase::Reading { .. }) && turn.out.len() < MAX_GATHERED {
                self.decode(take(input), turn);
            }
            match &mut self.phase {
                Phase::Serving(exchange) => match exchange.send(turn, &mut budget)? {
                    Some(next) => return Ok(next),
                    None => {
                        if let Phase::Serving(exchange) = replace(&mut self.phase, READING) {
                            self.phase = exchange.finish(turn.context);
                        }
                    }
                },
                Phase::Upgrading => {
                    self.phase = READING;
                    return Ok(Next::Upgrade(take(&mut self.decoder).into_held()));
                }
                &mut Phase::Closing(persistence) => {
                    let is_clean = persistence == Persistence::Close
                        && self.decoder.is_empty()
                        && input.is_empty()
                        && !turn.transport.is_readable();
                    if !turn.transport.flush(turn.out, is_clean, pace)? {
                        return turn.blocked();
                    }
                    if is_clean && turn.transport.tls.is_none() {
                        // This sends what was held back. A close would discard it if more input had just come.
                        turn.transport.socket.shut_down(Shutdown::Write)?;
                    }
                    self.phase = READING;
                    return Ok(if is_clean { Next::Close } else { Next::LingerAndClose });
                }
                Phase::Reading { .. } => {
                    // Requests cost more than their bytes, so a turn also has room for only so many batches.
                    budget = budget.saturating_sub(TURN_BYTES / 4);
                    if !turn.transport.flush(turn.out, false, pace)? {
                        return turn.blocked();
                    }
                    if self.decoder.needs_input()
                        && input.is_empty()
                        && let Some(next) = self.await_input(turn)
                    {
                        return Ok(next);
                    }
                }
            }
        }
        Ok(Next::Again)
    }

    /// Answers requests for as long as their whole responses can be gathered.
    fn decode(&mut self, input: &[u8], turn: &mut Turn<'_>) {
        let Self { decoder, phase, has_answered, .. } = self;
        // Empty lines are dropped as they come, but they too must not keep a connection for ever.
        if let Phase::Reading { head_began: began @ None } = phase
            && input.first().is_some_and(u8::is_ascii_control)
        {
            *began = Some(if *has_answered { turn.context.now } else { turn.transport.active_at });
        }
        decoder.decode(input, |message| {
            let mut exchange = match message {
                Message::Request(request, persistence) => {
                    let transaction =
                        Transaction::new(request, turn.client, waiter(turn), turn.context);
                    Exchange { transaction, persistence, has_probed: false }
                }
                // Over TLS, only ALPN may choose HTTP/2 (RFC 9113 §3.2).
                Message::Http2Preface if !*has_answered && turn.transport.tls.is_none() => {
                    *phase = Phase::Upgrading;
                    return Then::Repeat;
                }
                Message::Http2Preface => {
                    Exchange::rejecting(Rejected::bare(StatusCode::BAD_REQUEST), turn)
                }
                Message::Rejected(rejected) => Exchange::rejecting(rejected, turn),
            };
            *has_answered = true;
            *phase = if exchange.gather(turn) {
                exchange.finish(turn.context)
            } else {
                Phase::Serving(exchange)
            };
            let has_room = matches!(phase, Phase::Reading { .. }) && turn.out.len() < MAX_GATHERED;
            if has_room { Then::Continue } else { Then::Pause }
        });
    }

    /// How long to wait for the rest of a head, or for the next one. `None` if the wait is over and 408 is the answer.
    fn await_input(&mut self, turn: &mut Turn<'_>) -> Option<Next> {
        let (now, timeouts, active_at) =
            (turn.context.now, turn.context.config().timeouts, turn.transport.active_at);
        let Phase::Reading { head_began } = &mut self.phase else { return None };
        if !self.decoder.is_empty() {
            head_began.get_or_insert(if self.has_answered { now } else { active_at });
        }
        let began = head_began.or((!self.has_answered).then_some(active_at));
        let deadline = match (began, turn.context.draining_since) {
            _ if turn.transport.input_has_ended() => return Some(Next::Close),
            (None, None) => active_at + timeouts.idle,
            (None, Some(_)) if !turn.transport.is_readable() => now,
            (None, Some(_)) => return Some(Next::Until(now + GRACE)),
            (Some(began), None) => began + timeouts.header,
            (Some(began), Some(_)) => began + timeouts.header.min(GRACE),
        };
        if now < deadline {
            return Some(Next::Until(deadline));
        } else if self.decoder.is_empty() {
            return Some(Next::Close);
        }
        let rejected = Rejected::bare(StatusCode::REQUEST_TIMEOUT);
        self.phase = Phase::Serving(Exchange::rejecting(rejected, turn));
        None
    }
}

fn waiter(turn: &Turn<'_>) -> Waiter<'static> {
    Waiter { slot: turn.slot, task_count: None }
}

impl Exchange {
    fn rejecting(rejected: Rejected, turn: &mut Turn<'_>) -> Self {
        let transaction = Transaction::rejected(rejected, None, turn.client, turn.context);
        Self { transaction, persistence: Persistence::LingerAndClose, has_probed: false }
    }

    /// Adds to the output what needs no write of its own: the head, and small pieces. Returns whether that was all.
    #[inline]
    fn gather(&mut self, turn: &mut Turn<'_>) -> bool {
        loop {
            match self.transaction.poll(waiter(turn), turn.context) {
                Step::Head(response) => {
                    if turn.context.draining_since.is_some() && self.persistence.keeps_alive() {
                        self.persistence = Persistence::LingerAndClose;
                    }
                    if response.body.archive.is_some()
                        && self.persistence == Persistence::KeepAliveAnnounced
                    {
                        self.persistence = Persistence::Close;
                    }
                    let start = turn.out.len();
                    http1::write_head(turn.out, response, self.persistence, &turn.context.date);
                    if self.has_probed {
                        turn.out.drain(start..start + RESPONSE_START.len());
                    }
                    self.transaction.on_head_sent();
                }
                Step::Data { memory, .. }
                    if memory.bytes.len() <= MAX_COPIED
                        && turn.out.len() < MAX_GATHERED + MAX_COPIED =>
                {
                    let count = memory.bytes.len();
                    turn.out.extend_from_slice(&memory.bytes);
                    self.transaction.on_sent(count);
                }
                Step::SentByWorker(sent) => {
                    // If the socket was full, an event may have come since; that has set the flag.
                    turn.transport.is_writable |= !sent.socket_is_full;
                    turn.transport.charge(sent.bytes as usize, turn.pace());
                }
                step => return matches!(step, Step::Done),
            }
        }
    }

    /// Sends as much as it can. `None` once all of it has gone, or is gathered.
    fn send(&mut self, turn: &mut Turn<'_>, budget: &mut usize) -> io::Result<Option<Next>> {
        let pace = turn.pace();
        while !self.gather(turn) {
            let has_sent_head = self.transaction.has_sent_head();
            match self.transaction.poll(waiter(turn), turn.context) {
                Step::Failed => {
                    turn.transport.flush(turn.out, false, pace)?;
                    return Err(io::Error::other(
                        "its file failed, changed, or did not answer in time",
                    ));
                }
                Step::Pending(until) if has_sent_head => return Ok(Some(Next::Until(until))),
                Step::Pending(until) => {
                    // A client that has left looks like one that has only finished sending, until it is sent something.
                    if turn.transport.peer_has_finished() && !replace(&mut self.has_probed, true) {
                        turn.out.extend_from_slice(RESPONSE_START);
                    }
                    let is_flushed = turn.transport.flush(turn.out, false, pace)?;
                    return if is_flushed { Ok(Next::Until(until)) } else { turn.blocked() }
                        .map(Some);
                }
                _ if *budget == 0 => return Ok(Some(Next::Again)),
                Step::Data { memory, .. } => {
                    match turn.transport.send_memory(turn.out, memory, *budget, pace)? {
                        Some(count) => {
                            *budget -= count;
                            self.transaction.on_sent(count);
                        }
                        None => return turn.blocked().map(Some),
                    }
                }
                Step::Fetch => {
                    // The kernel holds the head for the body, but for no more than 200 ms if storage is slow (tcp(7)).
                    let quota = if turn.transport.flush(turn.out, true, pace)? {
                        turn.transport.quota(pace)
                    } else {
                        0
                    };
                    if quota == 0 {
                        return turn.blocked().map(Some);
                    }
                    let socket =
                        Some(&turn.transport.socket).filter(|_| turn.transport.tls.is_none());
                    turn.transport.is_writable &=
                        !self.transaction.fetch(quota, socket, waiter(turn), turn.context);
                }
                Step::Head(_) | Step::SentByWorker(_) | Step::Done => {}
            }
        }
        Ok(None)
    }

    fn finish(self, context: &mut LoopContext) -> Phase {
        self.transaction.finish(context);
        if self.persistence.keeps_alive() { READING } else { Phase::Closing(self.persistence) }
    }
}
