//! The wire formats. Pure: bytes and requests in, bytes out; `server` moves them.

pub mod field_line;
pub mod field_section;
pub mod http1;
pub mod http2;
pub mod huffman;
pub mod priority;
pub mod scheduler;
