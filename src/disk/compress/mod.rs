//! Content codings on workers: making them, checking those that a site ships, and the CPU time for both.

pub mod budget;
pub mod decode;
pub mod encode;
