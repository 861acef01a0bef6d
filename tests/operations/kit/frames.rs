//! An HTTP/2 client that works frame by frame (RFC 9113), so that it can misbehave.
//!
//! It opens no window and answers nothing unless told to, but acknowledges SETTINGS and PING.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};

use crate::support::Connection;

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const PRIORITY: u8 = 2;
pub const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PUSH_PROMISE: u8 = 5;
pub const PING: u8 = 6;
pub const GOAWAY: u8 = 7;
pub const WINDOW_UPDATE: u8 = 8;
pub const CONTINUATION: u8 = 9;
pub const PRIORITY_UPDATE: u8 = 0x10;

pub const END_STREAM: u8 = 1;
pub const ACK: u8 = 1;
pub const END_HEADERS: u8 = 4;

pub const PROTOCOL_ERROR: u32 = 1;
pub const REFUSED_STREAM: u32 = 7;
pub const CANCEL: u32 = 8;
pub const COMPRESSION_ERROR: u32 = 9;
pub const ENHANCE_YOUR_CALM: u32 = 11;

const MAX_PAYLOAD: usize = 16 << 10;
pub const LARGEST_WINDOW: u32 = (1 << 31) - 1;
const DEFAULT_WINDOW: u32 = 65_535;
const INITIAL_WINDOW_SIZE: u16 = 4;

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

pub fn cancel(stream: u32) -> Vec<u8> {
    frame(RST_STREAM, 0, stream, &CANCEL.to_be_bytes())
}

/// RFC 9218 §7.1.
pub fn priority_update(stream: u32, priority: &str) -> Vec<u8> {
    frame(PRIORITY_UPDATE, 0, 0, &[&stream.to_be_bytes(), priority.as_bytes()].concat())
}

/// What has arrived on one stream.
#[derive(Default)]
pub struct Stream {
    pub status: Option<u16>,
    pub fields: HashMap<String, String>,
    pub body: Vec<u8>,
    pub end: Option<End>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Complete,
    Reset(u32),
}

pub struct Frames {
    connection: Connection,
    encoder: loona_hpack::Encoder<'static>,
    decoder: loona_hpack::Decoder<'static>,
    next_stream: u32,
    streams: HashMap<u32, Stream>,
    pings_answered: usize,
    pub settings: HashMap<u16, u32>,
    /// The stream of each DATA frame so far.
    pub data_order: Vec<u32>,
    /// The `:authority` of requests.
    pub authority: &'static str,
    /// The error code of the latest GOAWAY.
    pub goaway: Option<u32>,
}

impl Frames {
    /// Connects by prior knowledge. Each stream starts with `window`; the connection's is no limit.
    pub fn connect(address: SocketAddr, window: u32) -> Self {
        Self::over(Connection::plain(address).unwrap(), window)
    }

    pub fn connect_tls(address: SocketAddr, window: u32) -> Self {
        Self::over(Connection::tls(address, "localhost", &["h2"]).unwrap(), window)
    }

    pub fn over(connection: Connection, window: u32) -> Self {
        let mut client = Self {
            connection,
            encoder: loona_hpack::Encoder::new(),
            decoder: loona_hpack::Decoder::new(),
            next_stream: 1,
            streams: HashMap::new(),
            pings_answered: 0,
            settings: HashMap::new(),
            data_order: Vec::new(),
            authority: "localhost",
            goaway: None,
        };
        client.send(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").unwrap();
        client.set_initial_window(window);
        client.open_window(0, LARGEST_WINDOW - DEFAULT_WINDOW);
        client.synchronise();
        client
    }

    pub fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.connection.write_all(bytes)
    }

    pub fn socket(&self) -> &TcpStream {
        self.connection.socket()
    }

    /// Takes the next stream, and returns it with the HEADERS frame of a GET, not yet sent.
    pub fn headers(&mut self, path: &str, flags: u8) -> (u32, Vec<u8>) {
        let (stream, block) = (self.take_stream(), self.block("GET", path, &[]));
        (stream, frame(HEADERS, flags, stream, &block))
    }

    pub fn take_stream(&mut self) -> u32 {
        self.next_stream += 2;
        self.next_stream - 2
    }

    pub fn get(&mut self, path: &str) -> u32 {
        self.request("GET", path, &[])
    }

    /// Sends a request with no body, whose fields go out exactly as written.
    pub fn request(&mut self, method: &str, path: &str, fields: &[(&str, &str)]) -> u32 {
        let block = self.block(method, path, fields);
        self.send_block(&block)
    }

