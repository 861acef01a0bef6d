//! What socket2 lacks, or does through glibc.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{io, ptr};

use super::checked;

const NULL: *const u8 = ptr::null();
/// Appends up to `count` bytes from a socket, without first zeroing the room for them.
#[inline(always)]
pub fn receive(socket: BorrowedFd<'_>, buffer: &mut Vec<u8>, count: usize) -> io::Result<usize> {
    buffer.reserve(count);
    let (fd, room) = (socket.as_raw_fd(), buffer.spare_capacity_mut().as_mut_ptr());
    // SAFETY: `room` has space for `count` bytes, and the address may be null.
    let received =
        checked(|| unsafe { libc::syscall(libc::SYS_recvfrom, fd, room, count, 0, NULL, NULL) })?
            as usize;
    // SAFETY: the kernel has written that many bytes there.
    unsafe { buffer.set_len(buffer.len() + received) };
    Ok(received)
}

#[inline(always)]
pub fn send(socket: BorrowedFd<'_>, bytes: &[u8], flags: i32) -> io::Result<usize> {
    let fd = socket.as_raw_fd();
    // SAFETY: the pointer and length come from one slice, and the address may be null.
    let call = || unsafe {
        libc::syscall(libc::SYS_sendto, fd, bytes.as_ptr(), bytes.len(), flags, NULL, 0)
    };
    checked(call).map(|sent| sent as usize)
}

/// Has the kernel keep a new connection to itself until it has sent something, for up to a second.
pub fn defer_accept(listener: BorrowedFd<'_>, is_on: bool) -> io::Result<()> {
    let (fd, seconds) = (listener.as_raw_fd(), libc::c_int::from(is_on));
    let (value, size) = ((&raw const seconds).cast(), size_of_val(&seconds) as libc::socklen_t);
    // SAFETY: `value` points at `size` bytes that outlive the call.
    checked(|| unsafe {
        libc::setsockopt(fd, libc::IPPROTO_TCP, libc::TCP_DEFER_ACCEPT, value, size)
    })
    .map(drop)
}

/// The sockets that systemd passed to this process, with their names. Only the first call gets them.
pub fn inherited_sockets() -> io::Result<Vec<(OwnedFd, String)>> {
    static TAKEN: AtomicBool = AtomicBool::new(false);
    if TAKEN.swap(true, Ordering::Relaxed) {
        return Ok(Vec::new());
    }
    // SAFETY: systemd hands these descriptors to this process alone, and `TAKEN` keeps us from claiming them twice.
    let claim = |(fd, name)| (unsafe { OwnedFd::from_raw_fd(fd) }, name);
    Ok(sd_notify::listen_fds_with_names()?.map(claim).collect())
}
