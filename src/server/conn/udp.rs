//! A UDP socket for QUIC: batched receives, and sends that the kernel splits where it can.

use std::io::{self, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use bytes::BytesMut;
use quinn_proto::{EcnCodepoint, Transmit};
use quinn_udp::{RecvMeta, UdpSocketState};
use socket2::Socket;

/// The most that one call moves: the kernel joins and splits datagrams up to the size of an IP packet.
const MAX_BATCH_SIZE: usize = u16::MAX as usize;
const RECEIVES_PER_CALL: usize = 32;

pub struct UdpSocket {
    pub socket: Socket,
    state: UdpSocketState,
}

pub struct Datagram {
    pub remote: SocketAddr,
    /// The address that was asked, which matters on a wildcard one.
    pub local_ip: Option<IpAddr>,
    pub ecn: Option<EcnCodepoint>,
    pub bytes: BytesMut,
}

/// Only the pages that have been received into take memory.
pub struct ReceiveBuffers(Box<[u8]>);

impl ReceiveBuffers {
    pub fn new() -> Self {
        Self(vec![0; RECEIVES_PER_CALL * MAX_BATCH_SIZE].into())
    }
}

impl UdpSocket {
    pub fn new(socket: Socket) -> io::Result<Self> {
        Ok(Self { state: UdpSocketState::new((&socket).into())?, socket })
    }

    /// Makes one call. Returns whether more may be waiting.
    pub fn receive(&self, buffers: &mut ReceiveBuffers, mut each: impl FnMut(Datagram)) -> bool {
        let mut chunks = buffers.0.chunks_mut(MAX_BATCH_SIZE).map(IoSliceMut::new);
        let mut slices: [_; RECEIVES_PER_CALL] =
            std::array::from_fn(|_| chunks.next().expect("there is one for each"));
        let mut metadata = [RecvMeta::default(); RECEIVES_PER_CALL];
        let count = self.state.recv((&self.socket).into(), &mut slices, &mut metadata).unwrap_or(0);
        for (slice, meta) in slices.iter().zip(&metadata[..count]).filter(|(_, it)| can_answer(it))
        {
            let ecn = meta.ecn.and_then(|ecn| EcnCodepoint::from_bits(ecn as u8));
            for bytes in slice[..meta.len].chunks(meta.stride.max(1)) {
                each(Datagram {
                    remote: meta.addr,
                    local_ip: meta.dst_ip,
                    ecn,
                    bytes: bytes.into(),
                });
            }
        }
        count == RECEIVES_PER_CALL
    }

    /// Returns false if the socket has no room. Any other failure is a loss, which QUIC repairs.
    pub fn send(&self, transmit: &Transmit, buffer: &[u8]) -> bool {
        let transmit = quinn_udp::Transmit {
            destination: transmit.destination,
            ecn: transmit.ecn.and_then(|ecn| quinn_udp::EcnCodepoint::from_bits(ecn as u8)),
            contents: &buffer[..transmit.size],
            segment_size: transmit.segment_size,
            src_ip: transmit.src_ip,
        };
        let sent = self.state.try_send((&self.socket).into(), &transmit);
        !sent.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    /// How many datagrams of an Ethernet's size one send may hold.
    pub fn max_segments(&self) -> usize {
        self.state.max_gso_segments().min(MAX_BATCH_SIZE / 1500)
    }

    /// What fits in an Ethernet frame.
    pub fn max_payload(&self) -> u16 {
        if self.socket.local_addr().is_ok_and(|it| it.is_ipv4()) { 1472 } else { 1452 }
    }

    pub fn may_fragment(&self) -> bool {
        self.state.may_fragment()
    }
}

/// A send to port 0, or from a group's address, fails with `EINVAL`. quinn-udp takes that to mean that the kernel has no
/// segmentation offload, and never uses it again.
fn can_answer(meta: &RecvMeta) -> bool {
    let is_group = |ip: IpAddr| ip.is_multicast() || ip == Ipv4Addr::BROADCAST;
    meta.addr.port() != 0 && !meta.dst_ip.is_some_and(|ip| is_group(ip.to_canonical()))
}

#[test]
fn a_datagram_that_cannot_be_answered_is_dropped() {
    let is_kept = |from: &str, to: &str| {
        let mut meta = RecvMeta::default();
        (meta.addr, meta.dst_ip) = (from.parse().unwrap(), to.parse().ok());
        can_answer(&meta)
    };
    assert!(is_kept("192.0.2.1:1", "192.0.2.2") && is_kept("192.0.2.1:1", ""));
    assert!(!is_kept("192.0.2.1:0", "192.0.2.2") && !is_kept("192.0.2.1:1", "::ffff:224.0.0.1"));
}
