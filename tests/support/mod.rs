//! The harness of the black-box tests: it starts the real binary and talks to it over real sockets.
//!
//! ```ignore
//! let server = Setup::new().file("a.txt", "hello").args(["--listing"]).tls().start();
//! let reply = server.client(Protocol::Http2Tls).get("/a.txt");
//! reply.has_status(200).has_body("hello");
//! ```
//!
//! Every wait has a deadline, and every process that a test starts ends with the test.
//! `POOLED_STATIC_BINARY` names another build to start, such as an earlier release.

// Each test binary uses its own part of the harness, and tests may touch the file system.
#![allow(dead_code, unused_imports, clippy::disallowed_methods, clippy::disallowed_types)]

mod browser;
mod client;
mod codings;
mod connection;
mod dir;
mod http2;
mod http3;
mod mapping;
mod message;
mod process;
mod runtime;
mod server;
pub mod tls;

use std::time::{Duration, Instant};

pub use browser::Browser;
pub use client::{Client, Download, Protocol};
pub use codings::{CODINGS, encode, letters, script};
pub use connection::{Connection, is_cut};
pub use dir::Dir;
pub use http3::{Http3, connect_quic};
pub use mapping::Mapping;
pub use message::{Reply, Request};
pub use process::{Finished, Process, run};
pub use runtime::block_on;
pub use server::{BINARY, Server, Setup};

/// How long anything may take before a test calls it hung.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;

/// Polls until `probe` gives a value, and panics with `what` if it never does.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep((start.elapsed() / 4).clamp(Duration::from_millis(1), PATIENCE / 600));
    }
}

/// Polls until `condition` holds, and panics with `what` if it never does.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

pub fn is_root() -> bool {
    use std::os::unix::fs::MetadataExt;
    std::fs::metadata("/proc/self").unwrap().uid() == 0
}

/// Random bytes, the same for the same seed. Their period is prime, so a misplaced block shows.
pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut period = vec![0; length.clamp(1, 262_147)];
    fastrand::Rng::with_seed(seed).fill(&mut period);
    let mut bytes = period.repeat(length.div_ceil(period.len()));
    bytes.truncate(length);
    bytes
}
