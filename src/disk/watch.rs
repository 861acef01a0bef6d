//! Turns inotify events into [`Changes`] of names, and into counts for the files that are open.
//!
//! The kernel queues an event before the call that caused it returns. So a loop that reads its sockets, then calls
//! [`Watcher::catch_up`], and only then answers, never serves a state older than the request.

use std::ffi::CStr;
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::sched::IoPermit;
use crate::cache::changes::{Changes, Slot};
use crate::cache::open_file::EventCounts;
use crate::clock::Moment;
use crate::observe::events::{self, Topic};
use crate::sys::limits;

/// `touch` opens the file for writing, sets its times, and closes it within this long.
const TOUCH_TIME: Duration = Duration::from_secs(1);
const BUFFER: usize = 32 << 10;
/// Past this many reads in one call, everything counts as changed, and the rest are left for the next.
const MAX_READS: usize = 64;
/// An event's header and padding, and that with the longest name (inotify(7)).
const EVENT_SIZES: [usize; 2] = [32, 32 + 255];

/// What to be told about a directory.
#[derive(Clone, Copy)]
pub enum Interest<'a> {
    /// Enough above the root, where unrelated files may come and go all the time.
    Name(&'a [u8]),
    Contents,
}

pub struct Watcher {
    pub changes: Changes,
    inotify: Option<OwnedFd>,
    max_watches: usize,
    /// The lock is held from reading events to recording them, so no loop finds the queue empty in between.
    state: Mutex<State>,
    /// Held by a worker while it adds or removes a file's watch, since an add may be given the one that is going.
    changing_file_watches: Mutex<()>,
}

struct State {
    /// By watch: the names that matter, or `None` if all do.
    directories: HashMap<i32, Option<HashSet<Box<[u8]>>>>,
    files: HashMap<i32, WatchedFile>,
    buffer: Box<[MaybeUninit<u8>]>,
}

#[derive(Default)]
struct WatchedFile {
    /// The kernel gives every open of one inode the same watch.
    opens: usize,
    counts: EventCounts,
    /// If that was the latest event.
    attribute_changed: Option<Moment>,
}

impl WatchedFile {
    fn count(&mut self, event: ReadFlags) {
        let (now, is_attribute) = (Moment::now(), event.contains(ReadFlags::ATTRIB));
        let follows_attribute =
            std::mem::replace(&mut self.attribute_changed, is_attribute.then_some(now))
                .is_some_and(|then| now - then < TOUCH_TIME);
        let count = match event {
            _ if event.contains(ReadFlags::MODIFY) => &mut self.counts.writes,
            _ if is_attribute => &mut self.counts.attribute_changes,
            ReadFlags::MOVE_SELF => &mut self.counts.moves,
            ReadFlags::CLOSE_WRITE if follows_attribute => return,
            _ => &mut self.counts.possible_writes,
        };
        *count = count.wrapping_add(1);
    }
}