    /// Sends any bytes as the field block of the next stream, in as many frames as it takes.
    pub fn send_block(&mut self, block: &[u8]) -> u32 {
        let stream = self.take_stream();
        for (index, fragment) in block.chunks(MAX_PAYLOAD).enumerate() {
            let (kind, flags) = if index == 0 { (HEADERS, END_STREAM) } else { (CONTINUATION, 0) };
            let last = if (index + 1) * MAX_PAYLOAD >= block.len() { END_HEADERS } else { 0 };
            self.send(&frame(kind, flags | last, stream, fragment)).unwrap();
        }
        stream
    }

    fn block(&mut self, method: &str, path: &str, fields: &[(&str, &str)]) -> Vec<u8> {
        let pseudo = [
            (":method", method),
            (":scheme", "http"),
            (":authority", self.authority),
            (":path", path),
        ];
        self.encoder.encode(pseudo.iter().chain(fields).map(|(k, v)| (k.as_bytes(), v.as_bytes())))
    }

    /// Changes the windows of all streams at the same instant.
    pub fn set_initial_window(&mut self, window: u32) {
        let setting = [&INITIAL_WINDOW_SIZE.to_be_bytes()[..], &window.to_be_bytes()].concat();
        self.send(&frame(SETTINGS, 0, 0, &setting)).unwrap();
    }

    pub fn open_window(&mut self, stream: u32, by: u32) {
        self.send(&frame(WINDOW_UPDATE, 0, stream, &by.to_be_bytes())).unwrap();
    }

    pub fn stream(&mut self, stream: u32) -> &Stream {
        self.streams.entry(stream).or_default()
    }

    /// Returns once the server has read everything sent so far.
    pub fn synchronise(&mut self) {
        let before = self.pings_answered;
        self.send(&frame(PING, 0, 0, &[0; 8])).unwrap();
        assert!(self.read_until(|client| client.pings_answered > before), "closed before the PING");
    }

    /// Reads until the stream has ended.
    pub fn finish(&mut self, stream: u32) -> &Stream {
        let ended = self.read_until(|client| client.stream(stream).end.is_some());
        assert!(ended, "closed with stream {stream} open; GOAWAY: {:?}", self.goaway);
        self.stream(stream)
    }

    /// Reads until `done` holds. Returns false if the connection ends first.
    pub fn read_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) -> bool {
        while !done(self) {
            match self.read_frame() {
                Ok(()) => {}
                Err(error) if super::timed_out(&error) => panic!("the server went silent"),
                Err(_) => return false,
            }
        }
        true
    }

    /// Reads while the socket has input. Returns false if the connection has ended.
    pub fn read_what_has_come(&mut self) -> bool {
        self.read_until(|client| super::is_silent(&client.connection))
    }

    fn read_frame(&mut self) -> io::Result<()> {
        let word = |bytes: &[u8]| u32::from_be_bytes(bytes[..4].try_into().unwrap());
        let mut head = [0; 9];
        self.connection.read_exact(&mut head)?;
        let (kind, flags, id) = (head[3], head[4], word(&head[5..]));
        let mut payload = vec![0; (word(&head) >> 8) as usize];
        self.connection.read_exact(&mut payload)?;
        let stream = self.streams.entry(id).or_default();
        match kind {
            DATA => {
                stream.body.append(&mut payload);
                self.data_order.push(id);
            }
            HEADERS => {
                let fields = self.decoder.decode(&payload).unwrap();
                stream.status = Some(str::from_utf8(&fields[0].1).unwrap().parse().unwrap());
                let text = |bytes| String::from_utf8(bytes).unwrap();
                stream.fields = fields.into_iter().map(|(k, v)| (text(k), text(v))).collect();
            }
            RST_STREAM => stream.end = stream.end.or(Some(End::Reset(word(&payload)))),
            GOAWAY => self.goaway = Some(word(&payload[4..])),
            PING if flags & ACK != 0 => self.pings_answered += 1,
            PING => self.connection.write_all(&frame(PING, ACK, 0, &payload))?,
            SETTINGS if flags & ACK == 0 => {
                let setting = |raw: &[u8]| ((word(raw) >> 16) as u16, word(&raw[2..]));
                self.settings.extend(payload.chunks(6).map(setting));
                self.connection.write_all(&frame(SETTINGS, ACK, 0, &[]))?;
            }
            _ => {}
        }
        if matches!(kind, DATA | HEADERS) && flags & END_STREAM != 0 {
            stream.end = Some(End::Complete);
        }
        Ok(())
    }
}
