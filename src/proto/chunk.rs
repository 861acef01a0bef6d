//! How each protocol delimits a body whose length is not known ahead.

use super::http3::frame;
use crate::http::fields::Lines;
use crate::http::request::Version;

/// HTTP/1.0 ends the body by closing, and the later protocols need no field.
pub fn announce(version: Version, lines: &mut Lines) {
    if version == Version::Http11 {
        lines.add("Transfer-Encoding", "chunked");
    }
}

/// What goes before and after `length` bytes. The last chunk must not be empty.
pub fn delimiters(version: Version, length: u64, is_last: bool) -> (Vec<u8>, &'static [u8]) {
    match version {
        // RFC 9112 §7.1. An empty chunk would end the body.
        Version::Http11 if length > 0 => {
            (format!("{length:x}\r\n").into(), if is_last { b"\r\n0\r\n\r\n" } else { b"\r\n" })
        }
        Version::Http3 if length > 0 => {
            let mut header = Vec::new();
            frame::write_header(&mut header, frame::DATA, length);
            (header, b"")
        }
        _ => (Vec::new(), b""),
    }
}
