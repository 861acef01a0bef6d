//! Whether encoded bytes decode to their source in every browser.
//!
//! Browsers stop after one gzip member, refuse a zstd window over 8 MiB (RFC 9659) and brotli's large windows, and
//! differ on whatever follows the end. So only one whole stream with nothing after it passes.

use std::io::{self, BufRead, BufReader, Read};

use crate::disk::error::out_of_memory;
use crate::http::encoding::Encoding;
use crate::memory::Reservation;

const BUFFER: usize = 64 << 10;
const MAX_ZSTD_WINDOW: u64 = 8 << 20;

/// Stops at the first difference, so bytes that would decode to a huge size cost no more than their source.
/// An error means that there is no verdict, since one of the two could not be read.
pub fn decodes_to(encoded: impl Read, encoding: Encoding, source: impl Read) -> io::Result<bool> {
    let mut encoded = BufReader::with_capacity(BUFFER, Recording { inner: encoded, error: None });
    let is_equal = match window(encoded.fill_buf()?, encoding) {
        None => false,
        Some(window) => {
            let _reservation = Reservation::work(window + (1 << 20)).ok_or_else(out_of_memory)?;
            let decoder: Box<dyn Read> = match encoding {
                Encoding::Brotli => Box::new(brotli::Decompressor::new(&mut encoded, BUFFER)),
                Encoding::Zstd => {
                    Box::new(zstd::Decoder::with_buffer(&mut encoded)?.single_frame())
                }
                Encoding::Gzip => Box::new(flate2::bufread::GzDecoder::new(&mut encoded)),
            };
            is_equal(decoder, source)? && encoded.fill_buf()?.is_empty()
        }
    };
    encoded.into_inner().error.map_or(Ok(is_equal), Err)
}

fn is_equal(mut decoded: impl Read, source: impl Read) -> io::Result<bool> {
    let (mut source, mut buffer) = (BufReader::with_capacity(BUFFER, source), vec![0; BUFFER]);
    loop {
        let expected = source.fill_buf()?;
        let count = expected.len();
        if count == 0 {
            // brotli tells of bytes after its end only at the second read that finds nothing.
            return Ok((0..2).all(|_| decoded.read(&mut buffer).is_ok_and(|count| count == 0)));
        } else if decoded.read_exact(&mut buffer[..count]).is_err() || buffer[..count] != *expected
        {
            return Ok(false);
        }
        source.consume(count);
    }
}

/// The window that a stream's first bytes declare; `None` if a browser would not take it.
fn window(start: &[u8], encoding: Encoding) -> Option<u64> {
    match (encoding, start) {
        (Encoding::Gzip, [0x1f, 0x8b, ..]) => Some(32 << 10),
        // RFC 7932 §9.1.
        (Encoding::Brotli, [first, ..]) => match (first & 1, first >> 1 & 7, first >> 4 & 7) {
            (0, ..) => Some(1 << 16),
            (_, 0, 1) => None,
            (_, more, _) => Some(1 << (17 + more)),
        },
        // RFC 8878 §3.1.1.1: a single segment's window is its content.
        (Encoding::Zstd, [0x28, 0xb5, 0x2f, 0xfd, descriptor, window, ..]) => {
            let size = match descriptor & 0x20 {
                0 => (8 + u64::from(window & 7)) << (7 + (window >> 3)),
                _ => zstd::zstd_safe::get_frame_content_size(start).ok()??,
            };
            (size <= MAX_ZSTD_WINDOW).then_some(size)
        }
        _ => None,
    }
}

/// Keeps a failure to read, which a decoder would pass off as one to decode.
struct Recording<R> {
    inner: R,
    error: Option<io::Error>,
}

impl<R: Read> Read for Recording<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).map_err(|error| self.error.insert(error).kind().into())
    }
}
