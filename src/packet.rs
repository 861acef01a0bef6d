//! How much to hand a socket at once.
//!
//! The kernel's largest packet is just under 64 KiB. A longer write makes two at the same instant, and where TCP paces,
//! as BBR does, the second waits for a timer that costs more than a second write would.

/// Fits in one packet, also as TLS records.
pub const MAX_WRITE: usize = 63 << 10;

/// How much to ask of each `sendfile` for a stretch of this length.
pub fn sendfile_step(length: usize) -> usize {
    match length {
        // A packet has room for a head and 16 pages, wherever in the first of them the bytes start.
        ..=0x2_0000 => length.min(60 << 10),
        // More calls would save us little, and each wakes the client.
        _ => length,
    }
}
