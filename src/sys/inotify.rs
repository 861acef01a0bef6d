//! The kernel's reports of changed files (inotify(7)).

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use super::{c_path, checked, new_descriptor};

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
