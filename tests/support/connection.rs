//! A raw connection, plain or TLS: tests write any bytes and read HTTP/1 replies one by one.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};

use rustls::{ClientConnection, StreamOwned};

use super::{Download, PATIENCE, Reply, tls};

trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

pub struct Connection {
    stream: BufReader<Box<dyn Stream>>,
    socket: TcpStream,
    certificate: Option<Vec<u8>>,
}

impl Connection {
    pub fn plain(address: SocketAddr) -> io::Result<Connection> {
        Connection::plain_over(connect(address)?)
    }

    pub fn plain_over(socket: TcpStream) -> io::Result<Connection> {
        let stream: Box<dyn Stream> = Box::new(socket.try_clone()?);
        Ok(Connection { stream: BufReader::new(stream), socket, certificate: None })
    }

    /// Connects and shakes hands, asking for the server `name` and offering `alpn`.
    pub fn tls(address: SocketAddr, name: &str, alpn: &[&str]) -> io::Result<Connection> {
        Connection::tls_over(connect(address)?, name, alpn)
    }

    pub fn tls_over(mut socket: TcpStream, name: &str, alpn: &[&str]) -> io::Result<Connection> {
        let name = name.to_owned().try_into().unwrap();
        let mut session = ClientConnection::new(tls::client_config(alpn), name).unwrap();
        while session.is_handshaking() {
            session.complete_io(&mut socket)?;
        }
        let certificate = session.peer_certificates().map(|chain| chain[0].to_vec());
        let stream: Box<dyn Stream> = Box::new(StreamOwned::new(session, socket.try_clone()?));
        Ok(Connection { stream: BufReader::new(stream), socket, certificate })
    }

    pub fn socket(&self) -> &TcpStream {
        &self.socket
    }

    /// The server's certificate in DER.
    pub fn certificate(&self) -> &[u8] {
        self.certificate.as_deref().expect("a TLS connection")
    }

    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Connection {
        self.write_all(bytes.as_ref()).and_then(|()| self.flush()).unwrap();
        self
    }

    pub fn half_close(&mut self) -> &mut Connection {
        self.socket.shutdown(Shutdown::Write).unwrap();
        self
    }

    /// Reads the next reply with its body.
    #[track_caller]
    pub fn reply(&mut self) -> Reply {
        self.try_reply().unwrap()
    }

    pub fn try_reply(&mut self) -> io::Result<Reply> {
        self.download(false)?.finish()
    }

    /// Reads the next head and leaves the body to be streamed.
    pub fn download(&mut self, to_head_request: bool) -> io::Result<Download<'_>> {
        let head = self.head()?;
        let length = match head.status {
            100..200 | 204 | 304 => 0,
            _ if to_head_request => 0,
            _ if head.header("transfer-encoding") == Some("chunked") => {
                return Ok(Download::new(
                    head,
                    Box::new(Chunked { connection: self, left: Some(0) }),
                ));
            }
            _ => head.required("content-length").parse().unwrap(),
        };
        Ok(Download::new(head, Box::new(Exactly(self.take(length)))))
    }

    /// Asserts that the server closes the connection without sending anything more.
    #[track_caller]
    pub fn expect_close(&mut self) {
        match self.stream.fill_buf() {
            Ok([]) => {}
            Ok(more) => panic!("expected a close, got \"{}\"", more.escape_ascii()),
            Err(error) if is_cut(&error) => {}
            Err(error) => panic!("expected a close, got {error}"),
        }
    }

    fn head(&mut self) -> io::Result<Reply> {
        let mut bytes = vec![];
        while !bytes.ends_with(b"\r\n\r\n") {
            if self.stream.read_until(b'\n', &mut bytes)? == 0 {
                let got = format!("closed after \"{}\"", bytes.escape_ascii());
                return Err(io::Error::new(ErrorKind::UnexpectedEof, got));
            }
        }
        let mut fields = [httparse::EMPTY_HEADER; 64];
        let mut head = httparse::Response::new(&mut fields);
        if !head.parse(&bytes).is_ok_and(|parsed| parsed.is_complete()) {
            panic!("a malformed head: {}", bytes.escape_ascii());
        }
        let headers = head.headers.iter().map(|field| {
            (field.name.to_ascii_lowercase(), String::from_utf8_lossy(field.value).into_owned())
        });
        Ok(Reply { status: head.code.unwrap(), headers: headers.collect(), ..Reply::default() })
    }
}

impl Read for Connection {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.read(buffer)
    }
}

impl Write for Connection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.get_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.get_mut().flush()
    }
}

/// Whether the peer ended the connection or the stream, as opposed to saying nothing.
pub fn is_cut(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), UnexpectedEof | ConnectionReset | BrokenPipe)
}

pub(super) fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = TcpStream::connect_timeout(&address, PATIENCE)?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.set_write_timeout(Some(PATIENCE))?;
    Ok(socket)
}

/// A body of announced length, for which an early end is an error.
struct Exactly<R>(io::Take<R>);

impl<R: Read> Read for Exactly<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if self.0.limit() > 0 && !buffer.is_empty() => Err(ErrorKind::UnexpectedEof.into()),
            count => Ok(count),
        }
    }
}

/// A body in chunks, for which an early end is an error.
struct Chunked<'a> {
    connection: &'a mut Connection,
    /// Of the current chunk; `None` after the last.
    left: Option<u64>,
}

impl Chunked<'_> {
    fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        self.connection.stream.read_line(&mut line)?;
        line.strip_suffix("\r\n").map(str::to_owned).ok_or(ErrorKind::UnexpectedEof.into())
    }
}

impl Read for Chunked<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = match self.left {
            None => return Ok(0),
            Some(0) => u64::from_str_radix(&self.line()?, 16).unwrap(),
            Some(left) => left,
        };
        let count = Exactly((&mut *self.connection).take(left)).read(buffer)?;
        self.left = (left > 0).then_some(left - count as u64);
        if left == count as u64 {
            assert_eq!(self.line()?, "");
        }
        Ok(count)
    }
}
