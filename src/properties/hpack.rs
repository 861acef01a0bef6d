//! What must hold for any input to our HPACK decoder.

use crate::proto::field_line::{FieldLine, Name};
use crate::proto::http2::ErrorCode;
use crate::proto::http2::hpack::Decoder;

/// A line's name, value and validity.
type Line = (Name, Vec<u8>, bool);

/// We find the same fields in a connection's blocks as another decoder does, and refuse what it refuses.
/// Returns how many blocks came before the first error.
pub fn hpack_agrees_with(
    blocks: &[&[u8]],
    mut oracle: impl FnMut(&[u8]) -> Option<Vec<(Vec<u8>, Vec<u8>)>>,
) -> usize {
    let mut decoder = Decoder::new();
    for (index, block) in blocks.iter().enumerate() {
        match (decode(&mut decoder, block), oracle(block)) {
            (Ok(lines), Some(fields)) => {
                let expected =
                    fields.iter().map(|(name, value)| FieldLine::new(Name::new(name), value));
                assert_eq!(lines, expected.map(owned).collect::<Vec<_>>());
                continue;
            }
            // The oracle wants a field after a change of the table's size, which RFC 7541 does not.
            (Ok(lines), None) => assert!(lines.is_empty() && matches!(block, [0x20..0x40, ..])),
            // And it takes such a change after a field, which §4.2 does not.
            (Err(ErrorCode::CompressionError), Some(_)) => {
                assert!(resizes_late(&blocks[..index], block))
            }
            (Err(_), _) => {}
        }
        return index;
    }
    blocks.len()
}

fn resizes_late(earlier: &[&[u8]], block: &[u8]) -> bool {
    (0..block.len()).filter(|&at| matches!(block[at], 0x20..0x40)).any(|at| {
        let mut decoder = Decoder::new();
        earlier.iter().all(|block| decode(&mut decoder, block).is_ok())
            && decode(&mut decoder, &block[..at]).is_ok_and(|lines| !lines.is_empty())
    })
}

fn decode(decoder: &mut Decoder, block: &[u8]) -> Result<Vec<Line>, ErrorCode> {
    let mut lines = Vec::new();
    decoder.decode(block, &mut Vec::new(), |line| lines.push(owned(line))).map(|_| lines)
}

fn owned(line: FieldLine<'_>) -> Line {
    (line.name, line.value.to_vec(), line.is_valid)
}
