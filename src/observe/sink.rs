//! A log's own thread and bounded buffer. Whoever adds lines never waits: past the bound they are dropped and counted.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::sys;

pub type Destination = Box<dyn Write + Send>;

static DROPPED: AtomicU64 = AtomicU64::new(0);

/// How many lines all logs together have lost.
pub fn dropped_lines() -> u64 {
    DROPPED.load(Ordering::Relaxed)
}

/// Its thread ends once this is dropped and every line is written.
pub struct Sink(Arc<Queue>);

struct Queue {
    state: Mutex<State>,
    changed: Condvar,
    capacity: usize,
}

#[derive(Default)]
struct State {
    lines: Vec<u8>,
    next_destination: Option<Destination>,
    is_writing: bool,
    is_closed: bool,
}

impl Sink {
    /// `report` is told of each failure to write.
    pub fn start(
        thread_name: &str,
        capacity: usize,
        destination: Destination,
        report: fn(&io::Error),
    ) -> io::Result<Arc<Self>> {
        let queue = Arc::new(Queue { state: Mutex::default(), changed: Condvar::new(), capacity });
        let writer = Arc::clone(&queue);
        sys::process::spawn(thread_name.into(), move || {
            writer.write_until_closed(destination, report)
        })?;
        Ok(Arc::new(Self(queue)))
    }

    /// Takes whole lines.
    pub fn add(&self, lines: &[u8]) {
        let mut state = self.0.lock();
        if state.lines.len() + lines.len() > self.0.capacity {
            count_dropped(lines);
        } else {
            // Doubling must not take it past its capacity.
            let (len, needed) = (state.lines.len(), state.lines.len() + lines.len());
            if needed > state.lines.capacity() {
                state.lines.reserve_exact((2 * needed).min(self.0.capacity) - len);
            }
            state.lines.extend_from_slice(lines);
            self.0.changed.notify_all();
        }
    }

    pub fn redirect(&self, destination: Destination) {
        let _closed_after_unlocking = self.0.lock().next_destination.replace(destination);
        self.0.changed.notify_all();
    }

    /// Waits until every line is written, but no longer than `timeout`.
    pub fn flush(&self, timeout: Duration) {
        drop(self.0.changed.wait_timeout_while(self.0.lock(), timeout, |state| {
            state.is_writing || !state.lines.is_empty()
        }));
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        self.0.lock().is_closed = true;
        self.0.changed.notify_all();
    }
}

impl Queue {
    fn write_until_closed(&self, mut destination: Destination, report: fn(&io::Error)) {
        // The rest of a line that a failure cut short. It goes first, so that no later line is glued on.
        let (mut lines, mut unfinished) = (Vec::new(), Vec::new());
        loop {
            let is_idle = |state: &mut State| {
                state.lines.is_empty() && state.next_destination.is_none() && !state.is_closed
            };
            let mut state = self
                .changed
                .wait_while(self.lock(), is_idle)
                .unwrap_or_else(PoisonError::into_inner);
            if state.is_closed && state.lines.is_empty() {
                return;
            }
            std::mem::swap(&mut state.lines, &mut lines);
            state.is_writing = true;
            let next_destination = state.next_destination.take();
            drop(state);

            if let Some(next) = next_destination {
                // Whoever opened it has ended any unfinished line.
                unfinished.clear();
                destination = next;
            }
            let (mut earlier, mut rest) = (&unfinished[..], &lines[..]);
            let written = write_from(&mut *destination, &mut earlier)
                .and_then(|()| write_from(&mut *destination, &mut rest));
            written.as_ref().inspect_err(|error| report(error)).ok();
            let is_mid_line =
                lines[..lines.len() - rest.len()].last().is_some_and(|&byte| byte != b'\n');
            let line_end =
                memchr::memchr(b'\n', rest).filter(|_| is_mid_line).map_or(0, |at| at + 1);
            unfinished = [earlier, &rest[..line_end]].concat();

            count_dropped(&rest[line_end..]);
            self.lock().is_writing = false;
            self.changed.notify_all();
            lines.clear();
            lines.shrink_to(256 << 10);
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Like `write_all`, but leaves in `bytes` what was not written.
fn write_from(destination: &mut dyn Write, bytes: &mut &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match destination.write(bytes) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(count) => *bytes = &bytes[count..],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    destination.flush()
}

fn count_dropped(lines: &[u8]) {
    DROPPED.fetch_add(memchr::memchr_iter(b'\n', lines).count() as u64, Ordering::Relaxed);
}
