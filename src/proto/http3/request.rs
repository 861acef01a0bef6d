//! Reads one request stream (§4.1). A body is counted and discarded.

use super::frame::{self, DATA, ErrorCode, HEADERS, Item, Reader};
use super::qpack;
use crate::clock::Moment;
use crate::proto::allowance::Allowance;
use crate::proto::field_section::{FieldSection, MAX_BLOCK};

/// A client that announces more of a body than this is asked to stop sending.
const MAX_BODY: u64 = 16 << 10;

#[derive(Default)]
pub struct RequestStream {
    reader: Reader,
    stage: Stage,
    content_length: Option<u64>,
    body_length: u64,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Head,
    Body,
    AfterTrailers,
}

pub enum Progress {
    NeedsInput,
    /// The head is in the caller's [`FieldSection`].
    Head,
    /// The rest is not wanted.
    Enough,
    /// An error of this stream alone.
    Malformed(ErrorCode),
}

impl RequestStream {
    /// An `Err` is a connection error.
    #[inline]
    pub fn read(
        &mut self,
        input: &mut &[u8],
        fields: &mut FieldSection,
        allowance: &mut Allowance,
        now: Moment,
    ) -> Result<Progress, ErrorCode> {
        while let Some(item) = self.reader.read(input) {
            let block = match item {
                Item::Payload { bytes, .. } => bytes,
                Item::Header { kind, length } => {
                    allowance.spend(1, now)?;
                    match (kind, self.stage) {
                        (HEADERS, Stage::Head | Stage::Body) if length > MAX_BLOCK as u64 => {
                            return Ok(Progress::Malformed(ErrorCode::ExcessiveLoad));
                        }
                        (HEADERS, Stage::Head | Stage::Body) => self.reader.gather(kind, length),
                        (DATA, Stage::Body) => self.body_length += length,
                        _ => ErrorCode::FrameUnexpected.unless(!frame::is_known(kind))?,
                    }
                    if self.content_length.is_some_and(|it| self.body_length > it) {
                        return Ok(Progress::Malformed(ErrorCode::MessageError));
                    } else if self.body_length > MAX_BODY {
                        return Ok(Progress::Enough);
                    }
                    continue;
                }
            };
            let expanded = fields
                .refill(|fields, scratch| qpack::decode(&block, scratch, |line| fields.add(line)));
            let expanded = expanded.ok_or(ErrorCode::DecompressionFailed)?;
            allowance.spend_on_block(block.len(), expanded, now)?;
            match self.stage {
                Stage::Head if fields.is_valid_request() => {
                    (self.stage, self.content_length) = (Stage::Body, fields.content_length());
                    return Ok(Progress::Head);
                }
                Stage::Body if fields.is_valid_trailer() => self.stage = Stage::AfterTrailers,
                _ => return Ok(Progress::Malformed(ErrorCode::MessageError)),
            }
        }
        Ok(Progress::NeedsInput)
    }

    /// The client has ended its side. Returns any error of this stream alone.
    #[inline]
    pub fn end(&self) -> Result<Option<ErrorCode>, ErrorCode> {
        // §7.1.
        ErrorCode::FrameError.unless(self.reader.is_between_frames())?;
        Ok(match self.content_length {
            _ if !self.has_head() => Some(ErrorCode::RequestIncomplete),
            Some(length) if length != self.body_length => Some(ErrorCode::MessageError),
            _ => None,
        })
    }

    pub fn has_head(&self) -> bool {
        self.stage != Stage::Head
    }

    pub fn heap_size(&self) -> usize {
        self.reader.heap_size()
    }
}
