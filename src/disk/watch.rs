//! Turns inotify events into [`Changes`].
//!
//! The kernel queues an event before the call that caused it returns. So a loop that reads its sockets, then calls
//! [`Watcher::catch_up`], and only then answers, never serves a state older than the request.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::scheduler::IoPermit;
use crate::observe::events::{self, Topic};
use crate::site::changes::{Changes, Slot};
use crate::sys::Inotify;

/// Past this many reads in one turn, the rest of the events are dropped and everything counts as changed.
const MAX_READS: usize = 64;

/// What to be told about a directory.
#[derive(Clone, Copy, PartialEq)]
pub enum Interest {
    /// Which names it has. Enough above the root, where unrelated files may be written all the time.
    Names,
    Contents,
}

pub struct Watcher {
    pub changes: Changes,
    inotify: Option<Inotify>,
    max_watches: usize,
    /// The lock is held from reading events to recording them, so no loop finds the queue empty in between.
    state: Mutex<State>,
}

struct State {
    watches: foldhash::HashSet<i32>,
    buffer: Vec<u8>,
}

impl Watcher {
    pub fn new() -> Self {
        let inotify = Inotify::new().inspect_err(|error| {
            events::warn(format_args!("no inotify, so changes take up to 1s to show: {error}"))
        });
        let allowed = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").ok();
        let allowed: usize = allowed.and_then(|text| text.trim().parse().ok()).unwrap_or(8192);
        Self {
            changes: Changes::default(),
            inotify: inotify.ok(),
            // The user's other programs need watches too.
            max_watches: (allowed / 2).min(1 << 17),
            state: Mutex::new(State { watches: Default::default(), buffer: vec![0; 32 << 10] }),
        }
    }

    pub fn events(&self) -> Option<BorrowedFd<'_>> {
        self.inotify.as_ref().map(AsFd::as_fd)
    }

    /// Records every event so far. Never blocks on storage.
    pub fn catch_up(&self) {
        let Some(inotify) = &self.inotify else { return };
        let State { watches, buffer } = &mut *self.lock();
        for _ in 0..MAX_READS {
            let Some(events) = inotify.read(buffer) else { return };
            for event in events {
                if event.mask & (libc::IN_Q_OVERFLOW | libc::IN_UNMOUNT) != 0 {
                    self.changes.record_everything();
                } else if event.mask & libc::IN_IGNORED != 0 {
                    watches.remove(&event.watch);
                } else {
                    self.changes.record(Slot::of(event.watch, event.name));
                    self.changes.record(Slot::of_any(event.watch));
                }
            }
        }
        self.changes.record_everything();
    }

    /// Watch before you read. `None` if the kernel refuses, which leaves the directory to the timed check.
    pub(super) fn watch(&self, _: &IoPermit<'_>, directory: &Path, interest: Interest) -> Option<i32> {
        let inotify = self.inotify.as_ref()?;
        let names = libc::IN_CREATE | libc::IN_DELETE | libc::IN_MOVE | libc::IN_ATTRIB;
        let contents = if interest == Interest::Contents { libc::IN_MODIFY } else { 0 };
        let options =
            libc::IN_MASK_ADD | libc::IN_ONLYDIR | libc::IN_DONT_FOLLOW | libc::IN_EXCL_UNLINK;
        let watch = inotify.add_watch(directory, names | contents | options).inspect_err(|error| {
            if error.raw_os_error() == Some(libc::ENOSPC) {
                let message = "out of inotify watches, so some changes take up to 1s to show";
                events::warn_sparingly(
                    Topic::Watches,
                    format_args!("{message}; raise fs.inotify.max_user_watches"),
                );
            }
        });
        let watch = watch.ok()?;
        let mut state = self.lock();
        if state.watches.insert(watch) && state.watches.len() > self.max_watches {
            // Starting afresh gives the watches to the directories that are in use now.
            let all = std::mem::take(&mut state.watches);
            self.changes.record_everything();
            drop(state);
            all.into_iter().for_each(|watch| inotify.remove_watch(watch));
            // Again, for whatever was read under a watch that was about to go.
            let _recording = self.lock();
            self.changes.record_everything();
        }
        Some(watch)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
