//! The pool as a shared library for C. The contracts are in `thrdpool.h`.
//!
//! `cargo build --release --no-default-features --example thrdpool`

#![allow(unsafe_code, reason = "this is a C interface")]

use std::ffi::{c_int, c_void};

use pooled_static::pool::Pool;

type Handler = unsafe extern "C" fn(*mut c_void);

struct Call(Handler, *mut c_void);

// SAFETY: whoever posts a call promises that it may be made on another thread.
unsafe impl Send for Call {}

impl Call {
    fn make(self) {
        // SAFETY: whoever posted the call promised that the handler accepts this argument.
        unsafe { self.0(self.1) }
    }
}

/// Starts a pool, or gives null.
#[unsafe(no_mangle)]
pub extern "C" fn thrdpool_create(threads: c_int) -> Option<Box<Pool>> {
    Pool::new(threads.try_into().ok()?).ok().map(Box::new)
}

/// Queues `handler(argument)`, and gives 0, or -1 if it is refused.
///
/// # Safety
///
/// It must be sound to make that call on another thread at any time until the pool is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn thrdpool_post(
    pool: Option<&Pool>,
    handler: Option<Handler>,
    argument: *mut c_void,
) -> c_int {
    let (Some(pool), Some(handler)) = (pool, handler) else { return -1 };
    let call = Call(handler, argument);
    pool.post(move || call.make()).map_or(-1, |()| 0)
}

/// Refuses later posts.
///
/// # Safety
///
/// `pool` is null or comes from [`thrdpool_create`], and has not been freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn thrdpool_terminate(pool: *const Pool) {
    // SAFETY: the pool is live. It is cloned because a waiter may free it before this call returns.
    if let Some(pool) = unsafe { pool.as_ref() }.cloned() {
        pool.terminate();
    }
}

/// Waits until the pool is terminated, joins its workers and frees it.
///
/// # Safety
///
/// `pool` is null or comes from [`thrdpool_create`], and is not used afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn thrdpool_waitdone(pool: *mut Pool) {
    // SAFETY: the pool is live. It is only borrowed here, because its tasks may still use it.
    let Some(shared) = (unsafe { pool.as_ref() }) else { return };
    shared.wait();
    // SAFETY: it came from a box, its tasks have ended, and the caller gives it up.
    drop(unsafe { Box::from_raw(pool) });
}
