//! Whatever frames one client sends, memory stays bounded and other clients are served.

use std::io;
use std::net::Shutdown;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use crate::faulty_fs::{Call, Fault};
use crate::http2::completes;
use crate::kit::frames::{
    CANCEL, CONTINUATION, DATA, END_HEADERS, END_STREAM, ENHANCE_YOUR_CALM, End, Frames, HEADERS,
    LARGEST_WINDOW, PING, PUSH_PROMISE, REFUSED_STREAM, RST_STREAM, SETTINGS, WINDOW_UPDATE, frame,
};
use crate::kit::{LARGE, Usage, during, mount, patient, settle, timed_out};
use crate::support::{KIB, MIB, Protocol, Server, Setup, noise, wait_until};

const STREAM_LIMIT: usize = 128;
const TASK_LIMIT: usize = 256;

fn uncached() -> Setup {
    let setup = patient(4).args(["--cache-size", "0"]).file("small", "small");
    setup.file("medium", noise(1, 900 * KIB)).file("large", noise(2, LARGE))
}

fn others_are_served(server: &Server) {
    for protocol in [Protocol::Http1, Protocol::Http2] {
        server.client(protocol).get("/small").serves("small");
    }
    Usage::of(server).stayed_bounded(0);
}

fn request_and_reset(client: &mut Frames, path: &str) -> Vec<u8> {
    let (stream, headers) = client.headers(path, END_STREAM | END_HEADERS);
    [headers, frame(RST_STREAM, 0, stream, &CANCEL.to_be_bytes())].concat()
}

#[test]
fn client_that_takes_no_output_is_not_read() {
    let server = uncached().start();
    let mut client = Frames::connect(server.address(), LARGEST_WINDOW);
    client.get("/large");
    client.socket().set_write_timeout(Some(Duration::from_secs(1))).unwrap();
    let path = format!("/{}", "a".repeat(4 * KIB));
    let mut open_and_reset = || {
        let (stream, headers) = client.headers(&path, END_HEADERS);
        client.send(&[headers, frame(RST_STREAM, 0, stream, &CANCEL.to_be_bytes())].concat())
    };
    let error = (0..50_000).find_map(|_| open_and_reset().err()).expect("it was all read");
    assert!(timed_out(&error), "{error}");
    others_are_served(&server);
}

#[test]
fn streams_reset_as_fast_as_possible_cost_little() {
    let server = uncached().start();
    let usage = Usage::of(&server);
    let descriptors = usage.descriptors();
    let resets = AtomicUsize::new(0);
    let reset_streams = |n: usize, running: &dyn Fn() -> bool| {
        // One client sends bursts, and the other gives each request time to reach a worker.
        let burst = [500, 1][n];
        while running() {
            let mut client = Frames::connect(server.address(), LARGEST_WINDOW);
            let socket = client.socket().try_clone().unwrap();
            let discard = |_, _: &dyn Fn() -> bool| _ = io::copy(&mut &socket, &mut io::sink());
            during(1, discard, || {
                while running() {
                    let frames = (0..burst).flat_map(|_| request_and_reset(&mut client, "/large"));
                    let frames: Vec<u8> = frames.collect();
                    resets.fetch_add(burst, Ordering::Relaxed);
                    if client.send(&frames).is_err() {
                        break;
                    }
                }
                let _ = socket.shutdown(Shutdown::Both);
            });
        }
    };
    during(2, reset_streams, || {
        wait_until("100,000 resets", || {
            others_are_served(&server);
            resets.load(Ordering::Relaxed) > 100_000
        });
    });
    usage.wait_for_descriptors(descriptors);
    others_are_served(&server);
}

#[test]
#[ignore = "needs FUSE"]
fn reset_stream_counts_until_its_task_ends() {
    let setup = patient(2 * TASK_LIMIT);
    let storage = mount(&setup, "nfs");
    let server = setup.start();
    storage.inject(&[Call::Read], Fault::Hang);
    let mut client = Frames::connect(server.address(), LARGEST_WINDOW);
    for n in 1..=TASK_LIMIT {
        let stream = client.get(&format!("/nfs/cold/{n}"));
        wait_until("the task to start", || storage.hung() == n);
        client.send(&frame(RST_STREAM, 0, stream, &CANCEL.to_be_bytes())).unwrap();
    }
    let extra = client.get("/nfs/cold/extra");
    assert_eq!(client.finish(extra).end, Some(End::Reset(REFUSED_STREAM)));
    storage.heal();
    wait_until("streams to be taken again", || {
        let stream = client.get("/nfs/cold/extra");
        client.finish(stream).status == Some(200)
    });
}

fn open_every_stream(server: &Server, window: u32, path: &str) -> Frames {
    let mut client = Frames::connect(server.address(), window);
    for _ in 0..STREAM_LIMIT {
        client.get(path);
    }
    client
}

/// Returns once the server has done all the reading that it is going to do.
fn wait_for_rest(server: &Server) {
    wait_until("the pool to rest", || {
        let before = server.metric("tasks_total");
        std::thread::sleep(Duration::from_millis(200));
        before == server.metric("tasks_total") && server.metric("workers_busy") == 0.0
    });
}

