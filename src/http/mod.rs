//! The rules of HTTP (RFC 9110), one to a file. Pure: nothing here does I/O or reads the clock.

pub mod conditional;
pub mod dictionary;
pub mod encoding;
pub mod fields;
pub mod media;
pub mod range;
pub mod request;
pub mod target;

pub use ::http::StatusCode;
