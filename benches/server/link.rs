//! A network with delay, a rate and loss, made of a TUN device, since not every kernel has netem.
//!
//! Each packet comes back late with its addresses swapped. So a client that asks [`FAR_END`] reaches a server on
//! [`NEAR_END`].

use std::io::ErrorKind;
use std::net::Ipv4Addr;
use std::process::Command;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use tun::{AbstractDevice, Device};

use crate::Result;
use crate::workload::Network;

/// Of the range that is set aside for benchmarks (RFC 2544).
pub const NEAR_END: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
pub const FAR_END: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 2);

pub struct Link(Device);

/// With the time at which it is to arrive.
type Packet = (Instant, Vec<u8>);

impl Link {
    pub fn new() -> Result<Link> {
        let mut config = tun::configure();
        config.address(NEAR_END).netmask((255, 255, 255, 252)).mtu(1500).up();
        let device = tun::create(&config)
            .map_err(|error| format!("a slow network needs root and /dev/net/tun: {error}"))?;
        let name = device.tun_name()?;
        // Most hosts have CUBIC. The long queue leaves all loss to the model.
        for arguments in [
            format!("route add {FAR_END} dev {name} congctl cubic"),
            format!("link set {name} txqueuelen 10000"),
        ] {
            if !Command::new("ip").args(arguments.split(' ')).status()?.success() {
                return Err(format!("`ip {arguments}` failed").into());
            }
        }
        Ok(Link(device))
    }

    /// Carries packets to and from the server's port for as long as `work` runs.
    pub fn carry<T>(&self, network: Network, port: u16, work: impl FnOnce() -> T) -> T {
        let (running, stopped) = mpsc::channel::<()>();
        thread::scope(|scope| {
            let directions = [(); 2].map(|()| {
                let (queue, packets) = mpsc::channel();
                scope.spawn(|| self.deliver(packets));
                queue
            });
            scope.spawn(move || self.take(network, port, directions, stopped));
            let _running = running;
            work()
        })
    }

    fn take(
        &self,
        network: Network,
        port: u16,
        queues: [Sender<Packet>; 2],
        stopped: Receiver<()>,
    ) {
        let round_trip = Duration::from_millis(network.round_trip_ms);
        let (mut busy_until, mut buffer) = ([Instant::now(); 2], [0; 1500]);
        while stopped.try_recv() == Err(mpsc::TryRecvError::Empty) {
            let packet = match self.0.recv_timeout(&mut buffer, Duration::from_millis(50)) {
                Err(error) if error.kind() == ErrorKind::TimedOut => continue,
                length => &mut buffer[..length.expect("the device is open")],
            };
            // IPv4 with no options, so the addresses are at 12 and 16, and the source port at 20.
            if packet[0] != 0x45 {
                continue;
            }
            let (direction, now) =
                (usize::from(packet[20..22] == port.to_be_bytes()), Instant::now());
            let start = busy_until[direction].max(now);
            // The bottleneck's queue holds one round trip.
            if start - now > round_trip || fastrand::f64() < network.loss {
                continue;
            }
            let nanoseconds = packet.len() as u64 * 8000 / network.megabits;
            busy_until[direction] = start + Duration::from_nanos(nanoseconds);
            // Checksums are sums, so they still hold.
            packet[12..20].rotate_left(4);
            queues[direction].send((busy_until[direction] + round_trip / 2, packet.to_vec())).ok();
        }
    }

    fn deliver(&self, packets: Receiver<Packet>) {
        for (due, packet) in packets {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            self.0.send(&packet).expect("the device is open");
        }
    }
}
