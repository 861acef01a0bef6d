//! The states of a connection's streams (§5.1), their send windows (§6.9), and when a request is handed out.
//!
//! A stream error resets its stream here. An `Err` is a connection error, which is left to the caller.

use std::collections::VecDeque;
use std::time::Duration;

use super::frame::{self, DEFAULT_WINDOW, ErrorCode, StreamId};
use crate::clock::Moment;
use crate::proto::field_section::{FieldSection, MAX_STREAMS};
use crate::proto::priority::Priority;

/// A request can prove malformed up to its end (§8.1.1), so it is withheld for a short body, though none is used.
const MAX_AWAITED_BODY: u64 = 16 << 10;
const BODY_WAIT: Duration = Duration::from_secs(1);
/// Once the withheld heads take this much memory, further requests are handed out at once.
const MAX_WITHHELD_SIZE: usize = 32 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    /// Its head is in the caller's [`FieldSection`].
    Request { stream: StreamId, priority: Priority },
    /// A stream that was handed out has been reset, by the client or for its error. Nothing more can be sent on it.
    Reset(StreamId),
    /// A stream that was handed out has a new priority.
    Priority { stream: StreamId, priority: Priority },
}

type Outcome = Result<Option<Event>, ErrorCode>;

pub struct Streams {
    /// Those whose response has not ended, by ascending id.
    open: VecDeque<Stream>,
    /// By ascending id, and so by deadline.
    withheld: VecDeque<Withheld>,
    /// Priorities that came before their requests (RFC 9218 §7).
    early_priorities: Vec<(StreamId, Priority)>,
    initial_window: i32,
    /// Streams above this one are idle.
    last_opened: StreamId,
    last_accepted: StreamId,
    /// The highest id that the client left out.
    last_skipped: StreamId,
    /// The highest that we reset while the client could send on it. Up to it, frames on a closed stream may have been
    /// under way, and are ignored (§5.1). This stands in for a list of closed streams.
    last_interrupted: StreamId,
}

struct Stream {
    id: StreamId,
    /// Negative after the client has lowered its initial window (§6.9.2).
    window: i32,
    /// `None` once the client has ended its side.
    upload: Option<Box<Upload>>,
}

/// A request's body, which is counted and discarded.
struct Upload {
    received: u64,
    content_length: Option<u64>,
    /// We never open it further.
    window: i32,
}

struct Withheld {
    stream: StreamId,
    fields: FieldSection,
    priority: Priority,
    until: Moment,
}

