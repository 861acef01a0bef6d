//! What a worker runs, and how a panic in it is contained.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Something to run once. Unlike a closure, an implementor can be taken apart when it is refused.
pub(super) trait Task: Send + 'static {
    fn run(self: Box<Self>);
}

impl<F: FnOnce() + Send + 'static> Task for F {
    fn run(self: Box<Self>) {
        self();
    }
}

pub(super) type Job = Box<dyn Task>;

/// Runs user code and stops its panic, which the panic hook has already reported.
pub(super) fn run_contained(code: impl FnOnce()) {
    if let Err(payload) = catch_unwind(AssertUnwindSafe(code)) {
        // The payload's destructor is user code too.
        catch_unwind(AssertUnwindSafe(|| drop(payload))).unwrap_or_else(mem::forget);
    }
}
