//! Opening without following links, and reading.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::buffer::spare_capacity;
use rustix::fs::{self, Access, AtFlags, CWD, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, retry_on_intr};

const READ: OFlags = OFlags::NONBLOCK.union(OFlags::NOCTTY).union(OFlags::CLOEXEC);
const DIRECTORY: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// Opens an absolute path for reading; fails if any part of it is a link, with `ELOOP` if that is the last. Never waits for a FIFO's writer.
pub fn open_without_links(path: &Path) -> io::Result<OwnedFd> {
    open_at_once(path, READ)
}

/// Like [`open_without_links`], for a directory that is only to be passed to [`open_in`].
pub fn hold_directory(path: &Path) -> io::Result<OwnedFd> {
    open_at_once(path, DIRECTORY)
}

/// Opens one name in a directory for reading; fails with `ELOOP` if it is a link.
pub fn open_in(directory: BorrowedFd<'_>, name: &OsStr) -> io::Result<OwnedFd> {
    open_name(directory, name, READ)
}

fn open_at_once(path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    match retry_on_intr(|| fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS))
    {
        // Kernels before 5.6 and systemd's sandbox say ENOSYS; older container runtimes say EPERM.
        Err(Errno::NOSYS | Errno::PERM) => open_by_steps(path, flags),
        result => Ok(result?),
    }
}

fn open_by_steps(path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let (mut opened, mut names) = (None::<OwnedFd>, path.iter().peekable());
    while let Some(name) = names.next() {
        let parent = opened.as_ref().map_or(CWD, AsFd::as_fd);
        let flags = if names.peek().is_some() { DIRECTORY } else { flags };
        opened = Some(open_name(parent, name, flags)?);
    }
    opened.ok_or_else(|| io::ErrorKind::NotFound.into())
}

fn open_name(directory: BorrowedFd<'_>, name: &OsStr, flags: OFlags) -> io::Result<OwnedFd> {
    Ok(retry_on_intr(|| fs::openat(directory, name, flags | OFlags::NOFOLLOW, Mode::empty()))?)
}

/// Fails unless this process may use the path in the ways named.
pub fn check_access(path: &Path, ways: Access) -> io::Result<()> {
    Ok(retry_on_intr(|| fs::accessat(CWD, path, ways, AtFlags::EACCESS))?)
}

/// Reads `count` bytes from `offset`, and stops early only at the end of the file.
pub fn read_at(file: BorrowedFd<'_>, offset: u64, count: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(count);
    while bytes.len() < count {
        let at = offset + bytes.len() as u64;
        if retry_on_intr(|| rustix::io::pread(file, spare_capacity(&mut bytes), at))? == 0 {
            break;
        }
    }
    bytes.truncate(count);
    Ok(bytes)
}

/// Has the kernel start to write a range's dirty pages now (sync_file_range(2)). A failure loses nothing.
pub fn start_writeback(file: BorrowedFd<'_>, offset: u64, count: u64) {
    // SAFETY: the call takes no pointer.
    unsafe {
        libc::sync_file_range(
            file.as_raw_fd(),
            offset as _,
            count as _,
            libc::SYNC_FILE_RANGE_WRITE,
        )
    };
}

/// Whether a directory on ext4, F2FS or tmpfs ignores letter case: `FS_CASEFOLD_FL` in ioctl_iflags(2).
pub fn folds_case(directory: &Path) -> bool {
    let opened = open_without_links(directory);
    opened
        .is_ok_and(|it| rustix::fs::ioctl_getflags(it).is_ok_and(|it| it.bits() & 0x4000_0000 != 0))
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
            let open = |path: &Path| open(path, READ);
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

    #[test]
    fn a_file_over_4_gib_is_opened_and_read_to_its_end() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::os::unix::fs::FileExt::write_all_at(file.as_file(), b"end", 5 << 30).unwrap();
        for open in [open_at_once, open_by_steps] {
            let opened = open(file.path(), READ).unwrap();
            assert_eq!(read_at(opened.as_fd(), 5 << 30, 10).unwrap(), b"end");
        }
    }
}
