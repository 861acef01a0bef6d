//! The main thread's work: signals, the watch for stuck storage, and the steps of a shutdown. It never blocks on a file.

use std::io;
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use mio::{Events, Interest, Poll, Token, Waker};
use sd_notify::NotifyState;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};
use signal_hook_mio::v1_0::Signals;

use super::notify::notify;
use super::reload::Command;
use crate::clock::Moment;
use crate::observe::metrics::Counters;
use crate::observe::{events, sink};
use crate::server::reactor::{Message, Reactors};
use crate::server::request::Shared;
use crate::sys;

const MONITOR_EVERY: Duration = Duration::from_millis(250);
/// Storage that has not answered a call in this time, or in the disk timeout, counts as stuck.
const STUCK_AFTER: Duration = Duration::from_secs(2);
/// How long the loops get to close their sockets. A process with a stuck worker can outlive its exit, and keep them.
const ABORT_TIME: Duration = Duration::from_millis(500);
const FLUSH_TIME: Duration = Duration::from_secs(2);

pub struct Control {
    poll: Poll,
    signals: Signals,
    loops: Arc<Loops>,
    /// Only then can anybody ask whether the roots are there.
    has_admin: bool,
}

struct Loops {
    running: AtomicUsize,
    waker: Waker,
}

/// Held by a loop's thread. Tells the main thread when that loop ends, for whatever reason.
pub struct ExitGuard(Arc<Loops>);

impl Drop for ExitGuard {
    fn drop(&mut self) {
        self.0.running.fetch_sub(1, Ordering::Release);
        self.0.waker.wake().ok();
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Serving,
    /// Still serving, but not ready, so that a balancer can move its traffic.
    Delaying,
    Draining,
    Aborting(ExitCode),
}

impl Control {
    pub fn new(has_admin: bool) -> io::Result<Self> {
        let poll = Poll::new()?;
        // With handlers of its own, a process gets these as PID 1 too.
        let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2, SIGXFSZ])?;
        poll.registry().register(&mut signals, Token(0), Interest::READABLE)?;
        let loops = Arc::new(Loops {
            running: AtomicUsize::new(0),
            waker: Waker::new(poll.registry(), Token(1))?,
        });
        Ok(Self { poll, signals, loops, has_admin })
    }

    pub fn exit_guard(&self) -> ExitGuard {
        self.loops.running.fetch_add(1, Ordering::Relaxed);
        ExitGuard(Arc::clone(&self.loops))
    }

    pub fn supervise(
        mut self,
        reactors: &Reactors,
        commands: &mpsc::SyncSender<Command>,
    ) -> io::Result<ExitCode> {
        let shared = &reactors.shared;
        notify(&[NotifyState::Ready]);
        let (mut stage, mut deadline) = (Stage::Serving, Moment::NEVER);
        let (mut events, mut reported) = (Events::with_capacity(2), DroppedLines::default());
        let mut trimmer = MemoryTrimmer::default();
        let code = loop {
            match self.poll.poll(&mut events, Some(MONITOR_EVERY.min(deadline - Moment::now()))) {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
            let (now, timeouts) = (Moment::now(), shared.settings().config.timeouts);
            let abort = |code| {
                reactors.tell_all(|| Message::Abort);
                (Stage::Aborting(code), now + ABORT_TIME)
            };
            for signal in self.signals.pending() {
                match (signal, stage) {
                    (SIGHUP, _) => drop(commands.try_send(Command::Reload)),
                    (SIGUSR1, _) => drop(commands.try_send(Command::ReopenLog)),
                    (SIGUSR2, _) => events::warn(format_args!(
                        "ignored SIGUSR2; to run a new binary, restart the server"
                    )),
                    // It would kill. The write that went past `ulimit -f`, to a log or a memfd, fails anyway.
                    (SIGXFSZ, _) => {}
                    (_, Stage::Serving) => {
                        shared.is_stopping.store(true, Ordering::Relaxed);
                        notify(&[NotifyState::Stopping]);
                        (stage, deadline) = (Stage::Delaying, now + timeouts.shutdown_delay);
                    }
                    _ => (stage, deadline) = abort(ExitCode::from(128 + signal as u8)),
                }
            }
            let running = self.loops.running.load(Ordering::Acquire);
            match stage {
                Stage::Serving | Stage::Delaying if running < reactors.mailboxes.len() => {
                    (stage, deadline) = abort(ExitCode::FAILURE);
                }
                Stage::Delaying if now >= deadline => {
                    events::info(format_args!("draining; a second signal stops at once"));
                    reactors.tell_all(|| Message::Drain);
                    (stage, deadline) = (Stage::Draining, now + timeouts.drain);
                }
                Stage::Draining if running == 0 => break ExitCode::SUCCESS,
                Stage::Draining if now >= deadline => {
                    events::warn(format_args!(
                        "--drain-timeout has passed; closing the remaining connections"
                    ));
                    (stage, deadline) = abort(ExitCode::SUCCESS);
                }
                Stage::Aborting(code) if running == 0 || now >= deadline => break code,
                _ => {}
            }
            shared.workers.monitor(STUCK_AFTER.min(timeouts.disk));
            if self.has_admin {
                shared.workers.check_roots(now);
            }
            reported.update(now);
            trimmer.update(shared, now);
        };
        let patience = if code == ExitCode::SUCCESS { FLUSH_TIME } else { FLUSH_TIME / 20 };
        let deadline = Moment::now() + patience;
        shared
            .settings()
            .access_logs
            .all
            .iter()
            .for_each(|(_, log)| log.flush(deadline - Moment::now()));
        reported.update(Moment::NEVER);
        shared.event_log.flush(patience);
        Ok(code)
    }
}

#[derive(Default)]
struct DroppedLines {
    count: u64,
    quiet_until: Moment,
}

impl DroppedLines {
    fn update(&mut self, now: Moment) {
        let count = sink::dropped_lines();
        if count > self.count && now >= self.quiet_until {
            events::warn(format_args!(
                "dropped {} log lines: the log is blocked or failing",
                count - self.count
            ));
            *self = Self { count, quiet_until: now + Duration::from_secs(5) };
        }
    }
}

/// Gives back what changed files and a spell of work have left behind, once the work pauses.
#[derive(Default)]
struct MemoryTrimmer {
    /// Work done and open connections at the last look.
    seen: (u64, usize),
    has_worked: bool,
    /// The epoch and the count of closed files at the last sweep.
    swept: (u64, u64),
    next_sweep: Moment,
}

impl MemoryTrimmer {
    fn update(&mut self, shared: &Shared, now: Moment) {
        let work =
            (shared.counters.iter().map(Counters::work_done).sum(), shared.connection_count());
        if std::mem::replace(&mut self.seen, work) != work {
            self.has_worked = true;
            return;
        }
        let changes = &shared.workers.watcher().changes;
        // The extents of a file are of no use once it is closed.
        let state = (changes.epoch(), shared.workers.closed_files());
        let must_sweep = now >= self.next_sweep && state != self.swept;
        if must_sweep {
            self.swept = state;
            shared.cache.drop_changed(changes);
            // A busy directory beside the root must not keep an idle server sweeping.
            self.next_sweep = now + (Moment::now() - now) * 1000;
        }
        if std::mem::take(&mut self.has_worked) || must_sweep {
            sys::process::trim_allocator();
        }
    }
}
