//! One client connection, from its first byte to its close: TLS, the choice of protocol, and lingering.

use std::io;
use std::mem::replace;
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};

use super::accept::{Incoming, Pass};
use super::context::{Client, LoopContext};
use super::http1::Http1;
use super::http2::Http2;
use super::transport::Transport;
use super::listen::{MAX_UNSENT, Service};
use super::tls::{self, Tls};
use crate::clock::Moment;
use crate::observe::events;
use crate::site::Channel;

/// A closing connection reads on until the client has been silent for this long, or for the header timeout.
const LINGER_SILENCE: Duration = Duration::from_secs(2);
/// A connection gets this long to send a request before it counts as idle.
pub const GRACE: Duration = Duration::from_secs(1);
/// How many bytes a connection may send in one turn of the loop.
pub const TURN_BYTES: usize = 1 << 20;

/// What a protocol works with during its turn.
pub struct Turn<'a> {
    pub transport: &'a mut Transport,
    pub context: &'a mut LoopContext,
    pub client: Client,
    pub slot: usize,
    /// The loop's buffer for gathering output. It is empty between turns.
    pub out: &'a mut Vec<u8>,
}

impl Turn<'_> {
    /// What to do when the transport takes no more.
    pub fn blocked(&self) -> io::Result<Next> {
        self.transport.retry_at(self.context.now, self.context.config().timeouts.send).map(Next::Until)
    }
}

/// What a protocol needs after its turn.
pub enum Next {
    /// Another turn on an event, or at this time.
    Until(Moment),
    /// Another turn as soon as the others have had theirs.
    Again,
    Close,
    LingerAndClose,
    /// The client speaks HTTP/2, and has sent this so far.
    Upgrade(Vec<u8>),
}

enum Protocol {
    /// Has not been answered yet, so the header timeout runs from the accept.
    New,
    /// Between HTTP/1.1 requests, which takes no memory.
    Idle,
    Http1(Box<Http1>),
    Http2(Box<Http2>),
    Lingering {
        since: Moment,
    },
}

/// Idle HTTP/1.1 states, so that a request which outlasts its turn allocates none.
#[derive(Default)]
#[allow(clippy::vec_box, reason = "the boxes are what is reused")]
struct Spares(Vec<Box<Http1>>);

impl Spares {
    const MOST: usize = 256;

    fn take(&mut self, has_answered: bool) -> Box<Http1> {
        let mut http1 = self.0.pop().unwrap_or_default();
        http1.has_answered = has_answered;
        http1
    }

    fn put_to_rest(&mut self, http1: Box<Http1>) -> Protocol {
        let resting = if http1.has_answered { Protocol::Idle } else { Protocol::New };
        if self.0.len() < Self::MOST {
            self.0.push(http1);
        }
        resting
    }
}

pub struct Connection {
    pub transport: Transport,
    pub client: Client,
    pub pass: Pass,
    /// When it must have a turn even without an event.
    pub wake_at: Moment,
    pub is_queued: bool,
    /// Reset, or failed otherwise.
    pub is_broken: bool,
    protocol: Protocol,
    registered: Option<Interest>,
}

/// The loop's buffers, which every connection uses in its turn.
#[derive(Default)]
pub struct Scratch {
    decrypted: Vec<u8>,
    out: Vec<u8>,
    spares: Spares,
}

impl Connection {
    pub fn new(Incoming { socket, client, pass }: Incoming, now: Moment) -> Self {
        let (transport, protocol) = (Transport::new(socket, now), Protocol::New);
        Self {
            transport,
            client,
            pass,
            wake_at: Moment::NEVER,
            is_queued: false,
            is_broken: false,
            protocol,
            registered: None,
        }
    }

