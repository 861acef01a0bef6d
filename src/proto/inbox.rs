//! What an HTTP/2 client has sent, screened frame by frame before `h2` reads it.
//!
//! `h2` answers most faults with the generic PROTOCOL_ERROR, where RFC 9113 names a code that tells the client's author
//! what is wrong. Those faults are caught here. `h2` still reads all that came before one, and judges all the rest.

use h2::Reason;

use super::frame::{self, Header, MAX_PAYLOAD};
use super::hpack;

/// `h2` checks it (§3.4).
const PREFACE_LEN: usize = 24;
const INITIAL_WINDOW_SIZE: [u8; 2] = [0, 4];
/// A type that has no meaning, so that `h2` passes over the frame (§5.5).
const IGNORED: u8 = 0xff;

pub struct Inbox {
    bytes: Vec<u8>,
    /// How many of them `h2` has read.
    consumed: usize,
    /// Where the first frame starts that is unfinished or at fault.
    screened: usize,
    fault: Option<Reason>,
    /// Whether a field block has begun and not ended.
    is_in_block: bool,
    streams: Streams,
}

impl Default for Inbox {
    fn default() -> Self {
        let (bytes, consumed, fault, is_in_block, streams) = Default::default();
        Self { bytes, consumed, screened: PREFACE_LEN, fault, is_in_block, streams }
    }
}

impl Inbox {
    pub fn feed(&mut self, fresh: &[u8]) {
        self.bytes.drain(..self.consumed);
        self.screened -= std::mem::take(&mut self.consumed);
        if self.fault.is_none() {
            self.bytes.extend_from_slice(fresh);
            self.fault = self.screen().err();
        }
    }

    /// Takes up to `limit` of the bytes that have passed.
    pub fn take(&mut self, limit: usize) -> &[u8] {
        let start = self.consumed;
        self.consumed = self.passed().min(start.saturating_add(limit));
        &self.bytes[start..self.consumed]
    }

    pub fn is_drained(&self) -> bool {
        self.consumed == self.passed()
    }

    /// The error to end the connection with, once all that came before it has been taken.
    /// A stream error may always be treated as a connection error (§5.4.1).
    pub fn fault(&self) -> Option<Reason> {
        self.fault.filter(|_| self.is_drained())
    }

    fn passed(&self) -> usize {
        self.screened.min(self.bytes.len())
    }

    fn screen(&mut self) -> Result<(), Reason> {
        while let Some((raw, rest)) =
            self.bytes.get_mut(self.screened..).and_then(<[u8]>::split_first_chunk_mut)
        {
            let header = Header::parse(*raw);
            require(has_valid_length(header), Reason::FRAME_SIZE_ERROR)?;
            let Some(payload) = rest.get(..header.length) else { break };
            // §6.10.
            require(
                self.is_in_block == (header.kind == frame::CONTINUATION),
                Reason::PROTOCOL_ERROR,
            )?;
            self.is_in_block = matches!(header.kind, frame::HEADERS | frame::CONTINUATION)
                && !header.has(frame::END_HEADERS);
            check_payload(header, payload)?;
            self.streams.follow(header)?;
            // It speaks of streams that we would have opened. `h2` would close, though the client may go on (§6.8).
            if header.kind == frame::GOAWAY && header.stream == 0 {
                *raw = Header { kind: IGNORED, ..header }.to_bytes();
            }
            self.screened += Header::SIZE + header.length;
        }
        Ok(())
    }
}

fn require(holds: bool, otherwise: Reason) -> Result<(), Reason> {
    if holds { Ok(()) } else { Err(otherwise) }
}

/// §4.2, and each type's own section.
fn has_valid_length(header: Header) -> bool {
    match (header.kind, header.length) {
        (_, length) if length > MAX_PAYLOAD => false,
        (frame::PRIORITY, length) => length == 5,
        (frame::RST_STREAM | frame::WINDOW_UPDATE, length) => length == 4,
        (frame::SETTINGS, length) if header.has(frame::ACK) => length == 0,
        (frame::SETTINGS, length) => length.is_multiple_of(6),
        (frame::PING, length) => length == 8,
        (frame::GOAWAY, length) => length >= 8,
        _ => true,
    }
}

fn check_payload(header: Header, payload: &[u8]) -> Result<(), Reason> {
    match header.kind {
        // §4.3.
        frame::HEADERS if header.has(frame::END_HEADERS) => require(
            field_block(header, payload).is_none_or(hpack::is_well_formed),
            Reason::COMPRESSION_ERROR,
        ),
        // §6.5.2: a window has 31 bits.
        frame::SETTINGS => require(
            !payload.chunks(6).any(|it| it[..2] == INITIAL_WINDOW_SIZE && it[2] >= 0x80),
            Reason::FLOW_CONTROL_ERROR,
        ),
        // §8.4. `h2` would wait for its whole field block.
        frame::PUSH_PROMISE => Err(Reason::PROTOCOL_ERROR),
        _ => Ok(()),
    }
}

