//! One request, from its parsed head to its log line, whatever the protocol.
//!
//! A driver asks for the next thing to send with [`Transaction::poll`], says what went out with the `on_` calls, and
//! ends it with [`Transaction::finish`]. Nothing here touches a socket or reads the clock.

use std::sync::Arc;

use super::admin;
use super::client::{Client, Service};
use super::context::LoopContext;
use super::decision::{Arrival, Decision, Progress};
use super::download::Download;
use super::pending::Waiter;
use super::screening::{refusal, screen};
use super::shared::Settings;
use crate::cache::content::{Memory, Piece};
use crate::clock::Moment;
use crate::disk::Output;
use crate::disk::transfer::Sent;
use crate::http::StatusCode;
use crate::http::request::{OwnedRequest, Rejected, Request, Version};
use crate::observe::access::{Facts, Line};
use crate::observe::events::{self, Escaped, Topic};
use crate::proto::chunk;
use crate::site::response::Response;
use crate::site::{Channel, Visitor};
use crate::sys::socket::Stream;

/// What nginx logs for a client that left before its answer.
const CLIENT_CLOSED_REQUEST: u16 = 499;

pub struct Transaction(State);

#[allow(
    clippy::large_enum_variant,
    reason = "the large one is the usual one, and must not allocate"
)]
enum State {
    Deciding(Box<Deciding>),
    Sending(Sending),
}

struct Deciding {
    request: OwnedRequest,
    arrival: Arrival,
    decision: Decision,
    until: Moment,
}

struct Sending {
    /// Its body is what is left to send.
    response: Response,
    has_sent_head: bool,
    body_bytes: u64,
    /// How many of those the metrics have.
    counted_bytes: u64,
    /// Says how an archive's chunks are delimited.
    version: Version,
    download: Download,
    /// Since when the client has given it no room.
    blocked_since: Moment,
    /// `None` on the admin listener.
    record: Option<LogRecord>,
}

struct LogRecord {
    arrived: Moment,
    line: Option<Line>,
}

/// What a driver is to do next.
pub enum Step<'a> {
    /// Send the head, and call [`Transaction::on_head_sent`].
    Head(&'a Response),
    /// Send some of these bytes, and call [`Transaction::on_sent`].
    Data {
        memory: &'a Memory,
        is_last: bool,
    },
    /// Call [`Transaction::fetch`] once there is room for more.
    Fetch,
    /// A worker has sent these bytes by itself. Poll again.
    SentByWorker(Sent),
    /// Poll again when the connection is woken, or at this time.
    Pending(Moment),
    Done,
    /// The response can only end short: storage failed or timed out, or the file was rewritten.
    Failed,
}

impl Transaction {
    /// Decides at once if the cache allows. Only a request that must wait is copied.
    #[inline]
    pub fn new(
        request: &Request<'_>,
        client: Client,
        waiter: Waiter<'_>,
        context: &mut LoopContext,
    ) -> Self {
        let Service::Files(channel) = client.service else {
            return Self(State::Sending(Sending::new(
                admin::respond(request, &context.shared, context.now),
                None,
            )));
        };
        let visitor =
            Visitor { address: client.address, channel }.behind(request, context.config());
        let arrival =
            Arrival { at: context.now, visitor, advertises_http3: client.advertises_http3 };
        if let Some(response) = screen(request, visitor, context) {
            return Self(State::Sending(begin_sending(response, request, arrival, false, context)));
        }
        let mut decision = Decision::default();
        Self(match decide(&mut decision, request, arrival, waiter, context) {
            Ok(sending) => State::Sending(sending),
            Err(until) => State::Deciding(Box::new(Deciding {
                request: OwnedRequest::new(request),
                arrival,
                decision,
                until,
            })),
        })
    }

    /// For a request that the core is not to see. `request` is `None` if it could not be parsed.
    pub fn rejected(
        rejected: Rejected,
        request: Option<&Request<'_>>,
        client: Client,
        context: &mut LoopContext,
    ) -> Self {
        let is_public = client.service != Service::Admin;
        let host = is_public.then(|| request.map_or(&b""[..], |it| it.host));
        let response = refusal(rejected.status, host, rejected.accepts_html, context)
            .fitted_to(rejected.is_head);
        let peer = Visitor { address: client.address, channel: Channel::Plain };
        let visitor = request.map_or(peer, |request| peer.behind(request, context.config()));
        let facts =
            Facts { request, response: &response, client: visitor.address, is_cache_miss: false };
        let record = is_public.then(|| LogRecord::new(facts, context.now, context));
        Self(State::Sending(Sending::new(response, record)))
    }

