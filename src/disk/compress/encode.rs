//! Compresses a file: quickly while a client waits, and thoroughly once it has proved popular.

use std::io::{self, BufReader, Read};

use crate::cache::content::MAX_IN_MEMORY;
use crate::cache::representation::Effort;
use crate::disk::error::out_of_memory;
use crate::http::dictionary::DictionaryId;
use crate::http::encoding::Encoding;
use crate::memory::Reservation;

const MIB: u64 = 1 << 20;
/// Below this the encoding's own fields cost more than it saves.
const MIN_SOURCE: u64 = 256;
const MAX_SOURCE: u64 = 64 * MIB;
const BUFFER: usize = 64 << 10;

/// A large file is compressed only if the cache can keep the result.
pub fn fits(len: u64, cache_size: u64) -> bool {
    (MIN_SOURCE..=MAX_SOURCE.min(cache_size / 2).max(MAX_IN_MEMORY)).contains(&len)
}

pub fn encode(
    source: impl Read,
    len: u64,
    encoding: Encoding,
    effort: Effort,
) -> io::Result<Vec<u8>> {
    // For brotli, zstd and gzip. They fall with size, so that no file takes more than a few seconds.
    let levels = match (effort, len) {
        (Effort::Quick, ..=0x40_0000) => [5, 9, 6],
        (Effort::Quick, _) => [2, 3, 3],
        (Effort::Thorough, ..=0x10_0000) => [11, 19, 9],
        (Effort::Thorough, ..=0x100_0000) => [9, 12, 9],
        (Effort::Thorough, _) => [5, 9, 6],
    };
    let level = levels[encoding as usize];
    let _reservation =
        Reservation::work(peak_memory(len, encoding, level)).ok_or_else(out_of_memory)?;
    let mut input = BufReader::with_capacity(BUFFER, source);
    let mut output = Vec::with_capacity((len + len / 64) as usize + 1024);
    match encoding {
        Encoding::Brotli => {
            let window = len.next_power_of_two().ilog2().clamp(16, 22) as i32;
            let parameters = brotli::enc::BrotliEncoderParams {
                quality: level,
                lgwin: window,
                size_hint: len as usize,
                ..Default::default()
            };
            brotli::BrotliCompress(&mut input, &mut output, &parameters)?;
        }
        Encoding::Zstd => {
            // These levels keep within the 8 MiB window that browsers accept (RFC 9659).
            let mut encoder = zstd::Encoder::new(&mut output, level)?;
            encoder.set_pledged_src_size(Some(len))?;
            io::copy(&mut input, &mut encoder)?;
            encoder.finish()?;
        }
        Encoding::Gzip => {
            let mut encoder =
                flate2::write::GzEncoder::new(&mut output, flate2::Compression::new(level as u32));
            io::copy(&mut input, &mut encoder)?;
            encoder.finish()?;
        }
    }
    output.shrink_to_fit();
    Ok(output)
}

/// The `dcz` coding (RFC 9842 §5).
pub fn delta(
    source: impl Read,
    len: u64,
    (id, dictionary): (DictionaryId, &[u8]),
    effort: Effort,
) -> io::Result<Vec<u8>> {
    const MAGIC: [u8; 8] = [0x5e, 0x2a, 0x4d, 0x18, 0x20, 0, 0, 0];
    let both = len + dictionary.len() as u64;
    let level = match (effort, both) {
        (Effort::Quick, ..=0x40_0000) => 7,
        (Effort::Quick, _) => 3,
        (Effort::Thorough, ..=0x40_0000) => 19,
        (Effort::Thorough, _) => 12,
    };
    let _reservation =
        Reservation::work(peak_memory(both, Encoding::Zstd, level)).ok_or_else(out_of_memory)?;
    let mut output = [&MAGIC[..], &id.0].concat();
    // A prefix is always raw, even if it starts as a trained dictionary does.
    let mut encoder = zstd::Encoder::with_ref_prefix(&mut output, level, dictionary)?;
    encoder.window_log((dictionary.len() as u64 * 5 / 4).clamp(8 * MIB, 128 * MIB).ilog2())?;
    // The usual tables reach only the end of a large dictionary.
    encoder.long_distance_matching(true)?;
    encoder.set_pledged_src_size(Some(len))?;
    io::copy(&mut BufReader::with_capacity(BUFFER, source), &mut encoder)?;
    encoder.finish()?;
    output.shrink_to_fit();
    Ok(output)
}

/// An upper bound on the output and the encoder's own tables.
fn peak_memory(len: u64, encoding: Encoding, level: i32) -> u64 {
    let (fixed, for_each_byte_of_window) = match (encoding, level) {
        (Encoding::Gzip, _) => (MIB / 2, 0),
        (Encoding::Zstd, ..=3) => (4 * MIB, 0),
        (Encoding::Zstd, ..=12) => (MIB, 12),
        (Encoding::Zstd, _) => (2 * MIB, 20),
        (Encoding::Brotli, ..=5) => (3 * MIB, 8),
        (Encoding::Brotli, ..=9) => (34 * MIB, 8),
        (Encoding::Brotli, _) => (16 * MIB, 64),
    };
    len + fixed + for_each_byte_of_window * len.next_power_of_two().min(4 * MIB)
}
