//! The header of the PROXY protocol, version 1 or 2, with which a proxy names its client.

use std::net::IpAddr;

use proxy_header::{Error, ParseConfig, ProxyHeader};

/// Version 2 allows 64 KiB, and real ones have under a kilobyte.
const MAX_HEADER: usize = 16 << 10;

/// Holds the start of a header.
#[derive(Default)]
pub struct Decoder(Vec<u8>);

#[derive(Debug, PartialEq)]
pub enum Progress {
    NeedsInput,
    /// The header took this much of the last input. A proxy's own connections name no client.
    Done {
        used: usize,
        client: Option<IpAddr>,
    },
    Invalid,
}

impl Decoder {
    pub fn decode(&mut self, input: &[u8]) -> Progress {
        let earlier = self.0.len();
        self.0.extend_from_slice(input);
        match ProxyHeader::parse(
            &self.0,
            ParseConfig { include_tlvs: false, allow_v1: true, allow_v2: true },
        ) {
            Ok((header, length)) => Progress::Done {
                used: length.saturating_sub(earlier),
                client: header.proxied_address().map(|it| it.source.ip().to_canonical()),
            },
            Err(Error::BufferTooShort) if self.0.len() < MAX_HEADER => Progress::NeedsInput,
            Err(_) => Progress::Invalid,
        }
    }

    pub fn heap_size(&self) -> usize {
        self.0.capacity()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";

    #[test]
    fn a_header_is_read_however_it_is_split_and_damage_is_no_panic() {
        let with_tlv =
            [SIGNATURE, b"\x21\x11\0\x10\xcb\0\x71\x07\x7f\0\0\x01\x14\x03\0\x50\x04\0\x01x"]
                .concat();
        let local = [SIGNATURE, b"\x20\0\0\0"].concat();
        for (header, client) in [
            (&b"PROXY TCP4 203.0.113.7 127.0.0.1 5123 80\r\n"[..], Some("203.0.113.7")),
            (b"PROXY TCP6 ::ffff:203.0.113.7 ::1 5123 80\r\n", Some("203.0.113.7")),
            (b"PROXY UNKNOWN\r\n", None),
            (&with_tlv, Some("203.0.113.7")),
            (&local, None),
        ] {
            let (input, client) = ([header, b"GET"].concat(), client.map(|it| it.parse().unwrap()));
            for at in 0..header.len() {
                let mut decoder = Decoder::default();
                assert_eq!(
                    decoder.decode(&input[..at]),
                    Progress::NeedsInput,
                    "{header:?} at {at}"
                );
                assert_eq!(
                    decoder.decode(&input[at..]),
                    Progress::Done { used: header.len() - at, client }
                );
                for byte in 0..=255 {
                    let damaged = [&input[..at], &[byte], &input[at + 1..]].concat();
                    if let Progress::Done { used, .. } = Decoder::default().decode(&damaged) {
                        assert!(used <= damaged.len());
                    }
                }
            }
        }
        assert_eq!(Decoder::default().decode(b"GET / HTTP/1.1\r\n\r\n"), Progress::Invalid);
    }
}
