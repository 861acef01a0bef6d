//! The HTTP/3 side of the client. A stream's window opens only as the test reads.

use std::io::{self, ErrorKind, Read};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use h3::client::{RequestStream, SendRequest};
use h3::error::StreamError;
use quinn::crypto::rustls::QuicClientConfig;
use quinn::{ClientConfig, Endpoint, TransportConfig};

use super::{Download, MIB, Reply, Request, block_on, tls};

/// A QUIC connection for HTTP/3, on which nothing has been said.
pub fn connect_quic(
    address: SocketAddr,
    name: &str,
    stream_window: usize,
) -> io::Result<quinn::Connection> {
    let crypto = QuicClientConfig::try_from(tls::client_config(&["h3"])).unwrap();
    let (mut config, mut transport) =
        (ClientConfig::new(Arc::new(crypto)), TransportConfig::default());
    transport.stream_receive_window((stream_window as u32).into()).max_idle_timeout(None);
    // As in a browser, this is how the server hears of a new address.
    transport.keep_alive_interval(Some(std::time::Duration::from_millis(200)));
    config.transport_config(Arc::new(transport));
    block_on(async {
        let local =
            if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
        let connecting =
            Endpoint::client(SocketAddr::new(local, 0))?.connect_with(config, address, name);
        Ok(connecting.unwrap().await?)
    })
}

pub struct Http3 {
    pub quic: quinn::Connection,
    sender: SendRequest<h3_quinn::OpenStreams, Bytes>,
}

impl Http3 {
    pub fn connect(address: SocketAddr) -> io::Result<Http3> {
        Http3::over(connect_quic(address, "localhost", MIB)?)
    }

    pub fn over(quic: quinn::Connection) -> io::Result<Http3> {
        block_on(async {
            let connection = h3_quinn::Connection::new(quic.clone());
            let (mut driver, sender) =
                h3::client::new(connection).await.map_err(io::Error::other)?;
            tokio::spawn(async move { driver.wait_idle().await });
            Ok(Http3 { quic, sender })
        })
    }

    pub fn open(&self, request: &Request) -> io::Result<Download<'static>> {
        block_on(async {
            let mut stream =
                self.sender.clone().send_request(request.to_message("https")).await.map_err(cut)?;
            // The server may have answered, and asked for no more.
            stream.finish().await.ok();
            let head = Reply::from_message(&stream.recv_response().await.map_err(cut)?);
            let has_body = request.method != "HEAD" && !matches!(head.status, 204 | 304);
            let left = match head.header("content-type") {
                _ if !has_body => Some(0),
                Some("application/zip") if head.header("content-disposition").is_some() => None,
                _ => Some(head.required("content-length").parse().unwrap()),
            };
            Ok(Download::new(head, Box::new(Body { stream, rest: Bytes::new(), left })))
        })
    }

    #[track_caller]
    pub fn get(&self, target: &str) -> Reply {
        self.open(&Request::get(target)).and_then(Download::finish).unwrap()
    }
}

impl Drop for Http3 {
    fn drop(&mut self) {
        self.quic.close(0x100u32.into(), b"");
    }
}

struct Body {
    stream: RequestStream<h3_quinn::BidiStream<Bytes>, Bytes>,
    rest: Bytes,
    /// The library does not compare a body with its `Content-Length`.
    /// `None` for an archive.
    left: Option<usize>,
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.rest.is_empty() {
            let Some(mut data) = block_on(async { self.stream.recv_data().await.map_err(cut) })?
            else {
                assert_eq!(self.left.unwrap_or(0), 0, "the stream ended cleanly inside its body");
                return Ok(0);
            };
            self.rest = data.copy_to_bytes(data.remaining());
            self.left = self.left.map(|left| left - self.rest.len());
        }
        (&mut self.rest).reader().read(buffer)
    }
}

/// A reset or a close by the server is a cut. A fault that `h3` finds in its frames is not.
fn cut(error: StreamError) -> io::Error {
    let is_fault = matches!(
        error,
        StreamError::StreamError { .. }
            | StreamError::ConnectionError { 0: h3::error::ConnectionError::Local { .. }, .. }
    );
    io::Error::new(
        if is_fault { ErrorKind::InvalidData } else { ErrorKind::ConnectionReset },
        error,
    )
}
