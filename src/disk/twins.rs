//! Keeps one copy of a file that is read again while an earlier reading is still on its way to a client.
//!
//! The cache does the same for what it holds. This is for the rest: with the cache off, a hundred downloads of one
//! file would hold a hundred copies, each of them cold in the CPU's cache by the time it is sent.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use bytes::Bytes;

use crate::site::content::{BLOCK, Content, Memory, FileStat};
use crate::site::head::{Tag, Tagged, quoted_hash};

const SLOTS: usize = 251;

/// The latest readings, by inode. Files that share a slot only miss a saving, since the bytes are compared.
pub struct Twins([Mutex<Weak<Reading>>; SLOTS]);

struct Reading {
    bytes: Bytes,
    etag: Tag,
}

struct Share(Arc<Reading>);

impl AsRef<[u8]> for Share {
    fn as_ref(&self) -> &[u8] {
        &self.0.bytes
    }
}

impl Twins {
    pub fn new() -> Self {
        Self(std::array::from_fn(|_| Mutex::default()))
    }

    /// The version that these bytes are.
    pub fn version(&self, bytes: Vec<u8>, stamp: FileStat) -> Tagged {
        if bytes.len() <= BLOCK {
            return Tagged::in_memory(bytes, stamp);
        }
        let slot =
            || self.0[stamp.inode as usize % SLOTS].lock().unwrap_or_else(PoisonError::into_inner);
        let earlier = slot().upgrade();
        let reading = earlier.filter(|earlier| earlier.bytes == bytes).unwrap_or_else(|| {
            let etag = quoted_hash(&bytes);
            let reading = Arc::new(Reading { bytes: Memory::counted(bytes).bytes, etag });
            *slot() = Arc::downgrade(&reading);
            reading
        });
        let etag = reading.etag;
        Tagged { content: Content::Memory(Bytes::from_owner(Share(reading)).into()), stamp, etag }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes_of(version: &Tagged) -> &[u8] {
        let Content::Memory(memory) = &version.content else { panic!("it is on disk") };
        &memory.bytes
    }

    #[test]
    fn only_equal_bytes_are_shared_and_only_while_they_are_held() {
        let (twins, stamp) = (Twins::new(), FileStat::default());
        let old = vec![7; 2 * BLOCK];
        let new = [&old[1..], &[8]].concat();
        let [first, second, third] = [&old, &old, &new].map(|it| twins.version(it.clone(), stamp));
        assert_eq!(bytes_of(&first).as_ptr(), bytes_of(&second).as_ptr());
        for (version, bytes) in [(second, old), (third, new)] {
            assert_eq!((bytes_of(&version), version.etag), (&bytes[..], quoted_hash(&bytes)));
        }
        assert!(twins.0.iter().all(|slot| slot.lock().unwrap().upgrade().is_none()));
    }
}
