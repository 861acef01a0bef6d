//! The header that every HTTP/2 frame starts with (RFC 9113 §4.1), and the types and flags in it (§6).

/// Every peer takes a payload of this size (§4.2), and we take no larger.
pub const MAX_PAYLOAD: usize = 16 << 10;

pub const DATA: u8 = 0x0;
pub const HEADERS: u8 = 0x1;
pub const PRIORITY: u8 = 0x2;
pub const RST_STREAM: u8 = 0x3;
pub const SETTINGS: u8 = 0x4;
pub const PUSH_PROMISE: u8 = 0x5;
pub const PING: u8 = 0x6;
pub const GOAWAY: u8 = 0x7;
pub const WINDOW_UPDATE: u8 = 0x8;
pub const CONTINUATION: u8 = 0x9;

pub const END_STREAM: u8 = 0x1;
pub const ACK: u8 = 0x1;
pub const END_HEADERS: u8 = 0x4;
pub const PADDED: u8 = 0x8;
pub const HAS_PRIORITY: u8 = 0x20;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Header {
    pub length: usize,
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
}

impl Header {
    pub const SIZE: usize = 9;

    pub fn parse([l0, l1, l2, kind, flags, stream @ ..]: [u8; Self::SIZE]) -> Self {
        let length = u32::from_be_bytes([0, l0, l1, l2]) as usize;
        // The top bit is reserved.
        Self { length, kind, flags, stream: u32::from_be_bytes(stream) & u32::MAX >> 1 }
    }

    pub fn to_bytes(self) -> [u8; Self::SIZE] {
        let [_, l0, l1, l2] = (self.length as u32).to_be_bytes();
        let [s0, s1, s2, s3] = self.stream.to_be_bytes();
        [l0, l1, l2, self.kind, self.flags, s0, s1, s2, s3]
    }

    pub fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}

/// Whole frames, each given as type, flags, stream and payload.
#[cfg(test)]
pub fn encode(frames: &[(u8, u8, u32, &[u8])]) -> Vec<u8> {
    let encode = |&(kind, flags, stream, payload): &(u8, u8, u32, &[u8])| {
        [&Header { length: payload.len(), kind, flags, stream }.to_bytes(), payload].concat()
    };
    frames.iter().flat_map(encode).collect()
}
