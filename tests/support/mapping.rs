//! Writing to a file through `mmap`, of which the kernel reports only the close.

#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;

use super::process::SPAWNING;

/// A shared mapping of a whole file. Dropping it is the writer's close.
pub struct Mapping {
    start: *mut u8,
    length: usize,
}

impl Mapping {
    pub fn of(path: impl AsRef<Path>) -> Mapping {
        // A child that another thread starts meanwhile would hold the file open, and delay the close.
        let _no_children = SPAWNING.write().unwrap();
        let file = File::options().read(true).write(true).open(path).unwrap();
        let length = file.metadata().unwrap().len() as usize;
        let (access, fd) = (libc::PROT_READ | libc::PROT_WRITE, file.as_raw_fd());
        // SAFETY: the kernel picks the address, so no memory in use is replaced.
        let start =
            unsafe { libc::mmap(std::ptr::null_mut(), length, access, libc::MAP_SHARED, fd, 0) };
        assert_ne!(start, libc::MAP_FAILED, "{}", std::io::Error::last_os_error());
        Mapping { start: start.cast(), length }
    }

    /// Stores the bytes one by one, in order.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        assert!(offset + bytes.len() <= self.length);
        for (index, &byte) in bytes.iter().enumerate() {
            // SAFETY: the address is inside the mapping, to which no reference exists.
            unsafe { self.start.add(offset + index).write_volatile(byte) };
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `of` made, and nothing uses it after this.
        unsafe { libc::munmap(self.start.cast(), self.length) };
    }
}
