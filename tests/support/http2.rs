//! The HTTP/2 side of the client. A stream's window opens only as the test reads.

use std::io::{self, ErrorKind, Read};
use std::net::SocketAddr;

use bytes::{Buf, Bytes};
use h2::client::SendRequest;
use tokio::io::{AsyncRead, AsyncWrite};

use super::connection::connect;
use super::{Download, MIB, Reply, Request, block_on, tls};

pub struct Http2 {
    sender: SendRequest<Bytes>,
    scheme: &'static str,
}

impl Http2 {
    pub fn connect(address: SocketAddr, secure: bool) -> io::Result<Http2> {
        let socket = connect(address)?;
        socket.set_nonblocking(true)?;
        block_on(async {
            let socket = tokio::net::TcpStream::from_std(socket)?;
            if !secure {
                return handshake(socket, "http").await;
            }
            let connector = tokio_rustls::TlsConnector::from(tls::client_config(&["h2"]));
            let stream = connector.connect("localhost".try_into().unwrap(), socket).await?;
            assert_eq!(stream.get_ref().1.alpn_protocol(), Some(b"h2".as_slice()));
            handshake(stream, "https").await
        })
    }

    pub fn open(&self, request: &Request) -> io::Result<Download<'static>> {
        let response = block_on(async {
            let mut sender = self.sender.clone().ready().await.map_err(cut)?;
            let (response, _) =
                sender.send_request(request.to_message(self.scheme), true).map_err(cut)?;
            response.await.map_err(cut)
        })?;
        let head = Reply::from_message(&response);
        Ok(Download::new(head, Box::new(Body { stream: response.into_body(), rest: Bytes::new() })))
    }
}

async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    scheme: &'static str,
) -> io::Result<Http2> {
    let mut builder = h2::client::Builder::new();
    builder.initial_window_size(MIB as u32).initial_connection_window_size(4 * MIB as u32);
    let (sender, connection) = builder.handshake(stream).await.map_err(cut)?;
    tokio::spawn(connection);
    Ok(Http2 { sender, scheme })
}

struct Body {
    stream: h2::RecvStream,
    rest: Bytes,
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.rest.is_empty() {
            match block_on(async { self.stream.data().await.transpose().map_err(cut) })? {
                Some(data) => self.rest = data,
                None => return Ok(0),
            }
            self.stream.flow_control().release_capacity(self.rest.len()).map_err(cut)?;
        }
        (&mut self.rest).reader().read(buffer)
    }
}

/// A reset or a close by the server is a cut. A fault that `h2` finds in its frames is not.
fn cut(error: h2::Error) -> io::Error {
    let kind = if error.is_library() { ErrorKind::InvalidData } else { ErrorKind::ConnectionReset };
    io::Error::new(kind, error)
}
