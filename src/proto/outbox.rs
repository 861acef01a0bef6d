//! What `h2` has written for the client and the link has not yet taken.
//!
//! `h2` flushes after nearly every frame. Here frames gather instead, and the loop sends them together. A large
//! stretch of a body is not copied in: the outbox notes where it belongs.

use std::io::IoSlice;
use std::mem::{replace, take};
use std::ops::Range;

use bytes::{Buf, Bytes};

/// `h2` is told to wait once this much has gathered.
const MAX_OUTPUT: usize = 256 << 10;
/// Below this, a copy is the cheaper.
const MIN_BORROWED: usize = 2 << 10;

#[derive(Default)]
pub struct Outbox {
    pub(super) copied: Vec<u8>,
    /// In order, each with the place in `copied` at which it belongs.
    borrowed: Vec<(usize, Bytes)>,
    borrowed_len: usize,
    /// Bodies that `h2` has been given and is about to write.
    expected: Vec<Bytes>,
}

impl Outbox {
    pub fn len(&self) -> usize {
        self.copied.len() + self.borrowed_len
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn is_full(&self) -> bool {
        self.len() >= MAX_OUTPUT
    }

    /// Takes over the loop's buffer for a turn, so that a connection has none of its own.
    pub fn move_into(&mut self, buffer: &mut Vec<u8>) {
        buffer.extend_from_slice(&self.copied);
        self.copied = take(buffer);
    }

    /// Gives the buffer back, and keeps only what is unsent.
    pub fn move_out(&mut self, buffer: &mut Vec<u8>) {
        let unsent = self.copied.to_vec();
        *buffer = replace(&mut self.copied, unsent);
    }

    /// Lets [`Self::add`] know the stretches of this body when it sees them.
    pub fn expect(&mut self, body: &Bytes) {
        if body.len() >= MIN_BORROWED {
            self.expected.push(body.clone());
        }
    }

    /// What `h2` writes of these bodies after all is copied.
    pub fn expect_nothing(&mut self) {
        self.expected.clear();
    }

    pub fn add(&mut self, bytes: &[u8]) {
        let Range { start, end } = bytes.as_ptr_range();
        let holds = |body: &&Bytes| body.as_ptr() <= start && end <= body.as_ptr_range().end;
        let candidates = if bytes.len() >= MIN_BORROWED { &self.expected[..] } else { &[] };
        let Some(body) = candidates.iter().find(holds) else {
            return self.copied.extend_from_slice(bytes);
        };
        self.borrowed.push((self.copied.len(), body.slice_ref(bytes)));
        self.borrowed_len += bytes.len();
    }

    /// All of it, in order.
    pub fn parts(&self) -> impl Iterator<Item = IoSlice<'_>> {
        let mut start = 0;
        let pairs = self.borrowed.iter().flat_map(move |(place, bytes)| {
            [&self.copied[replace(&mut start, *place)..*place], bytes]
        });
        let last = &self.copied[self.borrowed.last().map_or(0, |&(place, _)| place)..];
        pairs.chain([last]).filter(|part| !part.is_empty()).map(IoSlice::new)
    }

    /// Drops what has been sent.
    pub fn advance(&mut self, count: usize) {
        let mut of_borrowed = 0;
        for (place, bytes) in &mut self.borrowed {
            let sent = count.saturating_sub(*place + of_borrowed).min(bytes.len());
            bytes.advance(sent);
            of_borrowed += sent;
        }
        let of_copied = self.copied.drain(..count - of_borrowed).len();
        self.borrowed.retain(|(_, bytes)| !bytes.is_empty());
        self.borrowed.iter_mut().for_each(|(place, _)| *place -= of_copied);
        self.borrowed_len -= of_borrowed;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_is_kept_wherever_a_send_stops() {
        let body: Bytes = (0..3 * MIN_BORROWED).map(|index| (index % 251) as u8).collect();
        let (front, back) = body.split_at(MIN_BORROWED);
        let writes = [b"head", front, back, b"between", &body[7..9], &[1; MIN_BORROWED], back];
        let whole = writes.concat();
        for sent in (0..whole.len()).step_by(97).chain([3, 4, 5, whole.len()]) {
            let mut outbox = Outbox::default();
            outbox.expect(&body.slice(..MIN_BORROWED + 1));
            outbox.expect(&body);
            writes.iter().for_each(|bytes| outbox.add(bytes));
            assert_eq!(outbox.borrowed_len, 5 * MIN_BORROWED);
            assert!(outbox.parts().flat_map(|part| part.to_vec()).eq(whole.iter().copied()));
            outbox.advance(sent);
            assert!(
                outbox.parts().flat_map(|part| part.to_vec()).eq(whole[sent..].iter().copied())
            );
            assert_eq!(outbox.len(), whole.len() - sent);
        }
    }
}
