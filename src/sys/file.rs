//! Opening without following links, and reading.

use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::path::Path;

use super::{c_path, checked, new_descriptor};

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
