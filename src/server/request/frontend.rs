//! One loop's front end to the cache: it answers queries from there, or by a look-up that requests can share.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::io;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::auth_cache::AuthCache;
use super::extents::Demand;
use super::pending::{PendingLookup, PendingTask, PendingTasks, Wait, Waiter};
use super::recompressor::Recompressor;
use super::shared::{Settings, Shared};
use crate::cache::body::Body;
use crate::cache::content::Content;
use crate::cache::dictionaries::Dictionaries;
use crate::cache::entry::{Entry, Found, Resolution};
use crate::cache::freshness::{Freshness, MAX_AGE};
use crate::cache::key::{Key, KeyRef, Kind};
use crate::cache::open_file::OpenFile;
use crate::cache::representation::Effort;
use crate::cache::site::Site;
use crate::clock::Moment;
use crate::disk::{Job, Lookup, Output, Purpose};
use crate::http::encoding::Accepted;
use crate::site::Query;

/// How long a large file stays open after its last check, in case it is asked for again.
const KEEP_OPEN: Duration = Duration::from_millis(1500);
const MAX_IN_BACKGROUND: usize = 16;
/// One for each address.
const MAX_PASSWORD_CHECKS: usize = 1024;

/// Why a query has no answer without a worker.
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
    /// As of this turn.
    pub settings: Arc<Settings>,
    shared: Arc<Shared>,
    /// The latest task for each query that is being answered, by the query's hash.
    in_flight: HashMap<u64, Rc<PendingTask>>,
    /// By address. Each has one at a time, so addresses take turns.
    password_checks: HashMap<Option<IpAddr>, Rc<PendingTask>>,
    auth_cache: AuthCache,
    /// Oldest first, each with the time to let it close.
    open_files: VecDeque<(Moment, Arc<OpenFile>)>,
    /// The provisional entries that are being completed.
    in_background: HashSet<Key>,
    recompressor: Recompressor,
    demand: Demand,
}

impl CacheFrontend {
    pub fn new(shared: Arc<Shared>, times_tasks: bool) -> io::Result<Self> {
        let (in_flight, password_checks, auth_cache, open_files, in_background, recompressor) =
            Default::default();
        let (pending, settings) = (PendingTasks::new(times_tasks)?, shared.settings());
        Ok(Self {
            pending,
            settings,
            shared,
            in_flight,
            password_checks,
            auth_cache,
            open_files,
            in_background,
            recompressor,
            demand: Demand::default(),
        })
    }

    pub fn get(
        &mut self,
        site: &Arc<Site>,
        key: KeyRef<'_>,
        accepted: Accepted,
        now: Moment,
    ) -> Result<Resolution, Miss> {
        if let Kind::Password(_) = key.kind() {
            return self
                .auth_cache
                .get(key, now)
                .map(Resolution::PasswordIsRight)
                .ok_or(Miss::UNKNOWN);
        }
        let entry = self.shared.cache.get(key).ok_or(Miss::UNKNOWN)?;
        let miss = |entry, ask_again_at| Err(Miss { stale: Some(entry), ask_again_at });
        if !self.shared.workers.watcher().changes.is_unchanged(&entry.dependencies) {
            return miss(entry, Moment::NEVER);
        }
        entry.hits.store(entry.hits.load(Ordering::Relaxed).saturating_add(1), Ordering::Relaxed);
        if entry.claim_check(now) {
            let query = Query { site: Arc::clone(site), key: key.to_key(), accepted };
            self.launch(query, Purpose::Check, Some(Arc::clone(&entry)), None, None, now);
        }
        match (
            files_to_serve(&entry, accepted, self.shared.workers.dictionaries()),
            entry.freshness(now, self.settings.config.timeouts.disk),
        ) {
            (Some(open_files), Freshness::Serve) => Ok(Resolution::Entry(entry, open_files)),
            (Some(_), Freshness::WaitUntil(moment)) => miss(entry, moment),
            (None, _) | (_, Freshness::Expired) => miss(entry, Moment::NEVER),
        }
    }

