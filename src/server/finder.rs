//! Finds the answers to the core's questions for one loop: the cache, shared reads, and the upkeep of hot entries.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::errands::{Errand, Errands, Inquiry, Purpose, Sponsor, Wait};
use super::polish::Polisher;
use super::shared::Shared;
use super::verdicts::Verdicts;
use crate::clock::Moment;
use crate::config::Config;
use crate::disk::{Job, Lookup, Output};
use crate::http::encoding::Accepted;
use crate::site::content::{Content, OpenFile};
use crate::site::entry::{Entry, Fact, Found};
use crate::site::freshness::{MAX_AGE, Standing};
use crate::site::key::{Key, KeyRef, Kind};
use crate::site::{Question, Site};

/// How long a large file stays open after its last check, in case it is asked for again.
const KEEP_OPEN: Duration = Duration::from_millis(1500);

/// Why a question has no answer without a trip.
pub struct Miss {
    /// The cached entry that cannot be served as it is.
    pub stale: Option<Arc<Entry>>,
    /// Its check is not worth waiting for beyond this time.
    pub ask_again_at: Moment,
}

impl Miss {
    pub const UNKNOWN: Self = Self { stale: None, ask_again_at: Moment::NEVER };
}

pub struct Finder {
    pub errands: Errands,
    kept: Kept,
}

struct Kept {
    shared: Arc<Shared>,
    /// The latest errand for each question that is being answered, by the question's hash.
    in_flight: foldhash::HashMap<u64, Rc<Errand>>,
    verdicts: Verdicts,
    /// Oldest first, each with the time to let it close.
    open_files: VecDeque<(Moment, Arc<OpenFile>)>,
    polisher: Polisher,
}

impl Finder {
    pub fn new(shared: Arc<Shared>, times_tasks: bool) -> io::Result<Self> {
        let (in_flight, verdicts, open_files, polisher) = Default::default();
        Ok(Self {
            errands: Errands::new(times_tasks)?,
            kept: Kept { shared, in_flight, verdicts, open_files, polisher },
        })
    }

    pub fn recall(
        &mut self,
        site: &Arc<Site>,
        key: KeyRef<'_>,
        accepted: Accepted,
        config: &Config,
        now: Moment,
    ) -> Result<Fact, Miss> {
        if let Kind::Password(_) = key.kind() {
            return self
                .kept
                .verdicts
                .get(key, now)
                .map(Fact::PasswordIsRight)
                .ok_or(Miss::UNKNOWN);
        }
        let entry = self.kept.shared.cache.get(key).ok_or(Miss::UNKNOWN)?;
        let miss = |entry, ask_again_at| Err(Miss { stale: Some(entry), ask_again_at });
        if !self.kept.shared.storage.watcher.changes.spared(&entry.evidence) {
            return miss(entry, Moment::NEVER);
        }
        entry.hits.store(entry.hits.load(Ordering::Relaxed).saturating_add(1), Ordering::Relaxed);
        if entry.claim_check(now) {
            let question = Question { site: Arc::clone(site), key: key.to_key(), accepted };
            self.launch(question, Some(Arc::clone(&entry)), None, config, now);
        }
        match (files_to_serve(&entry, accepted), entry.standing(now, config.timeouts.disk)) {
            (Some(open_files), Standing::Serve) => Ok(Fact::Entry(entry, open_files)),
            (Some(_), Standing::WaitUntil(moment)) => miss(entry, moment),
            (None, _) | (_, Standing::Expired) => miss(entry, Moment::NEVER),
        }
    }

    /// Joins or starts the errand that answers a question. Hands the question back if the queue is full.
    pub fn ask(
        &mut self,
        question: Question,
        stale: Option<Arc<Entry>>,
        sponsor: Sponsor<'_>,
        config: &Config,
        now: Moment,
    ) -> Result<Wait, Question> {
        // An older errand may be stuck on a path that has since been pointed elsewhere.
        let is_joinable =
            |errand: &&Rc<Errand>| errand.is_wanted() && now < errand.launched + MAX_AGE;
        if let Some(errand) = self.kept.errand_for(&question).filter(is_joinable) {
            return Ok(errand.join(sponsor));
        }
        let questions = &self.kept.shared.questions;
        if questions.load(Ordering::Relaxed) >= config.workers + config.queue {
            return Err(question);
        }
        questions.fetch_add(1, Ordering::Relaxed);
        Ok(self.launch(question, stale, Some(sponsor), config, now).join(sponsor))
    }

