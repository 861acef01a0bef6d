//! Drives an HTTP/1.1 connection: one request at a time and in order, with small responses gathered into one write.

use std::io;
use std::mem::{replace, take};
use std::net::Shutdown;

use super::connection::{GRACE, Next, TURN_BYTES, Turn};
use super::context::{LoopContext, Progress, LogRecord};
use super::download::{Download, Fetch};
use super::pending::Waiter;
use super::exchange::Exchange;
use crate::clock::Moment;
use crate::http::StatusCode;
use crate::packet::MAX_WRITE;
use crate::proto::http1::{self, Decoder, Message, Persistence, RESPONSE_START, Then};
use crate::site::content::Piece;
use crate::site::response::Response;

/// A body up to this size is copied in behind its head.
const MAX_COPIED: usize = 16 << 10;
/// Gathered responses are sent once they reach this size.
const MAX_GATHERED: usize = 64 << 10;
/// What one task sends or reads, at most. It bounds how long other tasks wait for its worker.
const SEND_CHUNK: usize = 2 << 20;
const READ_CHUNK: usize = 4 * MAX_WRITE;

pub struct Http1 {
    pub has_answered: bool,
    decoder: Decoder,
    /// Gathered output that the transport did not take.
    unsent: Vec<u8>,
    phase: Phase,
}

enum Phase {
    Reading {
        head_began: Option<Moment>,
    },
    /// The request stays in the decoder, and is shown to the context again when there is news.
    Deciding {
        exchange: Exchange,
        until: Moment,
        has_probed: bool,
    },
    Sending(Download, Persistence),
    Closing(Persistence),
    Upgrading,
}

const READING: Phase = Phase::Reading { head_began: None };

impl Default for Http1 {
    fn default() -> Self {
        Self {
            has_answered: false,
            decoder: Decoder::default(),
            unsent: Vec::new(),
            phase: READING,
        }
    }
}

impl Http1 {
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