    /// Joins or starts the task that answers a query, or the one that it must wait behind. Hands the query back if
    /// the queue is full.
    pub fn ask(
        &mut self,
        query: Query,
        stale: Option<Arc<Entry>>,
        client: Option<IpAddr>,
        waiter: Waiter<'_>,
        now: Moment,
    ) -> Result<Wait, Query> {
        // An older task may be stuck on a path that has since been pointed elsewhere.
        if let Some(task) =
            self.task_for(&query).filter(|it| it.is_wanted() && now < it.launched + MAX_AGE)
        {
            return Ok(task.join(waiter));
        }
        let is_password = is_password(&query);
        let config = &self.settings.config;
        if is_password {
            if let Some(earlier) = self.password_checks.get(&client).filter(|it| it.is_wanted()) {
                return Ok(earlier.join(waiter));
            } else if self.password_checks.len() >= MAX_PASSWORD_CHECKS {
                return Err(query);
            }
        } else if self.shared.lookups.load(Ordering::Relaxed) >= config.workers + config.queue {
            return Err(query);
        }
        let task = self.launch(query, Purpose::Request, stale, client, Some(waiter), now);
        if is_password {
            self.password_checks.insert(client, Rc::clone(&task));
        } else {
            self.shared.lookups.fetch_add(1, Ordering::Relaxed);
        }
        Ok(task.join(waiter))
    }

    pub fn prefetch(&mut self, query: Query, now: Moment) {
        if self.has_cache() && self.task_for(&query).is_none() {
            self.launch(query, Purpose::Check, None, None, None, now);
        }
    }

    /// Whether a request that arrived at this time may use a finished task's answer, or must ask again.
    pub fn may_use(&self, task: &PendingTask, arrived: Moment) -> bool {
        let (Some(lookup), Some(Output::Answer(Ok(Resolution::Entry(entry, _))))) =
            (&task.lookup, task.output())
        else {
            return true;
        };
        // It may have joined a check, and those do not compress.
        entry.found.file().is_none_or(|file| {
            file.suits(lookup.query.accepted, self.shared.workers.dictionaries())
        }) && entry.answers(&self.shared.workers.watcher().changes, task.launched, arrived)
    }

    /// A body that is on disk, from memory if it is hot.
    pub fn cached_body(&mut self, body: &Body, now: Moment) -> Option<Body> {
        let read = |extent| drop(self.pending.launch(Job::Extent(extent), None, None, now));
        self.demand.substitute(body, &self.shared.cache, now, read)
    }

    /// Whether a finished task has read rules files that have changed since.
    pub fn has_old_rules(&self, task: &PendingTask) -> bool {
        matches!(task.output(), Some(Output::Answer(Ok(Resolution::Entry(entry, _))))
            if matches!(entry.found, Found::Site(_))
                && !self.shared.workers.watcher().changes.is_unchanged(&entry.dependencies))
    }

    /// Takes the completions, and tells `wake` the slots of the connections that wait for them.
    pub fn collect(&mut self, now: Moment, mut wake: impl FnMut(usize)) {
        self.pending.take_completions();
        while let Some(task) = self.pending.next_finished(&mut wake) {
            if let (Some(lookup), Some(output)) = (&task.lookup, task.output()) {
                self.retire(&task, lookup);
                self.remember(lookup, output, now);
            } else if let Some(Output::Extent(id, entry)) = task.output() {
                self.shared.cache.replace(&id.key().to_key(), entry);
            }
        }
    }

    /// Lets unused files close, and starts the next recompression. Returns the next deadline.
    pub fn handle_timeout(&mut self, now: Moment) -> Moment {
        while self.open_files.pop_front_if(|(expires, _)| now >= *expires).is_some() {}
        if let Some((query, entry)) = self.recompressor.next(&self.shared, now) {
            self.launch(query, Purpose::Background(Effort::Thorough), Some(entry), None, None, now);
        }
        self.open_files
            .front()
            .map_or(Moment::NEVER, |(expires, _)| *expires)
            .min(self.recompressor.due())
    }

    fn has_cache(&self) -> bool {
        self.settings.budget.cache > 0
    }

    fn launch(
        &mut self,
        query: Query,
        purpose: Purpose,
        previous: Option<Arc<Entry>>,
        client: Option<IpAddr>,
        waiter: Option<Waiter<'_>>,
        now: Moment,
    ) -> Rc<PendingTask> {
        // With the cache off, every request takes its own trip.
        let is_shared =
            (self.has_cache() || is_password(&query)) && !matches!(purpose, Purpose::Background(_));
        let shared_as = is_shared.then(|| self.hash(&query));
        let pending =
            PendingLookup { query: query.clone(), purpose, replaces: previous.is_some(), client };
        let lookup = Lookup {
            query,
            purpose,
            previous,
            client,
            cache_size: self.settings.budget.cache,
            trace: None,
        };
        let task = self.pending.launch(Job::Lookup(lookup), Some(pending), waiter, now);
        self.in_flight.extend(shared_as.map(|hash| (hash, Rc::clone(&task))));
        task
    }

