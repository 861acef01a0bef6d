//! What these tests need beyond the common harness: unanswered requests, load and process figures.

pub mod frames;
mod load;
pub mod pebble;
pub mod relay;
mod system;
mod usage;

use std::io::{self, ErrorKind, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Once};
use std::time::{Duration, Instant, UNIX_EPOCH};

use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, SupportedProtocolVersion};
use socket2::{Domain, SockRef, Socket, Type};

pub use load::{Wrk, during};
pub use system::{Cgroup, Mounted};
pub use usage::Usage;

use crate::faulty_fs::{Call, Fault, FaultyFs};
use crate::support::{
    Connection, Finished, MIB, PATIENCE, Protocol, Request, Server, Setup, noise, run, wait_until,
};

/// Larger than what the server caches and than what socket buffers hold.
pub const LARGE: usize = 48 * MIB;

/// A server that never gives up on storage, so that only isolation can get a request answered.
pub fn patient(workers: usize) -> Setup {
    Setup::new().admin().args(["--workers", &workers.to_string(), "--disk-timeout", "10m"])
}

/// Mounts a file system below the root, in whose directory `cold` every name is a small file.
///
/// Declare it after `setup` and before the server: then the server ends first, and the mount is
/// gone when the directories are removed.
pub fn mount(setup: &Setup, name: &str) -> FaultyFs {
    let storage = FaultyFs::mount(setup.root.join(name));
    storage.endless("cold", COLD_SIZE);
    storage
}

pub const COLD_SIZE: usize = 100;

/// Holds one worker in a read until the storage, mounted as `nfs`, is healed.
pub fn park_worker(server: &Server, storage: &FaultyFs) -> Connection {
    storage.inject_under("cold/parked", &[Call::Read], Fault::Hang);
    let connection = ask(server, "/nfs/cold/parked");
    wait_until("the worker to be parked", || storage.hung() == 1);
    connection
}

/// Sends a GET on a new connection and leaves the reply unread.
pub fn ask(server: &Server, target: &str) -> Connection {
    let mut connection = server.connect();
    connection.send(Request::get(target).to_http1());
    connection
}

/// Asks for `{prefix}0`, `{prefix}1` and so on, and returns once the server has the requests.
pub fn ask_many(server: &Server, prefix: &str, count: usize) -> Vec<Connection> {
    let connections = (0..count).map(|n| ask(server, &format!("{prefix}{n}"))).collect();
    settle(server);
    connections
}

/// Lets a single loop take a few turns, by requests that need no worker.
pub fn settle(server: &Server) {
    let mut client = server.client(Protocol::Http1);
    for _ in 0..3 {
        client.send(&Request::new("OPTIONS", "/")).has_status(204);
    }
}

/// Whether nothing has arrived on the connection, not even its end.
pub fn is_silent(connection: &Connection) -> bool {
    let socket = connection.socket();
    socket.set_nonblocking(true).unwrap();
    let peeked = socket.peek(&mut [0]);
    socket.set_nonblocking(false).unwrap();
    peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

/// Closes with RST instead of FIN.
pub fn reset(connection: Connection) {
    SockRef::from(connection.socket()).set_linger(Some(Duration::ZERO)).unwrap();
}

pub fn dial(address: SocketAddr) -> TcpStream {
    Connection::plain(address).unwrap().socket().try_clone().unwrap()
}

/// Connects from another loopback address, which the server takes for another client.
pub fn dial_from(source: Ipv4Addr, address: SocketAddr) -> io::Result<TcpStream> {
    dial_with(address, |socket| socket.bind(&SocketAddr::from((source, 0)).into()))
}

/// Connects with a real network's packets and a small window. On loopback the kernel would
/// otherwise take megabytes off the server's hands.
pub fn dial_narrow(address: SocketAddr) -> io::Result<TcpStream> {
    dial_with(address, |socket| socket.set_tcp_mss(1400).and(socket.set_recv_buffer_size(4096)))
}

fn dial_with(
    address: SocketAddr,
    prepare: impl Fn(&Socket) -> io::Result<()>,
) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    prepare(&socket)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.connect_timeout(&address.into(), PATIENCE)?;
    Ok(socket.into())
}