    #[inline]
    pub fn poll(&mut self, waiter: Waiter<'_>, context: &mut LoopContext) -> Step<'_> {
        if let State::Deciding(deciding) = &mut self.0 {
            let Deciding { request, arrival, decision, until } = &mut **deciding;
            if decision.is_ready() || context.now >= *until {
                match request.with(|request| decide(decision, request, *arrival, waiter, context)) {
                    Ok(sending) => self.0 = State::Sending(sending),
                    Err(later) => *until = later,
                }
            }
        }
        match &mut self.0 {
            State::Deciding(deciding) => Step::Pending(deciding.until),
            State::Sending(sending) => sending.poll(context),
        }
    }

    pub fn has_sent_head(&self) -> bool {
        matches!(&self.0, State::Sending(sending) if sending.has_sent_head)
    }

    pub fn on_head_sent(&mut self) {
        if let State::Sending(sending) = &mut self.0 {
            sending.has_sent_head = true;
        }
    }

    pub fn on_sent(&mut self, count: usize) {
        if let State::Sending(sending) = &mut self.0 {
            sending.advance(count as u64);
        }
    }

    /// Says that the client gives this response no room. Returns when the send timeout ends it.
    pub fn on_blocked(&mut self, context: &LoopContext) -> Moment {
        let State::Sending(sending) = &mut self.0 else { return Moment::NEVER };
        sending.blocked_since = sending.blocked_since.min(context.now);
        sending.blocked_since + context.config().timeouts.send
    }

    /// Has a worker bring about `limit` more bytes. With a `socket` it may send them itself; returns whether it will.
    pub fn fetch(
        &mut self,
        limit: usize,
        socket: Option<&Arc<dyn Stream>>,
        waiter: Waiter<'_>,
        context: &mut LoopContext,
    ) -> bool {
        let State::Sending(sending) = &mut self.0 else { return false };
        sending.blocked_since = Moment::NEVER;
        sending.download.fetch(&sending.response.body, limit, socket, waiter, context)
    }

    /// When it arrived, if it still waits for a worker to know its response.
    pub fn deciding_since(&self) -> Option<Moment> {
        let State::Deciding(deciding) = &self.0 else { return None };
        Some(deciding.arrival.at)
    }

    /// When the read that it waits for was posted.
    pub fn fetching_since(&self) -> Option<Moment> {
        let State::Sending(sending) = &self.0 else { return None };
        sending.download.task.as_ref().map(|task| task.launched)
    }

    /// Whether its next bytes are a part of a file that was read for it alone.
    pub fn holds_chunk(&self) -> bool {
        matches!(&self.0, State::Sending(Sending { response: Response { body, .. }, .. })
            if matches!(body.next(), Some(Piece::Memory(_))) && (body.file().is_some() || body.archive.is_some()))
    }

    /// Whether more than a block of its body is left.
    pub fn is_download(&self) -> bool {
        matches!(&self.0, State::Sending(sending) if sending.response.body.is_long())
    }

    /// About how much it holds that the memory budget does not count already.
    pub fn heap_size(&self) -> usize {
        match &self.0 {
            // The task, and the path twice more.
            State::Deciding(deciding) => 1024 + 3 * deciding.request.heap_size(),
            State::Sending(Sending { response, record, .. }) => {
                let line =
                    record.as_ref().and_then(|it| it.line.as_ref()).map_or(0, Line::heap_size);
                line + response.lines.as_bytes().len() + response.body.heap_size()
            }
        }
    }

    /// Counts and logs the response, whole or not.
    #[inline]
    pub fn finish(mut self, context: &mut LoopContext) {
        if let State::Sending(sending) = &mut self.0 {
            sending.count_bytes(context);
        }
        let abandoned =
            || StatusCode::from_u16(CLIENT_CLOSED_REQUEST).expect("it has three digits");
        let (status, record, body_bytes) = match self.0 {
            State::Sending(Sending {
                has_sent_head: true, response, record, body_bytes, ..
            }) => (response.status, record, body_bytes),
            State::Sending(Sending { mut record, .. }) => {
                let line = record.as_mut().and_then(|it| it.line.as_mut());
                line.into_iter().for_each(|line| line.set_status(abandoned()));
                (abandoned(), record, 0)
            }
            State::Deciding(deciding) => {
                let status = abandoned();
                let (response, Arrival { at, visitor, .. }) =
                    (&Response::new(status, Default::default()), deciding.arrival);
                let record = deciding.request.with(|request| {
                    LogRecord::new(
                        Facts {
                            request: Some(request),
                            response,
                            client: visitor.address,
                            is_cache_miss: true,
                        },
                        at,
                        context,
                    )
                });
                (status, Some(record), 0)
            }
        };
        let Some(LogRecord { arrived, line }) = record else { return };
        let duration = context.now - arrived;
        context.counters().count_response(status, duration);
        if let Some(line) = line {
            context.finish_log_line(line, body_bytes, duration);
        }
    }
}

/// The error is the time to wait until.
#[inline]
fn decide(
    decision: &mut Decision,
    request: &Request<'_>,
    arrival: Arrival,
    waiter: Waiter<'_>,
    context: &mut LoopContext,
) -> Result<Sending, Moment> {
    let refused = |status, context: &LoopContext| {
        refusal(status, Some(request.host), request.accepts_html(), context)
            .fitted_to(request.method == "HEAD")
    };
    let (response, digests) = match decision.advance(request, arrival, waiter, context) {
        Progress::Pending(until) => return Err(until),
        // A small body costs no more than its refusal would.
        Progress::Decided(response, _) if context.is_short_of_memory && response.body.is_long() => {
            events::warn_sparingly(
                Topic::Memory,
                format_args!(
                    "refusing downloads, since connections hold all their share of memory"
                ),
            );
            (refused(StatusCode::SERVICE_UNAVAILABLE, context), None)
        }
        Progress::Decided(response, digests) => (response, digests),
        Progress::Refused(status) => (refused(status, context), None),
    };
    let (counters, is_cache_miss) = (context.counters(), decision.is_cache_miss);
    if is_cache_miss { &counters.cache_misses } else { &counters.cache_hits }.add(1);
    let mut sending = begin_sending(response, request, arrival, is_cache_miss, context);
    sending.download.digests = digests;
    Ok(sending)
}

#[inline]
fn begin_sending(
    mut response: Response,
    request: &Request<'_>,
    arrival: Arrival,
    is_cache_miss: bool,
    context: &mut LoopContext,
) -> Sending {
    let (config, counters) = (context.config(), context.counters());
    if arrival.advertises_http3 {
        let site = config.site_for(request.host).map(|index| &*config.sites[index]);
        response.advertise_http3(site, request.port.unwrap_or(443));
    }
    if response.body.archive.is_some() {
        chunk::announce(request.version, &mut response.lines);
    }
    if response.saved_bytes > 0 {
        counters.deltas.add(1);
        counters.delta_saved_bytes.add(response.saved_bytes.into());
    }
    if !response.reason.is_empty() {
        let target = Escaped(request.target.as_bytes());
        events::debug(format_args!(
            "{} for {target}: {}",
            response.status.as_str(),
            response.reason
        ));
    }
    let facts = Facts {
        request: Some(request),
        response: &response,
        client: arrival.visitor.address,
        is_cache_miss,
    };
    let record = LogRecord::new(facts, arrival.at, context);
    Sending { version: request.version, ..Sending::new(response, Some(record)) }
}

impl Sending {
    fn new(response: Response, record: Option<LogRecord>) -> Self {
        let (download, blocked_since) = (Download::default(), Moment::NEVER);
        let (has_sent_head, body_bytes, counted_bytes, version) = (false, 0, 0, Version::Http11);
        Self {
            response,
            has_sent_head,
            body_bytes,
            counted_bytes,
            version,
            download,
            blocked_since,
            record,
        }
    }

