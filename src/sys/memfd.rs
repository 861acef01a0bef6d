//! A sealed memory file (memfd_create(2)).

#![allow(clippy::disallowed_types, reason = "it is memory, and never waits for storage")]

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::{io, ptr};

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::mm::{self, MapFlags, ProtFlags};

/// An immutable copy of some bytes that can be both read as memory and passed to `sendfile`.
#[derive(Debug)]
pub struct Memfd {
    fd: OwnedFd,
    address: usize,
    len: usize,
}

impl Memfd {
    pub fn new(bytes: &[u8]) -> io::Result<Self> {
        let fd =
            fs::memfd_create("pooled-static", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        let (mut fd, len) = (File::from(fd), bytes.len());
        fd.write_all(bytes)?;
        fs::fcntl_add_seals(&fd, SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW)?;
        // SAFETY: the kernel picks the address, so no existing mapping is replaced.
        let address =
            unsafe { mm::mmap(ptr::null_mut(), len, ProtFlags::READ, MapFlags::PRIVATE, &fd, 0) }?;
        Ok(Self { fd: fd.into(), address: address.expose_provenance(), len })
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the mapping lives as long as `self`, and the seals keep anyone from changing or shortening it.
        unsafe { std::slice::from_raw_parts(ptr::with_exposed_provenance(self.address), self.len) }
    }
}

impl AsFd for Memfd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for Memfd {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and no borrow of it outlives `self`.
        unsafe { mm::munmap(ptr::with_exposed_provenance_mut(self.address), self.len) }.ok();
    }
}
