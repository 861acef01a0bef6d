//! Safe wrappers over the system calls that the standard library and socket2 lack. All our `unsafe` is here.
//!
//! The calls that every request makes go through `syscall`. In a process with threads, glibc's own wrappers
//! pay two atomic operations each for a kind of thread cancellation that Rust does not have. They are also
//! inlined: the CPU mispredicts each return that follows a system call.

#![allow(unsafe_code, reason = "this module is the one place for it")]

use std::ffi::{CStr, CString, OsStr};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use smallvec::SmallVec;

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

const NULL: *const u8 = ptr::null();
const READ_FLAGS: i32 = libc::O_RDONLY | libc::O_NONBLOCK | libc::O_NOCTTY | libc::O_CLOEXEC;

const DIRECTORY_FLAGS: i32 = libc::O_PATH | libc::O_DIRECTORY | libc::O_CLOEXEC;

/// Opens an absolute path for reading; fails with `ELOOP` if any part of it is a link. Never waits for a FIFO's writer.
pub fn open_without_links(path: &Path) -> io::Result<OwnedFd> {
    open_at_once(path, READ_FLAGS)
}

/// Like [`open_without_links`], for a directory that is only to be passed to [`open_in`].
pub fn hold_directory(path: &Path) -> io::Result<OwnedFd> {
    open_at_once(path, DIRECTORY_FLAGS)
}

/// Opens one name in a directory for reading; fails with `ELOOP` if it is a link.
#[inline(always)]
pub fn open_in(directory: BorrowedFd<'_>, name: &OsStr) -> io::Result<OwnedFd> {
    open_name(directory.as_raw_fd(), name, READ_FLAGS)
}

fn open_at_once(path: &Path, flags: i32) -> io::Result<OwnedFd> {
    let name = c_path(path)?;
    let how: [u64; 3] = [flags as u64, 0, libc::RESOLVE_NO_SYMLINKS];
    // SAFETY: `how` has the layout of `struct open_how` (flags, mode, resolve), and both pointers outlive the call.
    let call = || unsafe {
        libc::syscall(libc::SYS_openat2, libc::AT_FDCWD, name.as_ptr(), &how, size_of_val(&how))
    };
    match new_descriptor(|| call() as RawFd) {
        // Kernels before 5.6 and systemd's sandbox say ENOSYS; older container runtimes say EPERM.
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::EPERM)) => {
            open_by_steps(path, flags)
        }
        result => result,
    }
}

fn open_by_steps(path: &Path, flags: i32) -> io::Result<OwnedFd> {
    let (mut opened, mut names) = (None::<OwnedFd>, path.iter().peekable());
    while let Some(name) = names.next() {
        let parent = opened.as_ref().map_or(libc::AT_FDCWD, AsRawFd::as_raw_fd);
        opened = Some(open_name(
            parent,
            name,
            if names.peek().is_some() { DIRECTORY_FLAGS } else { flags },
        )?);
    }
    opened.ok_or_else(|| io::ErrorKind::NotFound.into())
}

#[inline(always)]
fn open_name(directory: RawFd, name: &OsStr, flags: i32) -> io::Result<OwnedFd> {
    let name = c_path(name)?;
    // SAFETY: `name` is a C string that outlives the call.
    let call = || unsafe {
        libc::syscall(libc::SYS_openat, directory, name.as_ptr(), flags | libc::O_NOFOLLOW)
    };
    new_descriptor(|| call() as RawFd)
}

/// The standard library's `metadata` uses `statx`, which costs twice as much.
#[inline(always)]
pub fn stat(file: BorrowedFd<'_>) -> io::Result<libc::stat64> {
    let mut status = MaybeUninit::<libc::stat64>::uninit();
    // SAFETY: `status` has room for the result.
    checked(|| unsafe {
        // glibc before 2.39 turns this into `fstatat` with an empty path. These two kernels' layout is libc's.
        std::cfg_select! {
            all(any(target_arch = "x86_64", target_arch = "aarch64"), target_pointer_width = "64") => {
                libc::syscall(libc::SYS_fstat, file.as_raw_fd(), status.as_mut_ptr())
            }
            _ => { libc::fstat64(file.as_raw_fd(), status.as_mut_ptr()) }
        }
    })?;
    // SAFETY: the call has succeeded, so it has filled `status`.
    Ok(unsafe { status.assume_init() })
}

/// The same as a drop, which goes through glibc's wrapper.
#[inline(always)]
pub fn close(file: OwnedFd) {
    // SAFETY: the descriptor is ours, and nothing can use it after this.
    unsafe { libc::syscall(libc::SYS_close, file.into_raw_fd()) };
}

/// Fails unless this process may use the path in the ways named (`libc::R_OK` and its kin).
pub fn check_access(path: &Path, ways: i32) -> io::Result<()> {
    let name = c_path(path)?;
    // SAFETY: `name` is a C string that outlives the call.
    checked(|| unsafe {
        libc::faccessat(libc::AT_FDCWD, name.as_ptr().cast(), ways, libc::AT_EACCESS)
    })
    .map(drop)
}