    pub fn abandon(self, context: &mut LoopContext) {
        if let Phase::Sending(download, _) = self.phase {
            download.end(context);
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
        let (pace, mut budget) = (turn.context.pace(), TURN_BYTES);
        while budget > 0 {
            if matches!(self.phase, Phase::Reading { .. } | Phase::Deciding { .. })
                && turn.out.len() < MAX_GATHERED
            {
                self.decode(take(input), turn);
            }
            match &mut self.phase {
                Phase::Sending(download, _) => match send_body(download, turn, &mut budget)? {
                    Some(next) => return Ok(next),
                    None => self.end_download(turn.context),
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
                        turn.transport.socket.shutdown(Shutdown::Write)?;
                    }
                    self.phase = READING;
                    return Ok(if is_clean { Next::Close } else { Next::LingerAndClose });
                }
                Phase::Deciding { until, has_probed, .. } => {
                    // A client that has left looks like one that has only finished sending, until it is sent something.
                    if turn.transport.peer_has_finished() && !replace(has_probed, true) {
                        turn.out.extend_from_slice(RESPONSE_START);
                    }
                    let until = *until;
                    return if turn.transport.flush(turn.out, false, pace)? {
                        Ok(Next::Until(until))
                    } else {
                        turn.blocked()
                    };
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

    fn decode(&mut self, input: &[u8], turn: &mut Turn<'_>) {
        let Self { decoder, phase, has_answered, .. } = self;
        // Empty lines are dropped as they come, but they too must not keep a connection for ever.
        if let Phase::Reading { head_began: began @ None } = phase
            && input.first().is_some_and(u8::is_ascii_control)
        {
            *began = Some(if *has_answered { turn.context.now } else { turn.transport.active_at });
        }
        decoder.decode(input, |message| {
            let (mut exchange, has_probed) = match replace(phase, READING) {
                Phase::Deciding { exchange, has_probed, .. } => (exchange, has_probed),
                _ => (Exchange::new(turn.context.now), false),
            };
            let ((response, log_record), persistence) = match message {
                Message::Request(request, persistence) => {
                    match turn.context.answer(
                        request,
                        &mut exchange,
                        turn.client,
                        Waiter { slot: turn.slot, tally: None },
                    ) {
                        Progress::Ready(response, log_record) => ((response, log_record), persistence),
                        Progress::Waiting(until) => {
                            *phase = Phase::Deciding { exchange, until, has_probed };
                            return Then::Repeat;
                        }
                    }
                }
                // Over TLS, only ALPN may choose HTTP/2 (RFC 9113 §3.2).
                Message::Http2Preface if !*has_answered && turn.transport.tls.is_none() => {
                    *phase = Phase::Upgrading;
                    return Then::Repeat;
                }
                Message::Http2Preface => (
                    turn.context.reject(StatusCode::BAD_REQUEST, turn.client),
                    Persistence::LingerAndClose,
                ),
                Message::Rejected(status) => {
                    (turn.context.reject(status, turn.client), Persistence::LingerAndClose)
                }
            };
            *has_answered = true;
            let start = turn.out.len();
            *phase = respond(response, log_record, persistence, turn);
            if has_probed {
                turn.out.drain(start..start + RESPONSE_START.len());
            }
            if matches!(phase, Phase::Reading { .. }) && turn.out.len() < MAX_GATHERED {
                Then::Continue
            } else {
                Then::Pause
            }
        });
    }

    fn end_download(&mut self, context: &mut LoopContext) {
        if let Phase::Sending(download, persistence) = replace(&mut self.phase, READING) {
            download.end(context);
            self.phase = after(persistence);
        }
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
        let (response, log_record) = turn.context.reject(StatusCode::REQUEST_TIMEOUT, turn.client);
        self.phase = respond(response, log_record, Persistence::LingerAndClose, turn);
        None
    }
}

/// Gathers the head, and the body too if it is small.
fn respond(
    response: Response,
    log_record: LogRecord,
    mut persistence: Persistence,
    turn: &mut Turn<'_>,
) -> Phase {
    if turn.context.draining_since.is_some() && persistence.keeps_alive() {
        persistence = Persistence::LingerAndClose;
    }
    http1::write_head(turn.out, &response, persistence, &turn.context.date);
    let mut download = Download::new(response.body, log_record);
    gather(&mut download, turn.out);
    if download.body.is_empty() {
        download.end(turn.context);
        after(persistence)
    } else {
        Phase::Sending(download, persistence)
    }
}

/// Copies the small pieces at the front of a body, to go out in one write with what is before them.
fn gather(download: &mut Download, out: &mut Vec<u8>) {
    while let Some(Piece::Memory(memory)) = download.body.next()
        && memory.bytes.len() <= MAX_COPIED
        && out.len() < MAX_GATHERED + MAX_COPIED
    {
        out.extend_from_slice(&memory.bytes);
        download.advance(memory.bytes.len() as u64);
    }
}

fn after(persistence: Persistence) -> Phase {
    if persistence.keeps_alive() { READING } else { Phase::Closing(persistence) }
}

/// Sends as much as it can. `None` once all of it has gone.
fn send_body(
    download: &mut Download,
    turn: &mut Turn<'_>,
    budget: &mut usize,
) -> io::Result<Option<Next>> {
    let pace = turn.context.pace();
    loop {
        match download.settle(turn.context)? {
            Fetch::Pending(deadline) => return Ok(Some(Next::Until(deadline))),
            Fetch::Settled(Some(sent)) => {
                // If the socket was full, an event may have come since; that has set the flag.
                turn.transport.is_writable |= !sent.socket_is_full;
                turn.transport.charge(sent.bytes as usize, pace);
            }
            Fetch::Settled(None) => {}
        }
        gather(download, turn.out);
        match download.body.next() {
            None => return Ok(None),
            Some(_) if *budget == 0 => return Ok(Some(Next::Again)),
            Some(Piece::Memory(memory)) => {
                match turn.transport.send_memory(turn.out, memory, *budget, pace)? {
                    Some(count) => {
                        *budget -= count;
                        download.advance(count as u64);
                    }
                    None => return turn.blocked().map(Some),
                }
            }
            Some(Piece::Disk { file, range }) => {
                // The kernel holds the head for the body, but for no more than 200 ms if storage is slow (tcp(7)).
                let quota =
                    if turn.transport.flush(turn.out, true, pace)? { turn.transport.quota(pace) } else { 0 };
                let is_one_of_many =
                    !download.body.is_last() && range.end - range.start <= MAX_COPIED as u64;
                let waiter = Waiter { slot: turn.slot, tally: None };
                if quota == 0 {
                    return turn.blocked().map(Some);
                } else if turn.transport.tls.is_some() || file.must_be_read() || is_one_of_many {
                    download.read(READ_CHUNK, turn.context, waiter);
                } else {
                    turn.transport.is_writable = false;
                    download.send(&turn.transport.socket, quota.min(SEND_CHUNK), turn.context, waiter);
                }
            }
        }
    }
}
