//! One TCP or Unix connection, from its first byte to its close: TLS, the choice of protocol, and lingering.

use std::io::{self, IoSlice};
use std::net::Shutdown;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::http1::Http1;
use super::http2::{self, Http2};
use super::tls::{self, Tls};
use super::transport::Transport;
use super::turn::{GRACE, Next, Scratch, Turn};
use crate::clock::Moment;
use crate::observe::events::{self, Topic};
use crate::proto::proxy::{self, Progress};
use crate::server::request::{Client, LoopContext, Service, Transaction};
use crate::site::Channel;
use crate::sys::socket::Stream;

/// A closing connection reads on until the client has been silent for this long, or for the header timeout.
const LINGER_SILENCE: Duration = Duration::from_secs(2);
/// What the kernel and the loop keep for any connection.
const BASE_SIZE: usize = 4 << 10;
/// What a download comes to hold when its client stalls, beside the unsent bytes in its socket.
const DOWNLOAD_SIZE: usize = 128 << 10;

enum Protocol {
    /// A proxy has yet to say whose connection this is.
    Proxy(Box<proxy::Decoder>),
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

pub struct TcpConnection {
    pub transport: Transport,
    pub client: Client,
    /// Reset, or failed otherwise.
    pub is_broken: bool,
    protocol: Protocol,
}

impl TcpConnection {
    pub fn new(socket: Arc<dyn Stream>, client: Client, now: Moment) -> Self {
        Self {
            transport: Transport::new(socket, now),
            client,
            is_broken: false,
            protocol: Protocol::New,
        }
    }

    pub fn expect_proxy_header(&mut self) {
        self.protocol = Protocol::Proxy(Box::default());
    }

    /// Takes what belongs to a proxy's header off the front of `received`. Returns whether that has named the client.
    #[inline]
    pub fn take_proxy_header(&mut self, input: &[u8], received: &mut Range<usize>) -> bool {
        let Protocol::Proxy(decoder) = &mut self.protocol else { return false };
        let progress = decoder.decode(&input[received.clone()]);
        let Progress::Done { used, client } = progress else {
            if progress == Progress::Invalid {
                events::warn_sparingly(
                    Topic::Proxy,
                    format_args!("a trusted proxy sent no PROXY header; see --proxy-protocol"),
                );
                self.is_broken = true;
            }
            received.start = received.end;
            return false;
        };
        (self.protocol, self.client.address) = (Protocol::New, client.or(self.client.address));
        received.start += used;
        client.is_some()
    }

    /// Whether there is input, and room for it. A connection that does not take its responses is not read.
    pub fn can_read(&self) -> bool {
        // TLS can answer input by itself, so its output counts too.
        let has_room = match &self.protocol {
            Protocol::Proxy(_) | Protocol::Lingering { .. } => true,
            Protocol::New | Protocol::Idle => !self.transport.has_output(),
            Protocol::Http1(http1) => http1.wants_input() && !self.transport.has_output(),
            Protocol::Http2(http2) => http2.wants_input(),
        };
        has_room && self.transport.is_readable()
    }

    /// Whether its next input costs a public-key operation.
    pub fn is_handshaking(&self) -> bool {
        self.client.service == Service::Files(Channel::Tls)
            && matches!(self.protocol, Protocol::New)
            && self.transport.tls.as_ref().is_none_or(|tls| tls.is_handshaking())
    }

    pub fn idle_since(&self, now: Moment) -> Option<Moment> {
        let after_grace = |since: Moment| (now >= since + GRACE).then_some(since);
        match &self.protocol {
            _ if self.transport.has_output() => None,
            Protocol::Idle => Some(self.transport.active_at),
            Protocol::Proxy(_) | Protocol::New => after_grace(self.transport.active_at),
            Protocol::Lingering { since } => after_grace(*since),
            Protocol::Http1(http1) => after_grace(http1.reading_head_since()?),
            Protocol::Http2(http2) => after_grace(http2.idle_since()?),
        }
    }

    pub fn stalled_for(&self, now: Moment, or_idle: bool) -> Option<Duration> {
        let Transport { socket, active_at, is_writable, queued_at_most, .. } = &self.transport;
        // The kernel reports room only once there is a lot, so a slow client reads on long after our last write.
        let in_socket = |since: Moment| {
            let by_kernel = (*queued_at_most > 0).then(|| socket.since_last_data_sent()).flatten();
            (now - since).min(by_kernel.unwrap_or(Duration::MAX))
        };
        match &self.protocol {
            _ if !is_writable && !self.transport.is_lent_to_worker() => Some(in_socket(*active_at)),
            Protocol::Http2(http2) if let Some(since) = http2.streams.stalled_since() => {
                Some(now - since)
            }
            _ => self.idle_since(now).filter(|_| or_idle).map(in_socket),
        }
    }

    pub fn is_responding(&self) -> bool {
        match &self.protocol {
            Protocol::Http1(http1) => http1.transaction().is_some(),
            Protocol::Http2(http2) => !http2.streams.is_empty(),
            Protocol::Proxy(_) | Protocol::New => false,
            Protocol::Idle | Protocol::Lingering { .. } => self.transport.queued_at_most > 0,
        }
    }

    /// A download counts as if it had stalled.
    pub fn memory(&self, max_unsent: u32) -> usize {
        let (own, has_download) = match &self.protocol {
            Protocol::Http1(http1) => {
                (http1.heap_size(), http1.transaction().is_some_and(Transaction::is_download))
            }
            Protocol::Http2(http2) => (http2.heap_size(), http2.streams.has_download()),
            Protocol::Proxy(decoder) => (decoder.heap_size(), false),
            _ => (0, false),
        };
        let tls = self.transport.tls.as_ref().map_or(0, |tls| tls.heap_size());
        let held = own + tls + self.transport.queued_at_most as usize;
        BASE_SIZE + if has_download { held.max(max_unsent as usize + DOWNLOAD_SIZE) } else { held }
    }