/// Appends up to `count` bytes from `offset`, without first zeroing the room for them.
#[inline(always)]
pub fn read_at(
    file: BorrowedFd<'_>,
    buffer: &mut Vec<u8>,
    count: usize,
    offset: u64,
) -> io::Result<usize> {
    buffer.reserve_exact(count);
    let room = buffer.spare_capacity_mut().as_mut_ptr();
    // SAFETY: `room` has space for `count` bytes.
    let read = checked(|| unsafe {
        std::cfg_select! {
            target_pointer_width = "64" => { libc::syscall(libc::SYS_pread64, file.as_raw_fd(), room, count, offset) }
            _ => { libc::pread64(file.as_raw_fd(), room.cast(), count, offset as i64) }
        }
    })? as usize;
    // SAFETY: the kernel has written `read` bytes there.
    unsafe { buffer.set_len(buffer.len() + read) };
    Ok(read)
}

/// Moves the file's position to its first data.
pub fn seek_data(file: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: the call takes no pointer.
    checked(|| unsafe { libc::lseek64(file.as_raw_fd(), 0, libc::SEEK_DATA) }).map(drop)
}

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

/// An immutable copy of some bytes that can be both read as memory and passed to `sendfile`.
#[derive(Debug)]
pub struct Snapshot {
    fd: OwnedFd,
    address: usize,
    len: usize,
}

impl Snapshot {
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

impl AsFd for Snapshot {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and no borrow of it outlives `self`.
        unsafe { libc::munmap(ptr::with_exposed_provenance_mut(self.address), self.len) };
    }
}

/// A non-blocking inotify instance.
#[derive(Debug)]
pub struct Inotify(OwnedFd);

pub struct InotifyEvent<'a> {
    pub watch: i32,
    pub mask: u32,
    /// Empty if the event is about the watched directory itself.
    pub name: &'a [u8],
}

impl Inotify {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointer.
        new_descriptor(|| unsafe { libc::inotify_init1(libc::IN_NONBLOCK | libc::IN_CLOEXEC) })
            .map(Self)
    }

    pub fn add_watch(&self, path: &Path, mask: u32) -> io::Result<i32> {
        let name = c_path(path)?;
        // SAFETY: `name` is a C string that outlives the call.
        checked(|| unsafe {
            libc::inotify_add_watch(self.0.as_raw_fd(), name.as_ptr().cast(), mask)
        })
    }

    pub fn remove_watch(&self, watch: i32) {
        // SAFETY: the call takes no pointer. It fails only for a watch that is gone already.
        unsafe { libc::inotify_rm_watch(self.0.as_raw_fd(), watch) };
    }

    /// The events that fit in `buffer`, or `None` if there are none.
    pub fn read<'a>(
        &self,
        buffer: &'a mut [u8],
    ) -> Option<impl Iterator<Item = InotifyEvent<'a>> + use<'a>> {
        // SAFETY: the pointer and length come from one slice.
        let count = checked(|| unsafe {
            libc::read(self.0.as_raw_fd(), buffer.as_mut_ptr().cast(), buffer.len())
        });
        let mut rest = &buffer[..count.ok()? as usize];
        Some(std::iter::from_fn(move || {
            let (header, tail) = rest.split_first_chunk::<16>()?;
            let &[watch, mask, _cookie, len] = header.as_chunks().0 else { return None };
            let padded_name;
            (padded_name, rest) = tail.split_at(u32::from_ne_bytes(len) as usize);
            let name = CStr::from_bytes_until_nul(padded_name).map_or(&[][..], CStr::to_bytes);
            Some(InotifyEvent {
                watch: i32::from_ne_bytes(watch),
                mask: u32::from_ne_bytes(mask),
                name,
            })
        }))
    }
}

impl AsFd for Inotify {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A one-shot timer for edge-triggered epoll. A timeout on `epoll_wait` would set up a kernel timer at every sleep.
#[derive(Debug)]
pub struct Timer(OwnedFd);

impl Timer {
    pub fn new() -> io::Result<Self> {
        let flags = libc::TFD_NONBLOCK | libc::TFD_CLOEXEC;
        // SAFETY: the call takes no pointer.
        new_descriptor(|| unsafe { libc::timerfd_create(libc::CLOCK_MONOTONIC, flags) }).map(Self)
    }