    pub fn prefetch(&mut self, question: Question, config: &Config, now: Moment) {
        if config.cache_size > 0 && self.kept.errand_for(&question).is_none() {
            self.launch(question, None, None, config, now);
        }
    }

    /// Whether a request that arrived at this time may use a finished errand's answer, or must ask again.
    pub fn may_use(&self, errand: &Errand, arrived: Moment, is_first_try: bool) -> bool {
        let (Some(inquiry), Some(Output::Answer(Ok(Fact::Entry(entry, _))))) =
            (errand.inquiry(), errand.output())
        else {
            return true;
        };
        // It may have joined a check, and those do not compress.
        let is_unfit = matches!(&entry.found, Found::File(file) if !file.suits(inquiry.accepted));
        let changes = &self.kept.shared.storage.watcher.changes;
        !is_unfit && entry.answers(changes, errand.launched, arrived, is_first_try)
    }

    /// Takes the completions, and tells `wake` the slots of the connections that wait for them.
    pub fn collect(&mut self, config: &Config, now: Moment, wake: impl FnMut(usize)) {
        let kept = &mut self.kept;
        let absorb = |errand: &Errand, output: &Output| match &errand.purpose {
            Purpose::Answer(inquiry) => {
                kept.retire(errand, inquiry);
                kept.remember(inquiry, output, config, now);
            }
            Purpose::Polish(key) => kept.polisher.finish(&kept.shared.cache, key, output),
            Purpose::Transfer => {}
        };
        self.errands.collect(absorb, wake);
    }

    /// Does what is due, and returns when more will be.
    pub fn tend(&mut self, now: Moment) -> Moment {
        let Kept { shared, open_files, polisher, .. } = &mut self.kept;
        while open_files.pop_front_if(|(expires, _)| now >= *expires).is_some() {}
        if let Some((key, polish)) = polisher.next(shared, now) {
            self.errands.launch(Job::Polish(polish), Purpose::Polish(key), None, now);
        }
        open_files.front().map_or(Moment::NEVER, |(expires, _)| *expires).min(polisher.due())
    }

    fn launch(
        &mut self,
        question: Question,
        previous: Option<Arc<Entry>>,
        sponsor: Option<Sponsor<'_>>,
        config: &Config,
        now: Moment,
    ) -> Rc<Errand> {
        let (key, accepted) = (question.key.clone(), question.accepted);
        // With the cache off, every request takes its own trip.
        let is_shared = config.cache_size > 0 || matches!(key.borrowed().kind(), Kind::Password(_));
        let shared_as = is_shared.then(|| self.kept.hash(&key, accepted));
        let (is_check, cache_size) = (sponsor.is_none(), config.cache_size);
        let inquiry = Inquiry { key, accepted, replaces: previous.is_some(), is_check };
        let job = Job::answering(Lookup { question, previous, is_check, cache_size, trace: None });
        let errand = self.errands.launch(job, Purpose::Answer(inquiry), sponsor, now);
        if let Some(hash) = shared_as {
            self.kept.in_flight.insert(hash, Rc::clone(&errand));
        }
        errand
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

    fn errand_for(&self, Question { key, accepted, .. }: &Question) -> Option<&Rc<Errand>> {
        let errand = self.in_flight.get(&self.hash(key, *accepted))?;
        errand
            .inquiry()
            .is_some_and(|it| it.key == *key && it.accepted == *accepted)
            .then_some(errand)
    }

    fn retire(&mut self, errand: &Errand, inquiry: &Inquiry) {
        self.shared.questions.fetch_sub(usize::from(!inquiry.is_check), Ordering::Relaxed);
        let hash = self.hash(&inquiry.key, inquiry.accepted);
        if let Some(later) = self.in_flight.remove(&hash).filter(|it| !std::ptr::eq(&**it, errand))
        {
            self.in_flight.insert(hash, later);
        }
    }

    fn remember(&mut self, inquiry: &Inquiry, output: &Output, config: &Config, now: Moment) {
        let (Inquiry { key, replaces, is_check, .. }, cache) = (inquiry, &self.shared.cache);
        match output {
            &Output::Answer(Ok(Fact::PasswordIsRight(is_right))) => {
                self.verdicts.insert(key.clone(), is_right, now)
            }
            Output::Answer(Ok(Fact::Entry(entry, open_files))) if config.cache_size > 0 => {
                if *replaces {
                    cache.replace(key, entry)
                } else {
                    cache.offer(key, entry)
                }
                self.keep_open(open_files, config, now);
                self.polisher.consider(key, entry, config, now);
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
