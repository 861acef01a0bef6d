//! Finds the answers to the core's questions for one loop: the cache, shared reads, and the upkeep of hot entries.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::errands::{Errand, Errands, Purpose, Sponsor, Wait};
use super::polish::Polisher;
use super::shared::Shared;
use crate::clock::Moment;
use crate::config::Config;
use crate::disk::{Job, Lookup, Output};
use crate::http::encoding::Accepted;
use crate::site::cache::{MAX_AGE, Standing};
use crate::site::content::{Content, OpenFile};
use crate::site::entry::{Answer, Entry, Fact, Found};
use crate::site::key::{Key, KeyRef, Kind};
use crate::site::{Question, Site};

/// How long a large file stays open after its last check, in case it is asked for again.
const KEEP_OPEN: Duration = Duration::from_millis(1500);
const REMEMBER_PASSWORD: Duration = Duration::from_secs(60);
const MAX_PASSWORDS: usize = 4096;

pub enum Recalled {
    Known(Fact),
    /// Known but for its check, which is not worth waiting for beyond this time.
    Checking(Moment),
    Unknown,
}

pub struct Finder {
    pub errands: Errands,
    knowledge: Kept,
}

struct Kept {
    shared: Arc<Shared>,
    /// The latest errand for each question that is being answered.
    in_flight: foldhash::HashMap<(Key, Accepted), Rc<Errand>>,
    /// Verdicts, and when they expire. The standard hasher is keyed strongly enough for secrets.
    passwords: HashMap<Key, (bool, Moment)>,
    /// Oldest first, each with the time to let it close.
    open_files: VecDeque<(Moment, Arc<OpenFile>)>,
    polisher: Polisher,
}

impl Finder {
    pub fn new(shared: Arc<Shared>) -> io::Result<Self> {
        let (in_flight, passwords, open_files, polisher) = Default::default();
        Ok(Self {
            errands: Errands::new()?,
            knowledge: Kept { shared, in_flight, passwords, open_files, polisher },
        })
    }

    pub fn recall(
        &mut self,
        site: &Arc<Site>,
        key: KeyRef<'_>,
        accepted: Accepted,
        config: &Config,
        now: Moment,
    ) -> Recalled {
        let shared = &self.knowledge.shared;
        if let Kind::Password(_) = key.kind() {
            return match self.knowledge.passwords.get(&key.to_key()) {
                Some(&(is_right, expires)) if now < expires => {
                    Recalled::Known(Fact::PasswordIsRight(is_right))
                }
                _ => Recalled::Unknown,
            };
        }
        let Some(entry) = shared
            .cache
            .get(key)
            .filter(|entry| shared.storage.watcher.changes.spared(&entry.evidence))
        else {
            return Recalled::Unknown;
        };
        entry.hits.store(entry.hits.load(Ordering::Relaxed).saturating_add(1), Ordering::Relaxed);
        if entry.claim_check(now) {
            let question = Question { site: Arc::clone(site), key: key.to_key(), accepted };
            self.launch(question, Some(Arc::clone(&entry)), None, config, now);
        }
        let Some(open_files) = files_to_serve(&entry, accepted) else { return Recalled::Unknown };
        match entry.standing(now, config.timeouts.disk) {
            Standing::Serve => Recalled::Known(Fact::Entry(entry, open_files)),
            Standing::WaitUntil(moment) => Recalled::Checking(moment),
            Standing::Expired => Recalled::Unknown,
        }
    }

    /// Joins or starts the errand that answers a question. `None` if the queue is full.
    pub fn ask(
        &mut self,
        question: Question,
        sponsor: Sponsor<'_>,
        config: &Config,
        now: Moment,
    ) -> Option<Wait> {
        if let Some(errand) = self.joinable(&question, now) {
            return Some(errand.join(sponsor));
        }
        let shared = &self.knowledge.shared;
        if shared.questions.load(Ordering::Relaxed) >= config.workers + config.queue {
            return None;
        }
        shared.questions.fetch_add(1, Ordering::Relaxed);
        let previous = shared.cache.get(question.key.borrowed());
        Some(self.launch(question, previous, Some(sponsor), config, now).join(sponsor))
    }

    pub fn prefetch(&mut self, question: Question, config: &Config, now: Moment) {
        let is_asked =
            self.knowledge.in_flight.contains_key(&(question.key.clone(), question.accepted));
        if config.cache_size > 0 && !is_asked {
            self.launch(question, None, None, config, now);
        }
    }

