//! Timeouts, pacing, the drain and the log line, on a virtual clock and with no socket.

#![allow(clippy::disallowed_methods, reason = "the tests write their own site")]

use std::io::{self, IoSlice, Write};
use std::net::Shutdown;
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::{
    Datagram, Endpoint, Next, QuicConfig, QuicConnection, Routed, Scratch, TcpConnection,
    TlsConfig, UdpSocket,
};
use crate::cache::site::Site;
use crate::certs::Certificates;
use crate::clock::Moment;
use crate::config::Sources;
use crate::disk::Workers;
use crate::memory::Budget;
use crate::observe::logs::AccessLogs;
use crate::proto::http2::frame::{self, Header};
use crate::proto::http2::{ErrorCode, StreamId};
use crate::server::request::{Client, LoopContext, Service, Settings, Shared};
use crate::site::Channel;
use crate::site::head::plain_lines;
use crate::sys::socket::Stream;

const GET: &[u8] = b"GET /file HTTP/1.1\r\nHost: a\r\n\r\n";
const FILE_SIZE: usize = 100_000;

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Takes bytes for as long as it has room.
#[derive(Default)]
struct Sink {
    taken: Vec<u8>,
    room: usize,
    is_reset: bool,
}

#[derive(Clone, Default)]
struct Wire(Arc<Mutex<Sink>>);

impl Stream for Wire {
    fn send(&self, parts: &[IoSlice<'_>], _: bool) -> io::Result<usize> {
        let sink = &mut *self.0.lock().unwrap();
        let (before, bytes) = (sink.taken.len(), parts.iter().flat_map(|part| part.iter()));
        sink.taken.extend(bytes.take(sink.room));
        let count = sink.taken.len() - before;
        sink.room -= count;
        if count > 0 { Ok(count) } else { Err(io::ErrorKind::WouldBlock.into()) }
    }

    fn reset_on_close(&self) {
        self.0.lock().unwrap().is_reset = true;
    }

    fn receive(&self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::ErrorKind::WouldBlock.into())
    }

    fn send_file(&self, _: BorrowedFd<'_>, _: u64, _: usize) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn shut_down(&self, _: Shutdown) -> io::Result<()> {
        Ok(())
    }

    fn fd(&self) -> RawFd {
        -1
    }

    fn limit_unsent(&self, _: u32) {}

    fn has_room(&self) -> bool {
        true
    }

    fn queued(&self) -> usize {
        0
    }

    fn since_last_data_sent(&self) -> Option<Duration> {
        None
    }

    fn may_be_local(&self) -> bool {
        true
    }
}

impl Write for Wire {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().taken.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// One connection. Time passes, and workers get tasks, only when the test says so.
struct Bench {
    connection: TcpConnection,
    context: LoopContext,
    scratch: Scratch,
    start: Moment,
    wire: Wire,
    log: Wire,
    _root: tempfile::TempDir,
}

impl Bench {
    fn new(flags: &[&str]) -> Self {
        let root = tempfile::tempdir().unwrap();
        std::fs::write(root.path().join("file"), [b'x'; FILE_SIZE]).unwrap();
        let usual =
            ["--root", root.path().to_str().unwrap(), "--workers", "1", "--access-log", "-"];
        let config =
            Arc::new(Sources::from_args(&[&usual, flags].concat()).unwrap().load().unwrap());
        let (workers, log) = (Workers::start(&config, 1024).unwrap(), Wire::default());
        let (site, budget) = (Arc::clone(&config.sites[0]), Budget::new(1 << 30, Some(0)).unwrap());
        let sites = vec![Site::new(site, vec![root.path().into()], plain_lines(None))];
        let access_logs = AccessLogs::open(&config, 1 << 20, &AccessLogs::default(), |_| {
            Ok(Box::new(log.clone()))
        })
        .unwrap();
        let shared = Shared::new(
            Settings { config, sites, budget, access_logs },
            workers,
            Arc::default(),
            1024,
        );
        let context = LoopContext::new(0, shared.unwrap(), false).unwrap();
        let client = Client {
            address: Some([192, 0, 2, 1].into()),
            service: Service::Files(Channel::Plain),
            advertises_http3: false,
        };
        let (wire, start) = (Wire::default(), context.now);
        let mut connection = TcpConnection::new(Arc::new(wire.clone()), client, start);
        connection.transport.receive(&mut [0]).unwrap();
        let mut bench = Self {
            connection,
            context,
            scratch: Scratch::default(),
            start,
            wire,
            log,
            _root: root,
        };
        bench.make_room(usize::MAX);
        bench
    }

