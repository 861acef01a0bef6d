//! A UDP relay on loopback, between one client and our server, that can behave like a bad network.

use std::net::{SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

pub struct Relay {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    /// Of the datagrams in each direction.
    pub loss: f64,
    pub reordering: f64,
    /// Whether the server's datagrams are all lost, as they are for a forged address.
    pub is_one_way: bool,
    /// How many of the client's datagrams get through, if not all.
    pub client_quota: Option<usize>,
    pub from_client: Vec<Vec<u8>>,
    pub from_server: Vec<Vec<u8>>,
    client: Option<SocketAddr>,
    upstream: Option<Arc<UdpSocket>>,
}

impl Relay {
    pub fn to(server: SocketAddr) -> Relay {
        let (front, state) = (socket(), Arc::new(Mutex::new(State::default())));
        let (address, weak) = (front.local_addr().unwrap(), Arc::downgrade(&state));
        let back = Arc::clone(&front);
        forward(Arc::clone(&front), weak.clone(), move |state, from, bytes| {
            state.client = Some(from);
            if let Some(quota) = &mut state.client_quota {
                *quota = quota.checked_sub(1)?;
            }
            state.from_client.push(bytes.to_vec());
            let upstream = state.upstream.get_or_insert_with(|| {
                let (upstream, front) = (socket(), Arc::clone(&back));
                let port = upstream.local_addr().unwrap();
                forward(Arc::clone(&upstream), weak.clone(), move |state, _, bytes| {
                    state.upstream.as_ref().filter(|it| it.local_addr().unwrap() == port)?;
                    state.from_server.push(bytes.to_vec());
                    Some((Arc::clone(&front), state.client?)).filter(|_| !state.is_one_way)
                });
                upstream
            });
            Some((Arc::clone(upstream), server))
        });
        Relay { address, state }
    }

    pub fn with<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        change(&mut self.state.lock().unwrap())
    }

    /// As a NAT does that has forgotten its mapping: the old port is dead.
    pub fn change_port(&self) {
        self.with(|state| state.upstream = None);
    }
}

fn socket() -> Arc<UdpSocket> {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_read_timeout(Some(Duration::from_millis(5))).unwrap();
    Arc::new(socket)
}

fn forward(
    socket: Arc<UdpSocket>,
    state: Weak<Mutex<State>>,
    mut route: impl FnMut(&mut State, SocketAddr, &[u8]) -> Option<(Arc<UdpSocket>, SocketAddr)>
    + Send
    + 'static,
) {
    std::thread::spawn(move || {
        let (mut buffer, mut random) = ([0; 2048], fastrand::Rng::with_seed(1));
        let mut late = Vec::new();
        while let Some(state) = state.upgrade() {
            if let Ok((length, from)) = socket.recv_from(&mut buffer) {
                let (state, bytes) = (&mut *state.lock().unwrap(), &buffer[..length]);
                let Some(way) = route(state, from, bytes).filter(|_| random.f64() >= state.loss)
                else {
                    continue;
                };
                late.push((way, bytes.to_vec()));
                if random.f64() < state.reordering {
                    continue;
                }
            }
            for ((socket, to), bytes) in late.drain(..).rev() {
                socket.send_to(&bytes, to).ok();
            }
        }
    });
}
