//! The integers and strings that HPACK and QPACK are made of (RFC 7541 §5, RFC 9204 §4.1).
//!
//! Each starts in the low `prefix_bits` of a byte, whose higher bits are its `flags`.

use super::huffman;

/// `None` if it is cut short, or far larger than any block.
#[inline]
pub fn integer(block: &mut &[u8], prefix_bits: u32) -> Option<usize> {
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

/// The bit above the prefix says whether it is Huffman-coded.
#[inline]
pub fn string<'a, 'b: 'a>(
    block: &mut &'b [u8],
    prefix_bits: u32,
    scratch: &'a mut Vec<u8>,
) -> Option<&'a [u8]> {
    let is_huffman = block.first()? >> prefix_bits & 1 == 1;
    let length = integer(block, prefix_bits)?;
    let bytes = block.split_off(..length)?;
    if !is_huffman {
        return Some(bytes);
    }
    scratch.clear();
    huffman::decode(bytes, scratch)?;
    Some(scratch)
}

#[inline]
pub fn write_integer(out: &mut Vec<u8>, flags: u8, prefix_bits: u32, value: usize) {
    let most = (1 << prefix_bits) - 1;
    out.push(flags | value.min(most) as u8);
    let Some(mut rest) = value.checked_sub(most) else { return };
    while rest >= 128 {
        out.push(rest as u8 | 128);
        rest >>= 7;
    }
    out.push(rest as u8);
}

/// Without Huffman coding.
#[inline]
pub fn write_string(out: &mut Vec<u8>, flags: u8, prefix_bits: u32, text: &[u8]) {
    write_integer(out, flags, prefix_bits, text.len());
    out.extend_from_slice(text);
}

/// A field's name, which goes in lower case.
pub fn write_name(out: &mut Vec<u8>, flags: u8, prefix_bits: u32, name: &[u8]) {
    write_integer(out, flags, prefix_bits, name.len());
    out.extend(name.iter().map(u8::to_ascii_lowercase));
}
