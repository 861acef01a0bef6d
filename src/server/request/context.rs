//! Per-loop state that every request needs: clock, configuration, cache and access log.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::frontend::CacheFrontend;
use super::pending::{Wait, Waiter};
use super::shared::{Settings, Shared};
use crate::clock::{Date, Moment};
use crate::config::Config;
use crate::disk::Job;
use crate::observe::access::{self, AccessLog, Line};
use crate::observe::metrics::Counters;

/// Access log lines go to their writers after this long at most.
const LOG_DELAY: Duration = Duration::from_millis(50);

pub struct LoopContext {
    /// The time of this turn. Nothing below the reactor reads the clock.
    pub now: Moment,
    pub date: Date,
    pub settings: Arc<Settings>,
    pub shared: Arc<Shared>,
    pub frontend: CacheFrontend,
    pub loop_index: usize,
    /// When the loop was told to drain.
    pub draining_since: Option<Moment>,
    /// Whether the loop's connections hold all the memory that they may.
    pub is_short_of_memory: bool,
    pub(super) log: AccessLog,
    log_due: Moment,
}

impl LoopContext {
    pub fn new(loop_index: usize, shared: Arc<Shared>, times_tasks: bool) -> io::Result<Self> {
        let frontend = CacheFrontend::new(Arc::clone(&shared), times_tasks)?;
        Ok(Self {
            now: Moment::now(),
            date: Date::now(),
            settings: Arc::clone(&frontend.settings),
            frontend,
            shared,
            loop_index,
            draining_since: None,
            is_short_of_memory: false,
            log: AccessLog::default(),
            log_due: Moment::NEVER,
        })
    }

    /// No two turns have the same time, so a time also says in which turn something happened.
    pub fn begin_turn(&mut self, now: Moment) {
        self.now = now.max(self.now + Duration::from_micros(1));
    }

    pub fn reload(&mut self) {
        self.settings = self.shared.settings();
        self.frontend.settings = Arc::clone(&self.settings);
    }

    /// Flushes the access log and runs the cache's upkeep, if they are due. Returns the next deadline.
    pub fn handle_timeout(&mut self) -> Moment {
        if self.now >= self.log_due {
            self.flush_log();
        }
        self.frontend.handle_timeout(self.now).min(self.log_due)
    }

    /// Posts the turn's tasks as one batch.
    pub fn post_tasks(&mut self) {
        let posted = self.frontend.pending.post_batch(&self.shared.workers);
        self.counters().tasks.add(posted as u64);
    }

    pub fn config(&self) -> &Config {
        &self.settings.config
    }

    pub fn counters(&self) -> &Counters {
        &self.shared.counters[self.loop_index]
    }

    pub fn flush_log(&mut self) {
        self.log.flush();
        self.log_due = Moment::NEVER;
    }

    pub(super) fn finish_log_line(&mut self, line: Line, body_bytes: u64, duration: Duration) {
        self.log.finish(line, body_bytes, duration);
        self.log_due = self.log_due.min(self.now + LOG_DELAY);
        if self.log.buffered >= access::BATCH {
            self.flush_log();
        }
    }

    /// Has a worker do part of a response that is decided. That is never refused.
    pub(super) fn transfer(&mut self, job: Job, waiter: Waiter<'_>) -> Wait {
        self.frontend.pending.launch(job, None, Some(waiter), self.now).join(waiter)
    }
}
