//! One connection: the bytes of its streams go in, and events come out.
//!
//! QUIC bounds how many streams are open, so it bounds every list here.

use std::collections::VecDeque;

use super::control::{self, CONTROL_STREAM, UniStream};
use super::frame::{self, ErrorCode};
use super::qpack;
use super::request::{self, RequestStream};
use crate::clock::{Date, Moment};
use crate::http::request::MAX_HEAD;
use crate::proto::allowance::Allowance;
use crate::proto::field_section::{FieldSection, MAX_BLOCK, MAX_STREAMS};
use crate::proto::priority::Priority;
use crate::site::response::Response;

const MAX_FIELD_SECTION_SIZE: u64 = 0x6;
/// What the heads that have arrived in part may hold together.
const MAX_PARTIAL: usize = 8 * MAX_BLOCK;

/// What has come on a stream. Nothing follows an end or a reset.
pub enum Input<'a> {
    Bytes(&'a [u8]),
    End,
    Reset,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    /// Its head is in the caller's [`FieldSection`].
    Request(Priority),
    /// The stream is to be ended in both directions. No more of it must be passed in.
    Abort(ErrorCode),
    /// The client is to stop sending on it, and no more of it must be passed in. Any response goes on.
    Stop(ErrorCode),
    /// For another stream, which may have ended.
    Priority { stream: u64, priority: Priority },
}

pub struct Connection {
    /// Those on which the client may still send, with the time at which each was opened.
    requests: Vec<(u64, Moment, RequestStream)>,
    unidirectional: Vec<(u64, UniStream)>,
    /// A bit for each type of unidirectional stream that has been opened.
    opened: u8,
    /// Priorities that came before their requests (RFC 9218 §7).
    early_priorities: VecDeque<(u64, Priority)>,
    next_request: u64,
    is_draining: bool,
    allowance: Allowance,
}

impl Connection {
    pub fn new() -> Self {
        Self {
            requests: Vec::new(),
            unidirectional: Vec::new(),
            opened: 0,
            early_priorities: VecDeque::new(),
            next_request: 0,
            is_draining: false,
            allowance: Allowance::new(),
        }
    }

    /// How our control stream starts. By default, QPACK's table has no capacity.
    pub fn preface() -> Vec<u8> {
        let mut out = Vec::new();
        frame::write_varint(&mut out, CONTROL_STREAM);
        frame::write(&mut out, frame::SETTINGS, &[MAX_FIELD_SECTION_SIZE, MAX_HEAD as u64]);
        out
    }

    /// The client has opened a stream. Those of one kind open in order. An `Err` is a connection error, here and below.
    #[inline]
    pub fn open(&mut self, stream: u64, now: Moment) -> Result<Option<Event>, ErrorCode> {
        self.allowance.spend(1, now)?;
        if !stream.is_multiple_of(4) {
            self.unidirectional.push((stream, UniStream::default()));
        } else if self.is_draining {
            return Ok(Some(Event::Abort(ErrorCode::RequestRejected)));
        } else {
            self.requests.push((stream, now, RequestStream::default()));
            self.next_request = stream + 4;
        }
        Ok(None)
    }

    /// Consumes input up to the next event. `None` means that all of it is used.
    #[inline]
    pub fn poll_event(
        &mut self,
        stream: u64,
        input: &mut Input<'_>,
        fields: &mut FieldSection,
        now: Moment,
    ) -> Result<Option<Event>, ErrorCode> {
        let Some(at) = self.requests.iter().rposition(|(id, ..)| *id == stream) else {
            return self.poll_unidirectional(stream, input, now);
        };
        let request = &mut self.requests[at].2;
        let last = match input {
            Input::End => request.end()?.map(Event::Abort),
            // §4.1: a client that has sent a head may still want the response.
            Input::Reset => {
                (!request.has_head()).then_some(Event::Abort(ErrorCode::RequestIncomplete))
            }
            Input::Bytes(bytes) => match request.read(bytes, fields, &mut self.allowance, now)? {
                request::Progress::NeedsInput => {
                    let holds_part = request.heap_size() > 0;
                    ErrorCode::ExcessiveLoad
                        .unless(!holds_part || self.partial_size() <= MAX_PARTIAL)?;
                    return Ok(None);
                }
                request::Progress::Head => {
                    let early = self.take_early_priority(stream);
                    return Ok(Some(Event::Request(early.unwrap_or(fields.priority()))));
                }
                request::Progress::Enough => Some(Event::Stop(ErrorCode::NoError)),
                request::Progress::Malformed(code) => Some(Event::Abort(code)),
            },
        };
        self.requests.remove(at);
        Ok(last)
    }

