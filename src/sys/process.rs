//! The process itself: its threads, allocator and user.

use std::ffi::CString;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU64;
use std::{io, ptr, thread};

use super::limits::{MemoryLimit, STACK_SIZE};

pub fn spawn(name: String, run: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name(name).stack_size(STACK_SIZE).spawn(run).map(drop)
}

/// Counters that take no memory until they are written to.
pub fn zeroed_counters(count: usize) -> Box<[AtomicU64]> {
    // SAFETY: all zeroes is a valid `AtomicU64`.
    unsafe { Box::new_zeroed_slice(count).assume_init() }
}

/// Has the allocator keep and reuse large buffers, as far as the limit allows. Left alone, glibc hands each one back
/// to the kernel and then pays a fault for every page of the next.
pub fn tune_allocator(cores: usize, limit: MemoryLimit) {
    let share = |parts: u64, most: u64| (limit.available / parts).clamp(1, most);
    let arenas = if limit.counts_address_space { 1 } else { share(256 << 20, cores as u64) };
    #[cfg(target_env = "gnu")]
    for (setting, value) in [
        (libc::M_MMAP_THRESHOLD, share(256, 4 << 20)),
        (libc::M_TRIM_THRESHOLD, share(32 * arenas, 64 << 20)),
        (libc::M_ARENA_MAX, arenas),
    ] {
        // SAFETY: the call takes no pointer.
        unsafe { libc::mallopt(setting, value as i32) };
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

/// Confines look-ups of users and hosts to what a static glibc has built in. Any other module that nsswitch.conf names
/// is a shared library, and loading one crashes.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
pub fn confine_name_services() {
    unsafe extern "C" {
        /// From <nss.h>.
        fn __nss_configure_lookup(
            database: *const libc::c_char,
            services: *const libc::c_char,
        ) -> libc::c_int;
    }
    for (database, services) in [
        (c"passwd", c"files"),
        (c"group", c"files"),
        (c"initgroups", c"files"),
        (c"hosts", c"files dns"),
    ] {
        // SAFETY: both are C strings that are never freed.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}

pub struct User {
    /// `None` if it was given by its numbers, and so has no other groups.
    pub name: Option<CString>,
    pub id: libc::uid_t,
    pub group: libc::gid_t,
}

/// By name, or as `UID:GID`, which needs no user database.
pub fn find_user(name: &str) -> io::Result<User> {
    if let Some((Ok(id), Ok(group))) =
        name.split_once(':').map(|(id, group)| (id.parse(), group.parse()))
    {
        return Ok(User { name: None, id, group });
    }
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
        Some(entry) => Ok(User { name: Some(name), id: entry.pw_uid, group: entry.pw_gid }),
        None if code == 0 => Err(io::Error::other("no such user")),
        None => Err(io::Error::from_raw_os_error(code)),
    }
}

/// Takes on a user's identity and groups, for good and on every thread.
pub fn become_user(user: &User) -> io::Result<()> {
    if [rustix::process::getuid(), rustix::process::geteuid()].map(|id| id.as_raw()) == [user.id; 2]
    {
        return Ok(());
    }
    // SAFETY: `name` is a C string that outlives the call, and no other pointer is read.
    let has_become = unsafe {
        let groups = match &user.name {
            Some(name) => libc::initgroups(name.as_ptr(), user.group),
            None => libc::setgroups(0, ptr::null()),
        };
        groups == 0 && libc::setgid(user.group) == 0 && libc::setuid(user.id) == 0
    };
    if has_become { Ok(()) } else { Err(io::Error::last_os_error()) }
}
