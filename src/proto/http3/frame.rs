//! Frames (§7), and the variable-length integers of QUIC that they are made of (RFC 9000 §16).

use std::borrow::Cow;
use std::mem::take;

use arrayvec::ArrayVec;

use crate::proto::allowance::Flood;

pub const DATA: u64 = 0x0;
pub const HEADERS: u64 = 0x1;
pub const CANCEL_PUSH: u64 = 0x3;
pub const SETTINGS: u64 = 0x4;
pub const GOAWAY: u64 = 0x7;
pub const MAX_PUSH_ID: u64 = 0xd;
/// RFC 9218 §7.2.
pub const PRIORITY_UPDATE: u64 = 0xf0700;
pub const PUSH_PRIORITY_UPDATE: u64 = 0xf0701;

/// §8.1, and RFC 9204 §6.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorCode {
    NoError = 0x100,
    InternalError = 0x102,
    StreamCreationError = 0x103,
    ClosedCriticalStream = 0x104,
    FrameUnexpected = 0x105,
    FrameError = 0x106,
    ExcessiveLoad = 0x107,
    IdError = 0x108,
    SettingsError = 0x109,
    MissingSettings = 0x10a,
    RequestRejected = 0x10b,
    RequestCancelled = 0x10c,
    RequestIncomplete = 0x10d,
    MessageError = 0x10e,
    DecompressionFailed = 0x200,
    EncoderStreamError = 0x201,
    DecoderStreamError = 0x202,
}

impl From<Flood> for ErrorCode {
    fn from(_: Flood) -> Self {
        Self::ExcessiveLoad
    }
}

impl ErrorCode {
    /// Fails with this code unless the condition holds.
    pub(super) fn unless(self, holds: bool) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(self) }
    }
}

/// Whether a frame of this type must not be ignored. Those that only HTTP/2 has count (§7.2.8).
pub fn is_known(kind: u64) -> bool {
    matches!(kind, DATA..=0x9 | MAX_PUSH_ID | PRIORITY_UPDATE | PUSH_PRIORITY_UPDATE)
}

/// `None` if it is cut short.
#[inline]
pub fn varint(input: &mut &[u8]) -> Option<u64> {
    let (first, rest) = input.split_off(..1 << (input.first()? >> 6))?.split_first()?;
    Some(rest.iter().fold(u64::from(first & 0x3f), |value, &byte| value << 8 | u64::from(byte)))
}

/// The value must be below 2^62.
#[inline]
pub fn write_varint(out: &mut Vec<u8>, value: u64) {
    match value {
        ..0x40 => out.push(value as u8),
        0x40..0x4000 => out.extend_from_slice(&(value as u16 | 0x4000).to_be_bytes()),
        0x4000..0x4000_0000 => out.extend_from_slice(&(value as u32 | 0x8000_0000).to_be_bytes()),
        _ => out.extend_from_slice(&(value | 0b11 << 62).to_be_bytes()),
    }
}

#[inline]
pub fn write_header(out: &mut Vec<u8>, kind: u64, length: u64) {
    write_varint(out, kind);
    write_varint(out, length);
}

/// A frame whose payload is these integers.
pub fn write(out: &mut Vec<u8>, kind: u64, values: &[u64]) {
    let mut payload = Vec::new();
    values.iter().for_each(|&value| write_varint(&mut payload, value));
    write_header(out, kind, payload.len() as u64);
    out.extend_from_slice(&payload);
}

/// Finds the frames of one stream, however its bytes are split.
#[derive(Default)]
pub struct Reader {
    /// The start of a header.
    partial: ArrayVec<u8, 16>,
    state: State,
}

#[derive(Default)]
enum State {
    #[default]
    Header,
    Skipping(u64),
    Gathering {
        kind: u64,
        length: usize,
        bytes: Vec<u8>,
    },
}

pub enum Item<'a> {
    /// Its payload is skipped, unless [`Reader::gather`] is called next.
    Header {
        kind: u64,
        length: u64,
    },
    Payload {
        kind: u64,
        bytes: Cow<'a, [u8]>,
    },
}

impl Reader {
    /// `None` means that all of the input is used.
    #[inline]
    pub fn read<'a>(&mut self, input: &mut &'a [u8]) -> Option<Item<'a>> {
        match &mut self.state {
            State::Header => {}
            State::Skipping(left) => {
                let count = input.len().min((*left).try_into().unwrap_or(usize::MAX));
                (*input, *left) = (&input[count..], *left - count as u64);
                if *left > 0 {
                    return None;
                }
            }
            State::Gathering { kind, length, bytes } => {
                let fresh = input.split_off(..input.len().min(*length - bytes.len()))?;
                let bytes = if fresh.len() == *length {
                    Cow::Borrowed(fresh)
                } else {
                    bytes.extend_from_slice(fresh);
                    (bytes.len() == *length).then(|| Cow::Owned(take(bytes)))?
                };
                let kind = *kind;
                self.state = State::Header;
                return Some(Item::Payload { kind, bytes });
            }
        }
        self.state = State::Header;
        let [kind, length] = self.varints(input)?;
        self.state = State::Skipping(length);
        Some(Item::Header { kind, length })
    }

    /// Keeps the payload of the frame whose header was just read. The caller has bounded its length.
    pub fn gather(&mut self, kind: u64, length: u64) {
        self.state = State::Gathering { kind, length: length as usize, bytes: Vec::new() };
    }

    /// Reads one or two integers, or keeps their start for the next call.
    #[inline]
    pub fn varints<const N: usize>(&mut self, input: &mut &[u8]) -> Option<[u64; N]> {
        let parse = |mut bytes: &[u8]| {
            let mut values = [0; N];
            for value in &mut values {
                *value = varint(&mut bytes)?;
            }
            Some((values, bytes.len()))
        };
        if self.partial.is_empty()
            && let Some((values, left)) = parse(input)
        {
            *input = &input[input.len() - left..];
            return Some(values);
        }
        loop {
            self.partial.push(*input.split_off_first()?);
            if let Some((values, _)) = parse(&self.partial) {
                self.partial.clear();
                return Some(values);
            }
        }
    }

    pub fn is_between_frames(&self) -> bool {
        matches!(self.state, State::Header) && self.partial.is_empty()
    }

    pub fn heap_size(&self) -> usize {
        if let State::Gathering { bytes, .. } = &self.state { bytes.capacity() } else { 0 }
    }
}
