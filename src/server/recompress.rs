//! Picks popular files to compress again, harder: one at a time, and only while the server has time to spare.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::shared::Shared;
use crate::clock::Moment;
use crate::config::Config;
use crate::disk::{Output, Recompress};
use crate::site::cache::Cache;
use crate::site::entry::{Effort, Entry, File, Found, Origin, Representation};
use crate::site::key::Key;
use crate::sys;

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
    candidates: VecDeque<Key>,
    is_running: bool,
    /// When the present window began, and the loop's CPU time then.
    window: (Moment, Duration),
}

impl Recompressor {
    pub fn consider(&mut self, key: &Key, entry: &Entry, config: &Config, now: Moment) {
        let is_candidate =
            entry.renewals >= POPULAR && config.workers >= MIN_WORKERS && rough(entry).is_some();
        if is_candidate && self.candidates.len() < MAX_CANDIDATES && !self.candidates.contains(key)
        {
            if self.candidates.is_empty() {
                self.window = (now, sys::thread_cpu_time());
            }
            self.candidates.push_back(key.clone());
        }
    }

    pub fn due(&self) -> Moment {
        if self.is_running || self.candidates.is_empty() {
            Moment::NEVER
        } else {
            self.window.0 + WINDOW
        }
    }

    pub fn next(&mut self, shared: &Shared, now: Moment) -> Option<(Key, Recompress)> {
        if now < self.due() {
            return None;
        }
        let (began, used_before) =
            std::mem::replace(&mut self.window, (now, sys::thread_cpu_time()));
        let is_busy = (self.window.1 - used_before) * SPARE > now - began
            || shared.queries.load(Ordering::Relaxed) > 0;
        if is_busy || !shared.storage.has_cpu_to_spare() {
            return None;
        }
        let job = |key: Key| {
            let entry = shared.cache.get(key.borrowed())?;
            let (file, rough) = rough(&entry)?;
            Some((key, Recompress { source: file.plain.content.open()?, rough: Arc::clone(rough) }))
        };
        std::iter::from_fn(|| self.candidates.pop_front())
            .find_map(job)
            .inspect(|_| self.is_running = true)
    }

    /// Puts the result in the cache, if the file is still the one that was compressed.
    pub fn finish(&mut self, cache: &Cache, key: &Key, output: &Output) {
        self.is_running = false;
        let (Output::Recompressed(recompressed), Some(entry)) = (output, cache.get(key.borrowed())) else {
            return;
        };
        let Found::File(file) = &entry.found else { return };
        let mut file = file.clone();
        let is_same = |it: &&mut Arc<Representation>| {
            it.head.caching() == recompressed.head.caching() && it.stamp == recompressed.stamp
        };
        if let Some(rough) = file.encoded.iter_mut().flatten().find(is_same) {
            *rough = Arc::clone(recompressed);
            cache.replace(
                key,
                &Entry::new(
                    Found::File(file),
                    entry.realms,
                    entry.dependencies.clone(),
                    entry.renewals,
                ),
            );
        }
    }
}

fn rough(entry: &Entry) -> Option<(&File, &Arc<Representation>)> {
    let Found::File(file) = &entry.found else { return None };
    Some((file, file.representations().find(|it| it.origin == Origin::Compressed(Effort::Quick))?))
}
