//! A flood of frames ends its own connection with the error that RFC 9113 §10.5 names. A busy client is no flood.

use crate::http2::completes;
use crate::kit::frames::{
    CONTINUATION, DATA, END_HEADERS, END_STREAM, ENHANCE_YOUR_CALM, Frames, HEADERS,
    LARGEST_WINDOW, PING, PRIORITY, SETTINGS, WINDOW_UPDATE, cancel, frame, priority_update,
};
use crate::kit::{LARGE, Usage};
use crate::support::{KIB, Protocol, Setup, noise};

/// Many times what a connection may send at once.
const MAX_ROUNDS: usize = 400_000;
const BATCH: usize = 1000;
/// A GET for `http://a/large`, in fields that leave the table alone (RFC 7541 §6.1, §6.2.2).
const GET_LARGE: &[u8] = b"\x82\x86\x01\x01a\x04\x06/large";

fn site() -> Setup {
    Setup::new().file("small", "small").file("large", noise(1, LARGE))
}

/// Sends `first`, and then `round` again and again, each time with a new stream's id, while another client is served.
/// The windows are shut, so no response ends.
#[track_caller]
fn assert_is_cut_off(first: &[u8], round: impl Fn(u32) -> Vec<u8>) {
    let server = site().args(["--header-timeout", "10m"]).start();
    let mut bystander = server.client(Protocol::Http2);
    let mut client = Frames::connect(server.address(), 0);
    client.take_stream();
    client.send(first).unwrap();
    for _ in 0..MAX_ROUNDS / BATCH {
        let batch: Vec<_> = (0..BATCH).flat_map(|_| round(client.take_stream())).collect();
        let was_sent = client.send(&batch).is_ok();
        bystander.get("/small").serves("small");
        if !was_sent || !client.read_what_has_come() {
            break;
        }
    }
    client.read_until(|_| false);
    assert_eq!(client.goaway, Some(ENHANCE_YOUR_CALM));
    bystander.get("/small").serves("small");
    Usage::of(&server).stayed_bounded(0);
}

fn get_large(stream: u32) -> Vec<u8> {
    frame(HEADERS, END_HEADERS | END_STREAM, stream, GET_LARGE)
}

fn window_update(stream: u32, increment: u32) -> Vec<u8> {
    frame(WINDOW_UPDATE, 0, stream, &increment.to_be_bytes())
}

#[test]
fn rapid_reset() {
    assert_is_cut_off(&[], |stream| [get_large(stream), cancel(stream)].concat());
}

#[test]
fn resets_that_the_client_provokes() {
    assert_is_cut_off(&[], |stream| [get_large(stream), window_update(stream, 0)].concat());
    assert_is_cut_off(&[], |stream| frame(HEADERS, END_HEADERS | END_STREAM, stream, b"\x82"));
}

#[test]
fn streams_past_the_limit() {
    assert_is_cut_off(&[], get_large);
}

#[test]
fn endless_continuation() {
    for fragment in [&[0x90; 10][..], &[]] {
        assert_is_cut_off(&frame(HEADERS, END_STREAM, 1, GET_LARGE), |_| {
            frame(CONTINUATION, 0, 1, fragment)
        });
    }
}

#[test]
fn hpack_expansion() {
    // A `referer` of 3,967 bytes goes into the table, and its index stands for it 10,000 times.
    let block = [GET_LARGE, b"\x73\x7f\x80\x1e", &[b'a'; 3967], &[0xbe; 10_000]].concat();
    assert_is_cut_off(&frame(HEADERS, END_HEADERS | END_STREAM, 1, &block), |_| vec![]);
}

#[test]
fn pings() {
    assert_is_cut_off(&[], |_| frame(PING, 0, 0, &[0; 8]));
}

#[test]
fn settings() {
    assert_is_cut_off(&[], |_| frame(SETTINGS, 0, 0, &[]));
}

#[test]
fn empty_frames() {
    let unfinished = frame(HEADERS, END_HEADERS, 1, GET_LARGE);
    for kind in [DATA, 0xff] {
        assert_is_cut_off(&unfinished, |_| frame(kind, 0, 1, &[]));
    }
}

#[test]
fn priority_churn() {
    assert_is_cut_off(&get_large(1), |n| priority_update(1, &format!("u={}", n % 7)));
    assert_is_cut_off(&get_large(1), |stream| frame(PRIORITY, 0, stream, &[0, 0, 0, 1, 16]));
}

#[test]
fn tiny_window_updates() {
    assert_is_cut_off(&get_large(1), |_| window_update(1, 1));
}

#[test]
fn map_that_pans_is_not_cut_off() {
    const TILES: usize = 120;
    let tile = |n: usize| noise(n as u64, 20 * KIB);
    let server =
        (0..TILES).fold(Setup::new(), |setup, n| setup.file(n.to_string(), tile(n))).start();
    // With the windows shut, every tile is cancelled before it is complete.
    let mut client = Frames::connect(server.address(), 0);
    let view =
        |client: &mut Frames| (0..TILES).map(|n| client.get(&format!("/{n}"))).collect::<Vec<_>>();
    for _ in 0..50 {
        let streams = view(&mut client);
        assert!(
            client
                .read_until(|client| streams.iter().all(|&it| client.stream(it).status.is_some()))
        );
        client.send(&streams.into_iter().flat_map(cancel).collect::<Vec<_>>()).unwrap();
    }
    client.set_initial_window(LARGEST_WINDOW);
    for (n, stream) in view(&mut client).into_iter().enumerate() {
        completes(&mut client, stream, tile(n));
    }
    assert_eq!(client.goaway, None);
}

#[test]
fn proxy_that_pings_with_every_request_is_not_cut_off() {
    let server = site().start();
    let mut client = Frames::connect(server.address(), LARGEST_WINDOW);
    let pings = frame(PING, 0, 0, &[0; 8]).repeat(400);
    for _ in 0..100 {
        let streams: Vec<_> = (0..100).map(|_| client.get("/small")).collect();
        client.send(&pings).unwrap();
        streams.into_iter().for_each(|stream| completes(&mut client, stream, "small"));
    }
    assert_eq!(client.goaway, None);
}