/// §6.2. `None` if the padding does not fit.
fn field_block(header: Header, mut payload: &[u8]) -> Option<&[u8]> {
    let padding = if header.has(frame::PADDED) { *payload.split_off_first()? } else { 0 };
    let start = if header.has(frame::HAS_PRIORITY) { 5 } else { 0 };
    payload.get(start..payload.len().checked_sub(padding.into())?)
}

/// Which streams the client is known to have closed, in constant memory.
#[derive(Default)]
struct Streams {
    newest: u32,
    newest_is_open: bool,
    /// Up to this one, some may have been skipped or left open. Those between it and the newest are closed.
    doubtful: u32,
}

impl Streams {
    /// §5.1.
    fn follow(&mut self, header: Header) -> Result<(), Reason> {
        let Header { kind, stream, .. } = header;
        match kind {
            _ if stream.is_multiple_of(2) || stream <= self.doubtful => {}
            frame::HEADERS if stream > self.newest => {
                if self.newest_is_open || stream > self.newest + 2 {
                    self.doubtful = stream - 2;
                }
                (self.newest, self.newest_is_open) = (stream, !header.has(frame::END_STREAM));
            }
            frame::HEADERS | frame::DATA if stream <= self.newest => {
                require(stream == self.newest && self.newest_is_open, Reason::STREAM_CLOSED)?;
                self.newest_is_open = !header.has(frame::END_STREAM);
            }
            frame::RST_STREAM if stream == self.newest => self.newest_is_open = false,
            _ => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::frame::*;
    use super::*;

    type Frame<'a> = (u8, u8, u32, &'a [u8]);

    const WHOLE: u8 = END_HEADERS | END_STREAM;
    const GET: &[u8] = b"\x82\x86\x84\x41\x01a";

    /// Checks that the good frames pass and the bad one stops them, however the input is split.
    fn check(good: &[Frame<'_>], bad: Option<(Frame<'_>, Reason)>) {
        let expected = [&[0; PREFACE_LEN][..], &encode(good)].concat();
        let sent = [expected.clone(), encode(bad.map(|(frame, _)| frame).as_slice())].concat();
        for size in 1..=sent.len().min(64) {
            let (mut inbox, mut passed) = (Inbox::default(), Vec::new());
            for chunk in sent.chunks(size) {
                inbox.feed(chunk);
                passed.extend_from_slice(inbox.take(usize::MAX));
            }
            assert_eq!((&passed, inbox.fault()), (&expected, bad.map(|(_, reason)| reason)));
        }
    }

    #[test]
    fn what_a_client_may_send_passes() {
        let padded = [b"\x02\0\0\0\0\x10", GET, b"\x40\x40"].concat();
        let frames = [
            (SETTINGS, 0, 0, &b"\0\x04\x7f\xff\xff\xff"[..]),
            (HEADERS, END_HEADERS, 1, GET),
            (HEADERS, WHOLE | PADDED | HAS_PRIORITY, 3, &padded),
            (DATA, 0, 1, &[0; MAX_PAYLOAD]),
            (HEADERS, WHOLE, 1, b"\0\x01a\x01b"),
            (HEADERS, END_STREAM, 9, &GET[..4]),
            (CONTINUATION, END_HEADERS, 9, &GET[4..]),
            (WINDOW_UPDATE, 0, 9, &[0, 0, 0, 1]),
            (RST_STREAM, 0, 9, &[0; 4]),
        ];
        check(&frames, None);
    }

    #[test]
    fn a_fault_gets_its_own_code_after_what_came_before_it() {
        let before = [(HEADERS, WHOLE, 1, GET), (HEADERS, WHOLE, 3, GET)];
        let faults: [(Frame<'_>, _); 9] = [
            ((DATA, 0, 5, &[0; MAX_PAYLOAD + 1]), Reason::FRAME_SIZE_ERROR),
            ((PING, 0, 0, &[0; 6]), Reason::FRAME_SIZE_ERROR),
            ((GOAWAY, 0, 0, &[0; 7]), Reason::FRAME_SIZE_ERROR),
            ((SETTINGS, ACK, 0, &[0; 6]), Reason::FRAME_SIZE_ERROR),
            ((SETTINGS, 0, 0, b"\0\x04\x80\0\0\0"), Reason::FLOW_CONTROL_ERROR),
            ((HEADERS, WHOLE, 5, &GET[..5]), Reason::COMPRESSION_ERROR),
            ((HEADERS, WHOLE, 5, b"\x80"), Reason::COMPRESSION_ERROR),
            ((HEADERS, WHOLE, 3, GET), Reason::STREAM_CLOSED),
            ((DATA, 0, 1, b"late"), Reason::STREAM_CLOSED),
        ];
        faults.into_iter().for_each(|fault| check(&before, Some(fault)));
    }
}
