//! One request's way to its response: it runs the core, and has workers find out what the core lacks.

use std::sync::Arc;

use smallvec::SmallVec;

use super::client::subscriber;
use super::context::LoopContext;
use super::frontend::{CacheFrontend, Miss};
use super::pending::{PendingTask, Wait, Waiter};
use crate::cache::entry::{Answer, Resolution};
use crate::cache::key::{Key, KeyRef};
use crate::cache::open_file::Digests;
use crate::cache::site::Site;
use crate::clock::Moment;
use crate::disk::{Job, Output};
use crate::http::StatusCode;
use crate::http::encoding::Accepted;
use crate::http::request::Request;
use crate::observe::events::{self, Topic};
use crate::site::response::Response;
use crate::site::{self, AnswerSource, Query, Visitor};

/// How often to start again because a file was rewritten before its response could begin.
const MAX_RESTARTS: u8 = 8;

#[derive(Default)]
pub struct Decision {
    /// The finished tasks for its own queries. Their answers stand even when the cache is off, or has moved on.
    answered: SmallVec<[Wait; 1]>,
    /// The queries that no worker will answer, and why.
    refused: Vec<(Key, StatusCode)>,
    waiting: Option<Awaited>,
    restarts: u8,
    pub is_cache_miss: bool,
}

enum Awaited {
    Answer(Wait),
    /// Behind another password check of the same address.
    Predecessor(Wait),
    /// Its head is held back until then, so that what it announces is what was hashed.
    Digests(Wait, Box<Response>),
}

pub enum Progress {
    Decided(Response, Option<Arc<Digests>>),
    /// Advance it again when it [is ready](Decision::is_ready), or at this time.
    Pending(Moment),
    /// With no page of the site's, since that would need a worker too.
    Refused(StatusCode),
}

/// What does not change from one call to the next.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub at: Moment,
    pub visitor: Visitor,
    pub advertises_http3: bool,
}

impl Decision {
    pub fn is_ready(&self) -> bool {
        let Some(Awaited::Answer(task) | Awaited::Predecessor(task) | Awaited::Digests(task, _)) =
            &self.waiting
        else {
            return true;
        };
        task.output().is_some()
    }

    #[inline]
    pub fn advance(
        &mut self,
        request: &Request<'_>,
        arrival: Arrival,
        waiter: Waiter<'_>,
        context: &mut LoopContext,
    ) -> Progress {
        let deadline = arrival.at + context.config().timeouts.disk;
        if self.waiting.is_some()
            && let Some(progress) = self.take_result(arrival, deadline, context)
        {
            return progress;
        }
        let response = match self.run_core(request, arrival, deadline, waiter, context) {
            Ok(response) => response,
            Err(until) => return Progress::Pending(until),
        };
        let Some(file) = response.body.file() else { return Progress::Decided(response, None) };
        if let Some(body) = context.frontend.cached_body(&response.body, context.now) {
            return Progress::Decided(Response { body, ..response }, None);
        }
        match file.recent(context.now).map(|recent| recent.digests.get().cloned()) {
            None => return Progress::Decided(response, None),
            Some(Some(digests)) => return Progress::Decided(response, digests),
            Some(None) => {}
        }
        let job = Job::Digest(Arc::clone(file), response.body.disk_ranges(u64::MAX));
        self.waiting = Some(Awaited::Digests(context.transfer(job, waiter), Box::new(response)));
        Progress::Pending(deadline)
    }

    /// `None` if the core is to run again.
    fn take_result(
        &mut self,
        arrival: Arrival,
        deadline: Moment,
        context: &LoopContext,
    ) -> Option<Progress> {
        if !self.is_ready() {
            return matches!(self.waiting, Some(Awaited::Digests(..))).then(|| {
                match context.now < deadline {
                    true => Progress::Pending(deadline),
                    false => Progress::Refused(StatusCode::GATEWAY_TIMEOUT),
                }
            });
        }
        match self.waiting.take()? {
            Awaited::Answer(task) if context.frontend.may_use(&task, arrival.at) => {
                self.answered.push(task);
                // A new release's files must not be served by an old one's rules.
                let has_old_rules =
                    self.answered.iter().any(|it| context.frontend.has_old_rules(it));
                if has_old_rules && self.restarts == MAX_RESTARTS {
                    return Some(Progress::Refused(StatusCode::SERVICE_UNAVAILABLE));
                } else if has_old_rules
                    || self.restarts < MAX_RESTARTS
                        && self.answered.iter().any(|it| has_stale_file(it))
                {
                    self.restart();
                }
            }
            Awaited::Answer(_) | Awaited::Predecessor(_) => {}
            Awaited::Digests(task, response) => match task.output() {
                Some(Output::Digests(digests))
                    if digests.is_some()
                        || response.body.file().is_some_and(|it| !it.is_stale()) =>
                {
                    return Some(Progress::Decided(*response, digests.clone()));
                }
                _ if self.restarts == MAX_RESTARTS => {
                    return Some(Progress::Refused(StatusCode::SERVICE_UNAVAILABLE));
                }
                _ => self.restart(),
            },
        }
        None
    }