    #[inline]
    fn poll(&mut self, context: &LoopContext) -> Step<'_> {
        if !self.has_sent_head {
            return Step::Head(&self.response);
        }
        self.count_bytes(context);
        if let Some(task) = &self.download.task {
            let deadline = task.launched + context.config().timeouts.disk;
            match task.output() {
                None if context.now < deadline => return Step::Pending(deadline),
                Some(&Output::Sent(sent)) => {
                    self.download.task = None;
                    self.advance(sent.bytes);
                    return Step::SentByWorker(sent);
                }
                Some(Output::Read(chunks)) => self.response.body.load(chunks),
                Some(Output::Chunk(chunk)) => {
                    let (body, piece) =
                        (&mut self.response.body, Piece::Memory(chunk.bytes.clone()));
                    let (before, after) =
                        chunk::delimiters(self.version, piece.len(), chunk.is_last);
                    body.archive.take_if(|_| chunk.is_last);
                    for piece in [Piece::Memory(after.into()), piece, Piece::Memory(before.into())]
                    {
                        body.push_front(piece);
                    }
                }
                _ => return Step::Failed,
            }
            self.download.task = None;
        }
        match self.response.body.next() {
            Some(Piece::Memory(memory)) => {
                Step::Data { memory, is_last: self.response.body.is_last() }
            }
            Some(Piece::Disk { .. }) => Step::Fetch,
            None if self.response.body.archive.is_some() => Step::Fetch,
            None => Step::Done,
        }
    }

    /// As they go, so that a long download shows while it runs.
    #[inline]
    fn count_bytes(&mut self, context: &LoopContext) {
        let counted = std::mem::replace(&mut self.counted_bytes, self.body_bytes);
        if self.record.is_some() {
            context.counters().sent_bytes.add(self.body_bytes - counted);
        }
    }

    fn advance(&mut self, count: u64) {
        self.response.body.advance(count);
        (self.body_bytes, self.blocked_since) = (self.body_bytes + count, Moment::NEVER);
    }
}

impl LogRecord {
    #[inline]
    fn new(facts: Facts<'_>, arrived: Moment, context: &mut LoopContext) -> Self {
        let Settings { config, access_logs, .. } = &*context.settings;
        let sink = access_logs.for_host(facts.request.map_or(b"", |request| request.host), config);
        let line =
            sink.map(|sink| context.log.begin(sink, config.log_format, &facts, &context.date));
        Self { arrived, line }
    }
}