    /// The answer in a finished errand, unless a request that arrived at this time must ask again.
    pub fn answer_for(
        &self,
        wait: &Wait,
        accepted: Accepted,
        arrived: Moment,
        is_first_try: bool,
    ) -> Option<Answer> {
        let Some(Output::Answer(answer)) = wait.output() else {
            return Some(Err(::http::StatusCode::INTERNAL_SERVER_ERROR));
        };
        if let Ok(Fact::Entry(entry, _)) = answer {
            let is_current = self.knowledge.shared.storage.watcher.changes.spared(&entry.evidence);
            // A read that began before the request may predate a change that the client has seen.
            let is_outdated = wait.launched() < arrived
                && !(is_current && arrived < entry.evidence.checked + MAX_AGE);
            // A walk that raced a deploy can miss a file that both versions have.
            let is_doubtful = is_first_try && !is_current && !matches!(entry.found, Found::File(_));
            // It may have joined a check, and those do not compress.
            let is_unfit = matches!(&entry.found, Found::File(file) if !file.suits(accepted));
            if is_outdated || is_doubtful || is_unfit {
                return None;
            }
        }
        Some(answer.clone())
    }

    /// Takes the completions, and tells `wake` the slots of the connections that wait for them.
    pub fn collect(&mut self, config: &Config, now: Moment, wake: impl FnMut(usize)) {
        self.errands.collect(
            |errand, purpose, output| self.knowledge.absorb(errand, purpose, output, config, now),
            wake,
        );
    }

    /// Does what is due, and returns when more will be.
    pub fn tend(&mut self, now: Moment) -> Moment {
        let Kept { shared, open_files, polisher, .. } = &mut self.knowledge;
        while open_files.pop_front_if(|(expires, _)| now >= *expires).is_some() {}
        if let Some((key, polish)) = polisher.next(shared, now) {
            self.errands.launch(Job::Polish(polish), Purpose::Polish(key), None, now);
        }
        open_files.front().map_or(Moment::NEVER, |(expires, _)| *expires).min(polisher.due())
    }

    /// An older errand may be stuck on a path that has since been pointed elsewhere.
    fn joinable(&self, question: &Question, now: Moment) -> Option<&Rc<Errand>> {
        let errand = self.knowledge.in_flight.get(&(question.key.clone(), question.accepted))?;
        (errand.is_wanted() && now < errand.launched + MAX_AGE).then_some(errand)
    }

    fn launch(
        &mut self,
        question: Question,
        previous: Option<Arc<Entry>>,
        sponsor: Option<Sponsor<'_>>,
        config: &Config,
        now: Moment,
    ) -> Rc<Errand> {
        let (is_shared, identity) = (
            config.cache_size > 0 || is_password(&question),
            (question.key.clone(), question.accepted),
        );
        let purpose = Purpose::Answer {
            question: question.clone(),
            replaces: previous.is_some(),
            is_counted: sponsor.is_some(),
        };
        let lookup = Lookup {
            question,
            previous,
            is_check: sponsor.is_none(),
            cache_size: config.cache_size,
            trace: None,
        };
        let errand = self.errands.launch(Job::answering(lookup), purpose, sponsor, now);
        // With the cache off, every request takes its own trip.
        if is_shared {
            self.knowledge.in_flight.insert(identity, Rc::clone(&errand));
        }
        errand
    }
}

fn is_password(question: &Question) -> bool {
    matches!(question.key.borrowed().kind(), Kind::Password(_))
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
    fn absorb(
        &mut self,
        errand: &Rc<Errand>,
        purpose: Purpose,
        output: &Output,
        config: &Config,
        now: Moment,
    ) {
        let (question, replaces, is_counted) = match purpose {
            Purpose::Answer { question, replaces, is_counted } => (question, replaces, is_counted),
            Purpose::Polish(key) => return self.polisher.finish(&self.shared.cache, &key, output),
            Purpose::Transfer => return,
        };
        self.shared.questions.fetch_sub(is_counted.into(), Ordering::Relaxed);
        let identity = (question.key, question.accepted);
        if let Some(later) =
            self.in_flight.remove(&identity).filter(|latest| !Rc::ptr_eq(latest, errand))
        {
            self.in_flight.insert(identity.clone(), later);
        }
        let (key, cache) = (identity.0, &self.shared.cache);
        match output {
            Output::Answer(Ok(Fact::PasswordIsRight(is_right))) => {
                if self.passwords.len() >= MAX_PASSWORDS {
                    // A flood of wrong guesses must not push out those who are logged in.
                    let mut room = MAX_PASSWORDS / 2;
                    self.passwords.retain(|_, &mut (is_right, expires)| {
                        is_right
                            && now < expires
                            && room.checked_sub(1).inspect(|&less| room = less).is_some()
                    });
                }
                self.passwords.insert(key, (*is_right, now + REMEMBER_PASSWORD));
            }
            Output::Answer(Ok(Fact::Entry(entry, open_files))) if config.cache_size > 0 => {
                if replaces {
                    cache.replace(&key, entry)
                } else {
                    cache.offer(&key, entry)
                }
                self.open_files
                    .extend(open_files.iter().map(|file| (now + KEEP_OPEN, Arc::clone(file))));
                let most = (self.shared.descriptor_limit / 32 / config.loops).min(1024);
                self.open_files.drain(..self.open_files.len().saturating_sub(most));
                self.polisher.consider(&key, entry, config, now);
            }
            // An entry whose check has failed must not be served on.
            _ if replaces && !is_counted => cache.remove(&key),
            _ => {}
        }
    }
}
