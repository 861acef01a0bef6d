//! What a connection works with during its turn of the loop, and what it needs afterwards.

use std::io;
use std::time::Duration;

use super::rate::Pace;
use super::tls::TlsConfig;
use super::transport::Transport;
use crate::clock::Moment;
use crate::proto::field_section::FieldSection;
use crate::server::request::{Client, LoopContext};

/// A connection gets this long to send a request before it counts as idle.
pub const GRACE: Duration = Duration::from_secs(1);
/// How many bytes a connection may send in one turn.
pub const TURN_BYTES: usize = 1 << 20;

/// What the loop lends to each of its connections in turn, so that an idle one needs none of it.
#[derive(Default)]
pub struct Scratch {
    pub(super) tls: Option<TlsConfig>,
    pub(super) decrypted: Vec<u8>,
    pub(super) out: Vec<u8>,
    pub(super) fields: FieldSection,
}

impl Scratch {
    pub fn new(tls: Option<TlsConfig>) -> Self {
        Self { tls, ..Self::default() }
    }
}

pub struct Turn<'a> {
    pub transport: &'a mut Transport,
    pub context: &'a mut LoopContext,
    pub client: Client,
    pub slot: usize,
    /// For gathering output. It is empty between turns.
    pub out: &'a mut Vec<u8>,
    pub fields: &'a mut FieldSection,
    pub tls: Option<&'a TlsConfig>,
}

impl Turn<'_> {
    pub fn pace(&self) -> Pace {
        Pace::of(self.context)
    }

    /// What to do when the transport takes no more.
    pub fn blocked(&self) -> io::Result<Next> {
        self.transport
            .retry_at(self.context.now, self.context.config().timeouts.send)
            .map(Next::Until)
    }
}

#[derive(Debug, PartialEq)]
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
