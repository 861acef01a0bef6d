//! One request's way to its response: it runs the core, and has workers find out what the core lacks.

use std::sync::Arc;

use smallvec::SmallVec;

use super::pending::{Waiter, Wait};
use super::frontend::{CacheFrontend, Miss};
use super::shared::Settings;
use crate::clock::{Date, Moment};
use crate::config::Config;
use crate::disk::Output;
use crate::http::StatusCode;
use crate::http::encoding::Accepted;
use crate::http::request::Request;
use crate::observe::events::{self, Topic};
use crate::site::entry::Answer;
use crate::site::key::{Key, KeyRef};
use crate::site::response::Response;
use crate::site::{self, Channel, AnswerSource, Query, Site};

pub struct Exchange {
    pub arrived: Moment,
    /// The finished pending for its own queries. Their answers stand even when the cache is off, or has moved on.
    learned: SmallVec<[Wait; 1]>,
    /// The queries that no worker will answer, and why.
    refused: Vec<(Key, StatusCode)>,
    waiting: Option<Wait>,
    trips: u32,
}

/// What the loop lends to an exchange.
pub struct Surroundings<'a> {
    pub settings: &'a Settings,
    pub frontend: &'a mut CacheFrontend,
    pub date: &'a Date,
    pub now: Moment,
}

impl Exchange {
    pub fn new(arrived: Moment) -> Self {
        Self { arrived, learned: SmallVec::new(), refused: Vec::new(), waiting: None, trips: 0 }
    }

    pub fn took_trip(&self) -> bool {
        self.trips > 0
    }

    /// Runs the core until it has a response, or must wait; then the error is the time to wait until.
    pub fn advance(
        &mut self,
        request: &Request<'_>,
        channel: Channel,
        waiter: Waiter<'_>,
        Surroundings { settings: Settings { config, sites }, frontend, date, now }: Surroundings<'_>,
    ) -> Result<Response, Moment> {
        if let Some(finished) = self.waiting.take_if(|wait| wait.output().is_some())
            && frontend.may_use(&finished, self.arrived, self.trips == 1)
        {
            self.learned.push(finished);
        }
        let site = config.site_for(request.host).map(|index| &sites[index]);
        loop {
            let mut known = Known { exchange: self, frontend, config, now, miss: Miss::UNKNOWN };
            let query = match site::decide(site, request, channel, date, &mut known) {
                Ok(response) => return Ok(response),
                Err(query) => query,
            };
            let (Miss { stale, ask_again_at }, deadline) =
                (known.miss, self.arrived + config.timeouts.disk);
            let refusal = if now >= deadline {
                (query.key, StatusCode::GATEWAY_TIMEOUT)
            } else if self
                .waiting
                .as_ref()
                .is_some_and(|wait| is_about(wait, query.key.borrowed()))
            {
                return Err(ask_again_at.min(deadline));
            } else {
                match frontend.ask(query, stale, waiter, config, now) {
                    Ok(wait) => {
                        (self.waiting, self.trips) = (Some(wait), self.trips + 1);
                        return Err(ask_again_at.min(deadline));
                    }
                    Err(query) => {
                        let message = format_args!("the queue is full; see --queue and --workers");
                        events::warn_sparingly(Topic::Queue, message);
                        (query.key, StatusCode::SERVICE_UNAVAILABLE)
                    }
                }
            };
            self.refused.push(refusal);
        }
    }

    fn own_answer(&self, key: KeyRef<'_>) -> Option<Answer> {
        match self.learned.iter().find(|wait| is_about(wait, key)).and_then(|wait| wait.output()) {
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

fn is_about(wait: &Wait, key: KeyRef<'_>) -> bool {
    wait.inquiry().is_some_and(|inquiry| inquiry.key.borrowed() == key)
}

/// What one request can be told without a trip.
struct Known<'a> {
    exchange: &'a Exchange,
    frontend: &'a mut CacheFrontend,
    config: &'a Config,
    now: Moment,
    /// The latest, which is that of the query that the core goes on to ask.
    miss: Miss,
}

impl AnswerSource for Known<'_> {
    fn recall(&mut self, site: &Arc<Site>, key: KeyRef<'_>, accepted: Accepted) -> Option<Answer> {
        self.exchange.own_answer(key).or_else(|| {
            let recalled = self.frontend.recall(site, key, accepted, self.config, self.now);
            recalled.map_err(|miss| self.miss = miss).ok().map(Ok)
        })
    }

    fn prefetch(&mut self, query: Query) {
        self.frontend.prefetch(query, self.config, self.now);
    }
}
