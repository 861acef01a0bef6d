//! Drives HTTP/3 on a QUIC connection: from quinn's events to transactions, and the timeouts.

use quinn_proto::crypto::rustls::HandshakeData;
use quinn_proto::{Connection, Dir, ReadError, StreamEvent, StreamId, VarInt};

use super::quic_output::{Backlog, Output, UNCOUNTED, error_code};
use super::rate::RateLimiter;
use super::streams::{Batch, Head, Streams};
use super::tls::TlsConfig;
use super::turn::{Next, Scratch};
use crate::clock::Moment;
use crate::http::request::Version;
use crate::observe::events;
use crate::proto::field_section::FieldSection;
use crate::proto::http3::{self, ErrorCode, Event, Input};
use crate::server::request::{Client, LoopContext};

pub struct Http3 {
    protocol: http3::Connection,
    pub streams: Streams<StreamId>,
    backlog: Backlog,
    limiter: RateLimiter,
    server_name: Option<String>,
    pub bytes_read: usize,
    /// The request streams whose responses are not all acknowledged, or not all written.
    open_streams: usize,
    /// Since when quinn has held bytes for the client, and none of them has been acknowledged.
    unacknowledged_since: Option<Moment>,
    /// As the last turn left it.
    unacknowledged: usize,
}

/// What one turn works with.
struct Turn<'a, 'c> {
    output: Output<'a>,
    streams: &'a mut Streams<StreamId>,
    fields: &'a mut FieldSection,
    server_name: &'a mut Option<String>,
    tls: Option<&'a TlsConfig>,
    client: Client,
    slot: usize,
    context: &'c mut LoopContext,
    bytes_read: &'a mut usize,
    has_finished_stream: bool,
}

impl Http3 {
    pub fn new(now: Moment) -> Self {
        Self {
            protocol: http3::Connection::new(),
            streams: Streams::new(now),
            backlog: Backlog::default(),
            limiter: RateLimiter::default(),
            server_name: None,
            bytes_read: 0,
            open_streams: 0,
            unacknowledged_since: None,
            unacknowledged: 0,
        }
    }

    pub fn is_responding(&self) -> bool {
        !self.streams.is_empty() || self.unacknowledged_since.is_some()
    }

    pub fn stalled_since(&self) -> Option<Moment> {
        self.streams.stalled_since().into_iter().chain(self.unacknowledged_since).min()
    }

    pub fn heap_size(&self) -> usize {
        self.protocol.heap_size()
            + self.streams.heap_size()
            + self.backlog.heap_size()
            + self.open_streams * 2 * UNCOUNTED
    }

    /// Returns `Until` or `Close`, or the error to close with.
    pub fn take_turn(
        &mut self,
        quic: &mut Connection,
        client: Client,
        slot: usize,
        context: &mut LoopContext,
        scratch: &mut Scratch,
    ) -> Result<Next, ErrorCode> {
        let (now, timeouts) = (context.now, context.config().timeouts);
        let has_freed_bytes = self.backlog.unacknowledged() < self.unacknowledged;
        let mut turn = Turn {
            output: Output::new(
                quic,
                &mut self.protocol,
                &mut self.backlog,
                &mut scratch.out,
                context.is_short_of_memory,
            ),
            streams: &mut self.streams,
            fields: &mut scratch.fields,
            server_name: &mut self.server_name,
            tls: scratch.tls.as_ref(),
            client,
            slot,
            context,
            bytes_read: &mut self.bytes_read,
            has_finished_stream: false,
        };
        turn.output.open_control();
        turn.receive()?;
        let Turn { mut output, streams, has_finished_stream, .. } = turn;
        if output.quic.is_closed() {
            return Ok(Next::Close);
        }
        let mut due = Moment::NEVER;
        while let Some((stream, since)) = output.protocol.oldest_without_head() {
            if now < since + timeouts.header {
                due = since + timeouts.header;
                break;
            }
            output.abort(stream_id(stream), ErrorCode::RequestIncomplete);
        }
        due = due.min(streams.send_heads(&mut output, slot, context));
        // A full batch waits for acknowledgements, and each brings a turn.
        if let Batch::Exhausted(moment) =
            streams.send_bodies(&mut output, &mut self.limiter, slot, context)
        {
            due = due.min(moment);
        }
        if context.draining_since.is_some() {
            output.send_goaway();
        }
        let deadline = self.deadline(quic, has_finished_stream || has_freed_bytes, context);
        Ok(if now < deadline { Next::Until(due.min(deadline)) } else { Next::Close })
    }

