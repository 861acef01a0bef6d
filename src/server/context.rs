//! Where a connection brings a request, whatever its protocol: the context gets it its response, and records that.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::admin;
use super::pending::{Purpose, Waiter, Wait};
use super::exchange::{Exchange, Surroundings};
use super::frontend::CacheFrontend;
use super::transport::Pace;
use super::listen::Service;
use super::shared::{Settings, Shared};
use crate::clock::{Date, Moment};
use crate::config::Config;
use crate::disk::Job;
use crate::http::StatusCode;
use crate::http::fields::Lines;
use crate::http::request::Request;
use crate::observe::access::{self, AccessLog, Facts, Line};
use crate::observe::events::{self, Escaped};
use crate::observe::metrics::Counters;
use crate::proto::Rejection;
use crate::site::response::Response;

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

pub enum Progress {
    Ready(Response, LogRecord),
    /// Bring the request again when the connection is woken, or at this time.
    Waiting(Moment),
}

/// To be handed to [`LoopContext::record`] when the response has ended. The admin listener's are blank.
pub struct LogRecord(Option<(StatusCode, Moment, Option<Line>)>);

pub struct LoopContext {
    pub now: Moment,
    pub date: Date,
    pub settings: Arc<Settings>,
    pub shared: Arc<Shared>,
    pub frontend: CacheFrontend,
    /// When the loop was told to drain.
    pub draining_since: Option<Moment>,
    pub loop_index: usize,
    log: AccessLog,
    log_due: Moment,
}

impl LoopContext {
    pub fn new(loop_index: usize, shared: Arc<Shared>, times_tasks: bool) -> io::Result<Self> {
        Ok(Self {
            now: Moment::now(),
            date: Date::now(),
            settings: shared.settings(),
            frontend: CacheFrontend::new(Arc::clone(&shared), times_tasks)?,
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
        self.frontend.tend(self.now).min(self.log_due)
    }

    /// Posts the turn's tasks as one batch, and returns whether there were any.
    pub fn post_tasks(&mut self) -> bool {
        let posted = self.frontend.pending.post_batch(&self.shared.storage);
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
        waiter: Waiter<'_>,
    ) -> Progress {
        let Service::Files(channel) = client.service else {
            return Progress::Ready(admin::respond(request, &self.shared, self.now), LogRecord(None));
        };
        let Self { settings, frontend, date, now, .. } = self;
        match exchange.advance(
            request,
            channel,
            waiter,
            Surroundings { settings, frontend, date, now: *now },
        ) {
            Err(wake_at) => Progress::Waiting(wake_at),
            Ok(response) => {
                let counters = self.counters();
                if exchange.took_trip() { &counters.cache_misses } else { &counters.cache_hits }
                    .add(1);
                if !response.reason.is_empty() {
                    let target = Escaped(request.target.as_bytes());
                    events::debug(format_args!(
                        "{} for {target}: {}",
                        response.status.as_str(),
                        response.reason
                    ));
                }
                let log_record = self.log_record(Some(request), &response, exchange, client);
                Progress::Ready(response, log_record)
            }
        }
    }

    pub fn reject(&mut self, status: Rejection, client: Client) -> (Response, LogRecord) {
        // Its host is unknown, so the fields are those of the default site.
        let Settings { config, sites } = &*self.settings;
        let site = config.site_for(b"").filter(|_| client.service != Service::Admin);
        let mut lines = Lines::default();
        match site {
            Some(index) => lines.extend(sites[index].plain_lines.as_bytes()),
            None => lines.add("Cache-Control", "no-cache").add("X-Content-Type-Options", "nosniff"),
        };
        let response = Response::plain(status, lines);
        let log_record = self.log_record(None, &response, &Exchange::new(self.now), client);
        (response, log_record)
    }

    pub fn record(&mut self, log_record: LogRecord, body_bytes: u64) {
        let LogRecord(Some((status, arrived, line))) = log_record else { return };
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
    pub fn transfer(&mut self, job: Job, waiter: Waiter<'_>) -> Wait {
        self.frontend.pending.launch(job, Purpose::Transfer, Some(waiter), self.now).join(waiter)
    }

    fn log_record(
        &mut self,
        request: Option<&Request<'_>>,
        response: &Response,
        exchange: &Exchange,
        client: Client,
    ) -> LogRecord {
        let config = &self.settings.config;
        let line = config.access_log.as_ref().map(|_| {
            let client = request
                .map_or(client.address, |it| access::client_address(client.address, it, config));
            self.log.begin(
                config.log_format,
                &Facts { request, response, client, took_trip: exchange.took_trip() },
                &self.date,
            )
        });
        LogRecord((client.service != Service::Admin).then_some((
            response.status,
            exchange.arrived,
            line,
        )))
    }
}