    fn turn(&mut self, input: &[u8]) -> Next {
        self.connection.take_turn(input, 0, &mut self.context, &mut self.scratch)
    }

    /// The turn that a timer gives at this time after the start.
    fn turn_at(&mut self, elapsed: Duration) -> Next {
        self.context.now = self.start + elapsed;
        self.connection.on_timeout();
        self.turn(b"")
    }

    /// Sends a request, lets a worker look it up, and takes the turn that follows.
    fn ask(&mut self, request: &[u8]) -> Next {
        self.turn(request);
        self.context.post_tasks();
        let mut is_woken = false;
        while !is_woken {
            self.context.frontend.collect(self.context.now, |_| is_woken = true);
            std::thread::yield_now();
        }
        self.turn(b"")
    }

    fn until(&self, elapsed: Duration) -> Next {
        Next::Until(self.start + elapsed)
    }

    fn make_room(&mut self, room: usize) {
        self.wire.0.lock().unwrap().room = room;
    }

    /// Since the last call.
    fn output(&self) -> Vec<u8> {
        std::mem::take(&mut self.wire.0.lock().unwrap().taken)
    }

    fn text(&self) -> String {
        String::from_utf8(self.output()).unwrap()
    }

    /// The type and payload of each HTTP/2 frame since the last call.
    fn frames(&self) -> Vec<(u8, Vec<u8>)> {
        let output = self.output();
        let mut rest = &output[..];
        let next = || {
            let header = Header::parse(rest.split_off(..Header::SIZE)?.try_into().unwrap());
            Some((header.kind, rest.split_off(..header.length)?.to_vec()))
        };
        std::iter::from_fn(next).collect()
    }

