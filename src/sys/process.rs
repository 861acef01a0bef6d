//! The process itself: its scheduling, memory, limits and user.

use std::ffi::CString;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU64;
use std::{io, ptr};

use super::checked;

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
