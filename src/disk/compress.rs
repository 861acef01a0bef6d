//! Compresses a file: quickly while a client waits, and thoroughly once it has proved popular.

use std::io::{self, BufReader, Write};
use std::sync::Arc;

use super::Storage;
use super::scheduler::{Deferred, IoPermit};
use super::load::{self, PieceReader};
use crate::http::encoding::Encoding;
use crate::site::content::{MAX_IN_MEMORY, Piece};
use crate::site::entry::{Compression, Effort, Origin, Representation};

/// Below this the encoding's own fields cost more than it saves.
const MIN_SOURCE: u64 = 256;
const MAX_SOURCE: u64 = 64 << 20;
const BUFFER: usize = 64 << 10;

/// A large file is compressed only if the cache can keep the result.
pub fn fits(len: u64, cache_size: u64) -> bool {
    (MIN_SOURCE..=MAX_SOURCE.min(cache_size / 2).max(MAX_IN_MEMORY)).contains(&len)
}

/// The error says why the file goes out plain.
pub(super) fn quickly(
    storage: &Storage,
    permit: &IoPermit<'_>,
    source: &Piece,
    encoding: Encoding,
) -> Result<Vec<u8>, Compression> {
    let work = || compress(permit, source, encoding, Effort::Quick);
    let compressed = match source {
        Piece::Disk { .. } => storage.budget.spend_if_free(work),
        Piece::Memory(_) => Some(storage.budget.spend(work)),
    };
    match compressed {
        Some(Ok(bytes)) if (bytes.len() as u64) < source.len() - source.len() / 20 => Ok(bytes),
        Some(Ok(_)) => Err(Compression::Useless),
        Some(Err(_)) | None => Err(Compression::Postponed),
    }
}

/// The job of compressing a popular file again, harder.
pub struct Recompress {
    pub source: Piece,
    pub rough: Arc<Representation>,
}

impl Recompress {
    pub(super) fn run(
        &self,
        storage: &Storage,
        permit: &IoPermit<'_>,
    ) -> Result<Option<Arc<Representation>>, Deferred> {
        match &self.source {
            Piece::Memory(_) => permit.enter_compute()?,
            Piece::Disk { file, .. } => permit.enter(&file.path)?,
        }
        let Some(encoding) = self.rough.encoding.filter(|_| !permit.is_in_reserve()) else {
            return Ok(None);
        };
        let compressed =
            storage.budget.spend(|| compress(permit, &self.source, encoding, Effort::Thorough));
        let origin = Origin::Compressed(Effort::Thorough);
        Ok(compressed.ok().map(|bytes| {
            let is_smaller =
                self.rough.content.open().is_some_and(|rough| (bytes.len() as u64) < rough.len());
            Arc::new(if is_smaller {
                self.rough.with_bytes(bytes, origin)
            } else {
                Representation { origin, ..(*self.rough).clone() }
            })
        }))
    }
}

fn compress(
    permit: &IoPermit<'_>,
    source: &Piece,
    encoding: Encoding,
    effort: Effort,
) -> io::Result<Vec<u8>> {
    let len = source.len();
    // For brotli, zstd and gzip. They fall with size, so that no file takes more than a few seconds.
    let levels = match (effort, len) {
        (Effort::Quick, ..=0x40_0000) => [5, 9, 6],
        (Effort::Quick, _) => [2, 3, 3],
        (Effort::Thorough, ..=0x10_0000) => [11, 19, 9],
        (Effort::Thorough, ..=0x100_0000) => [9, 12, 9],
        (Effort::Thorough, _) => [5, 9, 6],
    };
    let level = levels[encoding as usize];
    let mut input = BufReader::with_capacity(BUFFER, PieceReader { rest: source.clone(), permit });
    let mut output = Vec::new();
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
            encoder.finish()?.flush()?;
        }
    }
    if let Piece::Disk { file, .. } = source
        && load::stamp(file.file())? != file.stamp
    {
        return Err(io::Error::other("it changed while it was compressed"));
    }
    output.shrink_to_fit();
    Ok(output)
}
