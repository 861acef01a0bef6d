//! One QUIC connection: quinn's state machine, its timers and its datagrams. A panic in it ends this connection alone.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::Duration;

use quinn_proto::{
    Connection, ConnectionEvent, ConnectionHandle, ConnectionId, Incoming, Transmit,
};

use super::endpoint::{Endpoint, RECEIVE_WINDOW};
use super::http3::Http3;
use super::quic_output::error_code;
use super::turn::{GRACE, Next, Scratch, TURN_BYTES};
use crate::clock::Moment;
use crate::observe::events;
use crate::proto::http3::ErrorCode;
use crate::server::request::{Client, LoopContext};

/// What quinn, rustls and the keys take.
const BASE_SIZE: usize = 40 << 10;
/// quinn's count of received bytes leaves that one out.
const MIN_FIRST_DATAGRAM: u64 = 1200;
/// The socket is shared, so no event says when it has room for this connection.
const SEND_RETRY: Duration = Duration::from_millis(1);

pub struct QuicConnection {
    /// With the address of its handshake, which is proved. A later one is not, at first.
    pub client: Client,
    endpoint: Rc<Endpoint>,
    handle: ConnectionHandle,
    quic: Connection,
    http3: Http3,
    /// The ID that the client made up, until it proves its address by naming one of ours.
    unproved: Option<ConnectionId>,
    /// Datagrams that could not go yet.
    held: Option<(Transmit, Vec<u8>)>,
    /// What has arrived in all.
    received: usize,
    has_panicked: bool,
}

impl QuicConnection {
    pub fn accept(
        endpoint: &Rc<Endpoint>,
        incoming: Incoming,
        client: Client,
        slot: usize,
        now: Moment,
    ) -> Option<Self> {
        let unproved = (!incoming.remote_address_validated()).then(|| *incoming.orig_dst_cid());
        let (handle, quic) =
            catch_unwind(AssertUnwindSafe(|| endpoint.accept(incoming, slot, now))).ok()??;
        let (endpoint, http3) = (Rc::clone(endpoint), Http3::new(now));
        Some(Self {
            client,
            endpoint,
            handle,
            quic,
            http3,
            unproved,
            held: None,
            received: 0,
            has_panicked: false,
        })
    }

    /// Takes a datagram of this length that named this ID. A turn must follow.
    pub fn receive(&mut self, id: ConnectionId, length: usize, event: ConnectionEvent) {
        self.unproved.take_if(|original| *original != id);
        self.received = self.received.saturating_add(length);
        self.isolate(|this| this.quic.handle_event(event));
    }

    pub fn is_handshaking(&self) -> bool {
        self.quic.is_handshaking()
    }

    pub fn idle_since(&self, now: Moment) -> Option<Moment> {
        let since = self.http3.streams.active_at;
        (!self.is_responding() && now >= since + GRACE).then_some(since)
    }

    pub fn stalled_since(&self) -> Option<Moment> {
        self.http3.stalled_since()
    }

    pub fn is_responding(&self) -> bool {
        self.http3.is_responding()
    }

    pub fn memory(&self) -> usize {
        // quinn does not say how much it holds that came out of order.
        let unread =
            self.received.saturating_sub(self.http3.bytes_read).min(RECEIVE_WINDOW as usize);
        let held = self.held.as_ref().map_or(0, |(_, bytes)| bytes.len());
        BASE_SIZE + unread + held + self.http3.heap_size()
    }

    pub fn take_turn(
        &mut self,
        slot: usize,
        context: &mut LoopContext,
        scratch: &mut Scratch,
    ) -> Next {
        let next = self.isolate(|this| this.run(slot, context, scratch));
        scratch.out.clear();
        next.unwrap_or(Next::Close)
    }

    pub fn close(mut self, context: &mut LoopContext) {
        self.isolate(|this| {
            let code =
                if this.is_responding() { ErrorCode::RequestCancelled } else { ErrorCode::NoError };
            this.quic.close(
                this.endpoint.instant(context.now),
                error_code(code),
                Default::default(),
            );
            this.transmit(context.now, &mut Vec::new());
        });
        self.http3.streams.close(context);
        self.endpoint.remove(self.handle, context.now);
    }

    pub(super) fn isolate<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        if std::mem::replace(&mut self.has_panicked, true) {
            return None;
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| work(self))).ok();
        self.has_panicked = outcome.is_none();
        outcome
    }

    fn run(&mut self, slot: usize, context: &mut LoopContext, scratch: &mut Scratch) -> Next {
        let now = self.endpoint.instant(context.now);
        self.quic.handle_timeout(now);
        while let Some(event) = self.quic.poll_endpoint_events() {
            if event.is_drained() {
                return Next::Close;
            } else if let Some(answer) = self.endpoint.handle_event(self.handle, event) {
                self.quic.handle_event(answer);
            }
        }
        let next = self.http3.take_turn(&mut self.quic, self.client, slot, context, scratch);
        let next = next.unwrap_or_else(|code| {
            events::debug(format_args!("closed an HTTP/3 connection: {code:?}"));
            self.quic.close(now, error_code(code), Default::default());
            Next::Close
        });
        match (next, self.transmit(context.now, &mut scratch.out)) {
            (Next::Until(ours), Next::Until(retry)) => {
                let quinns =
                    self.quic.poll_timeout().map_or(Moment::NEVER, |it| self.endpoint.moment(it));
                Next::Until(ours.min(retry).min(quinns))
            }
            (Next::Until(_), next) | (next, _) => next,
        }
    }

    /// Sends what congestion control allows.
    fn transmit(&mut self, now: Moment, buffer: &mut Vec<u8>) -> Next {
        if let Some((transmit, bytes)) = self.held.take()
            && let Err(retry) = self.send(transmit, &bytes, now)
        {
            return Next::Until(retry);
        }
        let (instant, mut sent) = (self.endpoint.instant(now), 0);
        // One at a time, so that only the datagram that would pass the limit on amplification is held.
        let segments =
            if self.unproved.is_some() { 1 } else { self.endpoint.socket.max_segments() };
        while sent < TURN_BYTES {
            buffer.clear();
            let Some(transmit) = self.quic.poll_transmit(instant, segments, buffer) else {
                return Next::Until(Moment::NEVER);
            };
            sent += transmit.size;
            if let Err(retry) = self.send(transmit, buffer, now) {
                return Next::Until(retry);
            }
        }
        Next::Again
    }

    /// The error is when to try again, short of more input.
    fn send(&mut self, transmit: Transmit, bytes: &[u8], now: Moment) -> Result<(), Moment> {
        // RFC 9000 §8. quinn keeps this limit too, but lets the datagram go that crosses it.
        let would_amplify = self.unproved.is_some() && {
            let stats = self.quic.stats();
            stats.udp_tx.bytes > 3 * (MIN_FIRST_DATAGRAM + stats.udp_rx.bytes)
        };
        if !would_amplify && self.endpoint.socket.send(&transmit, bytes) {
            return Ok(());
        }
        self.held = Some((transmit, bytes.to_vec()));
        Err(if would_amplify { Moment::NEVER } else { now + SEND_RETRY })
    }
}
