//! Reads one of the client's unidirectional streams (§6.2): its control stream, or one of QPACK's two.

use std::collections::HashSet;

use super::frame::{self, ErrorCode, Item, Reader, varint};
use crate::clock::Moment;
use crate::proto::allowance::Allowance;
use crate::proto::priority::Priority;

pub const CONTROL_STREAM: u64 = 0;
const PUSH_STREAM: u64 = 1;
const ENCODER_STREAM: u64 = 2;
const DECODER_STREAM: u64 = 3;

/// Real frames on a control stream have well under a hundred bytes.
const MAX_FRAME: u64 = 4 << 10;

#[derive(Default)]
pub struct UniStream {
    reader: Reader,
    role: Role,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Role {
    #[default]
    Unknown,
    AwaitingSettings,
    Control,
    Encoder,
    Decoder {
        is_inside_integer: bool,
    },
}

pub enum Progress {
    NeedsInput,
    /// The stream's type has been read. There may be only one of each that matters.
    Opened(u64),
    /// Its type means nothing to us.
    Unwanted,
    Priority {
        stream: u64,
        priority: Priority,
    },
}

impl UniStream {
    /// An `Err` is a connection error.
    pub fn read(
        &mut self,
        input: &mut &[u8],
        allowance: &mut Allowance,
        now: Moment,
    ) -> Result<Progress, ErrorCode> {
        match &mut self.role {
            Role::Unknown => {
                let Some([kind]) = self.reader.varints(input) else {
                    return Ok(Progress::NeedsInput);
                };
                self.role = match kind {
                    CONTROL_STREAM => Role::AwaitingSettings,
                    PUSH_STREAM => return Err(ErrorCode::StreamCreationError),
                    ENCODER_STREAM => Role::Encoder,
                    DECODER_STREAM => Role::Decoder { is_inside_integer: false },
                    _ => return Ok(Progress::Unwanted),
                };
                return Ok(Progress::Opened(kind));
            }
            // RFC 9204 §4.3.1: all that fits a table of no capacity is to set that capacity.
            Role::Encoder => {
                allowance.spend(input.len() as u32, now)?;
                ErrorCode::EncoderStreamError
                    .unless(std::mem::take(input).iter().all(|&byte| byte == 0x20))?;
            }
            // RFC 9204 §4.4: we insert nothing, so all that a client can do is to cancel a stream.
            Role::Decoder { is_inside_integer } => {
                for &byte in std::mem::take(input) {
                    allowance.spend(1, now)?;
                    ErrorCode::DecoderStreamError.unless(*is_inside_integer || byte >> 6 == 1)?;
                    *is_inside_integer =
                        if *is_inside_integer { byte >= 0x80 } else { byte == 0x7f };
                }
            }
            Role::AwaitingSettings | Role::Control => {
                while let Some(item) = self.reader.read(input) {
                    match item {
                        Item::Header { kind, length } => {
                            allowance.spend(1 + (length.min(MAX_FRAME) / 16) as u32, now)?;
                            self.on_header(kind, length)?;
                        }
                        Item::Payload { kind: frame::PRIORITY_UPDATE, bytes } => {
                            let value = &mut &*bytes;
                            let stream = varint(value).ok_or(ErrorCode::FrameError)?;
                            ErrorCode::IdError.unless(stream.is_multiple_of(4))?;
                            if let Some(priority) = Priority::parse(value) {
                                return Ok(Progress::Priority { stream, priority });
                            }
                        }
                        Item::Payload { kind: frame::SETTINGS, bytes } => check_settings(&bytes)?,
                        // GOAWAY and MAX_PUSH_ID each name a push, and we make none.
                        Item::Payload { bytes, .. } => {
                            let rest = &mut &*bytes;
                            ErrorCode::FrameError
                                .unless(varint(rest).is_some() && rest.is_empty())?;
                        }
                    }
                }
            }
        }
        Ok(Progress::NeedsInput)
    }

    /// Whether the connection cannot go on without it (§6.2.1).
    pub fn is_critical(&self) -> bool {
        self.role != Role::Unknown
    }

    pub fn heap_size(&self) -> usize {
        self.reader.heap_size()
    }

    fn on_header(&mut self, kind: u64, length: u64) -> Result<(), ErrorCode> {
        match (std::mem::replace(&mut self.role, Role::Control), kind) {
            (Role::AwaitingSettings, frame::SETTINGS) => {}
            (Role::AwaitingSettings, _) => return Err(ErrorCode::MissingSettings),
            (_, frame::GOAWAY | frame::MAX_PUSH_ID | frame::PRIORITY_UPDATE) => {}
            (_, frame::CANCEL_PUSH | frame::PUSH_PRIORITY_UPDATE) => {
                return Err(ErrorCode::IdError);
            }
            _ => return ErrorCode::FrameUnexpected.unless(!frame::is_known(kind)),
        }
        ErrorCode::ExcessiveLoad.unless(length <= MAX_FRAME)?;
        self.reader.gather(kind, length);
        Ok(())
    }
}

/// §7.2.4. No setting changes what we send, but each stands once, and HTTP/2's are forbidden.
fn check_settings(mut payload: &[u8]) -> Result<(), ErrorCode> {
    let mut seen = HashSet::new();
    while !payload.is_empty() {
        let (id, _) =
            varint(&mut payload).zip(varint(&mut payload)).ok_or(ErrorCode::FrameError)?;
        ErrorCode::SettingsError.unless(!matches!(id, 0 | 2..=5) && seen.insert(id))?;
    }
    Ok(())
}
