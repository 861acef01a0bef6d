//! The records of a zip file that is written front to back, with nothing compressed. Sections are those of PKWARE's
//! APPNOTE 6.3.10.

use bytes::BufMut;
use time::UtcDateTime;

/// A field with this value stands for one in a zip64 record.
const MAX_U32: u64 = u32::MAX as u64;
/// 4.5 has zip64 (§4.4.3).
const VERSION: u16 = 20;
const VERSION_64: u16 = 45;
const MADE_ON_UNIX: u16 = 3 << 8 | VERSION_64;
/// §4.4.4.
const HAS_DESCRIPTOR: u16 = 1 << 3;
const NAME_IS_UTF8: u16 = 1 << 11;

/// A file, or a directory if its name ends in a slash.
pub struct Member {
    pub name: Vec<u8>,
    pub len: u64,
    /// Seconds since 1970.
    pub modified: u64,
    pub is_executable: bool,
    /// Where its local header starts.
    pub offset: u64,
    /// Whether the checksum follows the data, since it was not known ahead.
    pub has_descriptor: bool,
    pub crc: u32,
}

impl Member {
    /// §4.3.7. The sizes stand here too, so that a reader of a stream can find the end of the data.
    pub fn write_local_header(&self, out: &mut Vec<u8>) {
        let wide = if self.len >= MAX_U32 { &[self.len; 2][..] } else { &[] };
        out.put_slice(b"PK\x03\x04");
        let extra = self.write_common(out, wide);
        out.extend([&self.name[..], &extra].concat());
    }

    /// §4.3.9.
    pub fn write_descriptor(&self, out: &mut Vec<u8>) {
        out.put_slice(b"PK\x07\x08");
        out.put_u32_le(self.crc);
        let width = if self.len >= MAX_U32 { 8 } else { 4 };
        (0..2).for_each(|_| out.put_uint_le(self.len, width));
    }

    /// §4.3.12.
    pub fn write_central_header(&self, out: &mut Vec<u8>) {
        let wide = Vec::from_iter(
            [self.len, self.len, self.offset].into_iter().filter(|&it| it >= MAX_U32),
        );
        out.put_slice(b"PK\x01\x02");
        out.put_u16_le(MADE_ON_UNIX);
        let extra = self.write_common(out, &wide);
        // No comment, the first disk, and no internal attributes.
        out.put_bytes(0, 6);
        out.put_u32_le(match (self.name.ends_with(b"/"), self.is_executable) {
            (true, _) => 0o40755 << 16 | 0x10,
            (false, true) => 0o100755 << 16,
            (false, false) => 0o100644 << 16,
        });
        out.put_u32_le(self.offset.min(MAX_U32) as u32);
        out.extend([&self.name[..], &extra].concat());
    }

    /// Writes the fields that both headers have, and returns the extra field. `wide` are its zip64 values (§4.5.3).
    fn write_common(&self, out: &mut Vec<u8>, wide: &[u64]) -> Vec<u8> {
        // Info-ZIP's extended timestamp has the time zone that the DOS time lacks.
        let mut extra = b"UT\x05\x00\x01".to_vec();
        extra.put_u32_le(self.modified.min(MAX_U32) as u32);
        if !wide.is_empty() {
            extra.put_u16_le(1);
            extra.put_u16_le(size_of_val(wide) as u16);
            wide.iter().for_each(|&value| extra.put_u64_le(value));
        }
        out.put_u16_le(if wide.is_empty() { VERSION } else { VERSION_64 });
        let flag = |flag, is_set: bool| flag * u16::from(is_set);
        let is_utf8 = str::from_utf8(&self.name).is_ok();
        out.put_u16_le(flag(HAS_DESCRIPTOR, self.has_descriptor) | flag(NAME_IS_UTF8, is_utf8));
        // Stored.
        out.put_u16_le(0);
        out.put_u32_le(dos_time(self.modified));
        out.put_u32_le(self.crc);
        (0..2).for_each(|_| out.put_u32_le(self.len.min(MAX_U32) as u32));
        out.put_u16_le(self.name.len() as u16);
        out.put_u16_le(extra.len() as u16);
        extra
    }
}

/// §4.3.14 to §4.3.16, for a central directory of `count` headers that lies from `start` to `end`.
pub fn write_end(out: &mut Vec<u8>, count: u64, start: u64, end: u64) {
    if count >= u16::MAX.into() || end >= MAX_U32 {
        out.put_slice(b"PK\x06\x06");
        out.put_u64_le(44);
        [MADE_ON_UNIX, VERSION_64, 0, 0, 0, 0].into_iter().for_each(|it| out.put_u16_le(it));
        [count, count, end - start, start].into_iter().for_each(|it| out.put_u64_le(it));
        out.put_slice(b"PK\x06\x07\0\0\0\0");
        out.put_u64_le(end);
        out.put_u32_le(1);
    }
    out.put_slice(b"PK\x05\x06\0\0\0\0");
    (0..2).for_each(|_| out.put_u16_le(count.min(u16::MAX.into()) as u16));
    [end - start, start].into_iter().for_each(|it| out.put_u32_le(it.min(MAX_U32) as u32));
    out.put_u16_le(0);
}

/// §4.4.6: the date above the time. It reaches from 1980 to 2107.
fn dos_time(seconds: u64) -> u32 {
    let seconds = seconds.clamp(315_532_800, 4_354_819_198) as i64;
    let time = UtcDateTime::from_unix_timestamp(seconds).expect("it is in range");
    let fields = [
        (time.month().into(), 21),
        (time.day(), 16),
        (time.hour(), 11),
        (time.minute(), 5),
        (time.second() / 2, 0),
    ];
    let year = (time.year() as u32 - 1980) << 25;
    fields
        .into_iter()
        .fold(year, |bits, (field, shift): (u8, u32)| bits | u32::from(field) << shift)
}