/// A TLS client that verifies the server's chain against `root`, as a browser does.
pub fn trusting(
    root: CertificateDer,
    version: &'static SupportedProtocolVersion,
) -> Arc<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add(root).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(&[version]);
    Arc::new(builder.unwrap().with_root_certificates(roots).with_no_client_auth())
}

/// A TLS session for `localhost` whose handshake has not begun.
pub fn session(config: Arc<ClientConfig>) -> ClientConnection {
    ClientConnection::new(config, "localhost".try_into().unwrap()).unwrap()
}

pub fn timed_out(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut)
}

/// A free address for a program that cannot pick its own port, or that must come back on it.
/// It is on a loopback address of its own, where no other test's socket can take the port.
pub fn spare_address() -> SocketAddr {
    static NEXT: AtomicU8 = AtomicU8::new(1);
    let [.., high, low] = std::process::id().to_be_bytes();
    let ip = Ipv4Addr::new(127, high | 1, low, NEXT.fetch_add(1, Ordering::Relaxed));
    TcpListener::bind((ip, 0)).unwrap().local_addr().unwrap()
}

#[track_caller]
pub fn wait_for_metric(server: &Server, name: &str, holds: impl Fn(f64) -> bool) {
    wait_until(&format!("the metric {name}"), || server.try_metric(name).is_some_and(&holds));
}

pub fn lines_with(server: &Server, text: &str) -> usize {
    server.stderr().lines().filter(|line| line.contains(text)).count()
}

/// Runs a command line, whose words hold no spaces, in the server's directory. It must succeed.
#[track_caller]
pub fn tool(setup: &Setup, line: &str) -> Finished {
    let finished = run(&mut command(setup, line));
    finished.succeeded();
    finished
}

pub fn command(setup: &Setup, line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words).current_dir(setup.home.path());
    command
}

/// Runs the server under strace, which makes every use of a system call fail with `errno`.
pub fn failing_call(setup: Setup, call: &str, errno: &str) -> Setup {
    let flags = format!("-f -o /dev/null -e trace={call} -e inject={call}:error={errno}");
    setup.prefix(["strace"]).prefix(flags.split(' '))
}

/// Sends `byte` ten times a second until the server ends the connection.
#[track_caller]
pub fn trickle_until_cut(mut socket: &TcpStream, byte: u8) {
    let start = Instant::now();
    while socket.write_all(&[byte]).is_ok() {
        assert!(start.elapsed() < PATIENCE, "the server keeps a connection that only trickles");
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// Sends `bytes` over and over without reading, and returns the error that stops it.
#[track_caller]
pub fn repeat_until_stopped(mut socket: &TcpStream, bytes: &[u8]) -> io::Error {
    socket.set_write_timeout(Some(Duration::from_millis(500))).unwrap();
    let batch = bytes.repeat(2000);
    let mut writes = (0..128 * MIB / batch.len()).map(|_| socket.write_all(&batch));
    writes.find_map(Result::err).expect("the server reads on though its answers are not taken")
}

/// The content of [`old_file`]: more than the socket buffers of both ends can hold.
pub fn old_content() -> Vec<u8> {
    noise(7, 80 * MIB)
}

/// The directory of `old.bin`, which has been still for so long that it goes by `sendfile`. A ctime cannot be set, so
/// the file is kept between runs, and the first one waits.
pub fn old_file() -> &'static str {
    const DIRECTORY: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/old");
    static READY: Once = Once::new();
    READY.call_once(|| {
        let path = Path::new(DIRECTORY).join("old.bin");
        if std::fs::read(&path).ok() != Some(old_content()) {
            std::fs::create_dir_all(DIRECTORY)
                .and_then(|()| std::fs::write(&path, old_content()))
                .unwrap();
        }
        let changed = UNIX_EPOCH + Duration::from_secs(path.metadata().unwrap().ctime() as u64);
        std::thread::sleep(
            Duration::from_secs(42).saturating_sub(changed.elapsed().unwrap_or_default()),
        );
    });
    DIRECTORY
}
