//! Picks popular files to compress again, harder: one at a time, and only while the server has time to spare.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::shared::Shared;
use crate::cache::entry::{Entry, File};
use crate::clock::Moment;
use crate::config::Config;
use crate::site::Query;
use crate::sys::time::thread_cpu_time;

/// An entry that has been in use at this many checks is popular.
const POPULAR: u32 = 2;
const MAX_CANDIDATES: usize = 256;
/// The loop's load is judged over this time.
const WINDOW: Duration = Duration::from_millis(200);
/// A loop that is on the CPU for more than one part in this many has no time to spare.
const SPARE: u32 = 5;
/// With fewer, the one that recompresses would be missed.
const MIN_WORKERS: usize = 4;

#[derive(Default)]
pub struct Recompressor {
    candidates: VecDeque<Query>,
    pub is_running: bool,
    /// When the present window began, and the loop's CPU time then.
    window: (Moment, Duration),
}

impl Recompressor {
    pub fn consider(&mut self, query: &Query, entry: &Entry, config: &Config, now: Moment) {
        let is_candidate =
            entry.renewals >= POPULAR && config.workers >= MIN_WORKERS && could_be_smaller(entry);
        if is_candidate
            && self.candidates.len() < MAX_CANDIDATES
            && self.candidates.iter().all(|it| it.key != query.key)
        {
            if self.candidates.is_empty() {
                self.window = (now, thread_cpu_time());
            }
            self.candidates.push_back(query.clone());
        }
    }

    pub fn due(&self) -> Moment {
        if self.is_running || self.candidates.is_empty() {
            Moment::NEVER
        } else {
            self.window.0 + WINDOW
        }
    }

    /// The entry to work on now, if any.
    pub fn next(&mut self, shared: &Shared, now: Moment) -> Option<(Query, Arc<Entry>)> {
        if now < self.due() {
            return None;
        }
        let (began, used_before) = std::mem::replace(&mut self.window, (now, thread_cpu_time()));
        let is_busy = (self.window.1 - used_before) * SPARE > now - began
            || shared.lookups.load(Ordering::Relaxed) > 0;
        if is_busy || !shared.workers.has_cpu_to_spare(now) {
            return None;
        }
        let with_entry = |query: Query| {
            let entry = shared.cache.get(query.key.borrowed()).filter(|it| could_be_smaller(it))?;
            Some((query, entry))
        };
        std::iter::from_fn(|| self.candidates.pop_front())
            .find_map(with_entry)
            .inspect(|_| self.is_running = true)
    }
}

fn could_be_smaller(entry: &Entry) -> bool {
    entry.found.file().and_then(File::quickly_compressed).is_some()
}