    fn restart(&mut self) {
        self.answered.clear();
        self.restarts += 1;
    }

    /// Runs the core until it has a response, or must wait; then the error is the time to wait until.
    #[inline]
    fn run_core(
        &mut self,
        request: &Request<'_>,
        arrival: Arrival,
        deadline: Moment,
        waiter: Waiter<'_>,
        context: &mut LoopContext,
    ) -> Result<Response, Moment> {
        let (now, LoopContext { settings, frontend, date, .. }) = (context.now, context);
        let site = settings.config.site_for(request.host).map(|index| &settings.sites[index]);
        loop {
            let mut known = Known { decision: self, frontend, now, miss: Miss::UNKNOWN };
            let query = match site::decide(
                (&settings.config, site),
                request,
                arrival.visitor,
                date,
                &mut known,
            ) {
                Ok(response) => return Ok(response),
                Err(query) => query,
            };
            let (Miss { stale, ask_again_at }, key) = (known.miss, query.key.clone());
            if now >= deadline {
                self.refused.push((key, StatusCode::GATEWAY_TIMEOUT));
                continue;
            } else if matches!(&self.waiting, Some(Awaited::Answer(task)) if is_about(task, key.borrowed()))
            {
                return Err(ask_again_at.min(deadline));
            }
            let client = arrival.visitor.address.map(subscriber);
            let Ok(task) = frontend.ask(query, stale, client, waiter, now) else {
                events::warn_sparingly(
                    Topic::Queue,
                    format_args!("the queue is full; see --queue and --workers"),
                );
                self.refused.push((key, StatusCode::SERVICE_UNAVAILABLE));
                continue;
            };
            let waiting = if is_about(&task, key.borrowed()) {
                Awaited::Answer
            } else {
                Awaited::Predecessor
            };
            (self.waiting, self.is_cache_miss) = (Some(waiting(task)), true);
            return Err(ask_again_at.min(deadline));
        }
    }

    fn own_answer(&self, key: KeyRef<'_>) -> Option<Answer> {
        match self.answered.iter().find(|task| is_about(task, key)).and_then(|task| task.output()) {
            Some(Output::Answer(answer)) => Some(answer.clone()),
            Some(_) => Some(Err(StatusCode::INTERNAL_SERVER_ERROR)),
            None => self
                .refused
                .iter()
                .find(|(it, _)| it.borrowed() == key)
                .map(|&(_, status)| Err(status)),
        }
    }
}

fn has_stale_file(task: &PendingTask) -> bool {
    matches!(task.output(), Some(Output::Answer(Ok(Resolution::Entry(_, files))))
        if files.iter().any(|file| file.is_stale()))
}

fn is_about(task: &PendingTask, key: KeyRef<'_>) -> bool {
    task.lookup.as_ref().is_some_and(|lookup| lookup.query.key.borrowed() == key)
}

/// What one request can be told without a worker.
struct Known<'a> {
    decision: &'a Decision,
    frontend: &'a mut CacheFrontend,
    now: Moment,
    /// The latest, which is that of the query that the core goes on to return.
    miss: Miss,
}

impl AnswerSource for Known<'_> {
    fn get(&mut self, site: &Arc<Site>, key: KeyRef<'_>, accepted: Accepted) -> Option<Answer> {
        self.decision.own_answer(key).or_else(|| {
            let cached = self.frontend.get(site, key, accepted, self.now);
            cached.map_err(|miss| self.miss = miss).ok().map(Ok)
        })
    }

    fn prefetch(&mut self, query: Query) {
        self.frontend.prefetch(query, self.now);
    }
}
