//! TLS 1.2 and 1.3 for one connection. All use of rustls's buffered API is here.

use std::io::{self, BufRead, IoSlice, Write};
use std::sync::Arc;

use rustls::crypto::aws_lc_rs;
use rustls::{NamedGroup, ServerConfig, ServerConnection};
use socket2::Socket;

use super::certificates::Certificates;

pub fn config(certificates: Arc<Certificates>) -> Result<Arc<ServerConfig>, rustls::Error> {
    let mut provider = aws_lc_rs::default_provider();
    // rustls prefers P-384 to the X25519 share that most clients send, at the price of a round trip and
    // of twice the CPU. Every client has P-256 (RFC 8446 §9.1).
    provider.kx_groups.retain(|group| group.name() != NamedGroup::secp384r1);
    let builder = ServerConfig::builder_with_provider(Arc::new(provider));
    let mut config = builder
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(certificates);
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec(), b"http/1.0".to_vec()];
    config.ticketer = aws_lc_rs::Ticketer::new()?;
    Ok(Arc::new(config))
}

/// Whether a connection's first bytes can begin a handshake record (RFC 8446 §5.1).
pub fn starts_handshake(first_bytes: &[u8]) -> bool {
    first_bytes.first() == Some(&22)
}

pub struct Tls(ServerConnection);

impl Tls {
    pub fn new(config: &Arc<ServerConfig>) -> io::Result<Self> {
        ServerConnection::new(Arc::clone(config)).map(Self).map_err(io::Error::other)
    }

    pub fn is_handshaking(&self) -> bool {
        self.0.is_handshaking()
    }

    pub fn chose_http2(&self) -> bool {
        self.0.alpn_protocol() == Some(b"h2")
    }

    /// Appends what `received` decrypts to. Returns whether the peer has said that it sends no more.
    pub fn decrypt(&mut self, mut received: &[u8], plain: &mut Vec<u8>) -> io::Result<bool> {
        while !received.is_empty() {
            self.0.read_tls(&mut received)?;
            let state = self.0.process_new_packets().map_err(io::Error::other)?;
            let end = plain.len() + state.plaintext_bytes_to_read();
            let mut reader = self.0.reader();
            while plain.len() < end {
                let chunk = reader.fill_buf()?;
                let count = chunk.len();
                plain.extend_from_slice(chunk);
                reader.consume(count);
            }
            if state.peer_has_closed() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Takes as much as rustls's buffer of 64 KiB has room for.
    pub fn encrypt(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        self.0.writer().write_vectored(parts)
    }

    pub fn has_output(&self) -> bool {
        self.0.wants_write()
    }

    /// Makes one write.
    pub fn write_to(&mut self, mut socket: &Socket) -> io::Result<usize> {
        self.0.write_tls(&mut socket)
    }

    pub fn close(&mut self) {
        self.0.send_close_notify();
    }
}
