//! A client's connection as the loop sees it, whatever carries it.

use std::time::Duration;

use super::quic::QuicConnection;
use super::tcp::TcpConnection;
use super::turn::{Next, Scratch};
use crate::clock::Moment;
use crate::server::request::{Client, LoopContext};

pub enum Connection {
    Tcp(TcpConnection),
    Quic(Box<QuicConnection>),
}

impl Connection {
    /// One that has a socket of its own.
    pub fn as_tcp(&mut self) -> Option<&mut TcpConnection> {
        if let Self::Tcp(tcp) = self { Some(tcp) } else { None }
    }

    pub fn client(&self) -> Client {
        match self {
            Self::Tcp(tcp) => tcp.client,
            Self::Quic(quic) => quic.client,
        }
    }

    /// Since when it has had no request under way; `None` if closing it would lose something.
    pub fn idle_since(&self, now: Moment) -> Option<Moment> {
        match self {
            Self::Tcp(tcp) => tcp.idle_since(now),
            Self::Quic(quic) => quic.idle_since(now),
        }
    }

    /// How long its client has taken nothing of a response that is ready; with `or_idle`, also how long it has been idle.
    pub fn stalled_for(&self, now: Moment, or_idle: bool) -> Option<Duration> {
        match self {
            Self::Tcp(tcp) => tcp.stalled_for(now, or_idle),
            Self::Quic(quic) => {
                let idle_since = || quic.idle_since(now).filter(|_| or_idle);
                quic.stalled_since().or_else(idle_since).map(|since| now - since)
            }
        }
    }

    /// Whether closing it would cut a response.
    pub fn is_responding(&self) -> bool {
        match self {
            Self::Tcp(tcp) => tcp.is_responding(),
            Self::Quic(quic) => quic.is_responding(),
        }
    }

    /// An upper bound on the memory that it holds, in the kernel too.
    pub fn memory(&self, max_unsent: u32) -> usize {
        match self {
            Self::Tcp(tcp) => tcp.memory(max_unsent),
            Self::Quic(quic) => quic.memory(),
        }
    }

    /// Does all that can be done without waiting, given what was just read from a socket of its own. Returns `Until`,
    /// `Again` or `Close`.
    #[inline]
    pub fn take_turn(
        &mut self,
        received: &[u8],
        slot: usize,
        context: &mut LoopContext,
        scratch: &mut Scratch,
    ) -> Next {
        match self {
            Self::Tcp(tcp) => tcp.take_turn(received, slot, context, scratch),
            Self::Quic(quic) => quic.take_turn(slot, context, scratch),
        }
    }

    /// Logs the requests that were under way.
    pub fn close(self, context: &mut LoopContext) {
        match self {
            Self::Tcp(tcp) => tcp.close(context),
            Self::Quic(quic) => quic.close(context),
        }
    }
}
