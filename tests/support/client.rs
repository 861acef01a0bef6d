//! One blocking client for every protocol. It keeps its connection, and opens another only after
//! the server has announced a close, so a dropped connection fails the test.

use std::io::{self, Read, Write};
use std::net::SocketAddr;

use super::http2::Http2;
use super::{Connection, Http3, Reply, Request};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Http1,
    Http1Tls,
    /// Plain, by prior knowledge.
    Http2,
    Http2Tls,
    Http3,
}

impl Protocol {
    pub const TCP: [Protocol; 4] =
        [Protocol::Http1, Protocol::Http1Tls, Protocol::Http2, Protocol::Http2Tls];
    pub const ALL: [Protocol; 5] =
        [Protocol::Http1, Protocol::Http1Tls, Protocol::Http2, Protocol::Http2Tls, Protocol::Http3];

    pub fn is_tls(self) -> bool {
        !matches!(self, Protocol::Http1 | Protocol::Http2)
    }

    pub fn is_http1(self) -> bool {
        matches!(self, Protocol::Http1 | Protocol::Http1Tls)
    }
}

pub struct Client {
    address: SocketAddr,
    protocol: Protocol,
    link: Option<Link>,
}

enum Link {
    Http1(Connection),
    Http2(Http2),
    Http3(Http3),
}

impl Client {
    /// A client that connects at its first request.
    pub fn new(address: SocketAddr, protocol: Protocol) -> Client {
        Client { address, protocol, link: None }
    }

    #[track_caller]
    pub fn get(&mut self, target: &str) -> Reply {
        self.send(&Request::get(target))
    }

    #[track_caller]
    pub fn send(&mut self, request: &Request) -> Reply {
        match self.try_send(request) {
            Ok(reply) => reply,
            Err(error) => panic!("{:?} {:.200}: {error}", self.protocol, request.to_http1()),
        }
    }

    pub fn try_send(&mut self, request: &Request) -> io::Result<Reply> {
        let reply = self.open(request).and_then(Download::finish);
        if !reply.as_ref().is_ok_and(|reply| reply.header("connection") != Some("close")) {
            self.link = None;
        }
        reply
    }

    /// Sends a request and reads its head. The server can send only a few megabytes of the body
    /// ahead of what the test reads.
    pub fn open(&mut self, request: &Request) -> io::Result<Download<'_>> {
        let link = match self.link.take() {
            Some(link) => link,
            None => self.connect()?,
        };
        let mut download = match self.link.insert(link) {
            Link::Http1(connection) => {
                connection.write_all(request.to_http1().as_bytes())?;
                connection.flush()?;
                connection.download(request.method == "HEAD")?
            }
            Link::Http2(connection) => connection.open(request)?,
            Link::Http3(connection) => connection.open(request)?,
        };
        download.head.asked = request.to_http1().replace("\r\n", " | ");
        Ok(download)
    }

    fn connect(&self) -> io::Result<Link> {
        match self.protocol {
            Protocol::Http1 => Connection::plain(self.address).map(Link::Http1),
            Protocol::Http1Tls => {
                Connection::tls(self.address, "localhost", &["http/1.1"]).map(Link::Http1)
            }
            Protocol::Http3 => Http3::connect(self.address).map(Link::Http3),
            http2 => Http2::connect(self.address, http2.is_tls()).map(Link::Http2),
        }
    }
}

/// A reply whose body is still arriving. Reading fails if the body ends short.
pub struct Download<'a> {
    pub head: Reply,
    body: Box<dyn Read + Send + 'a>,
}

impl<'a> Download<'a> {
    pub(super) fn new(head: Reply, body: Box<dyn Read + Send + 'a>) -> Download<'a> {
        Download { head, body }
    }

    /// The reply with all of the body that has not been read yet.
    pub fn finish(mut self) -> io::Result<Reply> {
        self.body.read_to_end(&mut self.head.body)?;
        Ok(self.head)
    }
}

impl Read for Download<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.body.read(buffer)
    }
}