    /// Replaces the earlier setting and clears its expiry, so the descriptor need never be read.
    pub fn ring_after(&self, delay: Duration) -> io::Result<()> {
        // Zero would disarm it.
        let delay = delay.clamp(Duration::from_nanos(1), Duration::from_secs(i32::MAX as u64));
        let setting = libc::itimerspec {
            it_interval: libc::timespec { tv_sec: 0, tv_nsec: 0 },
            it_value: libc::timespec {
                tv_sec: delay.as_secs() as _,
                tv_nsec: delay.subsec_nanos() as _,
            },
        };
        // SAFETY: `setting` outlives the call, and the old value may be null.
        checked(|| unsafe {
            libc::timerfd_settime(self.0.as_raw_fd(), 0, &setting, ptr::null_mut())
        })
        .map(drop)
    }
}

impl AsFd for Timer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub fn monotonic_time() -> Duration {
    read_clock(libc::CLOCK_MONOTONIC)
}

/// As of the kernel's last tick, which takes a fraction of the time to read.
pub fn coarse_monotonic_time() -> Duration {
    read_clock(libc::CLOCK_MONOTONIC_COARSE)
}

/// As of the kernel's last tick.
pub fn coarse_unix_time() -> Duration {
    read_clock(libc::CLOCK_REALTIME_COARSE)
}

pub fn unix_time() -> Duration {
    read_clock(libc::CLOCK_REALTIME)
}

pub fn thread_cpu_time() -> Duration {
    read_clock(libc::CLOCK_THREAD_CPUTIME_ID)
}

fn read_clock(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` outlives the call.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Stops the calling thread from preempting others when it wakes. A sandbox may refuse, which costs only speed.
pub fn schedule_as_batch() {
    // SAFETY: all zeroes is a valid `sched_param`, and it outlives the call.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed()) };
}

/// Counters that take no memory until they are written to.
pub fn zeroed_counters(count: usize) -> Box<[AtomicU64]> {
    // SAFETY: all zeroes is a valid `AtomicU64`.
    unsafe { Box::new_zeroed_slice(count).assume_init() }
}

/// Has the allocator keep and reuse large buffers. Left alone, glibc hands each one back to the kernel and
/// then pays a fault for every page of the next.
pub fn tune_allocator(arenas: usize) {
    #[cfg(target_env = "gnu")]
    for (setting, value) in [
        (libc::M_MMAP_THRESHOLD, 4 << 20),
        (libc::M_TRIM_THRESHOLD, 64 << 20),
        (libc::M_ARENA_MAX, arenas as i32),
    ] {
        // SAFETY: the call takes no pointer.
        unsafe { libc::mallopt(setting, value) };
    }
}

/// Hands the allocator's free memory back to the kernel.
pub fn trim_allocator() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes no pointer.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Raises the soft limit on descriptors to the hard one, and returns the limit in force.
pub fn raise_descriptor_limit() -> io::Result<usize> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` outlives the call.
    checked(|| unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) })?;
    let raised = libc::rlimit { rlim_cur: limit.rlim_max, ..limit };
    // SAFETY: `raised` outlives the call.
    let granted = checked(|| unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &raised) })
        .map_or(limit, |_| raised);
    Ok(granted.rlim_cur.try_into().unwrap_or(usize::MAX))
}

pub struct User {
    name: CString,
    id: libc::uid_t,
    group: libc::gid_t,
}

pub fn find_user(name: &str) -> io::Result<User> {
    let name = CString::new(name)?;
    let (mut entry, mut strings, mut found) =
        (MaybeUninit::uninit(), vec![0; 16 << 10], ptr::null_mut());
    // SAFETY: every pointer outlives the call, and the length is that of `strings`.
    let code = unsafe {
        libc::getpwnam_r(
            name.as_ptr(),
            entry.as_mut_ptr(),
            strings.as_mut_ptr(),
            strings.len(),
            &mut found,
        )
    };
    // SAFETY: `found` is null or points at `entry`, which the call has filled.
    match unsafe { found.as_ref() } {
        Some(entry) => Ok(User { name, id: entry.pw_uid, group: entry.pw_gid }),
        None if code == 0 => Err(io::Error::other("no such user")),
        None => Err(io::Error::from_raw_os_error(code)),
    }
}

/// Takes on a user's identity and groups, for good and on every thread.
pub fn become_user(user: &User) -> io::Result<()> {
    // SAFETY: the calls take no pointer.
    if unsafe { libc::getuid() == user.id && libc::geteuid() == user.id } {
        return Ok(());
    }
    // SAFETY: `name` is a C string that outlives the call.
    checked(|| unsafe { libc::initgroups(user.name.as_ptr(), user.group) })?;
    // SAFETY: the call takes no pointer.
    checked(|| unsafe { libc::setgid(user.group) })?;
    // SAFETY: the call takes no pointer.
    checked(|| unsafe { libc::setuid(user.id) }).map(drop)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_of_opening_refuse_a_link_in_any_part() {
        let temporary = tempfile::tempdir().unwrap();
        let directory = temporary.path();
        let file = tempfile::NamedTempFile::new_in(directory).unwrap();
        std::os::unix::fs::symlink(file.path(), directory.join("last")).unwrap();
        std::os::unix::fs::symlink(".", directory.join("middle")).unwrap();
        for open in [open_at_once, open_by_steps] {
            let open = |path: &Path| open(path, READ_FLAGS);
            assert!(open(file.path()).is_ok());
            assert_eq!(
                open(&directory.join("last")).unwrap_err().raw_os_error(),
                Some(libc::ELOOP)
            );
            assert!(
                open(&directory.join("middle").join(file.path().file_name().unwrap())).is_err()
            );
        }
    }
}
