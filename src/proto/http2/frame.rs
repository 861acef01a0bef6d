//! The layout of frames (§4.1, §6), and every check of one that needs no state.

use crate::proto::allowance::Flood;

/// Every peer takes a payload of this size (§4.2), and we neither take nor send a larger one.
pub const MAX_PAYLOAD: usize = 16 << 10;
/// §6.9.2.
pub const DEFAULT_WINDOW: i32 = 65_535;

pub const DATA: u8 = 0x0;
pub const HEADERS: u8 = 0x1;
pub const PRIORITY: u8 = 0x2;
pub const RST_STREAM: u8 = 0x3;
pub const SETTINGS: u8 = 0x4;
pub const PUSH_PROMISE: u8 = 0x5;
pub const PING: u8 = 0x6;
pub const GOAWAY: u8 = 0x7;
pub const WINDOW_UPDATE: u8 = 0x8;
pub const CONTINUATION: u8 = 0x9;
/// RFC 9218 §7.1.
pub const PRIORITY_UPDATE: u8 = 0x10;

pub const END_STREAM: u8 = 0x1;
pub const ACK: u8 = 0x1;
pub const END_HEADERS: u8 = 0x4;
pub const PADDED: u8 = 0x8;
pub const HAS_PRIORITY: u8 = 0x20;

pub const HEADER_TABLE_SIZE: u16 = 0x1;
pub const ENABLE_PUSH: u16 = 0x2;
pub const MAX_CONCURRENT_STREAMS: u16 = 0x3;
pub const INITIAL_WINDOW_SIZE: u16 = 0x4;
pub const MAX_FRAME_SIZE: u16 = 0x5;
pub const MAX_HEADER_LIST_SIZE: u16 = 0x6;
/// RFC 9218 §2.1.
pub const NO_RFC7540_PRIORITIES: u16 = 0x9;

/// A client's streams have ascending ids, so their order is that of the requests (§5.1.1).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId(pub u32);

impl StreamId {
    pub const CONNECTION: Self = Self(0);
    pub const MAX: Self = Self(u32::MAX >> 1);

    /// Drops the reserved bit.
    fn parse(bytes: [u8; 4]) -> Self {
        Self(u32::from_be_bytes(bytes) & Self::MAX.0)
    }

    pub fn is_client_initiated(self) -> bool {
        self.0 % 2 == 1
    }
}

/// The codes that we send (§7).
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorCode {
    NoError = 0x0,
    ProtocolError = 0x1,
    InternalError = 0x2,
    FlowControlError = 0x3,
    StreamClosed = 0x5,
    FrameSizeError = 0x6,
    RefusedStream = 0x7,
    Cancel = 0x8,
    CompressionError = 0x9,
    EnhanceYourCalm = 0xb,
}

impl From<Flood> for ErrorCode {
    fn from(_: Flood) -> Self {
        Self::EnhanceYourCalm
    }
}

impl ErrorCode {
    /// Fails with this code unless the condition holds.
    pub(super) fn unless(self, holds: bool) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(self) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Header {
    pub length: usize,
    pub kind: u8,
    pub flags: u8,
    pub stream: StreamId,
}

impl Header {
    pub const SIZE: usize = 9;

    pub fn parse([l0, l1, l2, kind, flags, stream @ ..]: [u8; Self::SIZE]) -> Self {
        let length = u32::from_be_bytes([0, l0, l1, l2]) as usize;
        Self { length, kind, flags, stream: StreamId::parse(stream) }
    }

    pub fn to_bytes(self) -> [u8; Self::SIZE] {
        let [_, l0, l1, l2] = (self.length as u32).to_be_bytes();
        let [s0, s1, s2, s3] = self.stream.0.to_be_bytes();
        [l0, l1, l2, self.kind, self.flags, s0, s1, s2, s3]
    }

