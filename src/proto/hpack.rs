//! Response fields in HPACK (RFC 7541), in the form that does not depend on the connection.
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
