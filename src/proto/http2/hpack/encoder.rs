//! Encodes our responses, without the dynamic table.
//!
//! A literal without indexing (§6.2.2) neither reads nor changes that table. So a cached file's fields are encoded once,
//! and are valid on any connection.

use super::table::{DEFAULT_SIZE, STATIC};
use crate::clock::Date;
use crate::http::StatusCode;
use crate::http::fields::Lines;
use crate::proto::primitives::{write_integer, write_name, write_string};
use crate::site::response::Response;

/// Indices of the static table.
const STATUS_200: usize = 8;
const DATE: usize = 33;

/// What the client knows of our table's size. It must hear of a reduction, though the table is empty (§4.2).
#[derive(Clone, Copy, Default, PartialEq)]
enum TableSize {
    #[default]
    Default,
    TooLarge,
    /// Within any limit that may follow.
    Zero,
}

#[derive(Default)]
pub struct Encoder {
    table_size: TableSize,
}

impl Encoder {
    pub fn limit_table_size(&mut self, limit: usize) {
        if limit < DEFAULT_SIZE && self.table_size == TableSize::Default {
            self.table_size = TableSize::TooLarge;
        }
    }

    #[inline]
    pub fn encode(&mut self, response: &Response, date: &Date, out: &mut Vec<u8>) {
        if self.table_size == TableSize::TooLarge {
            self.table_size = TableSize::Zero;
            // §6.3.
            out.push(0x20);
        }
        write_status(out, response.status);
        write_field(out, DATE, &date.text);
        if let Some(representation) = &response.prebuilt {
            out.extend_from_slice(representation.hpack.get_or_init(|| {
                let mut block = Vec::new();
                write_lines(&mut block, representation.head.whole());
                block.into()
            }));
        }
        if !response.lines.as_bytes().is_empty() {
            write_lines(out, &response.lines);
        }
        if let Some(value) = response.alt_svc() {
            out.extend_from_slice(b"\0\x07alt-svc");
            write_string(out, 0, 7, value.as_bytes());
        }
    }
}

#[inline]
fn write_status(out: &mut Vec<u8>, status: StatusCode) {
    match [200, 204, 206, 304, 400, 404, 500].iter().position(|&it| it == status.as_u16()) {
        // §6.1.
        Some(offset) => out.push(0x80 | (STATUS_200 + offset) as u8),
        None => write_field(out, STATUS_200, status.as_str().as_bytes()),
    }
}

fn write_lines(out: &mut Vec<u8>, lines: &Lines) {
    for (name, value) in lines.iter() {
        match STATIC.iter().position(|(known, _)| known.as_bytes().eq_ignore_ascii_case(name)) {
            Some(position) => write_field(out, position + 1, value),
            None => {
                out.push(0);
                write_name(out, 0, 7, name);
                write_string(out, 0, 7, value);
            }
        }
    }
}

#[inline]
fn write_field(out: &mut Vec<u8>, name_index: usize, value: &[u8]) {
    write_integer(out, 0, 4, name_index);
    write_string(out, 0, 7, value);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(encoder: &mut Encoder, status: u16, lines: Lines) -> Vec<u8> {
        let (response, mut block) = (Response::new(status.try_into().unwrap(), lines), Vec::new());
        encoder.encode(&response, &Date::at(0), &mut block);
        block
    }

    #[test]
    fn independent_decoder_reads_every_status_name_and_length() {
        let names = STATIC.iter().map(|(name, _)| *name).filter(|name| !name.starts_with(':'));
        let lengths = [0, 1, 126, 127, 128, 254, 255, 20_000];
        let fields =
            names.chain(["ETag", "X-Custom"]).flat_map(|name| lengths.map(|it| (name, it)));
        for ((name, length), status) in fields.zip(200..) {
            let (mut lines, value) = (Lines::default(), "v".repeat(length));
            lines.add(name, &value);
            let block = encoded(&mut Encoder::default(), status, lines);
            let expected = [
                (":status".into(), status.to_string().into()),
                ("date".into(), Date::at(0).text.into()),
                (name.to_lowercase().into(), value.into()),
            ];
            assert_eq!(loona_hpack::Decoder::new().decode(&block).unwrap(), expected);
        }
    }

    #[test]
    fn reduced_table_size_is_acknowledged_once() {
        let mut encoder = Encoder::default();
        for (limits, first_byte) in [([4096, 65_536], 0x88), ([4095, 4096], 0x20), ([100, 0], 0x88)]
        {
            limits.into_iter().for_each(|limit| encoder.limit_table_size(limit));
            assert_eq!(encoded(&mut encoder, 200, Lines::default())[0], first_byte);
        }
    }
}