    /// When the connection is closed, because it is idle or the client takes nothing.
    fn deadline(
        &mut self,
        quic: &mut Connection,
        has_progressed: bool,
        context: &LoopContext,
    ) -> Moment {
        self.open_streams =
            quic.streams().send_streams() - usize::from(self.backlog.has_control_stream());
        self.unacknowledged = self.backlog.unacknowledged();
        let has_ended_stream =
            self.open_streams > self.streams.len() + self.protocol.count_without_head();
        let since = self.unacknowledged_since.filter(|_| !has_progressed).unwrap_or(context.now);
        self.unacknowledged_since = (self.unacknowledged > 0 || has_ended_stream).then_some(since);
        if has_progressed {
            self.streams.active_at = context.now;
        }
        match self.unacknowledged_since {
            Some(since) => since + context.config().timeouts.send,
            None if self.streams.is_empty() => self.streams.idle_deadline(context),
            None => Moment::NEVER,
        }
    }
}

impl Turn<'_, '_> {
    fn receive(&mut self) -> Result<(), ErrorCode> {
        while let Some(event) = self.output.quic.poll() {
            match event {
                quinn_proto::Event::HandshakeDataReady => {
                    let data = self.output.quic.crypto_session().handshake_data();
                    *self.server_name =
                        data.and_then(|it| it.downcast::<HandshakeData>().ok()?.server_name);
                }
                quinn_proto::Event::ConnectionLost { reason } => {
                    events::debug(format_args!("a QUIC connection has ended: {reason}"));
                }
                quinn_proto::Event::Stream(StreamEvent::Opened { dir }) => {
                    while let Some(stream) = self.output.quic.streams().accept(dir) {
                        match self.output.protocol.open(stream.into(), self.context.now)? {
                            Some(event) => _ = self.handle(stream, event),
                            None => self.read(stream)?,
                        }
                    }
                }
                quinn_proto::Event::Stream(StreamEvent::Readable { id }) => self.read(id)?,
                quinn_proto::Event::Stream(StreamEvent::Writable { id }) => {
                    self.output.on_writable(id)
                }
                quinn_proto::Event::Stream(StreamEvent::Finished { .. }) => {
                    self.has_finished_stream = true
                }
                quinn_proto::Event::Stream(StreamEvent::Stopped { id, .. }) => {
                    if id.dir() == Dir::Uni {
                        return Err(ErrorCode::ClosedCriticalStream);
                    }
                    self.handle(id, Event::Abort(ErrorCode::RequestCancelled));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Takes all that a stream has ready.
    fn read(&mut self, stream: StreamId) -> Result<(), ErrorCode> {
        let mut pieces = smallvec::SmallVec::<[_; 2]>::new();
        let mut receiving = self.output.quic.recv_stream(stream);
        let Ok(mut chunks) = receiving.read(true) else { return Ok(()) };
        let ending = loop {
            match chunks.next(usize::MAX) {
                Ok(Some(chunk)) => pieces.push(chunk.bytes),
                Ok(None) => break Some(Input::End),
                Err(ReadError::Reset(_)) => break Some(Input::Reset),
                Err(ReadError::Blocked) => break None,
            }
        };
        drop(chunks);
        *self.bytes_read = self.bytes_read.saturating_add(pieces.iter().map(|it| it.len()).sum());
        for mut input in pieces.iter().map(|piece| Input::Bytes(piece)).chain(ending) {
            while let Some(event) = self.output.protocol.poll_event(
                stream.into(),
                &mut input,
                self.fields,
                self.context.now,
            )? {
                if !self.handle(stream, event) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Returns whether more of the stream is wanted.
    fn handle(&mut self, stream: StreamId, event: Event) -> bool {
        match event {
            Event::Request(_) if !self.streams.can_begin() => {
                return self.handle(stream, Event::Abort(ErrorCode::RequestRejected));
            }
            Event::Request(priority) => {
                let head = Head {
                    fields: self.fields,
                    version: Version::Http3,
                    client: self.client,
                    server_name: self.server_name.as_deref().zip(self.tls),
                };
                self.streams.begin(stream, priority, head, self.slot, self.context);
                self.output.set_priority(stream, priority);
            }
            Event::Priority { stream, priority } => {
                self.streams.reprioritise(stream_id(stream), priority);
                self.output.set_priority(stream_id(stream), priority);
            }
            Event::Abort(code) => {
                self.streams.cancel(stream, self.context);
                self.output.abort(stream, code);
            }
            Event::Stop(code) => _ = self.output.quic.recv_stream(stream).stop(error_code(code)),
        }
        matches!(event, Event::Request(_) | Event::Priority { .. })
    }
}

fn stream_id(id: u64) -> StreamId {
    VarInt::from_u64(id).expect("it was read as one").into()
}
