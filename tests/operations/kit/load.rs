//! Load on a test's own server, which ends when the test says so.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crate::support::{Process, run};

/// Runs `foreground` while `threads` threads run `background`, which gets its number and a function
/// that tells whether to go on. A panic in any of them fails the test.
pub fn during<T>(
    threads: usize,
    background: impl Fn(usize, &dyn Fn() -> bool) + Sync,
    foreground: impl FnOnce() -> T,
) -> T {
    struct StopOnDrop<'a>(&'a AtomicBool);
    impl Drop for StopOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(false, Ordering::Relaxed);
        }
    }

    let (running, background) = (&AtomicBool::new(true), &background);
    thread::scope(|scope| {
        let _stop = StopOnDrop(running);
        for number in 0..threads {
            scope.spawn(move || background(number, &|| running.load(Ordering::Relaxed)));
        }
        foreground()
    })
}

pub struct Wrk(Process);

impl Wrk {
    pub fn start(url: &str) -> Wrk {
        let flags = ["--threads=1", "--connections=16", "--duration=90s", "--timeout=30s"];
        Wrk(Process::spawn(Command::new("wrk").args(flags).arg(url)))
    }

    /// Ends the load, and asserts that every request succeeded.
    #[track_caller]
    pub fn lost_nothing(mut self) {
        assert!(self.0.is_running(), "wrk ended early: {}", self.0.stdout());
        run(Command::new("sh").args(["-c", "kill -INT $0", &self.0.pid().to_string()])).succeeded();
        let report = self.0.finish().succeeded().says(" requests in ").stdout.clone();
        println!("{report}");
        assert!(!report.contains(" 0 requests in "));
        // wrk prints these lines only when their counts are not zero.
        assert!(!report.contains("Socket errors") && !report.contains("Non-2xx"), "{report}");
    }
}
