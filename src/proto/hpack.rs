//! HPACK (RFC 7541), as far as it does not depend on the connection: our fields, and the shape of a client's.
//!
//! A literal without indexing (§6.2.2) neither reads nor changes the dynamic table. So a cached file's fields are
//! encoded once, and are valid on any connection beside whatever else its encoder writes.

use crate::http::fields::Lines;

pub const DATE: usize = 33;

/// The entries of the static table (Appendix A) whose names we send.
const STATIC_NAMES: [(&str, usize); 11] = [
    ("accept-ranges", 18),
    ("access-control-allow-origin", 20),
    ("cache-control", 24),
    ("content-encoding", 26),
    ("content-length", 28),
    ("content-range", 30),
    ("content-type", 31),
    ("etag", 34),
    ("last-modified", 44),
    ("location", 46),
    ("vary", 59),
];

pub fn write_lines(out: &mut Vec<u8>, lines: &Lines) {
    for (name, value) in lines.iter() {
        match STATIC_NAMES.iter().find(|(known, _)| known.as_bytes().eq_ignore_ascii_case(name)) {
            Some(&(_, index)) => write_field(out, index, value),
            None => {
                out.push(0);
                write_string(out, name);
                let start = out.len() - name.len();
                out[start..].make_ascii_lowercase();
                write_string(out, value);
            }
        }
    }
}

pub fn write_field(out: &mut Vec<u8>, static_index: usize, value: &[u8]) {
    write_integer(out, 4, static_index);
    write_string(out, value);
}

/// §5.2, without Huffman coding.
fn write_string(out: &mut Vec<u8>, text: &[u8]) {
    write_integer(out, 7, text.len());
    out.extend_from_slice(text);
}

/// §5.1, with the bits before the prefix all zero.
fn write_integer(out: &mut Vec<u8>, prefix_bits: u32, value: usize) {
    let most = (1 << prefix_bits) - 1;
    out.push(value.min(most) as u8);
    let Some(mut rest) = value.checked_sub(most) else { return };
    while rest >= 128 {
        out.push(rest as u8 | 128);
        rest >>= 7;
    }
    out.push(rest as u8);
}

/// Whether a block is a sequence of whole representations (§6). What they stand for is left to the decoder.
pub fn is_well_formed(mut block: &[u8]) -> bool {
    while !block.is_empty() {
        if skip_representation(&mut block).is_none() {
            return false;
        }
    }
    true
}

fn skip_representation(block: &mut &[u8]) -> Option<()> {
    let name_index = match block.first()? {
        // An indexed field, and a change of the table's size.
        0x80.. => return (read_integer(block, 7)? > 0).then_some(()),
        0x20..0x40 => return read_integer(block, 5).map(drop),
        0x40.. => read_integer(block, 6)?,
        _ => read_integer(block, 4)?,
    };
    for _string in 0..if name_index == 0 { 2 } else { 1 } {
        let length = read_integer(block, 7)?;
        block.split_off(..length)?;
    }
    Some(())
}

/// §5.1. `None` if it is cut short, or far larger than any block.
fn read_integer(block: &mut &[u8], prefix_bits: u32) -> Option<usize> {
    let most = (1 << prefix_bits) - 1;
    let mut value = usize::from(*block.split_off_first()?) & most;
    if value < most {
        return Some(value);
    }
    for shift in [0, 7, 14, 21] {
        let byte = *block.split_off_first()?;
        value += usize::from(byte & 127) << shift;
        if byte < 128 {
            return Some(value);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_independent_decoder_reads_every_name_and_length() {
        let names = STATIC_NAMES.iter().map(|(name, _)| *name).chain(["X-Custom"]);
        for (name, length) in
            names.flat_map(|name| [0, 1, 126, 127, 128, 254, 255, 20_000].map(|it| (name, it)))
        {
            let (mut lines, mut block, value) = (Lines::default(), Vec::new(), vec![b'v'; length]);
            write_field(&mut block, DATE, b"today");
            write_lines(&mut block, lines.add(name, &value));
            let expected =
                [(b"date".to_vec(), b"today".to_vec()), (name.to_lowercase().into_bytes(), value)];
            assert_eq!(loona_hpack::Decoder::new().decode(&block).unwrap(), expected);
        }
    }
}
