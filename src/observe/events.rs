//! The server's own messages, on standard error. Any thread may add one without blocking.

use std::fmt::{self, Arguments, Display};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use super::sink::Sink;
use crate::clock::Moment;
use crate::config::LogLevel;

const BUFFER: usize = 256 << 10;
/// A topic gets one line in this time.
const QUIET: Duration = Duration::from_secs(5);

static SINK: OnceLock<Arc<Sink>> = OnceLock::new();
static LEVEL: AtomicU8 = AtomicU8::new(LogLevel::Info as u8);

/// Until this is called, messages are written by the thread that has them.
pub fn start() -> io::Result<Arc<Sink>> {
    let sink = Sink::start("event-log", BUFFER, Box::new(io::stderr()), report_log_failure)?;
    Ok(Arc::clone(SINK.get_or_init(|| sink)))
}

pub fn report_log_failure(error: &io::Error) {
    warn_sparingly(Topic::Log, format_args!("cannot write the log: {error}"));
}

pub fn set_level(level: LogLevel) {
    LEVEL.store(level as u8, Ordering::Relaxed);
}

/// A line that every level shows, and that has no label.
pub fn announce(message: Arguments<'_>) {
    let line = format!("{message}\n");
    match SINK.get() {
        Some(sink) => sink.add(line.as_bytes()),
        None => drop(io::stderr().write_all(line.as_bytes())),
    }
}

fn log(level: LogLevel, label: &str, message: Arguments<'_>) {
    if level as u8 <= LEVEL.load(Ordering::Relaxed) {
        announce(format_args!("{label}: {message}"));
    }
}

pub fn error(message: Arguments<'_>) {
    log(LogLevel::Error, "error", message);
}

pub fn warn(message: Arguments<'_>) {
    log(LogLevel::Warn, "warn", message);
}

pub fn info(message: Arguments<'_>) {
    log(LogLevel::Info, "info", message);
}

pub fn debug(message: Arguments<'_>) {
    log(LogLevel::Debug, "debug", message);
}

/// Kinds of trouble that clients or storage can cause again and again.
#[derive(Clone, Copy)]
pub enum Topic {
    Accept,
    Links,
    Log,
    Memory,
    Proxy,
    Queue,
    Storage,
    Watches,
}

impl Topic {
    const COUNT: usize = Self::Watches as usize + 1;
}

pub fn warn_sparingly(topic: Topic, message: Arguments<'_>) {
    /// By topic: when it may next be logged, and how many lines were held back.
    static TOPICS: Mutex<[(Moment, u64); Topic::COUNT]> =
        Mutex::new([(Moment::from_micros(0), 0); Topic::COUNT]);
    let now = Moment::now();
    let (quiet_until, held_back) =
        &mut TOPICS.lock().unwrap_or_else(PoisonError::into_inner)[topic as usize];
    if now < *quiet_until {
        *held_back += 1;
        return;
    }
    *quiet_until = now + QUIET;
    match std::mem::take(held_back) {
        0 => warn(message),
        count => warn(format_args!("{message} (and {count} more like it)")),
    }
}

/// Somebody else's bytes, shown as one line of text: control characters and invalid UTF-8 become escapes.
pub struct Escaped<'a>(pub &'a [u8]);

impl<'a> Escaped<'a> {
    pub fn path(path: &'a Path) -> Self {
        Self(path.as_os_str().as_bytes())
    }
}

impl Display for Escaped<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.utf8_chunks().try_for_each(|it| {
            write!(out, "{}{}", it.valid().escape_debug(), it.invalid().escape_ascii())
        })
    }
}