    /// Whether there is input, and room for it. A connection that does not take its responses is not read.
    pub fn can_read(&self) -> bool {
        let has_room = match &self.protocol {
            Protocol::New | Protocol::Idle | Protocol::Lingering { .. } => true,
            Protocol::Http1(http1) => http1.wants_input(),
            Protocol::Http2(http2) => http2.wants_input(),
        };
        // TLS can answer input by itself, so it too must be heard before it is fed.
        has_room && self.transport.is_readable() && (!self.transport.has_output() || self.is_lingering())
    }

    /// Whether its next input costs a public-key operation.
    pub fn is_handshaking(&self) -> bool {
        self.client.service == Service::Files(Channel::Tls)
            && matches!(self.protocol, Protocol::New)
            && self.transport.tls.as_ref().is_none_or(|tls| tls.is_handshaking())
    }

    fn is_lingering(&self) -> bool {
        matches!(self.protocol, Protocol::Lingering { .. })
    }

    /// Since when it has had no request under way; `None` if closing it would lose something.
    pub fn idle_since(&self, now: Moment) -> Option<Moment> {
        let after_grace = |since: Moment| (now >= since + GRACE).then_some(since);
        match &self.protocol {
            _ if self.is_queued || self.transport.has_output() => None,
            Protocol::Idle => Some(self.transport.active_at),
            Protocol::New => after_grace(self.transport.active_at),
            Protocol::Lingering { since } => after_grace(*since),
            Protocol::Http1(http1) => after_grace(http1.reading_head_since()?),
            Protocol::Http2(http2) => after_grace(http2.idle_since()?),
        }
    }

    /// Takes what was just read, and does all that can be done without waiting. Returns `Until`, `Again` or `Close`.
    pub fn take_turn(
        &mut self,
        received: &[u8],
        slot: usize,
        context: &mut LoopContext,
        scratch: &mut Scratch,
    ) -> Next {
        // The kernel reports room only once there is a lot, so a slow client may have made some unannounced.
        if context.now >= self.wake_at && !self.is_sending_file() {
            self.transport.is_writable = true;
        }
        match self.run(received, slot, context, scratch) {
            Ok(Next::Until(_)) if self.can_read() => Next::Again,
            Ok(next) => next,
            Err(error) => {
                events::debug(format_args!("closed a connection: {error}"));
                if error.kind() == io::ErrorKind::TimedOut {
                    // A reset frees the kernel's buffers, which a close would keep for the stalled client.
                    self.transport.socket.set_linger(Some(Duration::ZERO)).ok();
                }
                Next::Close
            }
        }
    }

    fn is_sending_file(&self) -> bool {
        Arc::strong_count(&self.transport.socket) > 1
    }

    fn run(
        &mut self,
        received: &[u8],
        slot: usize,
        context: &mut LoopContext,
        scratch: &mut Scratch,
    ) -> io::Result<Next> {
        if self.is_broken {
            return Ok(Next::Close);
        }
        if let Protocol::Lingering { since } = self.protocol {
            return Ok(self.linger(since, !received.is_empty(), context));
        }
        let is_tls = self.client.service == Service::Files(Channel::Tls);
        if is_tls && self.transport.tls.is_none() && !received.is_empty() {
            if !tls::starts_handshake(received) {
                self.transport.socket.send(NOT_TLS)?;
                return self.begin_lingering(context);
            }
            let config = context.shared.tls.as_ref().ok_or(io::ErrorKind::Unsupported)?;
            self.transport.tls = Some(Box::new(Tls::new(config)?));
        }
        let mut input = self.decrypt(received, &mut scratch.decrypted, context.now)?;

        let mut held;
        loop {
            let mut turn = Turn {
                transport: &mut self.transport,
                context,
                client: self.client,
                slot,
                out: &mut scratch.out,
            };
            let next = match &mut self.protocol {
                Protocol::Http2(http2) => http2.take_turn(input, &mut turn),
                other => {
                    let mut http1 = match replace(other, Protocol::New) {
                        Protocol::Http1(http1) => http1,
                        resting => scratch.spares.take(matches!(resting, Protocol::Idle)),
                    };
                    let next = http1.take_turn(input, &mut turn);
                    *other = if http1.is_idle() {
                        scratch.spares.put_to_rest(http1)
                    } else {
                        Protocol::Http1(http1)
                    };
                    next
                }
            };
            scratch.out.clear();
            match next? {
                Next::Upgrade(preface) => {
                    self.start_http2(context.now);
                    held = preface;
                    input = &held;
                }
                Next::LingerAndClose => return self.begin_lingering(context),
                next => return Ok(next),
            }
        }
    }

