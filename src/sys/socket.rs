//! Sockets: what a connection asks of its own, and what socket2 lacks.

use std::io::{self, IoSlice};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::retry_on_intr;
use rustix::ioctl::{Getter, Opcode, ioctl};
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags};
use socket2::Socket;

/// A connected, non-blocking stream socket. Tests put one in its place that needs no kernel.
pub trait Stream: Send + Sync {
    fn fd(&self) -> RawFd;

    fn receive(&self, buffer: &mut [u8]) -> io::Result<usize>;

    /// `more_follows` lets the kernel hold the bytes back for the next send, or for the FIN.
    fn send(&self, parts: &[IoSlice<'_>], more_follows: bool) -> io::Result<usize>;

    /// Queues the file's own pages, not a copy of them.
    fn send_file(&self, file: BorrowedFd<'_>, offset: u64, count: usize) -> io::Result<usize>;

    fn shut_down(&self, how: Shutdown) -> io::Result<()>;

    /// Makes the close a reset, which frees the kernel's buffers at once.
    fn reset_on_close(&self);

    /// The socket counts as full while this much is unsent.
    fn limit_unsent(&self, bytes: u32);

    /// Whether it polls as writable. If not, an event will say when it does.
    fn has_room(&self) -> bool;

    /// How much the peer has not acknowledged.
    fn queued(&self) -> usize;

    /// How long ago the kernel last had room to send data to the peer, if it says.
    fn since_last_data_sent(&self) -> Option<Duration>;

    /// False only if the peer is certainly not on this machine.
    fn may_be_local(&self) -> bool;
}

impl Stream for Socket {
    fn fd(&self) -> RawFd {
        self.as_raw_fd()
    }

    fn receive(&self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(retry_on_intr(|| rustix::net::recv(self, &mut *buffer, RecvFlags::empty()))?.0)
    }

    fn send(&self, parts: &[IoSlice<'_>], more_follows: bool) -> io::Result<usize> {
        let flags =
            SendFlags::NOSIGNAL | if more_follows { SendFlags::MORE } else { SendFlags::empty() };
        Ok(retry_on_intr(|| match parts {
            [only] => rustix::net::send(self, only, flags),
            _ => rustix::net::sendmsg(self, parts, &mut SendAncillaryBuffer::default(), flags),
        })?)
    }

    fn send_file(&self, file: BorrowedFd<'_>, mut offset: u64, count: usize) -> io::Result<usize> {
        // FUSE gives up a read when a signal comes, whatever the handler asked for.
        Ok(retry_on_intr(|| rustix::fs::sendfile(self, file, Some(&mut offset), count))?)
    }

    fn shut_down(&self, how: Shutdown) -> io::Result<()> {
        self.shutdown(how)
    }

    fn reset_on_close(&self) {
        self.set_linger(Some(Duration::ZERO)).ok();
    }

    fn limit_unsent(&self, bytes: u32) {
        // A Unix socket has no such option.
        self.set_tcp_notsent_lowat(bytes).ok();
    }

    fn has_room(&self) -> bool {
        is_ready(self, PollFlags::OUT)
    }

    fn queued(&self) -> usize {
        // SAFETY: SIOCOUTQ, which is TIOCOUTQ, writes one `int` (tcp(7)).
        let queued =
            unsafe { ioctl(self, Getter::<{ libc::TIOCOUTQ as Opcode }, libc::c_int>::new()) };
        queued.map_or(0, |count| count as usize)
    }

    fn since_last_data_sent(&self) -> Option<Duration> {
        tcp_info(self).map(|info| Duration::from_millis(info[LAST_DATA_SENT].into()))
    }

    fn may_be_local(&self) -> bool {
        // A container on this machine has an address of its own, but a round trip of microseconds.
        let peer = self.peer_addr().ok().and_then(|peer| peer.as_socket());
        peer.is_none_or(|peer| peer.ip().to_canonical().is_loopback())
            // It is all ones until the first sample.
            || tcp_info(self).is_none_or(|info| matches!(info[MIN_RTT], ..1000 | u32::MAX))
    }
}

/// Words of `struct tcp_info`, which not every libc declares in full.
const LAST_DATA_SENT: usize = 11;
const MIN_RTT: usize = 37;

fn tcp_info(socket: &Socket) -> Option<[u32; MIN_RTT + 1]> {
    let mut info = [0; MIN_RTT + 1];
    let (value, mut size) = (info.as_mut_ptr().cast(), size_of_val(&info) as libc::socklen_t);
    // SAFETY: `value` points at `size` bytes that outlive the call.
    let status = unsafe {
        libc::getsockopt(socket.fd(), libc::IPPROTO_TCP, libc::TCP_INFO, value, &mut size)
    };
    (status == 0).then_some(info)
}

/// Whether a connection waits in a listener's backlog.
pub fn has_backlog(listener: &Socket) -> bool {
    is_ready(listener, PollFlags::IN)
}

fn is_ready(socket: &Socket, flags: PollFlags) -> bool {
    rustix::event::poll(&mut [PollFd::new(socket, flags)], Some(&Timespec::default())) != Ok(0)
}

/// Has the kernel keep a new connection to itself until it has sent something, for up to a second.
pub fn defer_accept(listener: &Socket, is_on: bool) {
    let seconds = libc::c_int::from(is_on);
    let (value, size) = ((&raw const seconds).cast(), size_of_val(&seconds) as libc::socklen_t);
    // SAFETY: `value` points at `size` bytes that outlive the call. It fails on a Unix socket, which is harmless.
    unsafe {
        libc::setsockopt(listener.fd(), libc::IPPROTO_TCP, libc::TCP_DEFER_ACCEPT, value, size)
    };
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

#[cfg(all(test, target_env = "gnu"))]
#[test]
fn tcp_info_is_read_from_the_right_fields() {
    use std::mem::offset_of;
    assert_eq!(offset_of!(libc::tcp_info, tcpi_last_data_sent), LAST_DATA_SENT * size_of::<u32>());
    assert_eq!(offset_of!(libc::tcp_info, tcpi_min_rtt), MIN_RTT * size_of::<u32>());
}
