//! One connection: input goes in and events come out; responses go in and frames come out.
//!
//! All output is appended to the caller's buffer. The caller chooses which stream sends next, keeps the timeouts, and
//! stops feeding input while much output is unsent. Sending on a stream that is not open does nothing.

use super::frame::{self, DEFAULT_WINDOW, ErrorCode, Frame, Header, MAX_PAYLOAD, StreamId};
use super::hpack::{Decoder, Encoder};
use super::reader::Reader;
use super::streams::{self, Event, Streams};
use crate::clock::{Date, Moment};
use crate::http::request::MAX_HEAD;
use crate::proto::allowance::Allowance;
use crate::proto::field_section::{FieldSection, MAX_BLOCK, MAX_STREAMS};
use crate::proto::priority::Priority;
use crate::site::response::Response;

const DRAIN_PING: &[u8; 8] = b"draining";

pub struct Connection {
    state: State,
    reader: Reader,
    expected: Expected,
    decoder: Decoder,
    encoder: Encoder,
    streams: Streams,
    allowance: Allowance,
    send_window: i32,
    /// How much of our window the client has used since we last restored it.
    received: i32,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Open,
    /// The first GOAWAY is sent. Requests that were under way are taken until its PING is acknowledged (§6.8).
    Draining,
    /// The last GOAWAY is sent, and the open streams are being finished.
    Finishing,
    Closed,
}

/// Which frame may come next.
enum Expected {
    /// §3.4.
    Settings,
    Any,
    /// §6.10.
    Continuation(Box<Block>),
}

/// A field block that has begun.
struct Block {
    stream: StreamId,
    ends_stream: bool,
    bytes: Vec<u8>,
}

type Outcome = Result<Option<Event>, ErrorCode>;

impl Connection {
    /// Writes the server's preface.
    pub fn new(out: &mut Vec<u8>) -> Self {
        let settings = [
            (frame::MAX_CONCURRENT_STREAMS, MAX_STREAMS as u32),
            (frame::MAX_HEADER_LIST_SIZE, MAX_HEAD as u32),
            (frame::NO_RFC7540_PRIORITIES, 1),
        ];
        frame::write_settings(out, &settings);
        Self {
            state: State::Open,
            reader: Reader::new(),
            expected: Expected::Settings,
            decoder: Decoder::new(),
            encoder: Encoder::default(),
            streams: Streams::new(),
            allowance: Allowance::new(),
            send_window: DEFAULT_WINDOW,
            received: 0,
        }
    }

    /// Consumes input, from the client's preface on, up to the next event. `None` means that all of it is used.
    ///
    /// A request's head is in `fields` until the next call. Any input may have opened windows, which is no event.
    pub fn poll_event(
        &mut self,
        input: &mut &[u8],
        fields: &mut FieldSection,
        now: Moment,
        out: &mut Vec<u8>,
    ) -> Option<Event> {
        self.next_event(input, fields, now, out).unwrap_or_else(|code| {
            *input = &[];
            self.close_with(code, out);
            None
        })
    }

    /// When [`Self::poll_event`] has an event even without input: a request whose body is late.
    pub fn deadline(&self) -> Moment {
        self.streams.deadline()
    }

    /// Ends the stream if the response has no body.
    pub fn send_head(
        &mut self,
        stream: StreamId,
        response: &Response,
        date: &Date,
        out: &mut Vec<u8>,
    ) {
        if self.streams.window(stream).is_none() {
            return;
        }
        let ends_stream = response.body.is_empty();
        frame::write_headers(out, stream, ends_stream, |out| {
            self.encoder.encode(response, date, out)
        });
        if ends_stream {
            self.finish(stream, out);
        }
    }

    /// How much may be sent on the stream now: the lesser of its window and the connection's.
    #[inline]
    pub fn window(&self, stream: StreamId) -> usize {
        self.streams.window(stream).map_or(0, |window| window.clamp(0, self.send_window) as usize)
    }

    pub fn connection_window(&self) -> usize {
        self.send_window as usize
    }

    /// Writes one DATA frame. The payload must fit in [`MAX_PAYLOAD`] and in [`Self::window`].
    #[inline]
    pub fn send_data(
        &mut self,
        stream: StreamId,
        payload: &[u8],
        is_last: bool,
        out: &mut Vec<u8>,
    ) {
        let length = payload.len();
        debug_assert!(
            self.streams.window(stream).is_none() || length <= self.window(stream).min(MAX_PAYLOAD)
        );
        if !self.streams.consume_window(stream, length) {
            return;
        }
        self.send_window -= length as i32;
        self.allowance.on_data_sent(length);
        let flags = if is_last { frame::END_STREAM } else { 0 };
        out.extend_from_slice(&Header { length, kind: frame::DATA, flags, stream }.to_bytes());
        out.extend_from_slice(payload);
        if is_last {
            self.finish(stream, out);
        }
    }

