//! What must hold for any input to an HTTP/2 connection.

use std::collections::BTreeMap;
use std::time::Duration;

use super::in_pieces;
use crate::clock::{Date, Moment};
use crate::http::StatusCode;
use crate::http::fields::Lines;
use crate::http::request::{Field, Request, Version};
use crate::proto::field_section::FieldSection;
use crate::proto::field_section::MAX_STREAMS;
use crate::proto::http2::frame::{self, Header};
use crate::proto::http2::{Connection, Event, MAX_PAYLOAD, StreamId};
use crate::site::response::Response;

/// The client's preface, with empty settings (RFC 9113 §3.4).
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
const BODY_LENGTH: usize = 20_000;
const MAX_HEAP_SIZE: usize = 256 << 10;

/// Whatever follows the preface, the output is the same for input in pieces of these sizes as for all of it at once, and
/// is frames in an order that a client can follow. Returns how many responses were completed.
pub fn responses_stay_whole(input: &[u8], sizes: &[u8]) -> usize {
    let input = [PREFACE, input].concat();
    let output = converse([&input[..]].into_iter());
    assert!(output == converse(in_pieces(&input, sizes)), "the split changed the output");

    // For each stream, the length of its body so far; `None` once it has ended.
    let mut streams = BTreeMap::<StreamId, Option<usize>>::new();
    let (mut rest, mut last_stream, mut completed) = (&output[..], StreamId::MAX, 0);
    while let Some((&raw, after)) = rest.split_first_chunk() {
        let (header, payload);
        header = Header::parse(raw);
        (payload, rest) = after.split_at(header.length);
        assert!(header.length <= MAX_PAYLOAD);
        match header.kind {
            frame::HEADERS => assert!(
                header.stream <= last_stream && streams.insert(header.stream, Some(0)).is_none()
            ),
            frame::DATA => {
                let state = streams.get_mut(&header.stream).expect("DATA comes after HEADERS");
                let length = state.expect("DATA comes before the stream's end") + header.length;
                assert!(payload.iter().all(|&byte| byte == header.stream.0 as u8));
                assert_eq!(header.has(frame::END_STREAM), length == BODY_LENGTH);
                *state = Some(length).filter(|_| length < BODY_LENGTH);
                completed += usize::from(state.is_none());
            }
            frame::RST_STREAM => drop(streams.insert(header.stream, None)),
            frame::GOAWAY => {
                let named = StreamId(u32::from_be_bytes(*payload.first_chunk().unwrap()));
                assert!(named <= last_stream, "a GOAWAY takes back no earlier one");
                assert!(streams.iter().all(|(&id, state)| id <= named || state.is_none()));
                assert!(payload[4..] == [0; 4] || rest.is_empty(), "nothing follows an error");
                last_stream = named;
            }
            _ => {}
        }
    }
    assert!(rest.is_empty());
    completed
}

/// The server sends after events only, since those do not depend on the split.
fn converse<'a>(pieces: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut server = Server::new(|stream, _| vec![stream.0 as u8; BODY_LENGTH]);
    pieces.for_each(|piece| server.receive(piece));
    server.connection.drain(&mut server.out);
    server.now = server.now + Duration::from_secs(1);
    server.receive(&[]);
    assert_eq!(server.connection.deadline(), Moment::NEVER);
    server.send();
    server.connection.close(&mut server.out);
    server.out
}

/// The least that drives a connection. Each response has the request's `Referer` as its `X-Echo`.
pub struct Server {
    pub connection: Connection,
    pub out: Vec<u8>,
    fields: FieldSection,
    now: Moment,
    body_for: fn(StreamId, Option<&Request<'_>>) -> Vec<u8>,
    unsent: BTreeMap<StreamId, Vec<u8>>,
}

impl Server {
    pub fn new(body_for: fn(StreamId, Option<&Request<'_>>) -> Vec<u8>) -> Self {
        let (mut out, fields, now, unsent) = Default::default();
        Self { connection: Connection::new(&mut out), out, fields, now, body_for, unsent }
    }

    pub fn receive(&mut self, mut input: &[u8]) {
        while let Some(event) =
            self.connection.poll_event(&mut input, &mut self.fields, self.now, &mut self.out)
        {
            match event {
                Event::Request { stream, .. } => self.respond(stream),
                Event::Reset(stream) => assert!(self.unsent.remove(&stream).is_some()),
                Event::Priority { stream, priority } => {
                    assert!(self.unsent.contains_key(&stream) && priority.urgency <= 7)
                }
            }
            assert!(self.unsent.len() <= MAX_STREAMS);
            self.send();
        }
        assert!(input.is_empty() && self.connection.heap_size() <= MAX_HEAP_SIZE);
    }

    /// Sends all that the windows allow.
    pub fn send(&mut self) {
        self.unsent.retain(|&stream, body| {
            while let length @ 1.. = self.connection.window(stream).min(body.len()).min(MAX_PAYLOAD)
            {
                self.connection.send_data(
                    stream,
                    &body[..length],
                    length == body.len(),
                    &mut self.out,
                );
                body.drain(..length);
            }
            !body.is_empty()
        });
    }

    fn respond(&mut self, stream: StreamId) {
        let mut lines = Lines::default();
        let body = self.fields.with_request(Version::Http2, |request| {
            lines.add(
                "X-Echo",
                request.ok().and_then(|it| it.get(Field::Referer)).unwrap_or_default(),
            );
            (self.body_for)(stream, request.ok())
        });
        let response = Response::with_content(StatusCode::OK, lines, "a/b", body.clone());
        self.connection.send_head(stream, &response, &Date::at(0), &mut self.out);
        assert!(body.is_empty() || self.unsent.insert(stream, body).is_none());
    }
}