    /// Closes the connection, and returns each log line from its request on.
    fn close(mut self) -> Vec<String> {
        self.connection.close(&mut self.context);
        self.context.flush_log();
        self.context.settings.access_logs.all[0].1.flush(seconds(30));
        let log = String::from_utf8(self.log.0.lock().unwrap().taken.clone()).unwrap();
        log.lines()
            .map(|line| line.split_once("] ").map_or(line, |(_, rest)| rest).to_owned())
            .collect()
    }
}

/// A preface that gives each stream this window, and a GET of the file.
fn http2_request(window: u32) -> Vec<u8> {
    let mut input = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
    frame::write_settings(&mut input, &[(frame::INITIAL_WINDOW_SIZE, window)]);
    frame::write(&mut input, frame::WINDOW_UPDATE, 0, StreamId::CONNECTION, &[0x10, 0, 0, 0]);
    frame::write_headers(&mut input, StreamId(1), true, |out| {
        out.extend(b"\x82\x86\x04\x05/file\x01\x01a")
    });
    input
}

fn logged(version: &str, status: u16, bytes: usize) -> [String; 1] {
    [format!("\"GET /file HTTP/{version}\" {status} {bytes} \"-\" \"-\"")]
}

#[test]
fn the_header_timeout_runs_from_the_accept_however_the_head_trickles() {
    let mut bench = Bench::new(&[]);
    assert_eq!(bench.turn_at(seconds(10)), bench.until(seconds(15)));
    assert_eq!(bench.turn(b"GET /file HTTP/1.1\r\n"), bench.until(seconds(15)));
    bench.turn_at(seconds(15));
    assert!(bench.text().starts_with("HTTP/1.1 408 "));
    assert_eq!(bench.close(), ["\"-\" 408 20 \"-\" \"-\""]);
}

#[test]
fn an_answered_connection_is_closed_at_the_idle_timeout() {
    let mut bench = Bench::new(&[]);
    assert_eq!(bench.ask(GET), bench.until(seconds(75)));
    assert!(bench.text().ends_with(&"x".repeat(FILE_SIZE)));
    assert_eq!(bench.turn_at(seconds(74)), bench.until(seconds(75)));
    assert_eq!(bench.turn_at(seconds(75)), Next::Close);
    assert_eq!(bench.close(), logged("1.1", 200, FILE_SIZE));
}

#[test]
fn storage_that_never_answers_gives_504_at_the_disk_timeout() {
    let mut bench = Bench::new(&["--log-format", "json"]);
    assert_eq!(bench.turn(GET), bench.until(seconds(30)));
    bench.turn_at(seconds(29));
    assert_eq!(bench.text(), "");
    bench.turn_at(seconds(30));
    assert!(bench.text().starts_with("HTTP/1.1 504 "));
    let line = bench.close().remove(0);
    assert!(
        line.ends_with(r#""cache":"miss","status":504,"bytes":20,"duration_ms":30000.000}"#),
        "{line}"
    );
}

#[test]
fn a_client_that_leaves_before_its_answer_is_logged_as_499_over_either_protocol() {
    for (request, version) in [(GET, "1.1"), (&http2_request(0), "2.0")] {
        let mut bench = Bench::new(&[]);
        bench.turn(request);
        assert_eq!(bench.close(), logged(version, 499, 0));
    }
}

#[test]
fn a_stream_that_is_reset_before_its_head_is_logged_as_499_in_either_format() {
    for (format, expected) in [("combined", "\" 499 0 "), ("json", "\"status\":499,\"bytes\":0,")] {
        let (mut bench, mut input) = (Bench::new(&["--log-format", format]), http2_request(0));
        // A hidden name is refused with no trip to a worker.
        let name = input.windows(4).position(|it| it == b"file").unwrap();
        input[name] = b'.';
        frame::write(&mut input, frame::RST_STREAM, 0, StreamId(1), &[0, 0, 0, 8]);
        bench.turn(&input);
        let line = bench.close().remove(0);
        assert!(line.contains(expected), "{line}");
    }
}

#[test]
fn a_client_that_grants_a_byte_at_a_time_counts_as_stalled() {
    let (mut bench, mut grant) = (Bench::new(&[]), Vec::new());
    frame::write(&mut grant, frame::WINDOW_UPDATE, 0, StreamId(1), &[0, 0, 0, 1]);
    bench.ask(&http2_request(1));
    bench.turn_at(seconds(5));
    bench.turn(&grant);
    assert_eq!(bench.frames().iter().filter(|(kind, _)| *kind == frame::DATA).count(), 2);
    assert_eq!(bench.connection.stalled_for(bench.context.now, false), Some(seconds(5)));
}

#[test]
fn the_send_timeout_runs_from_the_last_byte_taken_and_the_log_has_the_bytes_sent() {
    let mut bench = Bench::new(&[]);
    bench.make_room(1000);
    assert_eq!(bench.ask(GET), bench.until(seconds(60)));
    bench.make_room(1000);
    assert_eq!(bench.turn_at(seconds(59)), bench.until(seconds(119)));
    assert_eq!(bench.turn_at(seconds(119)), Next::Close);
    assert!(bench.wire.0.lock().unwrap().is_reset);
    let body = bench.text().split_once("\r\n\r\n").unwrap().1.len();
    assert_eq!(bench.close(), logged("1.1", 200, body));
}

#[test]
fn a_stream_whose_window_stays_shut_is_reset_at_the_send_timeout() {
    let mut bench = Bench::new(&[]);
    assert_eq!(bench.ask(&http2_request(700)), bench.until(seconds(60)));
    assert_eq!(bench.frames().pop().unwrap(), (frame::DATA, vec![b'x'; 700]));
    assert_eq!(bench.turn_at(seconds(60)), bench.until(seconds(60 + 75)));
    assert_eq!(bench.frames(), [(frame::RST_STREAM, vec![0, 0, 0, ErrorCode::Cancel as u8])]);
    assert_eq!(bench.close(), logged("2.0", 200, 700));
}

#[test]
fn a_paced_body_keeps_to_its_rate_over_either_protocol() {
    for request in [GET, &http2_request(1 << 20)] {
        let mut bench = Bench::new(&["--limit-rate", "10000"]);
        let (mut next, mut sent) = (bench.ask(request), bench.output().len());
        while sent < FILE_SIZE {
            let Next::Until(moment) = next else { panic!("{next:?}") };
            let elapsed = moment - bench.start;
            next = bench.turn_at(elapsed);
            sent += bench.output().len();
            // The burst is a tenth of a second, and heads and frame headers add a little.
            let due = (elapsed.as_secs_f64() * 10_000.0) as usize;
            assert!((due..due + 3500).contains(&sent), "{sent} bytes after {elapsed:?}");
        }
    }
}

#[test]
fn a_drain_finishes_the_response_under_way_and_announces_the_close() {
    let mut bench = Bench::new(&[]);
    bench.context.draining_since = Some(bench.start);
    assert_eq!(bench.ask(GET), bench.until(seconds(2)), "it lingers");
    let text = bench.text();
    assert!(text.contains("Connection: close\r\n") && text.ends_with(&"x".repeat(FILE_SIZE)));
    assert_eq!(bench.turn_at(seconds(2)), Next::Close);
}

#[test]
fn a_drain_closes_an_idle_connection_at_once_and_gives_a_new_one_a_second() {
    let (mut idle, mut new) = (Bench::new(&[]), Bench::new(&[]));
    idle.ask(GET);
    for bench in [&mut idle, &mut new] {
        bench.context.draining_since = Some(bench.start);
    }
    assert_eq!(idle.turn(b""), Next::Close);
    assert_eq!(new.turn(b""), new.until(seconds(1)));
    assert_eq!(new.turn_at(seconds(1)), Next::Close);
}

#[test]
fn a_drain_waits_a_second_for_an_http2_client_that_ignores_its_goaway() {
    let mut bench = Bench::new(&[]);
    bench.ask(&http2_request(1 << 20));
    bench.output();
    bench.context.draining_since = Some(bench.start);
    let kinds =
        |bench: &Bench| bench.frames().into_iter().map(|(kind, _)| kind).collect::<Vec<_>>();
    assert_eq!(bench.turn(b""), bench.until(seconds(1)));
    assert_eq!(kinds(&bench), [frame::GOAWAY, frame::PING]);
    assert_eq!(bench.turn_at(seconds(1)), bench.until(seconds(3)), "it lingers");
    assert_eq!(kinds(&bench), [frame::GOAWAY]);
    assert_eq!(bench.close(), logged("2.0", 200, FILE_SIZE));
}

#[test]
fn a_panic_ends_its_own_quic_connection_alone() {
    let Bench { context, scratch, connection, start, .. } = &mut Bench::new(&["--tls-self-signed"]);
    let (certificates, socket) =
        (Arc::new(Certificates::default()), std::net::UdpSocket::bind("127.0.0.1:0").unwrap());
    certificates.load(&context.settings.config).unwrap();
    let (remote, config) =
        (socket.local_addr().unwrap(), QuicConfig::new(&TlsConfig::new(certificates).unwrap(), 1));
    let socket = Arc::new(UdpSocket::new(socket.into()).unwrap());
    let endpoint = std::rc::Rc::new(Endpoint::new(socket, &config.unwrap(), context.config(), 0));
    let accept = |slot| {
        let mut tls = rustls::ClientConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(rustls::RootCertStore::empty())
        .with_no_client_auth();
        tls.alpn_protocols = vec![b"h3".into()];
        let tls = quinn_proto::crypto::rustls::QuicClientConfig::try_from(tls).unwrap();
        let (now, mut first) = (endpoint.instant(*start), Vec::new());
        let mut client = quinn_proto::Endpoint::new(Default::default(), None, false, None);
        let client =
            client.connect(now, quinn_proto::ClientConfig::new(Arc::new(tls)), remote, "a");
        assert!(client.unwrap().1.poll_transmit(now, 1, &mut first).is_some());
        let datagram = Datagram { remote, local_ip: None, ecn: None, bytes: first[..].into() };
        let Some(Routed::Incoming(incoming)) = endpoint.route(datagram, *start) else {
            panic!("it is not new")
        };
        QuicConnection::accept(&endpoint, incoming, connection.client, slot, *start).unwrap()
    };
    let (mut broken, mut other) = (accept(0), accept(1));
    assert_eq!(broken.isolate(|_| -> u8 { panic!("a fault in quinn") }), None);
    assert_eq!(broken.take_turn(0, context, scratch), Next::Close);
    broken.close(context);
    assert!(matches!(other.take_turn(1, context, scratch), Next::Until(_)));
    assert!(matches!(accept(0).take_turn(0, context, scratch), Next::Until(_)));
}