    /// No [`Event::Reset`] follows.
    pub fn reset(&mut self, stream: StreamId, code: ErrorCode, out: &mut Vec<u8>) {
        self.streams.reset(stream, code, out);
    }

    /// Asks the client to open no more streams, and closes once it has heard and the open ones have ended (§6.8).
    ///
    /// A client need not answer, so the caller limits the wait. A second call does nothing.
    pub fn drain(&mut self, out: &mut Vec<u8>) {
        if self.state == State::Open {
            self.state = State::Draining;
            frame::write_goaway(out, StreamId::MAX, ErrorCode::NoError);
            frame::write(out, frame::PING, 0, StreamId::CONNECTION, DRAIN_PING);
        }
    }

    /// Sends GOAWAY and drops all streams, with no event.
    pub fn close(&mut self, out: &mut Vec<u8>) {
        self.close_with(ErrorCode::NoError, out);
    }

    /// Whether only the output so far is left to send. Streams that a connection error has dropped get no event.
    pub fn is_closed(&self) -> bool {
        match self.state {
            State::Open | State::Draining => false,
            State::Finishing => self.streams.is_empty(),
            State::Closed => true,
        }
    }

    /// Counts those that are not handed out yet.
    pub fn has_streams(&self) -> bool {
        !self.streams.is_empty()
    }

    /// About how much memory it holds beside its own size.
    pub fn heap_size(&self) -> usize {
        let block = match &self.expected {
            Expected::Continuation(block) => block.bytes.capacity(),
            _ => 0,
        };
        self.reader.heap_size() + block + self.decoder.heap_size() + self.streams.heap_size()
    }

    #[inline]
    fn next_event(
        &mut self,
        input: &mut &[u8],
        fields: &mut FieldSection,
        now: Moment,
        out: &mut Vec<u8>,
    ) -> Outcome {
        while !self.is_closed() {
            let Some((header, bytes)) = self.reader.read(input)? else {
                return Ok(self.streams.poll_overdue(fields, now));
            };
            self.allowance.spend(1, now)?;
            let event =
                self.on_frame(Frame::parse(header, &bytes[Header::SIZE..])?, fields, now, out)?;
            self.reader.recycle(bytes);
            if event.is_some() {
                return Ok(event);
            }
        }
        *input = &[];
        Ok(None)
    }

    #[inline]
    fn on_frame(
        &mut self,
        frame: Frame<'_>,
        fields: &mut FieldSection,
        now: Moment,
        out: &mut Vec<u8>,
    ) -> Outcome {
        match (std::mem::replace(&mut self.expected, Expected::Any), frame) {
            (Expected::Any, Frame::Headers { stream, fragment, ends_stream, ends_block: true }) => {
                return self.on_block(stream, ends_stream, fragment, fields, now, out);
            }
            (
                Expected::Any,
                Frame::Headers { stream, fragment, ends_stream, ends_block: false },
            ) => {
                self.expected = Expected::Continuation(Box::new(Block {
                    stream,
                    ends_stream,
                    bytes: fragment.to_vec(),
                }));
            }
            (
                Expected::Continuation(mut block),
                Frame::Continuation { stream, fragment, ends_block },
            ) if stream == block.stream => {
                ErrorCode::EnhanceYourCalm
                    .unless(block.bytes.len() + fragment.len() <= MAX_BLOCK)?;
                block.bytes.extend_from_slice(fragment);
                if ends_block {
                    return self.on_block(
                        stream,
                        block.ends_stream,
                        &block.bytes,
                        fields,
                        now,
                        out,
                    );
                }
                self.expected = Expected::Continuation(block);
            }
            (Expected::Settings | Expected::Any, Frame::Settings(settings)) => {
                self.on_settings(settings, now, out)?
            }
            (Expected::Settings | Expected::Continuation(_), _)
            | (_, Frame::Continuation { .. }) => {
                return Err(ErrorCode::ProtocolError);
            }
            (_, Frame::Data { stream, length, padded_length, ends_stream }) => {
                self.restore_window(padded_length, out);
                return self.streams.on_data(
                    stream,
                    length,
                    padded_length,
                    ends_stream,
                    fields,
                    out,
                );
            }
            (_, Frame::Reset(stream)) => return self.streams.on_reset(stream),
            (_, Frame::WindowUpdate { stream: StreamId::CONNECTION, increment }) => {
                streams::grow(&mut self.send_window, increment)?
            }
            (_, Frame::WindowUpdate { stream, increment }) => {
                return self.streams.on_window_update(stream, increment, out);
            }
            (_, Frame::PriorityUpdate { stream, value }) => {
                return self.streams.on_priority_update(stream, Priority::parse(value));
            }
            (_, Frame::Ping(data)) => {
                frame::write(out, frame::PING, frame::ACK, StreamId::CONNECTION, data)
            }
            (_, Frame::PingAck(data)) if self.state == State::Draining && data == DRAIN_PING => {
                self.stop_accepting(out)
            }
            (_, Frame::GoAway { is_error: false }) => self.stop_accepting(out),
            // After an error, it is the sender that closes the connection (§5.4.1).
            (_, Frame::GoAway { is_error: true } | Frame::PingAck(_) | Frame::Ignored) => {}
        }
        Ok(None)
    }

