//! Bounds the frames that a client may send without getting responses for them (RFC 9113 §10.5, RFC 9114 §10.5).
//!
//! It is one token bucket for every flood. Each frame takes a token, whatever its type, so none can be overlooked.
//! Responses put back more than an ordinary client spends on them, and time puts back enough for one that cancels or
//! pings a lot. What runs dry is a rapid reset, provoked resets, or a run of PING, SETTINGS, priority, empty or tiny frames.

use crate::clock::Moment;

/// What a connection starts with, and what time refills it to.
pub const BURST: u32 = 20_000;
pub const PER_SECOND: u32 = 4_000;
/// For a request's own frames, and some window updates, priorities and pings.
const PER_RESPONSE: u32 = 8;
/// A client may acknowledge each KiB of a body, for the stream and for the connection, and measure its delay with pings.
const BYTES_PER_TOKEN: usize = 256;
/// Responses fill it further than time does, since megabytes may be sent before the first of them is acknowledged.
const CAPACITY: u32 = 5 * BURST;

/// An ordinary field block names each entry of the table once at most, so it decodes to less than twice its own length
/// plus this. More is work that the client has not paid for in bytes.
const FREE_EXPANSION: usize = 8 << 10;
const EXPANSION_PER_TOKEN: usize = 32;

const MICROS_PER_TOKEN: u64 = 1_000_000 / PER_SECOND as u64;

/// The allowance has run dry.
pub struct Flood;

pub struct Allowance {
    tokens: u32,
    refilled_at: Moment,
}

impl Allowance {
    pub fn new() -> Self {
        Self { tokens: BURST, refilled_at: Moment::default() }
    }

    #[inline]
    pub fn spend(&mut self, tokens: u32, now: Moment) -> Result<(), Flood> {
        let due = now.as_micros().saturating_sub(self.refilled_at.as_micros()) / MICROS_PER_TOKEN;
        if due > 0 {
            self.refilled_at =
                Moment::from_micros(self.refilled_at.as_micros() + due * MICROS_PER_TOKEN);
            self.tokens += due.min(BURST.saturating_sub(self.tokens).into()) as u32;
        }
        self.tokens = self.tokens.checked_sub(tokens).ok_or(Flood)?;
        Ok(())
    }

    #[inline]
    pub fn spend_on_block(
        &mut self,
        length: usize,
        expanded: usize,
        now: Moment,
    ) -> Result<(), Flood> {
        match expanded.checked_sub(2 * length + FREE_EXPANSION) {
            Some(excess) => self.spend((excess / EXPANSION_PER_TOKEN) as u32, now),
            None => Ok(()),
        }
    }

    pub fn on_data_sent(&mut self, length: usize) {
        self.earn((length / BYTES_PER_TOKEN) as u32);
    }

    pub fn on_response_completed(&mut self) {
        self.earn(PER_RESPONSE);
    }

    fn earn(&mut self, tokens: u32) {
        self.tokens = (self.tokens + tokens).min(CAPACITY);
    }
}