    /// Forgets a request stream that has been ended from outside.
    pub fn forget(&mut self, stream: u64) {
        self.requests.retain(|(id, ..)| *id != stream);
    }

    /// The stream that has waited longest for the rest of its head, and when it was opened.
    pub fn oldest_without_head(&self) -> Option<(u64, Moment)> {
        self.requests.iter().find(|(.., it)| !it.has_head()).map(|&(id, since, _)| (id, since))
    }

    pub fn count_without_head(&self) -> usize {
        self.requests.iter().filter(|(.., it)| !it.has_head()).count()
    }

    /// The response's HEADERS frame, and the start of the one DATA frame that holds all of its body, if its length is known.
    #[inline]
    pub fn write_head(response: &Response, date: &Date, scratch: &mut Vec<u8>, out: &mut Vec<u8>) {
        qpack::encode(response, date, scratch);
        out.reserve(scratch.len() + 16);
        frame::write_header(out, frame::HEADERS, scratch.len() as u64);
        out.append(scratch);
        if !response.body.is_empty() && response.body.archive.is_none() {
            frame::write_header(out, frame::DATA, response.body.len());
        }
    }

    pub fn on_response_completed(&mut self) {
        self.allowance.on_response_completed();
    }

    pub fn on_data_sent(&mut self, length: usize) {
        self.allowance.on_data_sent(length);
    }

    /// Takes no more requests, and writes the GOAWAY that says so (§5.2). A second call does nothing.
    pub fn drain(&mut self, out: &mut Vec<u8>) {
        if !std::mem::replace(&mut self.is_draining, true) {
            frame::write(out, frame::GOAWAY, &[self.next_request]);
        }
    }

    pub fn heap_size(&self) -> usize {
        self.requests.capacity() * size_of::<(u64, Moment, RequestStream)>()
            + self.unidirectional.capacity() * size_of::<(u64, UniStream)>()
            + self.early_priorities.capacity() * size_of::<(u64, Priority)>()
            + self.unidirectional.iter().map(|(_, it)| it.heap_size()).sum::<usize>()
            + self.partial_size()
    }

    fn poll_unidirectional(
        &mut self,
        stream: u64,
        input: &mut Input<'_>,
        now: Moment,
    ) -> Result<Option<Event>, ErrorCode> {
        while let Some(at) = self.unidirectional.iter().position(|(id, _)| *id == stream) {
            let Input::Bytes(bytes) = input else {
                ErrorCode::ClosedCriticalStream
                    .unless(!self.unidirectional.remove(at).1.is_critical())?;
                break;
            };
            match self.unidirectional[at].1.read(bytes, &mut self.allowance, now)? {
                control::Progress::NeedsInput => break,
                control::Progress::Opened(kind) => {
                    ErrorCode::StreamCreationError.unless(self.opened & 1 << kind == 0)?;
                    self.opened |= 1 << kind;
                }
                control::Progress::Unwanted => {
                    self.unidirectional.remove(at);
                    return Ok(Some(Event::Stop(ErrorCode::StreamCreationError)));
                }
                control::Progress::Priority { stream, priority } if self.has_had_head(stream) => {
                    return Ok(Some(Event::Priority { stream, priority }));
                }
                control::Progress::Priority { stream, priority } => {
                    self.take_early_priority(stream);
                    self.early_priorities.truncate(MAX_STREAMS - 1);
                    self.early_priorities.push_front((stream, priority));
                }
            }
        }
        Ok(None)
    }

    fn has_had_head(&self, stream: u64) -> bool {
        stream < self.next_request
            && !self.requests.iter().any(|(id, _, it)| *id == stream && !it.has_head())
    }

    fn take_early_priority(&mut self, stream: u64) -> Option<Priority> {
        let at = self.early_priorities.iter().position(|&(id, _)| id == stream)?;
        self.early_priorities.remove(at).map(|(_, priority)| priority)
    }

    fn partial_size(&self) -> usize {
        self.requests.iter().map(|(.., it)| it.heap_size()).sum()
    }
}
