//! Thin drivers between a socket and a protocol. What becomes of a request is its transaction's business.

mod connection;
mod endpoint;
mod http1;
mod http2;
mod http3;
mod quic;
mod quic_output;
mod rate;
mod streams;
mod tcp;
#[cfg(test)]
mod tests;
mod tls;
mod transport;
mod turn;
mod udp;

pub use connection::Connection;
pub use endpoint::{Endpoint, QuicConfig, Routed};
pub use quic::QuicConnection;
pub use tcp::TcpConnection;
pub use tls::TlsConfig;
pub use turn::{Next, Scratch};
pub use udp::{Datagram, ReceiveBuffers, UdpSocket};
