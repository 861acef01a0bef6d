//! Finds the preface and the frames in input that is split anywhere. Only an unfinished frame is copied.

use std::borrow::Cow;

use super::frame::{ErrorCode, Header, MAX_PAYLOAD};

/// §3.4.
pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// Room for a request that straddles two reads, which is kept for the next one.
const KEPT_ROOM: usize = 256;

/// A frame's header, and all its bytes, those of the header included.
type RawFrame<'a> = (Header, Cow<'a, [u8]>);

pub struct Reader {
    /// What has yet to come of the preface.
    preface: &'static [u8],
    unfinished: Vec<u8>,
}

impl Reader {
    pub fn new() -> Self {
        Self { preface: PREFACE, unfinished: Vec::new() }
    }

    /// Takes the next frame off `input`. `None` if the input is used up first.
    #[inline]
    pub fn read<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<RawFrame<'a>>, ErrorCode> {
        if self.preface.is_empty()
            && self.unfinished.is_empty()
            && let Some(header) = header_of(input)?
            && let Some(frame) = input.split_off(..Header::SIZE + header.length)
        {
            return Ok(Some((header, Cow::Borrowed(frame))));
        } else if input.is_empty() {
            return Ok(None);
        }
        Ok(self
            .gather(input)?
            .map(|header| (header, Cow::Owned(std::mem::take(&mut self.unfinished)))))
    }

    /// Takes back a frame's buffer for the next unfinished one.
    #[inline]
    pub fn recycle(&mut self, frame: Cow<'_, [u8]>) {
        if let Cow::Owned(mut buffer) = frame
            && buffer.capacity() <= KEPT_ROOM
        {
            buffer.clear();
            self.unfinished = buffer;
        }
    }

    pub fn heap_size(&self) -> usize {
        self.unfinished.capacity()
    }

    /// Returns the header once `unfinished` is a whole frame.
    fn gather(&mut self, input: &mut &[u8]) -> Result<Option<Header>, ErrorCode> {
        let start = take(input, self.preface.len());
        self.preface = self.preface.strip_prefix(start).ok_or(ErrorCode::ProtocolError)?;
        self.fill_to(Header::SIZE, input);
        let Some(header) = header_of(&self.unfinished)? else { return Ok(None) };
        self.fill_to(Header::SIZE + header.length, input);
        Ok((self.unfinished.len() == Header::SIZE + header.length).then_some(header))
    }

    fn fill_to(&mut self, length: usize, input: &mut &[u8]) {
        let missing = length.saturating_sub(self.unfinished.len());
        self.unfinished.reserve_exact(missing);
        self.unfinished.extend_from_slice(take(input, missing));
    }
}

/// Checks the length before any of the payload is waited for (§4.2).
#[inline]
fn header_of(bytes: &[u8]) -> Result<Option<Header>, ErrorCode> {
    match bytes.first_chunk().copied().map(Header::parse) {
        Some(header) if header.length > MAX_PAYLOAD => Err(ErrorCode::FrameSizeError),
        header => Ok(header),
    }
}

fn take<'a>(input: &mut &'a [u8], most: usize) -> &'a [u8] {
    let taken;
    (taken, *input) = input.split_at(most.min(input.len()));
    taken
}
