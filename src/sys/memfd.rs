//! A sealed memory file (memfd_create(2)).

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::{io, ptr};

use super::{checked, new_descriptor};

/// An immutable copy of some bytes that can be both read as memory and passed to `sendfile`.
#[derive(Debug)]
pub struct Memfd {
    fd: OwnedFd,
    address: usize,
    len: usize,
}

impl Memfd {
    pub fn new(bytes: &[u8]) -> io::Result<Self> {
        let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
        // SAFETY: the name is a C string.
        let fd =
            new_descriptor(|| unsafe { libc::memfd_create(c"pooled-static".as_ptr(), flags) })?;
        let raw = fd.as_raw_fd();
        let mut rest = bytes;
        while !rest.is_empty() {
            // SAFETY: the pointer and length come from one slice.
            rest = &rest[checked(|| unsafe { libc::write(raw, rest.as_ptr().cast(), rest.len()) })?
                as usize..];
        }
        let seals = libc::F_SEAL_WRITE | libc::F_SEAL_SHRINK | libc::F_SEAL_GROW;
        // SAFETY: the call takes no pointer.
        checked(|| unsafe { libc::fcntl(raw, libc::F_ADD_SEALS, seals) })?;
        // SAFETY: the kernel picks the address, so no existing mapping is replaced.
        let address = unsafe {
            libc::mmap(ptr::null_mut(), bytes.len(), libc::PROT_READ, libc::MAP_PRIVATE, raw, 0)
        };
        if address == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { fd, address: address.expose_provenance(), len: bytes.len() })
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
        unsafe { libc::munmap(ptr::with_exposed_provenance_mut(self.address), self.len) };
    }
}
