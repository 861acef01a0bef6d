//! Finds the answers to the core's queries for one loop: the cache, shared reads, and the upkeep of hot entries.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::pending::{PendingTask, PendingTasks, Inquiry, Purpose, Waiter, Wait};
use super::recompress::Recompressor;
use super::shared::Shared;
use super::auth_cache::AuthCache;
use crate::clock::Moment;
use crate::config::Config;
use crate::disk::{Job, Lookup, Output};
use crate::http::encoding::Accepted;
use crate::site::content::{Content, OpenFile};
use crate::site::entry::{Entry, Resolution, Found};
use crate::site::freshness::{MAX_AGE, Freshness};
use crate::site::key::{Key, KeyRef, Kind};
use crate::site::{Query, Site};

/// How long a large file stays open after its last check, in case it is asked for again.
const KEEP_OPEN: Duration = Duration::from_millis(1500);

/// Why a query has no answer without a trip.
pub struct Miss {
    /// The cached entry that cannot be served as it is.
    pub stale: Option<Arc<Entry>>,
    /// Its check is not worth waiting for beyond this time.
    pub ask_again_at: Moment,
}

impl Miss {
    pub const UNKNOWN: Self = Self { stale: None, ask_again_at: Moment::NEVER };
}

pub struct CacheFrontend {
    pub pending: PendingTasks,
    kept: Kept,
}

struct Kept {
    shared: Arc<Shared>,
    /// The latest task for each query that is being answered, by the query's hash.
    in_flight: foldhash::HashMap<u64, Rc<PendingTask>>,
    auth_cache: AuthCache,
    /// Oldest first, each with the time to let it close.
    open_files: VecDeque<(Moment, Arc<OpenFile>)>,
    recompressor: Recompressor,
}

impl CacheFrontend {
    pub fn new(shared: Arc<Shared>, times_tasks: bool) -> io::Result<Self> {
        let (in_flight, auth_cache, open_files, recompressor) = Default::default();
        Ok(Self {
            pending: PendingTasks::new(times_tasks)?,
            kept: Kept { shared, in_flight, auth_cache, open_files, recompressor },
        })
    }

    pub fn recall(
        &mut self,
        site: &Arc<Site>,
        key: KeyRef<'_>,
        accepted: Accepted,
        config: &Config,
        now: Moment,
    ) -> Result<Resolution, Miss> {
        if let Kind::Password(_) = key.kind() {
            return self
                .kept
                .auth_cache
                .get(key, now)
                .map(Resolution::PasswordIsRight)
                .ok_or(Miss::UNKNOWN);
        }
        let entry = self.kept.shared.cache.get(key).ok_or(Miss::UNKNOWN)?;
        let miss = |entry, ask_again_at| Err(Miss { stale: Some(entry), ask_again_at });
        if !self.kept.shared.storage.watcher.changes.is_unchanged(&entry.dependencies) {
            return miss(entry, Moment::NEVER);
        }
        entry.hits.store(entry.hits.load(Ordering::Relaxed).saturating_add(1), Ordering::Relaxed);
        if entry.claim_check(now) {
            let query = Query { site: Arc::clone(site), key: key.to_key(), accepted };
            self.launch(query, Some(Arc::clone(&entry)), None, config, now);
        }
        match (files_to_serve(&entry, accepted), entry.freshness(now, config.timeouts.disk)) {
            (Some(open_files), Freshness::Serve) => Ok(Resolution::Entry(entry, open_files)),
            (Some(_), Freshness::WaitUntil(moment)) => miss(entry, moment),
            (None, _) | (_, Freshness::Expired) => miss(entry, Moment::NEVER),
        }
    }

    /// Joins or starts the task that answers a query. Hands the query back if the queue is full.
    pub fn ask(
        &mut self,
        query: Query,
        stale: Option<Arc<Entry>>,
        waiter: Waiter<'_>,
        config: &Config,
        now: Moment,
    ) -> Result<Wait, Query> {
        // An older task may be stuck on a path that has since been pointed elsewhere.
        let is_joinable =
            |task: &&Rc<PendingTask>| task.is_wanted() && now < task.launched + MAX_AGE;
        if let Some(task) = self.kept.task_for(&query).filter(is_joinable) {
            return Ok(task.join(waiter));
        }
        let queries = &self.kept.shared.queries;
        if queries.load(Ordering::Relaxed) >= config.workers + config.queue {
            return Err(query);
        }
        queries.fetch_add(1, Ordering::Relaxed);
        Ok(self.launch(query, stale, Some(waiter), config, now).join(waiter))
    }

    pub fn prefetch(&mut self, query: Query, config: &Config, now: Moment) {
        if config.cache_size > 0 && self.kept.task_for(&query).is_none() {
            self.launch(query, None, None, config, now);
        }
    }

    /// Whether a request that arrived at this time may use a finished task's answer, or must ask again.
    pub fn may_use(&self, task: &PendingTask, arrived: Moment, is_first_try: bool) -> bool {
        let (Some(inquiry), Some(Output::Answer(Ok(Resolution::Entry(entry, _))))) =
            (task.inquiry(), task.output())
        else {
            return true;
        };
        // It may have joined a check, and those do not compress.
        let is_unfit = matches!(&entry.found, Found::File(file) if !file.suits(inquiry.accepted));
        let changes = &self.kept.shared.storage.watcher.changes;
        !is_unfit && entry.answers(changes, task.launched, arrived, is_first_try)
    }

