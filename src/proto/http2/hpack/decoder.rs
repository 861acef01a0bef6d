//! Decodes a client's field blocks (§3, §6).

use super::table::Table;
use crate::http::request::MAX_HEAD;
use crate::proto::field_line::{FieldLine, Name};
use crate::proto::http2::frame::ErrorCode;
use crate::proto::primitives::{integer, string};

/// What one block may expand to. One byte can stand for an entry of 4 KiB, so the block's own size is no bound.
const MAX_EXPANDED: usize = 8 * MAX_HEAD;

pub struct Decoder {
    table: Table,
}

impl Decoder {
    pub fn new() -> Self {
        Self { table: Table::new() }
    }

    /// Gives `each` the lines of a whole block, and returns the sum of their sizes.
    ///
    /// After an error the table is out of step, so the connection must end.
    #[inline]
    pub fn decode(
        &mut self,
        mut block: &[u8],
        scratch: &mut Vec<u8>,
        mut each: impl FnMut(FieldLine<'_>),
    ) -> Result<usize, ErrorCode> {
        const BAD: ErrorCode = ErrorCode::CompressionError;
        // §4.2: changes of the table's size come first.
        while let [0x20..0x40, ..] = block {
            integer(&mut block, 5).and_then(|size| self.table.resize(size)).ok_or(BAD)?;
        }
        let mut expanded = 0;
        while let Some(first) = block.first() {
            let line = match first {
                0x80.. => integer(&mut block, 7).and_then(|index| self.table.get(index)),
                0x40.. => {
                    self.literal(&mut block, 6, scratch).inspect(|&line| self.table.insert(line))
                }
                0x20.. => None,
                _ => self.literal(&mut block, 4, scratch),
            };
            let line = line.ok_or(BAD)?;
            expanded += line.size();
            ErrorCode::EnhanceYourCalm.unless(expanded <= MAX_EXPANDED)?;
            each(line);
        }
        Ok(expanded)
    }

    pub fn heap_size(&self) -> usize {
        self.table.heap_size()
    }

    /// §6.2.
    #[inline]
    fn literal<'a, 'b: 'a>(
        &self,
        block: &mut &'b [u8],
        prefix_bits: u32,
        scratch: &'a mut Vec<u8>,
    ) -> Option<FieldLine<'a>> {
        let name = match integer(block, prefix_bits)? {
            0 => Name::new(string(block, 7, scratch)?),
            index => self.table.get(index)?.name,
        };
        Some(FieldLine::new(name, string(block, 7, scratch)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(decoder: &mut Decoder, block: &[u8]) -> Result<Vec<String>, ErrorCode> {
        let mut values = Vec::new();
        let each = |line: FieldLine<'_>| values.push(line.value.escape_ascii().to_string());
        decoder.decode(block, &mut Vec::new(), each).map(|_| values)
    }

    /// Appendix C.4.
    #[test]
    fn requests_of_the_standard_share_their_table() {
        let decoder = &mut Decoder::new();
        let first = b"\x82\x86\x84\x41\x8c\xf1\xe3\xc2\xe5\xf2\x3a\x6b\xa0\xab\x90\xf4\xff";
        assert_eq!(values(decoder, first).unwrap(), ["GET", "http", "/", "www.example.com"]);
        let second = b"\x82\x86\x84\xbe\x58\x86\xa8\xeb\x10\x64\x9c\xbf";
        assert_eq!(values(decoder, second).unwrap()[3..], ["www.example.com", "no-cache"]);
        assert_eq!(values(decoder, b"\xbf\xbe").unwrap(), ["www.example.com", "no-cache"]);
    }

    #[test]
    fn faults_are_compression_errors() {
        for (fault, block) in [
            ("index 0", &b"\x80"[..]),
            ("an index past the table", b"\xbe"),
            ("a name past the table", b"\x7e\x01a"),
            ("an integer that never ends", b"\xff\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\x01"),
            ("a string that is cut short", b"\x41\x02a"),
            ("bad padding", b"\x41\x81\x18"),
            ("a table of 4097 bytes", b"\x3f\xe2\x1f"),
            ("a size after a field", b"\x82\x20"),
        ] {
            assert_eq!(
                values(&mut Decoder::new(), block),
                Err(ErrorCode::CompressionError),
                "{fault}"
            );
        }
    }

    #[test]
    fn entry_larger_than_the_table_empties_it() {
        let decoder = &mut Decoder::new();
        // A table of 43 bytes holds `:authority` with one byte.
        assert_eq!(values(decoder, b"\x3f\x0c\x41\x01a\xbe").unwrap(), ["a", "a"]);
        assert_eq!(values(decoder, b"\x7e\x01b\xbe").unwrap(), ["b", "b"]);
        assert_eq!(values(decoder, b"\x7e\x02cc").unwrap(), ["cc"]);
        assert_eq!(values(decoder, b"\xbe"), Err(ErrorCode::CompressionError));
    }

    #[test]
    fn table_stays_small_however_much_passes_through_it() {
        let decoder = &mut Decoder::new();
        for length in (0..127).cycle().take(10_000) {
            let block = [&[0x41, length][..], &vec![b'a'; length.into()], b"\xbe"].concat();
            assert_eq!(values(decoder, &block).unwrap()[1].len(), usize::from(length));
            assert!(decoder.heap_size() <= 20 << 10);
        }
    }
}
