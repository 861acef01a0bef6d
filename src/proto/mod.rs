//! The wire formats. Pure: bytes and requests in, bytes out; `server` moves them.

mod allowance;
pub mod chunk;
pub mod field_line;
pub mod field_section;
pub mod http1;
pub mod http2;
pub mod http3;
pub mod huffman;
mod primitives;
pub mod priority;
pub mod proxy;
pub mod scheduler;