    fn decrypt<'a>(
        &mut self,
        received: &'a [u8],
        plain: &'a mut Vec<u8>,
        now: Moment,
    ) -> io::Result<&'a [u8]> {
        let Some(tls) = &mut self.transport.tls else { return Ok(received) };
        plain.clear();
        let has_ended = tls.decrypt(received, plain);
        if matches!(self.protocol, Protocol::New) && !tls.is_handshaking() && tls.chose_http2() {
            self.start_http2(now);
        }
        // After an error, this sends the alert that explains it.
        if has_ended.inspect_err(|_| drop(self.transport.flush_tls(now)))? {
            self.transport.end_input();
        }
        Ok(plain)
    }

    fn start_http2(&mut self, now: Moment) {
        self.transport.socket.set_tcp_notsent_lowat(MAX_UNSENT).ok();
        self.protocol = Protocol::Http2(Box::new(Http2::new(now)));
    }

    fn begin_lingering(&mut self, context: &LoopContext) -> io::Result<Next> {
        self.say_goodbye(context.now);
        self.transport.socket.shutdown(Shutdown::Write)?;
        self.protocol = Protocol::Lingering { since: context.now };
        Ok(self.linger(context.now, true, context))
    }

    fn linger(&mut self, since: Moment, has_heard: bool, context: &LoopContext) -> Next {
        if has_heard {
            self.transport.active_at = context.now;
        }
        match (self.transport.active_at + LINGER_SILENCE).min(since + context.config().timeouts.header) {
            deadline if context.now < deadline && !self.transport.input_has_ended() => {
                Next::Until(deadline)
            }
            _ => Next::Close,
        }
    }

    fn say_goodbye(&mut self, now: Moment) {
        if let Some(tls) = &mut self.transport.tls {
            tls.close();
            self.transport.flush_tls(now).ok();
        }
    }

    /// Registers for the events that the connection now waits for. One that ends in its first turn never does.
    pub fn register(&mut self, registry: &Registry, slot: usize) -> io::Result<()> {
        let both = Interest::READABLE | Interest::WRITABLE;
        let wanted = if self.transport.is_writable {
            self.registered.unwrap_or(Interest::READABLE)
        } else {
            both
        };
        let source = &mut SourceFd(&self.transport.socket.as_raw_fd());
        match self.registered.replace(wanted) {
            None => registry.register(source, Token(slot), wanted),
            Some(earlier) if earlier != wanted => registry.reregister(source, Token(slot), wanted),
            Some(_) => Ok(()),
        }
    }

    pub fn close(mut self, registry: &Registry, context: &mut LoopContext) {
        // Only a clean end is announced: without close_notify, a TLS client can tell that a body was cut.
        if matches!(self.protocol, Protocol::New | Protocol::Idle) && !self.is_broken {
            self.say_goodbye(context.now);
        }
        if self.is_sending_file() {
            // The worker keeps the descriptor open, perhaps for long.
            registry.deregister(&mut SourceFd(&self.transport.socket.as_raw_fd())).ok();
            self.transport.socket.shutdown(Shutdown::Both).ok();
        }
        match self.protocol {
            Protocol::Http1(http1) => http1.abandon(context),
            Protocol::Http2(http2) => http2.abandon(context),
            _ => {}
        }
        context.shared.admission.release(context.loop_index, self.client, self.pass);
    }
}

const NOT_TLS: &[u8] = b"HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: 57\r\n\
    Connection: close\r\n\r\nThis port speaks HTTPS: use https:// in place of http://\n";