#[test]
fn windows_that_never_open_cost_little() {
    let server = uncached().start();
    let _clients = ["/large", "/medium"]
        .repeat(2)
        .into_iter()
        .map(|path| open_every_stream(&server, 0, path))
        .collect::<Vec<_>>();
    wait_for_rest(&server);
    others_are_served(&server);
}

#[test]
fn huge_windows_on_a_socket_that_is_never_read_cost_little() {
    let server = uncached().start();
    let _clients = ["/large", "/medium"]
        .repeat(2)
        .into_iter()
        .map(|path| open_every_stream(&server, LARGEST_WINDOW, path))
        .collect::<Vec<_>>();
    wait_for_rest(&server);
    others_are_served(&server);
}

#[test]
fn client_that_stops_reading_its_socket_is_dropped() {
    let server = uncached().args(["--send-timeout", "1s"]).start();
    let usage = Usage::of(&server);
    let descriptors = usage.descriptors();
    let _client = open_every_stream(&server, LARGEST_WINDOW, "/large");
    usage.wait_for_descriptors(descriptors);
}

#[test]
fn stream_past_the_announced_limit_is_refused() {
    const MAX_CONCURRENT_STREAMS: u16 = 3;
    let server = uncached().start();
    let mut client = open_every_stream(&server, 0, "/small");
    assert_eq!(client.settings[&MAX_CONCURRENT_STREAMS] as usize, STREAM_LIMIT);
    let extra = client.get("/small");
    assert_eq!(client.finish(extra).end, Some(End::Reset(REFUSED_STREAM)));
    client.open_window(1, 5);
    completes(&mut client, 1, "small");
}

/// httpwg tries most of these on a POST, whose stream has ended by then.
#[test]
fn malformed_frames_on_an_open_stream_are_errors() {
    let server = uncached().start();
    let grow = frame(WINDOW_UPDATE, 0, 1, &LARGEST_WINDOW.to_be_bytes());
    let cancel = frame(RST_STREAM, 0, 1, &CANCEL.to_be_bytes());
    // Indexed fields of RFC 7541, appendix A.
    let (method_get, etag_empty) = (0x82, 0xa2);
    for (fault, frames) in [
        ("an oversized frame", frame(DATA, 0, 1, &[0; 16 * KIB + 1])),
        ("a window overflow", grow.repeat(2)),
        ("DATA after a reset", [cancel.clone(), frame(DATA, 0, 1, b"x")].concat()),
        ("CONTINUATION after a reset", [cancel, frame(CONTINUATION, 0, 1, &[])].concat()),
        ("trailers that do not end", frame(HEADERS, END_HEADERS, 1, &[etag_empty])),
        ("a push", frame(PUSH_PROMISE, END_HEADERS, 1, &[0, 0, 0, 2, method_get])),
    ] {
        let mut client = Frames::connect(server.address(), 0);
        let (stream, headers) = client.headers("/large", END_HEADERS);
        client.send(&headers).unwrap();
        assert!(client.read_until(|client| client.stream(stream).status.is_some()));
        client.send(&frames).unwrap();
        println!("sent {fault}");
        client.read_until(|client| client.goaway.is_some() || client.stream(stream).end.is_some());
        let is_reset = matches!(client.stream(stream).end, Some(End::Reset(1..)));
        assert!(is_reset || matches!(client.goaway, Some(1..)), "{fault} passed");
    }
}

fn begin_headers(server: &Server) -> Frames {
    let mut client = Frames::connect(server.address(), LARGEST_WINDOW);
    let (_, unfinished) = client.headers("/small", END_STREAM);
    client.send(&unfinished).unwrap();
    client
}

#[test]
fn headers_that_never_end_close_the_connection() {
    let server = uncached().args(["--header-timeout", "10m"]).start();
    // RFC 7541 §6.2.2: a literal field that is not indexed.
    let field = [&[0, 1, b'x', 100][..], &[b'y'; 100]].concat();
    for fragment in [&field.repeat(100)[..], &field, &[]] {
        let mut client = begin_headers(&server);
        let more = frame(CONTINUATION, 0, 1, fragment);
        // The server may cut it short.
        let _ = client.send(&more.repeat(MIB / more.len()));
        client.read_until(|_| false);
        others_are_served(&server);
    }
}

#[test]
fn headers_that_stop_midway_time_out() {
    let server = uncached().args(["--header-timeout", "1s", "--idle-timeout", "1s"]).start();
    let mut client = begin_headers(&server);
    settle(&server);
    client.read_until(|_| false);
    assert_eq!(client.stream(1).status, None);
}

#[test]
fn pings_and_settings_whose_answers_are_never_read_cost_little() {
    let server = uncached().start();
    for frames in [frame(PING, 0, 0, &[0; 8]), frame(SETTINGS, 0, 0, &[])] {
        let mut client = Frames::connect(server.address(), 0);
        // The server stops reading, or gives up on the connection and discards what follows.
        client.socket().set_write_timeout(Some(Duration::from_millis(500))).unwrap();
        let batch = frames.repeat(2000);
        let _ = (0..128 * MIB / batch.len()).try_for_each(|_| client.send(&batch));
        others_are_served(&server);
        client.read_until(|_| false);
        assert_eq!(client.goaway, Some(ENHANCE_YOUR_CALM));
    }
}