    fn hash(&self, Query { key, accepted, .. }: &Query) -> u64 {
        self.in_flight.hasher().hash_one((key, key.borrowed().kind(), accepted))
    }

    fn task_for(&self, query: &Query) -> Option<&Rc<PendingTask>> {
        let is_same =
            |it: &PendingLookup| it.query.key == query.key && it.query.accepted == query.accepted;
        self.in_flight
            .get(&self.hash(query))
            .filter(|task| task.lookup.as_ref().is_some_and(is_same))
    }

    fn retire(
        &mut self,
        task: &Rc<PendingTask>,
        PendingLookup { query, purpose, client, .. }: &PendingLookup,
    ) {
        fn forget<K: Eq + std::hash::Hash>(
            tasks: &mut HashMap<K, Rc<PendingTask>>,
            key: K,
            task: &Rc<PendingTask>,
        ) {
            if let Some(later) = tasks.remove(&key).filter(|it| !Rc::ptr_eq(it, task)) {
                tasks.insert(key, later);
            }
        }
        let hash = self.hash(query);
        forget(&mut self.in_flight, hash, task);
        match purpose {
            Purpose::Request if is_password(query) => {
                forget(&mut self.password_checks, *client, task)
            }
            Purpose::Request => _ = self.shared.lookups.fetch_sub(1, Ordering::Relaxed),
            Purpose::Check => {}
            Purpose::Background(Effort::Quick) => _ = self.in_background.remove(&query.key),
            Purpose::Background(Effort::Thorough) => self.recompressor.is_running = false,
        }
    }

    fn remember(&mut self, lookup: &PendingLookup, output: &Output, now: Moment) {
        let (key, cache) = (&lookup.query.key, &self.shared.cache);
        let (entry, open_files) = match output {
            &Output::Answer(Ok(Resolution::PasswordIsRight(is_right))) => {
                return self.auth_cache.insert(key.clone(), is_right, now);
            }
            Output::Answer(Ok(Resolution::Entry(entry, open_files))) => (entry, open_files),
            // An entry whose check has failed must not be served on.
            _ if lookup.replaces && lookup.purpose == Purpose::Check => return cache.remove(key),
            _ => return,
        };
        if self.has_cache() {
            let etag = |entry: &Entry| entry.found.file().map(|file| file.plain.etag);
            match lookup.purpose {
                // It may have taken so long that a newer version is cached.
                Purpose::Background(_)
                    if cache.get(key.borrowed()).is_none_or(|it| etag(&it) != etag(entry)) => {}
                _ if lookup.replaces => cache.replace(key, entry),
                _ => cache.offer(key, entry),
            }
            self.keep_open(open_files, now);
            self.recompressor.consider(&lookup.query, entry, &self.settings.config, now);
        }
        if entry.found.file().is_some_and(|file| file.is_provisional)
            && self.in_background.len() < MAX_IN_BACKGROUND
            && self.in_background.insert(key.clone())
        {
            let purpose = Purpose::Background(Effort::Quick);
            self.launch(
                lookup.query.clone(),
                purpose,
                Some(Arc::clone(entry)),
                lookup.client,
                None,
                now,
            );
        }
    }

    fn keep_open(&mut self, files: &[Arc<OpenFile>], now: Moment) {
        for file in files {
            self.open_files.push_back((now + KEEP_OPEN, Arc::clone(file)));
            if self.open_files.len()
                > (self.shared.descriptor_limit / 32 / self.settings.config.loops).min(1024)
            {
                self.open_files.pop_front();
            }
        }
    }
}

fn is_password(query: &Query) -> bool {
    matches!(query.key.borrowed().kind(), Kind::Password(_))
}

/// What must stay open to serve an entry to this client; `None` if a worker has work to do first.
fn files_to_serve(
    entry: &Entry,
    accepted: Accepted,
    dictionaries: &Dictionaries,
) -> Option<Vec<Arc<OpenFile>>> {
    let Some(file) = entry.found.file() else { return Some(Vec::new()) };
    match &file.best_for(accepted).content {
        _ if !file.suits(accepted, dictionaries) => None,
        Content::Memory(_) => Some(Vec::new()),
        Content::Disk(open) => Some(vec![open.upgrade().filter(|it| !it.is_stale())?]),
    }
}
