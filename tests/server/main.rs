//! Black-box tests: the real binary, over real sockets.

#[path = "../support/mod.rs"]
mod support;