impl Streams {
    pub fn new() -> Self {
        Self {
            open: VecDeque::new(),
            withheld: VecDeque::new(),
            early_priorities: Vec::new(),
            initial_window: DEFAULT_WINDOW,
            last_opened: StreamId::default(),
            last_accepted: StreamId::default(),
            last_skipped: StreamId::default(),
            last_interrupted: StreamId::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// What a GOAWAY names (§6.8).
    pub fn last_accepted(&self) -> StreamId {
        self.last_accepted
    }

    pub fn deadline(&self) -> Moment {
        self.withheld.front().map_or(Moment::NEVER, |withheld| withheld.until)
    }

    pub fn heap_size(&self) -> usize {
        self.open.capacity() * size_of::<Stream>()
            + self.withheld.capacity() * size_of::<Withheld>()
            + self.withheld_size()
            + self.early_priorities.capacity() * size_of::<(StreamId, Priority)>()
    }

    /// Hands out a request whose body has been waited for long enough.
    pub fn poll_overdue(&mut self, fields: &mut FieldSection, now: Moment) -> Option<Event> {
        let stream = self.withheld.front().filter(|withheld| withheld.until <= now)?.stream;
        self.release(stream, fields)
    }

    /// Whether the client has yet to open it. We open none, so the even ones stay idle.
    pub fn is_idle(&self, id: StreamId) -> bool {
        id > self.last_opened || !id.is_client_initiated()
    }

    /// A field block on an idle stream.
    #[inline]
    pub fn on_request(
        &mut self,
        id: StreamId,
        ends_stream: bool,
        fields: &FieldSection,
        now: Moment,
        out: &mut Vec<u8>,
    ) -> Outcome {
        let content_length = fields.content_length();
        if !fields.is_valid_request() || ends_stream && content_length.is_some_and(|it| it > 0) {
            return self.refuse(id, ends_stream, ErrorCode::ProtocolError, out);
        } else if self.open.len() >= MAX_STREAMS {
            return self.refuse(id, ends_stream, ErrorCode::RefusedStream, out);
        }
        let priority = self.leave_idle(id)?.unwrap_or(fields.priority());
        let upload = (!ends_stream)
            .then(|| Box::new(Upload { received: 0, content_length, window: DEFAULT_WINDOW }));
        self.open.push_back(Stream { id, window: self.initial_window, upload });
        self.last_accepted = id;
        if ends_stream || fields.has_expect() || self.withheld_size() >= MAX_WITHHELD_SIZE {
            return Ok(Some(Event::Request { stream: id, priority }));
        }
        self.withheld.push_back(Withheld {
            stream: id,
            fields: fields.clone(),
            priority,
            until: now + BODY_WAIT,
        });
        Ok(None)
    }

    /// Resets a stream in place of opening it.
    pub fn refuse(
        &mut self,
        id: StreamId,
        ends_stream: bool,
        code: ErrorCode,
        out: &mut Vec<u8>,
    ) -> Outcome {
        self.leave_idle(id)?;
        if !ends_stream {
            self.last_interrupted = id;
        }
        frame::write_reset(out, id, code);
        Ok(None)
    }

    /// A field block on a stream that is not idle.
    pub fn on_trailers(
        &mut self,
        id: StreamId,
        ends_stream: bool,
        fields: &mut FieldSection,
        out: &mut Vec<u8>,
    ) -> Outcome {
        match self.position(id).map(|at| self.open[at].upload.is_some()) {
            // §5.1.1: it may be a new stream whose id is too low.
            None if id > self.last_interrupted && id <= self.last_skipped => {
                Err(ErrorCode::ProtocolError)
            }
            Some(true) if !(ends_stream && fields.is_valid_trailer()) => {
                Ok(self.reset(id, ErrorCode::ProtocolError, out))
            }
            _ => self.on_data(id, 0, 0, ends_stream, fields, out),
        }
    }

    pub fn on_data(
        &mut self,
        id: StreamId,
        length: usize,
        padded_length: usize,
        ends_stream: bool,
        fields: &mut FieldSection,
        out: &mut Vec<u8>,
    ) -> Outcome {
        let Some(stream) = self.find(id)? else {
            return ErrorCode::StreamClosed.unless(id <= self.last_interrupted).map(|()| None);
        };
        let Some(upload) = &mut stream.upload else {
            return Ok(self.reset(id, ErrorCode::StreamClosed, out));
        };
        upload.received += length as u64;
        upload.window -= padded_length as i32;
        let Upload { received, content_length, window } = **upload;
        if ends_stream {
            stream.upload = None;
        }
        Ok(if window < 0 {
            self.reset(id, ErrorCode::FlowControlError, out)
        } else if content_length.is_some_and(|it| received > it || ends_stream && received < it) {
            self.reset(id, ErrorCode::ProtocolError, out)
        } else if ends_stream || received > MAX_AWAITED_BODY {
            self.release(id, fields)
        } else {
            None
        })
    }

    pub fn on_reset(&mut self, id: StreamId) -> Outcome {
        ErrorCode::ProtocolError.unless(!self.is_idle(id))?;
        Ok(self.remove(id).and_then(|_| self.report_reset(id)))
    }

    pub fn on_window_update(&mut self, id: StreamId, increment: i32, out: &mut Vec<u8>) -> Outcome {
        let Some(stream) = self.find(id)? else { return Ok(None) };
        Ok(grow(&mut stream.window, increment).err().and_then(|code| self.reset(id, code, out)))
    }

    /// RFC 9218 §7.1.
    pub fn on_priority_update(&mut self, id: StreamId, priority: Option<Priority>) -> Outcome {
        ErrorCode::ProtocolError.unless(id.is_client_initiated())?;
        let Some(priority) = priority else { return Ok(None) };
        if self.is_idle(id) {
            self.early_priorities.retain(|&(other, _)| other != id);
            ErrorCode::ProtocolError
                .unless(self.early_priorities.len() + self.open.len() < MAX_STREAMS)?;
            self.early_priorities.push((id, priority));
        } else if let Some(at) = self.withheld_position(id) {
            self.withheld[at].priority = priority;
        } else if self.position(id).is_some() {
            return Ok(Some(Event::Priority { stream: id, priority }));
        }
        Ok(None)
    }

    /// §6.9.2.
    pub fn set_initial_window(&mut self, size: u32) -> Result<(), ErrorCode> {
        let size = i32::try_from(size).or(Err(ErrorCode::FlowControlError))?;
        let change = size - std::mem::replace(&mut self.initial_window, size);
        for stream in &mut self.open {
            stream.window = stream.window.checked_add(change).ok_or(ErrorCode::FlowControlError)?;
        }
        Ok(())
    }

    /// `None` if the stream is not open.
    #[inline]
    pub fn window(&self, id: StreamId) -> Option<i32> {
        self.position(id).map(|at| self.open[at].window)
    }

    /// Returns whether the stream is open.
    #[inline]
    pub fn consume_window(&mut self, id: StreamId, length: usize) -> bool {
        self.position(id).map(|at| self.open[at].window -= length as i32).is_some()
    }

    /// Closes a stream whose response is complete. A client that is still sending is asked to stop (§8.1).
    #[inline]
    pub fn finish(&mut self, id: StreamId, out: &mut Vec<u8>) {
        if self.remove(id).is_some_and(|stream| stream.upload.is_some()) {
            self.last_interrupted = self.last_interrupted.max(id);
            frame::write_reset(out, id, ErrorCode::NoError);
        }
    }

    /// Resets the stream if it is open.
    pub fn reset(&mut self, id: StreamId, code: ErrorCode, out: &mut Vec<u8>) -> Option<Event> {
        if self.remove(id)?.upload.is_some() {
            self.last_interrupted = self.last_interrupted.max(id);
        }
        frame::write_reset(out, id, code);
        self.report_reset(id)
    }

    pub fn clear(&mut self) {
        (self.open, self.withheld) = Default::default();
    }

    /// Notes that a stream has been opened, which closes the idle ones below it (§5.1.1). Returns its early priority.
    #[inline]
    fn leave_idle(&mut self, id: StreamId) -> Result<Option<Priority>, ErrorCode> {
        ErrorCode::ProtocolError.unless(id.is_client_initiated())?;
        if id.0 > self.last_opened.0 + 2 {
            self.last_skipped = StreamId(id.0 - 2);
        }
        self.last_opened = id;
        let early = self
            .early_priorities
            .iter()
            .find(|&&(other, _)| other == id)
            .map(|&(_, priority)| priority);
        self.early_priorities.retain(|&(other, _)| other > id);
        Ok(early)
    }

    /// Hands out the stream's request, if that is withheld.
    fn release(&mut self, id: StreamId, fields: &mut FieldSection) -> Option<Event> {
        let withheld = self.withheld.remove(self.withheld_position(id)?)?;
        *fields = withheld.fields;
        Some(Event::Request { stream: id, priority: withheld.priority })
    }

    /// The caller hears of no stream that it was not handed.
    fn report_reset(&mut self, id: StreamId) -> Option<Event> {
        let withheld = self.withheld_position(id).and_then(|at| self.withheld.remove(at));
        withheld.is_none().then_some(Event::Reset(id))
    }

    /// The stream that a frame is for; `None` if it is closed. Only HEADERS and priorities may come on an idle one.
    fn find(&mut self, id: StreamId) -> Result<Option<&mut Stream>, ErrorCode> {
        ErrorCode::ProtocolError.unless(!self.is_idle(id))?;
        Ok(self.position(id).map(|at| &mut self.open[at]))
    }

    #[inline]
    fn remove(&mut self, id: StreamId) -> Option<Stream> {
        match self.position(id)? {
            0 => self.open.pop_front(),
            at => self.open.remove(at),
        }
    }

    #[inline]
    fn position(&self, id: StreamId) -> Option<usize> {
        // Most responses are sent at once, or in the order of their requests.
        if self.open.front()?.id == id {
            return Some(0);
        }
        self.open.binary_search_by_key(&id, |stream| stream.id).ok()
    }

    fn withheld_position(&self, id: StreamId) -> Option<usize> {
        self.withheld.binary_search_by_key(&id, |withheld| withheld.stream).ok()
    }

    fn withheld_size(&self) -> usize {
        self.withheld.iter().map(|withheld| withheld.fields.heap_size()).sum()
    }
}

/// Applies a WINDOW_UPDATE (§6.9, §6.9.1).
pub fn grow(window: &mut i32, increment: i32) -> Result<(), ErrorCode> {
    ErrorCode::ProtocolError.unless(increment > 0)?;
    *window = window.checked_add(increment).ok_or(ErrorCode::FlowControlError)?;
    Ok(())
}
