//! Where a connection brings a request, whatever its protocol: the desk runs the core, has workers find out what the
//! core lacks, and records the response.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::admin;
use super::errands::{Purpose, Sponsor, Wait};
use super::finder::{Finder, Recalled};
use super::link::Pace;
use super::listen::Service;
use super::shared::{Settings, Shared};
use crate::clock::{Date, Moment};
use crate::config::Config;
use crate::disk::Job;
use crate::http::StatusCode;
use crate::http::encoding::Accepted;
use crate::http::fields::Lines;
use crate::http::request::Request;
use crate::observe::access::{self, AccessLog, Facts, Line};
use crate::observe::events::{self, Escaped, Topic};
use crate::observe::metrics::Counters;
use crate::proto::Rejection;
use crate::site::entry::Answer;
use crate::site::key::{Key, KeyRef};
use crate::site::response::Response;
use crate::site::{self, Channel, Knowledge, Question, Site};

/// Access log lines go to the writer once there are this many bytes of them, or after this long.
const LOG_BATCH: usize = 64 << 10;
const LOG_DELAY: Duration = Duration::from_millis(50);

/// Who is at the other end, and by which listener.
#[derive(Clone, Copy)]
pub struct Client {
    /// `None` on a Unix socket.
    pub address: Option<IpAddr>,
    pub service: Service,
}

/// A request's progress towards its response.
pub struct Exchange {
    arrived: Moment,
    /// The answers to its own questions. They stand even when the cache is off, or has moved on.
    learned: SmallVec<[(Key, Answer); 1]>,
    waiting: Option<(Key, Accepted, Wait)>,
    trips: u32,
}

impl Exchange {
    pub fn new(arrived: Moment) -> Self {
        Self { arrived, learned: SmallVec::new(), waiting: None, trips: 0 }
    }
}

pub enum Progress {
    Ready(Response, Receipt),
    /// Bring the request again when the connection is woken, or at this time.
    Waiting(Moment),
}

/// To be handed to [`Desk::record`] when the response has ended. The admin listener's are blank.
pub struct Receipt(Option<(StatusCode, Moment, Option<Line>)>);

pub struct Desk {
    pub now: Moment,
    pub date: Date,
    pub settings: Arc<Settings>,
    pub shared: Arc<Shared>,
    pub finder: Finder,
    /// When the loop was told to drain.
    pub draining_since: Option<Moment>,
    pub loop_index: usize,
    log: AccessLog,
    log_due: Moment,
}

impl Desk {
    pub fn new(loop_index: usize, shared: Arc<Shared>) -> io::Result<Self> {
        Ok(Self {
            now: Moment::now(),
            date: Date::now(),
            settings: shared.settings(),
            finder: Finder::new(Arc::clone(&shared))?,
            shared,
            draining_since: None,
            loop_index,
            log: AccessLog::default(),
            log_due: Moment::NEVER,
        })
    }

    /// No two turns have the same time, so a time also says in which turn something happened.
    pub fn begin_turn(&mut self) {
        self.now = Moment::now().max(self.now + Duration::from_micros(1));
    }

    /// Does what is due, and returns when more will be.
    pub fn tend(&mut self) -> Moment {
        if self.now >= self.log_due {
            self.flush_log();
        }
        self.finder.tend(self.now).min(self.log_due)
    }

    /// Posts the turn's tasks as one batch, and returns whether there were any.
    pub fn post_tasks(&mut self) -> bool {
        let posted = self.finder.errands.post_batch(&self.shared.storage);
        self.counters().tasks.add(posted as u64);
        posted > 0
    }

    pub fn config(&self) -> &Config {
        &self.settings.config
    }

    pub fn counters(&self) -> &Counters {
        &self.shared.counters[self.loop_index]
    }

    pub fn pace(&self) -> Pace {
        Pace { now: self.now, rate: self.config().limit_rate }
    }

    pub fn answer(
        &mut self,
        request: &Request<'_>,
        exchange: &mut Exchange,
        client: Client,
        sponsor: Sponsor<'_>,
    ) -> Progress {
        let Service::Files(channel) = client.service else {
            return Progress::Ready(admin::respond(request, &self.shared, self.now), Receipt(None));
        };
        match self.decide(request, exchange, channel, sponsor) {
            Err(wake_at) => Progress::Waiting(wake_at),
            Ok(response) => {
                let counters = self.counters();
                if exchange.trips == 0 { &counters.cache_hits } else { &counters.cache_misses }
                    .add(1);
                if !response.reason.is_empty() {
                    let target = Escaped(request.target.as_bytes());
                    events::debug(format_args!(
                        "{} for {target}: {}",
                        response.status.as_str(),
                        response.reason
                    ));
                }
                let receipt = self.receipt(Some(request), &response, exchange, client);
                Progress::Ready(response, receipt)
            }
        }
    }

