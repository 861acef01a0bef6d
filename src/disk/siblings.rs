//! Precompressed siblings: `a.js.br` beside `a.js`.

use std::io::{self, BufRead, BufReader, Read};

use super::Stop;
use super::directories::Directory;
use super::load::{Loaded, PieceReader};
use super::lookup::Search;
use crate::http::encoding::Encoding;
use crate::site::entry::Origin;

/// The largest source that an older sibling is decoded to be compared with.
const MAX_COMPARED: u64 = 256 << 20;
const BUFFER: usize = 64 << 10;

impl Search<'_> {
    /// The sibling of the file at `path`, if it has one that may stand in for it.
    pub fn sibling(
        &mut self,
        directory: &Directory,
        path: &[u8],
        source: &Loaded,
        encoding: Encoding,
    ) -> Result<Option<Loaded>, Stop> {
        let path = [path, encoding.suffix().as_bytes()].concat();
        let source_realms = self.resolver.realms;
        let loaded = self.load(directory, &path, Some(encoding));
        let is_guarded_more =
            !source_realms.includes(std::mem::replace(&mut self.resolver.realms, source_realms));
        let sibling = match loaded {
            Ok(Some(sibling)) if !is_guarded_more => sibling,
            Ok(_) | Err(Stop::Absent(_)) => return Ok(None),
            Err(stop) => return Err(stop),
        };

        // An older one is usually left from the last build, but a checkout or a copy writes files in any order.
        let is_older = sibling.version.stamp.modified < source.version.stamp.modified;
        let was_accepted = self.previous.is_some_and(|previous| {
            let earlier = previous.file.encoded(encoding).filter(|it| it.origin == Origin::Stored);
            previous.has_source(&source.version)
                && earlier.is_some_and(|it| previous.is_same(it, &sibling.version))
        });
        let reader = |loaded: &Loaded| PieceReader {
            rest: loaded.content.clone(),
            permit: self.resolver.permit,
        };
        let budget = &self.resolver.storage.budget;
        let compare = || decodes_to(reader(&sibling), encoding, reader(source)).unwrap_or(false);
        let matches =
            || source.content.len() <= MAX_COMPARED && budget.has_funds() && budget.spend(compare);
        if is_older && !was_accepted && !matches() {
            self.trace(&path, || {
                "passed over: it is older than its source, and differs".to_owned()
            });
            return Ok(None);
        }
        Ok(Some(sibling))
    }
}

/// Stops at the first difference, so a sibling that would decode to a huge size costs no more than its source.
fn decodes_to(encoded: impl Read, encoding: Encoding, source: impl Read) -> io::Result<bool> {
    let mut decoded: Box<dyn Read> = match encoding {
        Encoding::Brotli => Box::new(brotli::Decompressor::new(encoded, BUFFER)),
        Encoding::Zstd => Box::new(zstd::Decoder::new(encoded)?),
        Encoding::Gzip => Box::new(flate2::read::MultiGzDecoder::new(encoded)),
    };
    let (mut source, mut buffer) = (BufReader::with_capacity(BUFFER, source), vec![0; BUFFER]);
    loop {
        let expected = source.fill_buf()?;
        let count = expected.len();
        if count == 0 {
            return Ok(decoded.read(&mut buffer)? == 0);
        }
        decoded.read_exact(&mut buffer[..count])?;
        if buffer[..count] != *expected {
            return Ok(false);
        }
        source.consume(count);
    }
}