    pub fn take_turn(
        &mut self,
        received: &[u8],
        slot: usize,
        context: &mut LoopContext,
        scratch: &mut Scratch,
    ) -> Next {
        match self.run(received, slot, context, scratch) {
            Ok(Next::Until(_)) if self.can_read() => Next::Again,
            Ok(next) => next,
            Err(error) => {
                events::debug(format_args!("closed a connection: {error}"));
                if error.kind() == io::ErrorKind::TimedOut {
                    // A close would keep the kernel's buffers for the stalled client.
                    self.transport.socket.reset_on_close();
                }
                Next::Close
            }
        }
    }

    /// The kernel reports room only once there is a lot, so a slow client may have made some unannounced.
    pub fn on_timeout(&mut self) {
        self.transport.is_writable |= !self.transport.is_lent_to_worker();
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
        } else if let Protocol::Proxy(_) = self.protocol {
            let deadline = self.transport.active_at + context.config().timeouts.header;
            let is_over = context.now >= deadline || self.transport.input_has_ended();
            return Ok(if is_over { Next::Close } else { Next::Until(deadline) });
        }
        let is_tls = self.client.service == Service::Files(Channel::Tls);
        if is_tls && self.transport.tls.is_none() && !received.is_empty() {
            if !tls::starts_handshake(received) {
                self.transport.socket.send(&[IoSlice::new(NOT_TLS)], false)?;
                return self.begin_lingering(context);
            }
            self.transport.tls = Some(Box::new(Tls::new()));
        }
        let Scratch { tls, decrypted, out, fields } = scratch;
        let mut input = received;
        if let Some((session, config)) = self.transport.tls.as_mut().zip(tls.as_ref()) {
            decrypted.clear();
            let has_ended = session.decrypt(received, decrypted, config, &*self.transport.socket);
            if matches!(self.protocol, Protocol::New)
                && !session.is_handshaking()
                && session.chose_http2()
            {
                self.start_http2(context.now);
            }
            // After an error, this sends the alert that explains it.
            if has_ended.inspect_err(|_| drop(self.transport.flush_tls(context.now)))? {
                self.transport.end_input();
            }
            input = decrypted;
        }

        let mut preface;
        loop {
            let (transport, client, tls) = (&mut self.transport, self.client, tls.as_ref());
            let turn = &mut Turn { transport, context, client, slot, out, fields, tls };
            let next = self.protocol.take_turn(input, turn);
            out.clear();
            match next? {
                Next::Upgrade(received) => {
                    self.start_http2(context.now);
                    preface = received;
                    input = &preface;
                }
                Next::LingerAndClose => return self.begin_lingering(context),
                next => return Ok(next),
            }
        }
    }

    fn start_http2(&mut self, now: Moment) {
        self.transport.socket.limit_unsent(http2::MAX_UNSENT);
        self.protocol = Protocol::Http2(Box::new(Http2::new(now)));
    }

    fn begin_lingering(&mut self, context: &LoopContext) -> io::Result<Next> {
        self.send_close_notify(context.now);
        self.transport.socket.shut_down(Shutdown::Write)?;
        self.protocol = Protocol::Lingering { since: context.now };
        Ok(self.linger(context.now, true, context))
    }

    fn linger(&mut self, since: Moment, has_input: bool, context: &LoopContext) -> Next {
        if has_input {
            self.transport.active_at = context.now;
        }
        match (self.transport.active_at + LINGER_SILENCE)
            .min(since + context.config().timeouts.header)
        {
            deadline if context.now < deadline && !self.transport.input_has_ended() => {
                Next::Until(deadline)
            }
            _ => Next::Close,
        }
    }

    fn send_close_notify(&mut self, now: Moment) {
        if let Some(tls) = &mut self.transport.tls {
            tls.close();
            self.transport.flush_tls(now).ok();
        }
    }

    pub fn close(mut self, context: &mut LoopContext) {
        // Only a clean end is announced: without close_notify, a TLS client can tell that a body was cut.
        if matches!(self.protocol, Protocol::New | Protocol::Idle) && !self.is_broken {
            self.send_close_notify(context.now);
        }
        if self.transport.is_lent_to_worker() {
            // The worker keeps the descriptor open, perhaps for long.
            self.transport.socket.shut_down(Shutdown::Both).ok();
        }
        match self.protocol {
            Protocol::Http1(http1) => http1.close(context),
            Protocol::Http2(mut http2) => http2.streams.close(context),
            _ => {}
        }
    }
}

impl Protocol {
    fn take_turn(&mut self, input: &[u8], turn: &mut Turn<'_>) -> io::Result<Next> {
        let mut fresh = None;
        let http1 = match &mut *self {
            Self::Http2(http2) => return http2.take_turn(input, turn),
            Self::Http1(http1) => http1,
            resting => fresh.insert(Http1::new(matches!(resting, Self::Idle))),
        };
        let next = http1.take_turn(input, turn);
        if http1.is_idle() {
            *self = if http1.has_answered { Self::Idle } else { Self::New };
        } else if let Some(http1) = fresh {
            *self = Self::Http1(Box::new(http1));
        }
        next
    }
}

const NOT_TLS: &[u8] = b"HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: 57\r\n\
    Connection: close\r\n\r\nThis port speaks HTTPS: use https:// in place of http://\n";
