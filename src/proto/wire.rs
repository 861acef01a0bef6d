//! The buffers that stand in for `h2`'s socket, and that add our fields to its responses.
//!
//! `h2` copies, hashes and encodes every field of every response, which costs more than all our own work. So it is
//! given only the status. When its HEADERS frame passes through here, the fields join it, already encoded.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use arrayvec::ArrayVec;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::frame::{CONTINUATION, END_HEADERS, HEADERS, Header, MAX_PAYLOAD};
use super::inbox::Inbox;
use super::outbox::Outbox;

#[derive(Default)]
pub struct Buffers {
    pub inbox: Inbox,
    pub outbox: Outbox,
    /// Encoded fields that wait for their HEADERS frames, and which stream each stretch is for.
    fields: Vec<u8>,
    fields_of: VecDeque<(u32, Range<usize>)>,
    /// Of the frame that `h2` is in the middle of writing.
    partial_header: ArrayVec<u8, { Header::SIZE }>,
    payload_left: usize,
    joining: Option<Joining>,
}

/// Our fields for a HEADERS frame: those that fit in it, and those that must follow it.
struct Joining {
    stream: u32,
    fitting: Range<usize>,
    following: Range<usize>,
}

impl Buffers {
    /// Has what `encode` writes added to the stream's next HEADERS frame.
    pub fn add_fields(&mut self, stream: u32, encode: impl FnOnce(&mut Vec<u8>)) {
        let start = self.fields.len();
        encode(&mut self.fields);
        self.fields_of.push_back((stream, start..self.fields.len()));
    }

    /// Call this when `h2` has written all it can. What it has left is of streams that were reset, or lack a window.
    pub fn forget_unwritten(&mut self) {
        if !self.outbox.is_full() {
            self.outbox.expect_nothing();
            self.fields.clear();
            self.fields_of.clear();
        }
    }

    fn write(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            if self.payload_left == 0 {
                let Some(header) = self.take_header(&mut bytes) else { return };
                self.begin_frame(header);
            }
            if let Some(payload @ [_, ..]) = bytes.split_off(..bytes.len().min(self.payload_left)) {
                self.payload_left -= payload.len();
                self.outbox.add(payload);
            }
            if let Some(joining) = self.joining.take_if(|_| self.payload_left == 0) {
                self.join(joining);
            }
        }
    }

    fn take_header(&mut self, bytes: &mut &[u8]) -> Option<Header> {
        if let (true, Some((&whole, rest))) =
            (self.partial_header.is_empty(), bytes.split_first_chunk())
        {
            *bytes = rest;
            return Some(Header::parse(whole));
        }
        while !self.partial_header.is_full() {
            self.partial_header.push(*bytes.split_off_first()?);
        }
        self.partial_header.take().into_inner().ok().map(Header::parse)
    }

    fn begin_frame(&mut self, mut header: Header) {
        self.payload_left = header.length;
        if header.kind == HEADERS
            && let Some(at) = self.fields_of.iter().position(|(id, _)| *id == header.stream)
            && let Some((stream, fields)) = self.fields_of.swap_remove_front(at)
        {
            // With only a status, `h2`'s block is a few bytes: it has END_HEADERS set, and no padding.
            let split = fields.end.min(fields.start + MAX_PAYLOAD - header.length);
            header.length += split - fields.start;
            if split < fields.end {
                header.flags &= !END_HEADERS;
            }
            self.joining = Some(Joining {
                stream,
                fitting: fields.start..split,
                following: split..fields.end,
            });
        }
        self.outbox.copied.extend_from_slice(&header.to_bytes());
    }

    fn join(&mut self, Joining { stream, fitting, following }: Joining) {
        let out = &mut self.outbox.copied;
        out.extend_from_slice(&self.fields[fitting]);
        let mut chunks = self.fields[following].chunks(MAX_PAYLOAD);
        while let Some(chunk) = chunks.next() {
            let flags = if chunks.len() == 0 { END_HEADERS } else { 0 };
            out.extend(
                Header { length: chunk.len(), kind: CONTINUATION, flags, stream }.to_bytes(),
            );
            out.extend_from_slice(chunk);
        }
    }
}

/// `h2`'s end of the buffers.
pub struct Wire(pub Rc<RefCell<Buffers>>);

impl AsyncRead for Wire {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let inbox = &mut self.0.borrow_mut().inbox;
        if inbox.is_drained() {
            return Poll::Pending;
        }
        into.put_slice(inbox.take(into.remaining()));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut buffers = self.0.borrow_mut();
        if buffers.outbox.is_full() {
            return Poll::Pending;
        }
        Poll::Ready(Ok(parts
            .iter()
            .inspect(|part| buffers.write(part))
            .map(|part| part.len())
            .sum()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::frame::encode as frames;

    #[test]
    fn fields_join_their_own_headers_frame_however_the_writes_are_split() {
        let long = vec![b'x'; 2 * MAX_PAYLOAD];
        let (data, empty) = ((0, 0, 1, &b"\0\0\x01\x01\x04\0\0\0\x03"[..]), (4, 1, 0, &b""[..]));
        let written = frames(&[
            empty,
            (HEADERS, 4, 1, b"s"),
            data,
            (HEADERS, 4, 7, b"s"),
            (HEADERS, 5, 3, b"s"),
        ]);
        let expected = frames(&[
            empty,
            (HEADERS, 4, 1, b"sone"),
            data,
            (HEADERS, 4, 7, b"s"),
            (HEADERS, 1, 3, &[b"s", &long[..MAX_PAYLOAD - 1]].concat()),
            (CONTINUATION, 0, 3, &long[..MAX_PAYLOAD]),
            (CONTINUATION, END_HEADERS, 3, b"x"),
        ]);
        for size in 1..=written.len() {
            let mut buffers = Buffers::default();
            for (stream, fields) in [(5, &b"reset"[..]), (3, &long), (1, b"one")] {
                buffers.add_fields(stream, |out| out.extend_from_slice(fields));
            }
            written.chunks(size).for_each(|chunk| buffers.write(chunk));
            assert!(buffers.outbox.copied == expected, "in writes of {size}");
        }
    }
}