impl Watcher {
    pub fn new() -> Self {
        let inotify =
            inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).inspect_err(|error| {
                events::warn(format_args!("no inotify, so changes take up to 1s to show: {error}"))
            });
        let (directories, files) = Default::default();
        Self {
            changes: Changes::default(),
            inotify: inotify.ok(),
            // The user's other programs need watches too.
            max_watches: (limits::max_inotify_watches() / 2).min(1 << 17),
            state: Mutex::new(State { directories, files, buffer: Box::new_uninit_slice(BUFFER) }),
            changing_file_watches: Mutex::default(),
        }
    }

    pub fn events(&self) -> Option<BorrowedFd<'_>> {
        self.inotify.as_ref().map(AsFd::as_fd)
    }

    /// Records every event so far. Never blocks on storage.
    pub fn catch_up(&self) {
        let Some(inotify) = &self.inotify else { return };
        let State { directories, files, buffer } = &mut *self.lock();
        let (mut reader, mut reads, mut filled) = (inotify::Reader::new(inotify, buffer), 0, 0);
        while let Ok(event) = reader.next() {
            let (watch, flags) = (event.wd(), event.events());
            let name = event.file_name().map_or(&[][..], CStr::to_bytes);
            if flags.intersects(ReadFlags::QUEUE_OVERFLOW | ReadFlags::UNMOUNT) {
                self.changes.record_everything();
                files.values_mut().for_each(|file| file.count(flags));
            } else if let Some(file) = files.get_mut(&watch) {
                file.count(flags);
            } else if flags.contains(ReadFlags::IGNORED) {
                directories.remove(&watch);
            } else if directories
                .get(&watch)
                .is_some_and(|it| it.as_ref().is_none_or(|it| it.contains(name)))
            {
                self.changes.record(Slot::of(watch, name));
                self.changes.record(Slot::of_any(watch));
            }
            filled += EVENT_SIZES[0] + name.len();
            if reader.is_buffer_empty() {
                reads += 1;
                // A read that had room for another event has emptied the queue.
                if std::mem::take(&mut filled) + EVENT_SIZES[1] < BUFFER {
                    return;
                } else if reads == MAX_READS {
                    return self.changes.record_everything();
                }
            }
        }
    }

    /// Has everything that is cached read again.
    pub fn invalidate_all(&self) {
        let _recording = self.lock();
        self.changes.record_everything();
    }

    /// Watch before you read. `None` if the kernel refuses, which leaves the directory to the timed check.
    pub(super) fn watch_directory(
        &self,
        _: &IoPermit<'_>,
        directory: &Path,
        interest: Interest<'_>,
    ) -> Option<i32> {
        let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::ATTRIB;
        let contents = match interest {
            // A write through a mapping raises no event before the close.
            Interest::Contents => WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE,
            Interest::Name(_) => WatchFlags::empty(),
        };
        let options = WatchFlags::MASK_ADD
            | WatchFlags::ONLYDIR
            | WatchFlags::DONT_FOLLOW
            | WatchFlags::EXCL_UNLINK;
        let watch = self.add_watch(directory, names | contents | options)?;
        let mut state = self.lock();
        match (state.directories.entry(watch).or_insert_with(|| Some(HashSet::default())), interest)
        {
            (Some(names), Interest::Name(name)) => drop(names.insert(name.into())),
            (names, _) => *names = None,
        }
        if state.directories.len() > self.max_watches {
            // Starting afresh gives the watches to the directories that are in use now.
            let all = std::mem::take(&mut state.directories);
            self.changes.record_everything();
            drop(state);
            all.into_keys().for_each(|watch| self.remove_watch(watch));
            // Again, for whatever was read under a watch that was about to go.
            self.invalidate_all();
        }
        Some(watch)
    }

    /// Watches the inode itself, whatever names it has now or later. Follow this with [`Self::unwatch_file`].
    pub(super) fn watch_file(&self, _: &IoPermit<'_>, file: &File) -> Option<i32> {
        let events = WatchFlags::MODIFY
            | WatchFlags::ATTRIB
            | WatchFlags::MOVE_SELF
            | WatchFlags::CLOSE_WRITE;
        let _adding = self.changing_file_watches.lock();
        let watch =
            self.add_watch(format!("/proc/self/fd/{}", file.as_raw_fd()).as_ref(), events)?;
        self.lock().files.entry(watch).or_default().opens += 1;
        Some(watch)
    }

    pub(super) fn unwatch_file(&self, watch: i32) {
        let _removing = self.changing_file_watches.lock();
        let mut state = self.lock();
        let Some(file) = state.files.get_mut(&watch) else { return };
        file.opens -= 1;
        if file.opens == 0 {
            state.files.remove(&watch);
            drop(state);
            self.remove_watch(watch);
        }
    }

    /// Of all the events so far.
    pub(super) fn counts(&self, watch: Option<i32>) -> EventCounts {
        self.catch_up();
        watch.and_then(|watch| Some(self.lock().files.get(&watch)?.counts)).unwrap_or_default()
    }

    fn add_watch(&self, path: &Path, flags: WatchFlags) -> Option<i32> {
        let watch = inotify::add_watch(self.inotify.as_ref()?, path, flags);
        if watch == Err(Errno::NOSPC) {
            let message = "out of inotify watches, so some changes take up to 1s to show";
            events::warn_sparingly(
                Topic::Watches,
                format_args!("{message}; raise fs.inotify.max_user_watches"),
            );
        }
        watch.ok()
    }

    fn remove_watch(&self, watch: i32) {
        // It fails only for a watch that is gone already.
        self.inotify.iter().for_each(|inotify| _ = inotify::remove_watch(inotify, watch));
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