    fn on_block(
        &mut self,
        stream: StreamId,
        ends_stream: bool,
        block: &[u8],
        fields: &mut FieldSection,
        now: Moment,
        out: &mut Vec<u8>,
    ) -> Outcome {
        // Whatever becomes of the stream, the block may change the table (§4.3).
        let expanded = fields.refill(|fields, scratch| {
            self.decoder.decode(block, scratch, |line| fields.add(line))
        })?;
        self.allowance.spend_on_block(block.len(), expanded, now)?;
        if !self.streams.is_idle(stream) {
            self.streams.on_trailers(stream, ends_stream, fields, out)
        } else if self.state == State::Finishing {
            self.streams.refuse(stream, ends_stream, ErrorCode::RefusedStream, out)
        } else {
            self.streams.on_request(stream, ends_stream, fields, now, out)
        }
    }

    /// §6.5.2.
    fn on_settings(
        &mut self,
        settings: &[[u8; 6]],
        now: Moment,
        out: &mut Vec<u8>,
    ) -> Result<(), ErrorCode> {
        // A frame holds thousands, and each may touch every stream.
        self.allowance.spend(settings.len() as u32, now)?;
        for &[high, low, value @ ..] in settings {
            let value = u32::from_be_bytes(value);
            match u16::from_be_bytes([high, low]) {
                frame::HEADER_TABLE_SIZE => self.encoder.limit_table_size(value as usize),
                frame::INITIAL_WINDOW_SIZE => self.streams.set_initial_window(value)?,
                frame::ENABLE_PUSH | frame::NO_RFC7540_PRIORITIES => {
                    ErrorCode::ProtocolError.unless(value <= 1)?
                }
                frame::MAX_FRAME_SIZE => ErrorCode::ProtocolError
                    .unless((MAX_PAYLOAD as u32..1 << 24).contains(&value))?,
                _ => {}
            }
        }
        frame::write(out, frame::SETTINGS, frame::ACK, StreamId::CONNECTION, &[]);
        Ok(())
    }

    /// Bodies are discarded, so the connection's window is restored as soon as half of it is used. A frame is smaller
    /// than the other half, so none can exceed it.
    fn restore_window(&mut self, used: usize, out: &mut Vec<u8>) {
        self.received += used as i32;
        if self.received > DEFAULT_WINDOW / 2 {
            let increment = std::mem::take(&mut self.received).to_be_bytes();
            frame::write(out, frame::WINDOW_UPDATE, 0, StreamId::CONNECTION, &increment);
        }
    }

    #[inline]
    fn finish(&mut self, stream: StreamId, out: &mut Vec<u8>) {
        self.streams.finish(stream, out);
        self.allowance.on_response_completed();
    }

    fn stop_accepting(&mut self, out: &mut Vec<u8>) {
        if std::mem::replace(&mut self.state, State::Finishing) != State::Finishing {
            frame::write_goaway(out, self.streams.last_accepted(), ErrorCode::NoError);
        }
    }

    #[cold]
    fn close_with(&mut self, code: ErrorCode, out: &mut Vec<u8>) {
        if !self.is_closed() {
            frame::write_goaway(out, self.streams.last_accepted(), code);
        }
        self.state = State::Closed;
        self.streams.clear();
    }
}
