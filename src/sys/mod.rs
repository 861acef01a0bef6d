//! Safe wrappers over the system calls that the standard library and socket2 lack. All our `unsafe` is here.
//!
//! The calls that every request makes go through `syscall`. In a process with threads, glibc's own wrappers
//! pay two atomic operations each for a kind of thread cancellation that Rust does not have. They are also
//! inlined: the CPU mispredicts each return that follows a system call.

#![allow(unsafe_code, reason = "this module is the one place for it")]

mod file;
mod inotify;
mod process;
mod memfd;
mod socket;
mod time;

use std::ffi::CStr;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use smallvec::SmallVec;

pub use file::*;
pub use inotify::Inotify;
pub use process::*;
pub use memfd::Memfd;
pub use socket::*;
pub use time::*;

/// Turns a negative return value into `errno`, and repeats a call that a signal interrupted.
#[inline(always)]
fn checked<T: Default + PartialOrd>(mut call: impl FnMut() -> T) -> io::Result<T> {
    loop {
        let result = call();
        if result >= T::default() {
            return Ok(result);
        }
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
}

/// Makes a call that returns a new descriptor.
#[inline(always)]
fn new_descriptor(call: impl FnMut() -> RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the kernel has just made the descriptor, so nothing else owns it.
    checked(call).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

/// A path as a C string, on the stack unless it is long.
fn c_path(path: impl AsRef<Path>) -> io::Result<SmallVec<[u8; 256]>> {
    let mut bytes = SmallVec::from_slice(path.as_ref().as_os_str().as_bytes());
    bytes.push(0);
    CStr::from_bytes_with_nul(&bytes).map_err(io::Error::other)?;
    Ok(bytes)
}
