//! A connection together with what its client has sent and heard.

use std::time::Duration;

use crate::clock::{Date, Moment};
use crate::http::StatusCode;
use crate::http::fields::Lines;
use crate::proto::field_section::FieldSection;
use crate::proto::http2::connection::Connection;
use crate::proto::http2::frame::*;
use crate::proto::http2::reader::PREFACE;
use crate::proto::http2::streams::Event;
use crate::proto::priority::Priority;
use crate::site::response::Response;

pub const WHOLE: u8 = END_HEADERS | END_STREAM;
/// A GET for `http://a/` that leaves the table alone.
pub const GET: &[u8] = b"\x82\x86\x84\x01\x01a";

/// Type, flags, stream and payload.
pub type Raw = (u8, u8, u32, Vec<u8>);

pub struct Peer {
    pub connection: Connection,
    pub fields: FieldSection,
    pub out: Vec<u8>,
    pub now: Moment,
}

impl Peer {
    pub fn before_preface() -> Self {
        let (fields, out, now) = Default::default();
        Self { connection: Connection::new(&mut Vec::new()), fields, out, now }
    }

    pub fn new() -> Self {
        let mut peer = Self::before_preface();
        peer.feed(PREFACE);
        peer.send(SETTINGS, 0, 0, &[]);
        assert_eq!(peer.heard(), [(SETTINGS, ACK, 0, vec![])]);
        peer
    }

    /// The input must make one event at most.
    pub fn feed(&mut self, mut input: &[u8]) -> Option<Event> {
        let event =
            self.connection.poll_event(&mut input, &mut self.fields, self.now, &mut self.out);
        assert!(input.is_empty());
        event
    }

    pub fn send(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Option<Event> {
        let mut input = Vec::new();
        write(&mut input, kind, flags, StreamId(stream), payload);
        self.feed(&input)
    }

    pub fn send_block(&mut self, stream: u32, block: &[u8]) -> Option<Event> {
        let mut input = Vec::new();
        write_headers(&mut input, StreamId(stream), true, |out| out.extend(block));
        self.feed(&input)
    }

    pub fn get(&mut self, stream: u32) -> Option<Event> {
        self.send(HEADERS, WHOLE, stream, GET)
    }

    pub fn cancel(&mut self, stream: u32) -> Option<Event> {
        self.send(RST_STREAM, 0, stream, &[0, 0, 0, 8])
    }

    pub fn open_window(&mut self, stream: u32, by: u32) -> Option<Event> {
        self.send(WINDOW_UPDATE, 0, stream, &by.to_be_bytes())
    }

    pub fn set(&mut self, id: u16, value: u32) {
        let mut input = Vec::new();
        write_settings(&mut input, &[(id, value)]);
        self.feed(&input);
    }

    pub fn prioritize(&mut self, stream: u32, value: &str) -> Option<Event> {
        self.send(PRIORITY_UPDATE, 0, 0, &[&stream.to_be_bytes(), value.as_bytes()].concat())
    }

    pub fn wait(&mut self, milliseconds: u64) -> Option<Event> {
        self.now = self.now + Duration::from_millis(milliseconds);
        self.feed(&[])
    }

    /// Has the server send a response with no body.
    pub fn respond(&mut self, stream: u32) {
        let response = Response::new(StatusCode::NO_CONTENT, Lines::default());
        self.connection.send_head(StreamId(stream), &response, &Date::at(0), &mut self.out);
    }

    pub fn send_data(&mut self, stream: u32, length: usize, is_last: bool) {
        self.connection.send_data(StreamId(stream), &vec![0; length], is_last, &mut self.out);
    }

    pub fn window(&self, stream: u32) -> usize {
        self.connection.window(StreamId(stream))
    }

    /// The server's frames since the last call.
    pub fn heard(&mut self) -> Vec<Raw> {
        let (mut rest, mut frames) = (&std::mem::take(&mut self.out)[..], Vec::new());
        while let Some((&raw, after)) = rest.split_first_chunk() {
            let Header { length, kind, flags, stream } = Header::parse(raw);
            frames.push((kind, flags, stream.0, after[..length].to_vec()));
            rest = &after[length..];
        }
        frames
    }

    #[track_caller]
    pub fn was_closed_with(&mut self, code: ErrorCode) {
        let (kind, .., payload) = self.heard().pop().expect("a GOAWAY");
        assert_eq!((kind, payload.last()), (GOAWAY, Some(&(code as u8))));
        assert!(self.connection.is_closed() && !self.connection.has_streams());
    }
}

pub fn request(stream: u32) -> Option<Event> {
    Some(Event::Request { stream: StreamId(stream), priority: Priority::UNSIGNALLED })
}

pub fn reset(stream: u32, code: ErrorCode) -> Raw {
    (RST_STREAM, 0, stream, vec![0, 0, 0, code as u8])
}

pub fn goaway(last: u32) -> Raw {
    (GOAWAY, 0, 0, [last.to_be_bytes(), [0; 4]].concat())
}

/// A field that is added to the table.
pub fn literal(name: &str, value: &str) -> Vec<u8> {
    let string =
        |text: &str| [loona_hpack::encoder::encode_integer(text.len(), 7), text.into()].concat();
    [vec![0x40], string(name), string(value)].concat()
}
