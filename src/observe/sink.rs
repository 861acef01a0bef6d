//! A log's own thread and bounded buffer. Whoever adds lines never waits: past the bound they are dropped and counted.

use std::io::{self, Write};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::sys;

pub type Destination = Box<dyn Write + Send>;

pub struct Sink {
    state: Mutex<State>,
    changed: Condvar,
    capacity: usize,
}

#[derive(Default)]
struct State {
    lines: Vec<u8>,
    next_destination: Option<Destination>,
    is_writing: bool,
    dropped: u64,
}

impl Sink {
    /// `report` is told of each failure to write.
    pub fn start(
        thread_name: &str,
        capacity: usize,
        destination: Destination,
        report: fn(&io::Error),
    ) -> io::Result<Arc<Self>> {
        let sink = Arc::new(Self { state: Mutex::default(), changed: Condvar::new(), capacity });
        let writer = Arc::clone(&sink);
        sys::process::spawn(thread_name.into(), move || {
            writer.write_for_ever(destination, report)
        })?;
        Ok(sink)
    }

    /// Takes whole lines.
    pub fn add(&self, lines: &[u8]) {
        let mut state = self.lock();
        if state.lines.len() + lines.len() > self.capacity {
            state.dropped += count_lines(lines);
        } else {
            // Doubling must not take it past its capacity.
            let (len, needed) = (state.lines.len(), state.lines.len() + lines.len());
            if needed > state.lines.capacity() {
                state.lines.reserve_exact((2 * needed).min(self.capacity) - len);
            }
            state.lines.extend_from_slice(lines);
            self.changed.notify_all();
        }
    }

    pub fn redirect(&self, destination: Destination) {
        let _closed_after_unlocking = self.lock().next_destination.replace(destination);
        self.changed.notify_all();
    }

    pub fn dropped(&self) -> u64 {
        self.lock().dropped
    }

    /// Waits until every line is written, but no longer than `timeout`.
    pub fn flush(&self, timeout: Duration) {
        drop(self.changed.wait_timeout_while(self.lock(), timeout, |state| {
            state.is_writing || !state.lines.is_empty()
        }));
    }

    fn write_for_ever(&self, mut destination: Destination, report: fn(&io::Error)) {
        // The rest of a line that a failure cut short. It goes first, so that no later line is glued on.
        let (mut lines, mut unfinished) = (Vec::new(), Vec::new());
        loop {
            let is_idle =
                |state: &mut State| state.lines.is_empty() && state.next_destination.is_none();
            let mut state = self
                .changed
                .wait_while(self.lock(), is_idle)
                .unwrap_or_else(PoisonError::into_inner);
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

            let mut state = self.lock();
            state.dropped += count_lines(&rest[line_end..]);
            state.is_writing = false;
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

fn count_lines(lines: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', lines).count() as u64
}