    pub fn reject(&mut self, status: Rejection, client: Client) -> (Response, Receipt) {
        let mut lines = Lines::default();
        lines.add("Cache-Control", "no-cache").add("X-Content-Type-Options", "nosniff");
        let response = Response::plain(status, lines);
        let receipt = self.receipt(None, &response, &Exchange::new(self.now), client);
        (response, receipt)
    }

    pub fn record(&mut self, receipt: Receipt, body_bytes: u64) {
        let Receipt(Some((status, arrived, line))) = receipt else { return };
        self.counters().count_response(status, body_bytes, self.now - arrived);
        if let Some(line) = line {
            self.log.finish(line, body_bytes, self.now - arrived);
            self.log_due = self.log_due.min(self.now + LOG_DELAY);
            if self.log.buffer.len() >= LOG_BATCH {
                self.flush_log();
            }
        }
    }

    pub fn flush_log(&mut self) {
        self.shared.access_log.add(&self.log.buffer);
        self.log.buffer.clear();
        self.log_due = Moment::NEVER;
    }

    /// Has a worker move part of a body. A response that has begun is never refused.
    pub fn transfer(&mut self, job: Job, sponsor: Sponsor<'_>) -> Wait {
        self.finder.errands.launch(job, Purpose::Transfer, Some(sponsor), self.now).join(sponsor)
    }

    /// Runs the core until it has a response, or must wait; then the error is the time to wait until.
    fn decide(
        &mut self,
        request: &Request<'_>,
        exchange: &mut Exchange,
        channel: Channel,
        sponsor: Sponsor<'_>,
    ) -> Result<Response, Moment> {
        let (Settings { config, sites }, now) = (&*self.settings, self.now);
        if let Some((key, accepted, wait)) =
            exchange.waiting.take_if(|(.., wait)| wait.output().is_some())
        {
            let answer =
                self.finder.answer_for(&wait, accepted, exchange.arrived, exchange.trips == 1);
            exchange.learned.extend(answer.map(|answer| (key, answer)));
        }
        let site = config.site_for(request.host).map(|index| &sites[index]);
        loop {
            let learned = &exchange.learned;
            let mut known = Known {
                finder: &mut self.finder,
                learned,
                config,
                now,
                ask_again_at: Moment::NEVER,
            };
            let question = match site::decide(site, request, channel, &self.date, &mut known) {
                Ok(response) => return Ok(response),
                Err(question) => question,
            };
            let (key, accepted) = (question.key.clone(), question.accepted);
            let deadline = exchange.arrived + config.timeouts.disk;
            let wake_at = known.ask_again_at.min(deadline);
            let refusal = if now >= deadline {
                StatusCode::GATEWAY_TIMEOUT
            } else if exchange.waiting.as_ref().is_some_and(|(awaited, ..)| *awaited == key) {
                return Err(wake_at);
            } else if let Some(wait) = self.finder.ask(question, sponsor, config, now) {
                exchange.waiting = Some((key, accepted, wait));
                exchange.trips += 1;
                return Err(wake_at);
            } else {
                events::warn_sparingly(
                    Topic::Queue,
                    format_args!("the queue is full; see --queue and --workers"),
                );
                StatusCode::SERVICE_UNAVAILABLE
            };
            exchange.learned.push((key, Err(refusal)));
        }
    }

    fn receipt(
        &mut self,
        request: Option<&Request<'_>>,
        response: &Response,
        exchange: &Exchange,
        client: Client,
    ) -> Receipt {
        let config = &self.settings.config;
        let line = config.access_log.as_ref().map(|_| {
            let client = request.map_or(client.address, |it| {
                access::client_address(client.address, it, &config.trusted_proxies)
            });
            self.log.begin(
                config.log_format,
                &Facts { request, response, client, took_trip: exchange.trips > 0 },
                &self.date,
            )
        });
        Receipt((client.service != Service::Admin).then_some((
            response.status,
            exchange.arrived,
            line,
        )))
    }
}

/// What one request can be told without a trip.
struct Known<'a> {
    finder: &'a mut Finder,
    learned: &'a [(Key, Answer)],
    config: &'a Config,
    now: Moment,
    ask_again_at: Moment,
}

impl Knowledge for Known<'_> {
    fn recall(&mut self, site: &Arc<Site>, key: KeyRef<'_>, accepted: Accepted) -> Option<Answer> {
        if let Some((_, answer)) =
            self.learned.iter().find(|(learned, _)| learned.borrowed() == key)
        {
            return Some(answer.clone());
        }
        match self.finder.recall(site, key, accepted, self.config, self.now) {
            Recalled::Known(fact) => return Some(Ok(fact)),
            Recalled::Checking(until) => self.ask_again_at = self.ask_again_at.min(until),
            Recalled::Unknown => {}
        }
        None
    }

    fn prefetch(&mut self, question: Question) {
        self.finder.prefetch(question, self.config, self.now);
    }
}