    pub fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}

/// What matters to us of a client's frame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Frame<'a> {
    /// Flow control counts the padding too (§6.1).
    Data {
        stream: StreamId,
        length: usize,
        padded_length: usize,
        ends_stream: bool,
    },
    Headers {
        stream: StreamId,
        fragment: &'a [u8],
        ends_stream: bool,
        ends_block: bool,
    },
    Continuation {
        stream: StreamId,
        fragment: &'a [u8],
        ends_block: bool,
    },
    Reset(StreamId),
    Settings(&'a [[u8; 6]]),
    Ping(&'a [u8]),
    PingAck(&'a [u8]),
    GoAway {
        is_error: bool,
    },
    WindowUpdate {
        stream: StreamId,
        increment: i32,
    },
    PriorityUpdate {
        stream: StreamId,
        value: &'a [u8],
    },
    /// An acknowledgement of our settings, a priority of RFC 7540, or an unknown type (§5.5).
    Ignored,
}

impl<'a> Frame<'a> {
    /// An error ends the connection, which a stream error may do too (§5.4.1).
    #[inline]
    pub fn parse(header: Header, payload: &'a [u8]) -> Result<Self, ErrorCode> {
        use ErrorCode::{FrameSizeError, ProtocolError};
        let Header { kind, stream, length, .. } = header;
        ProtocolError.unless(match kind {
            DATA | HEADERS | PRIORITY | RST_STREAM | CONTINUATION => stream != StreamId::CONNECTION,
            SETTINGS | PING | GOAWAY | PRIORITY_UPDATE => stream == StreamId::CONNECTION,
            // §8.4.
            PUSH_PROMISE => false,
            _ => true,
        })?;
        let (ends_stream, ends_block) = (header.has(END_STREAM), header.has(END_HEADERS));
        Ok(match (kind, payload) {
            (HEADERS, _) => {
                let fragment =
                    content(header, payload, if header.has(HAS_PRIORITY) { 5 } else { 0 })?;
                Self::Headers { stream, fragment, ends_stream, ends_block }
            }
            (DATA, _) => {
                let content = content(header, payload, 0)?;
                Self::Data { stream, length: content.len(), padded_length: length, ends_stream }
            }
            (CONTINUATION, fragment) => Self::Continuation { stream, fragment, ends_block },
            (PRIORITY, _) if length == 5 => Self::Ignored,
            (RST_STREAM, _) if length == 4 => Self::Reset(stream),
            (SETTINGS, []) if header.has(ACK) => Self::Ignored,
            (SETTINGS, _) if !header.has(ACK) && length.is_multiple_of(6) => {
                Self::Settings(payload.as_chunks().0)
            }
            (PING, _) if length == 8 && header.has(ACK) => Self::PingAck(payload),
            (PING, _) if length == 8 => Self::Ping(payload),
            (GOAWAY, _) if length >= 8 => Self::GoAway { is_error: payload[4..8] != [0; 4] },
            (WINDOW_UPDATE, &[a, b, c, d]) => Self::WindowUpdate {
                stream,
                increment: i32::from_be_bytes([a, b, c, d]) & i32::MAX,
            },
            (PRIORITY_UPDATE, &[a, b, c, d, ref value @ ..]) => {
                Self::PriorityUpdate { stream: StreamId::parse([a, b, c, d]), value }
            }
            (..=CONTINUATION | PRIORITY_UPDATE, _) => return Err(FrameSizeError),
            _ => Self::Ignored,
        })
    }
}

/// The payload without its padding, and without the first `skipped` bytes after the padding's length (§6.1, §6.2).
fn content(header: Header, mut payload: &[u8], skipped: usize) -> Result<&[u8], ErrorCode> {
    let padding = if header.has(PADDED) { payload.split_off_first().copied() } else { Some(0) };
    let (padding, rest) = padding.zip(payload.get(skipped..)).ok_or(ErrorCode::FrameSizeError)?;
    let length = rest.len().checked_sub(padding.into()).ok_or(ErrorCode::ProtocolError)?;
    Ok(&rest[..length])
}

pub fn write(out: &mut Vec<u8>, kind: u8, flags: u8, stream: StreamId, payload: &[u8]) {
    out.extend_from_slice(&Header { length: payload.len(), kind, flags, stream }.to_bytes());
    out.extend_from_slice(payload);
}

pub fn write_settings(out: &mut Vec<u8>, settings: &[(u16, u32)]) {
    let stream = StreamId::CONNECTION;
    out.extend(Header { length: 6 * settings.len(), kind: SETTINGS, flags: 0, stream }.to_bytes());
    for (id, value) in settings {
        out.extend(id.to_be_bytes());
        out.extend(value.to_be_bytes());
    }
}

pub fn write_reset(out: &mut Vec<u8>, stream: StreamId, code: ErrorCode) {
    write(out, RST_STREAM, 0, stream, &(code as u32).to_be_bytes());
}

pub fn write_goaway(out: &mut Vec<u8>, last: StreamId, code: ErrorCode) {
    let payload = [last.0, code as u32].map(u32::to_be_bytes);
    write(out, GOAWAY, 0, StreamId::CONNECTION, payload.as_flattened());
}

/// Writes the field block that `encode` appends as a HEADERS frame, and as many CONTINUATION frames as it takes.
#[inline]
pub fn write_headers(
    out: &mut Vec<u8>,
    stream: StreamId,
    ends_stream: bool,
    encode: impl FnOnce(&mut Vec<u8>),
) {
    out.extend_from_slice(&[0; Header::SIZE]);
    let start = out.len();
    encode(out);
    let length = (out.len() - start).min(MAX_PAYLOAD);
    let mut flags = if ends_stream { END_STREAM } else { 0 };
    if out.len() == start + length {
        flags |= END_HEADERS;
    } else {
        let rest = out.split_off(start + length);
        let mut fragments = rest.chunks(MAX_PAYLOAD);
        while let Some(fragment) = fragments.next() {
            let flags = if fragments.len() == 0 { END_HEADERS } else { 0 };
            write(out, CONTINUATION, flags, stream, fragment);
        }
    }
    out[start - Header::SIZE..start]
        .copy_from_slice(&Header { length, kind: HEADERS, flags, stream }.to_bytes());
}
