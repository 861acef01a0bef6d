//! TLS 1.2 and 1.3 for one connection. All use of rustls's buffered API is here.

use std::io::{self, BufRead, IoSlice, Write};
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::server::{Acceptor, ClientHello};
use rustls::{NamedGroup, ServerConfig, ServerConnection};

use crate::certs::{CHALLENGE_PROTOCOL, Certificates, is_challenge};
use crate::sys::socket::Stream;

/// rustls's own state and the keys.
const BASE_SIZE: usize = 12 << 10;
/// Its output buffer.
const MAX_OUTPUT: usize = 64 << 10;

#[derive(Clone)]
pub struct TlsConfig {
    /// Without P-384, which rustls prefers to the X25519 share that most clients send, at the price of a round trip
    /// and of twice the CPU.
    usual: Arc<ServerConfig>,
    /// For a client that offers nothing else.
    with_p384: Arc<ServerConfig>,
    certificates: Arc<Certificates>,
}

impl TlsConfig {
    pub fn new(certificates: Arc<Certificates>) -> Result<Self, rustls::Error> {
        let ticketer = aws_lc_rs::Ticketer::new()?;
        let config = |provider: CryptoProvider| {
            let builder = ServerConfig::builder_with_provider(Arc::new(provider))
                .with_safe_default_protocol_versions()?;
            let mut config = builder.with_no_client_auth().with_cert_resolver(certificates.clone());
            config.alpn_protocols =
                vec![b"h2".to_vec(), b"http/1.1".to_vec(), b"http/1.0".to_vec()];
            config.ticketer = Arc::clone(&ticketer);
            Ok::<_, rustls::Error>(Arc::new(config))
        };
        let mut usual = aws_lc_rs::default_provider();
        usual.kx_groups.retain(|group| group.name() != NamedGroup::secp384r1);
        Ok(Self {
            usual: config(usual)?,
            with_p384: config(aws_lc_rs::default_provider())?,
            certificates,
        })
    }

    /// The same certificates and tickets, for QUIC.
    pub fn for_http3(&self) -> ServerConfig {
        let mut config = ServerConfig::clone(&self.usual);
        config.alpn_protocols = vec![b"h3".to_vec()];
        config
    }

    /// Whether the certificate that is shown for `server_name` is good for `host`.
    pub fn covers(&self, server_name: &str, host: &[u8]) -> bool {
        server_name.as_bytes() == host || self.certificates.covers(server_name, host)
    }

    fn for_client(&self, hello: &ClientHello<'_>) -> Arc<ServerConfig> {
        if is_challenge(hello) {
            let mut config = ServerConfig::clone(&self.with_p384);
            config.alpn_protocols = vec![CHALLENGE_PROTOCOL.into()];
            return Arc::new(config);
        }
        let ours = &self.usual.crypto_provider().kx_groups;
        let has_usual = hello
            .named_groups()
            .is_none_or(|offered| ours.iter().any(|it| offered.contains(&it.name())));
        Arc::clone(if has_usual { &self.usual } else { &self.with_p384 })
    }
}

/// Whether a connection's first bytes can begin a handshake record (RFC 8446 §5.1).
pub fn starts_handshake(first_bytes: &[u8]) -> bool {
    first_bytes.first() == Some(&22)
}

pub struct Tls {
    stage: Stage,
    /// How much input rustls has had since it last gave any out. It may be holding all of that.
    unanswered: usize,
}

#[allow(clippy::large_enum_variant, reason = "it is boxed, and the first soon becomes the second")]
enum Stage {
    AwaitingHello(Acceptor),
    Open(ServerConnection),
}

impl Tls {
    pub fn new() -> Self {
        Self { stage: Stage::AwaitingHello(Acceptor::default()), unanswered: 0 }
    }

    pub fn is_handshaking(&self) -> bool {
        self.session().is_none_or(|it| it.is_handshaking())
    }

    pub fn chose_http2(&self) -> bool {
        self.session().is_some_and(|it| it.alpn_protocol() == Some(b"h2"))
    }

    pub fn server_name(&self) -> Option<&str> {
        self.session()?.server_name()
    }

    /// Appends what `received` decrypts to. Returns whether the peer has said that it sends no more.
    pub fn decrypt(
        &mut self,
        mut received: &[u8],
        plain: &mut Vec<u8>,
        config: &TlsConfig,
        socket: &dyn Stream,
    ) -> io::Result<bool> {
        self.unanswered += received.len();
        while !received.is_empty() {
            match &mut self.stage {
                Stage::Open(session) => _ = session.read_tls(&mut received)?,
                Stage::AwaitingHello(acceptor) => {
                    acceptor.read_tls(&mut received)?;
                    let session = acceptor.accept().and_then(|hello| {
                        let open = |hello: rustls::server::Accepted| {
                            let config = config.for_client(&hello.client_hello());
                            hello.into_connection(config)
                        };
                        hello.map(open).transpose()
                    });
                    match session {
                        Ok(session) => {
                            session.into_iter().for_each(|it| self.stage = Stage::Open(it))
                        }
                        Err((error, mut alert)) => {
                            alert.write_all(&mut Writer(socket)).ok();
                            return Err(io::Error::other(error));
                        }
                    }
                }
            }
            let Stage::Open(session) = &mut self.stage else { continue };
            let state = session.process_new_packets().map_err(io::Error::other)?;
            let end = plain.len() + state.plaintext_bytes_to_read();
            let mut reader = session.reader();
            while plain.len() < end {
                let chunk = reader.fill_buf()?;
                let count = chunk.len();
                plain.extend_from_slice(chunk);
                reader.consume(count);
                self.unanswered = received.len();
            }
            if state.peer_has_closed() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Takes as much as rustls's buffer has room for.
    pub fn encrypt(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        self.session_mut()?.writer().write_vectored(parts)
    }

    pub fn has_output(&self) -> bool {
        self.session().is_some_and(|it| it.wants_write())
    }

    /// Makes one write.
    pub fn write_to(&mut self, socket: &dyn Stream) -> io::Result<usize> {
        self.session_mut()?.write_tls(&mut Writer(socket))
    }

    pub fn close(&mut self) {
        self.session_mut().map(|it| it.send_close_notify()).ok();
    }

    pub fn heap_size(&self) -> usize {
        BASE_SIZE + self.unanswered.min(MAX_OUTPUT) + if self.has_output() { MAX_OUTPUT } else { 0 }
    }

    fn session(&self) -> Option<&ServerConnection> {
        if let Stage::Open(session) = &self.stage { Some(session) } else { None }
    }

    fn session_mut(&mut self) -> io::Result<&mut ServerConnection> {
        if let Stage::Open(session) = &mut self.stage {
            Ok(session)
        } else {
            Err(io::ErrorKind::NotConnected.into())
        }
    }
}

struct Writer<'a>(&'a dyn Stream);

impl Write for Writer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        self.0.send(parts, false)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