    /// Takes the completions, and tells `wake` the slots of the connections that wait for them.
    pub fn collect(&mut self, config: &Config, now: Moment, wake: impl FnMut(usize)) {
        let kept = &mut self.kept;
        let absorb = |task: &PendingTask, output: &Output| match &task.purpose {
            Purpose::Answer(inquiry) => {
                kept.retire(task, inquiry);
                kept.remember(inquiry, output, config, now);
            }
            Purpose::Recompress(key) => kept.recompressor.finish(&kept.shared.cache, key, output),
            Purpose::Transfer => {}
        };
        self.pending.collect(absorb, wake);
    }

    /// Does what is due, and returns when more will be.
    pub fn tend(&mut self, now: Moment) -> Moment {
        let Kept { shared, open_files, recompressor, .. } = &mut self.kept;
        while open_files.pop_front_if(|(expires, _)| now >= *expires).is_some() {}
        if let Some((key, recompress)) = recompressor.next(shared, now) {
            self.pending.launch(Job::Recompress(recompress), Purpose::Recompress(key), None, now);
        }
        open_files.front().map_or(Moment::NEVER, |(expires, _)| *expires).min(recompressor.due())
    }

    fn launch(
        &mut self,
        query: Query,
        previous: Option<Arc<Entry>>,
        waiter: Option<Waiter<'_>>,
        config: &Config,
        now: Moment,
    ) -> Rc<PendingTask> {
        let (key, accepted) = (query.key.clone(), query.accepted);
        // With the cache off, every request takes its own trip.
        let is_shared = config.cache_size > 0 || matches!(key.borrowed().kind(), Kind::Password(_));
        let shared_as = is_shared.then(|| self.kept.hash(&key, accepted));
        let (is_check, cache_size) = (waiter.is_none(), config.cache_size);
        let inquiry = Inquiry { key, accepted, replaces: previous.is_some(), is_check };
        let job = Job::answering(Lookup { query, previous, is_check, cache_size, trace: None });
        let task = self.pending.launch(job, Purpose::Answer(inquiry), waiter, now);
        if let Some(hash) = shared_as {
            self.kept.in_flight.insert(hash, Rc::clone(&task));
        }
        task
    }
}

/// What must stay open to serve an entry to this client; `None` if a worker has work to do first.
fn files_to_serve(entry: &Entry, accepted: Accepted) -> Option<Vec<Arc<OpenFile>>> {
    let Found::File(file) = &entry.found else { return Some(Vec::new()) };
    match &file.best_for(accepted).content {
        _ if !file.suits(accepted) => None,
        Content::Memory(_) => Some(Vec::new()),
        Content::Disk(open) => Some(vec![open.upgrade()?]),
    }
}

impl Kept {
    fn hash(&self, key: &Key, accepted: Accepted) -> u64 {
        self.in_flight.hasher().hash_one((key, key.borrowed().kind(), accepted))
    }

    fn task_for(&self, Query { key, accepted, .. }: &Query) -> Option<&Rc<PendingTask>> {
        let task = self.in_flight.get(&self.hash(key, *accepted))?;
        task
            .inquiry()
            .is_some_and(|it| it.key == *key && it.accepted == *accepted)
            .then_some(task)
    }

    fn retire(&mut self, task: &PendingTask, inquiry: &Inquiry) {
        self.shared.queries.fetch_sub(usize::from(!inquiry.is_check), Ordering::Relaxed);
        let hash = self.hash(&inquiry.key, inquiry.accepted);
        if let Some(later) = self.in_flight.remove(&hash).filter(|it| !std::ptr::eq(&**it, task))
        {
            self.in_flight.insert(hash, later);
        }
    }

    fn remember(&mut self, inquiry: &Inquiry, output: &Output, config: &Config, now: Moment) {
        let (Inquiry { key, replaces, is_check, .. }, cache) = (inquiry, &self.shared.cache);
        match output {
            &Output::Answer(Ok(Resolution::PasswordIsRight(is_right))) => {
                self.auth_cache.insert(key.clone(), is_right, now)
            }
            Output::Answer(Ok(Resolution::Entry(entry, open_files))) if config.cache_size > 0 => {
                if *replaces {
                    cache.replace(key, entry)
                } else {
                    cache.offer(key, entry)
                }
                self.keep_open(open_files, config, now);
                self.recompressor.consider(key, entry, config, now);
            }
            // An entry whose check has failed must not be served on.
            _ if *replaces && *is_check => cache.remove(key),
            _ => {}
        }
    }

    fn keep_open(&mut self, files: &[Arc<OpenFile>], config: &Config, now: Moment) {
        for file in files {
            self.open_files.push_back((now + KEEP_OPEN, Arc::clone(file)));
            if self.open_files.len() > (self.shared.descriptor_limit / 32 / config.loops).min(1024)
            {
                self.open_files.pop_front();
            }
        }
    }
}
