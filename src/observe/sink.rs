//! A log's own thread and bounded buffer. Whoever adds lines never waits: past the bound they are dropped and counted.

use std::io::{self, Write};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::events::{self, Topic};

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
    pub fn start(
        thread_name: &str,
        capacity: usize,
        destination: Destination,
    ) -> io::Result<Arc<Self>> {
        let sink = Arc::new(Self { state: Mutex::default(), changed: Condvar::new(), capacity });
        let writer = Arc::clone(&sink);
        std::thread::Builder::new()
            .name(thread_name.into())
            .spawn(move || writer.write_for_ever(destination))?;
        Ok(sink)
    }

    /// Takes whole lines.
    pub fn add(&self, lines: &[u8]) {
        let mut state = self.lock();
        if state.lines.len() + lines.len() > self.capacity {
            state.dropped += count_lines(lines);
        } else {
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

    /// Waits until every line is written, but no longer than `patience`.
    pub fn flush(&self, patience: Duration) {
        drop(self.changed.wait_timeout_while(self.lock(), patience, |state| {
            state.is_writing || !state.lines.is_empty()
        }));
    }

    fn write_for_ever(&self, mut destination: Destination) {
        let mut lines = Vec::new();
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

            destination = next_destination.unwrap_or(destination);
            let written = destination.write_all(&lines).and_then(|()| destination.flush());

            if let Err(error) = &written {
                events::warn_sparingly(Topic::Log, format_args!("cannot write the log: {error}"));
            }

            let mut state = self.lock();
            state.dropped += if written.is_err() { count_lines(&lines) } else { 0 };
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

fn count_lines(lines: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', lines).count() as u64
}
