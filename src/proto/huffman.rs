//! Decodes the Huffman code of HPACK and QPACK (RFC 7541 §5.2). We send no Huffman-coded strings.
//!
//! The code is canonical: codes ascend by length, and within a length by symbol. So the tables follow from the lengths.

/// The length in bits of each byte's code, and last that of EOS (Appendix B).
#[rustfmt::skip]
const LENGTHS: [u8; 257] = [
    13, 23, 28, 28, 28, 28, 28, 28, 28, 24, 30, 28, 28, 30, 28, 28,
    28, 28, 28, 28, 28, 28, 30, 28, 28, 28, 28, 28, 28, 28, 28, 28,
     6, 10, 10, 12, 13,  6,  8, 11, 10, 10,  8, 11,  8,  6,  6,  6,
     5,  5,  5,  6,  6,  6,  6,  6,  6,  6,  7,  8, 15,  6, 12, 10,
    13,  6,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,
     7,  7,  7,  7,  7,  7,  7,  7,  8,  7,  8, 13, 19, 13, 14,  6,
    15,  5,  6,  5,  6,  5,  6,  6,  6,  5,  7,  7,  6,  6,  6,  5,
     6,  7,  6,  5,  5,  6,  7,  7,  7,  7,  7, 15, 11, 14, 13, 28,
    20, 22, 20, 20, 22, 22, 22, 23, 22, 23, 23, 23, 23, 23, 24, 23,
    24, 24, 22, 23, 24, 23, 23, 23, 23, 21, 22, 23, 22, 23, 23, 24,
    22, 21, 20, 22, 22, 23, 23, 21, 23, 22, 22, 24, 21, 22, 23, 23,
    21, 21, 22, 21, 23, 22, 23, 23, 20, 22, 22, 22, 23, 22, 22, 23,
    26, 26, 20, 19, 22, 23, 22, 25, 26, 26, 26, 27, 27, 26, 24, 25,
    19, 21, 26, 27, 27, 26, 27, 24, 21, 21, 26, 26, 28, 27, 27, 27,
    20, 24, 20, 21, 22, 21, 21, 23, 22, 22, 25, 25, 24, 24, 26, 23,
    26, 27, 26, 26, 27, 27, 27, 27, 27, 28, 27, 27, 27, 27, 27, 26,
    30,
];
const LONGEST: usize = 30;

/// The codes of one length.
#[derive(Clone, Copy)]
struct Group {
    first_code: u32,
    count: u32,
    /// Where their symbols start in [`Tables::symbols`].
    first_symbol: u32,
}

struct Tables {
    /// The symbol and the length of the code that a byte starts with. The length is 0 if that code is longer.
    short: [(u8, u8); 256],
    groups: [Group; LONGEST + 1],
    /// In the order of their codes.
    symbols: [u16; LENGTHS.len()],
}

static TABLES: Tables = {
    let mut tables = Tables {
        short: [(0, 0); 256],
        groups: [Group { first_code: 0, count: 0, first_symbol: 0 }; LONGEST + 1],
        symbols: [0; LENGTHS.len()],
    };
    let (mut code, mut assigned, mut byte, mut length) = (0, 0, 0, 1);
    while length <= LONGEST {
        let (first_code, first_symbol, mut symbol) = (code, assigned, 0);
        while symbol < LENGTHS.len() {
            if LENGTHS[symbol] as usize == length {
                tables.symbols[assigned as usize] = symbol as u16;
                while length <= 8 && byte >> (8 - length) == code {
                    tables.short[byte as usize] = (symbol as u8, length as u8);
                    byte += 1;
                }
                (code, assigned) = (code + 1, assigned + 1);
            }
            symbol += 1;
        }
        tables.groups[length] = Group { first_code, count: code - first_code, first_symbol };
        (code, length) = (code << 1, length + 1);
    }
    tables
};

/// Appends what `coded` stands for. `None` if it holds EOS, or its padding is not up to seven 1 bits.
pub fn decode(mut coded: &[u8], out: &mut Vec<u8>) -> Option<()> {
    // The next `count` bits of input, at the top; the rest are zero.
    let (mut bits, mut count) = (0u64, 0);
    loop {
        if count < LONGEST as u32 {
            if let Some((&word, rest)) = coded.split_first_chunk() {
                bits |= u64::from(u32::from_be_bytes(word)) << (32 - count);
                (coded, count) = (rest, count + 32);
            } else {
                for &byte in std::mem::take(&mut coded) {
                    bits |= u64::from(byte) << (56 - count);
                    count += 8;
                }
            }
        }
        let (symbol, length) = match TABLES.short[(bits >> 56) as usize] {
            (_, 0) => long_code((bits >> 32) as u32)?,
            (symbol, length) => (symbol, length.into()),
        };
        if length > count {
            return (count < 8 && bits.leading_ones() == count).then_some(());
        }
        out.push(symbol);
        (bits, count) = (bits << length, count - length);
    }
}

/// The symbol and the length of the code at the top of `bits`, which is longer than a byte. `None` for EOS.
#[cold]
fn long_code(bits: u32) -> Option<(u8, u32)> {
    let (position, length) = (9..=LONGEST as u32).find_map(|length| {
        let group = TABLES.groups[length as usize];
        let rank = (bits >> (32 - length)) - group.first_code;
        (rank < group.count).then(|| (group.first_symbol + rank, length))
    })?;
    Some((TABLES.symbols[position as usize].try_into().ok()?, length))
}

/// For tests, whose oracle decodes this code but does not write it.
#[cfg(test)]
pub fn encode(text: &[u8]) -> Vec<u8> {
    let mut bits = Vec::new();
    for &byte in text {
        let length = LENGTHS[usize::from(byte)];
        let group = TABLES.groups[usize::from(length)];
        let position = TABLES.symbols.iter().position(|&it| it == u16::from(byte)).unwrap();
        let code = group.first_code + (position as u32 - group.first_symbol);
        bits.extend((0..length).rev().map(|shift| (code >> shift) as u8 & 1));
    }
    bits.resize(bits.len().next_multiple_of(8), 1);
    bits.chunks(8).map(|bits| bits.iter().fold(0, |byte, bit| byte << 1 | bit)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(coded: &[u8]) -> Option<Vec<u8>> {
        let mut text = Vec::new();
        decode(coded, &mut text).map(|()| text)
    }

    #[test]
    fn example_of_the_standard_is_decoded() {
        let coded = b"\xf1\xe3\xc2\xe5\xf2\x3a\x6b\xa0\xab\x90\xf4\xff";
        assert_eq!(decoded(coded).unwrap(), b"www.example.com");
    }

    #[test]
    fn every_byte_has_the_code_that_an_independent_decoder_knows() {
        let mut oracle = loona_hpack::huffman::HuffmanDecoder::new();
        for (byte, offset) in (0..=255).flat_map(|byte| (0..8).map(move |offset| (byte, offset))) {
            let text = [vec![b'a'; offset], vec![byte; 2]].concat();
            assert_eq!(oracle.decode(&encode(&text)).unwrap(), text);
            assert_eq!(decoded(&encode(&text)).unwrap(), text);
        }
    }

    #[test]
    fn bad_padding_and_eos_are_errors() {
        assert_eq!(decoded(b"").unwrap(), b"");
        assert_eq!(decoded(b"\x1f").unwrap(), b"a");
        for coded in [&b"\x1e"[..], b"\x18", b"\xff", b"\x1f\xff", b"\xff\xff\xff\xfc\x7f"] {
            assert_eq!(decoded(coded), None, "{coded:x?}");
        }
    }
}
