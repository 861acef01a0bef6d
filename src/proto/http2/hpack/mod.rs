//! HPACK (RFC 7541), to which the section numbers in this folder refer.

mod decoder;
mod encoder;
mod table;

pub use decoder::Decoder;
pub use encoder::Encoder;
