//! The preface, flow control, errors and the end of a connection.

use super::peer::{GET, Peer, WHOLE, goaway, request, reset};
use crate::proto::http2::frame::ErrorCode::*;
use crate::proto::http2::frame::*;
use crate::proto::http2::reader::PREFACE;
use crate::proto::http2::streams::Event;

#[test]
fn connection_starts_with_the_preface_and_settings() {
    let mut peer = Peer::before_preface();
    peer.feed(b"PRI * HTTP/1");
    peer.was_closed_with(ProtocolError);

    let mut peer = Peer::before_preface();
    peer.feed(PREFACE);
    assert_eq!(peer.get(1), None);
    peer.was_closed_with(ProtocolError);
}

#[test]
fn idle_connection_is_small() {
    let mut peer = Peer::new();
    for stream in (1..100).step_by(2) {
        peer.get(stream);
        peer.respond(stream);
    }
    assert!(size_of_val(&peer.connection) + peer.connection.heap_size() <= 384);
}

#[test]
fn each_fault_has_the_code_that_the_standard_names() {
    let faults: [(u8, u8, u32, &[u8], _); 25] = [
        (DATA, 0, 5, &[0; MAX_PAYLOAD + 1], FrameSizeError),
        (DATA, 0, 0, b"", ProtocolError),
        (DATA, 0, 7, b"", ProtocolError),
        (DATA, 0, 3, b"", StreamClosed),
        (DATA, PADDED, 5, b"\x01", ProtocolError),
        (HEADERS, WHOLE | HAS_PRIORITY, 7, b"1234", FrameSizeError),
        (HEADERS, WHOLE, 7, b"\xbe", CompressionError),
        (HEADERS, WHOLE, 1, GET, ProtocolError),
        (HEADERS, WHOLE, 2, GET, ProtocolError),
        (HEADERS, WHOLE, 3, GET, StreamClosed),
        (CONTINUATION, END_HEADERS, 5, b"", ProtocolError),
        (PRIORITY, 0, 5, b"1234", FrameSizeError),
        (RST_STREAM, 0, 7, &[0; 4], ProtocolError),
        (SETTINGS, ACK, 0, &[0; 6], FrameSizeError),
        (SETTINGS, 0, 0, b"\0\x04\x80\0\0\0", FlowControlError),
        (SETTINGS, 0, 0, b"\0\x09\0\0\0\x02", ProtocolError),
        (PUSH_PROMISE, END_HEADERS, 5, &[0, 0, 0, 2], ProtocolError),
        (PING, 0, 0, &[0; 6], FrameSizeError),
        (GOAWAY, 0, 0, &[0; 7], FrameSizeError),
        (WINDOW_UPDATE, 0, 0, &[0; 4], ProtocolError),
        (WINDOW_UPDATE, 0, 0, &[0x7f; 5], FrameSizeError),
        (WINDOW_UPDATE, 0, 0, &[0xff; 4], FlowControlError),
        (PRIORITY_UPDATE, 0, 5, &[0, 0, 0, 5], ProtocolError),
        (PRIORITY_UPDATE, 0, 0, &[0, 0, 0, 0], ProtocolError),
        (PRIORITY_UPDATE, 0, 0, &[0, 0, 5], FrameSizeError),
    ];
    for (kind, flags, stream, payload, code) in faults {
        println!("type {kind} on stream {stream}");
        // Stream 1 is skipped, 3 is closed, 5 is open and 7 is idle.
        let mut peer = Peer::new();
        peer.get(3);
        peer.respond(3);
        peer.send(HEADERS, END_HEADERS, 5, GET);
        assert_eq!(peer.send(kind, flags, stream, payload), None);
        peer.was_closed_with(code);
        assert_eq!((peer.get(9), peer.wait(1000), peer.heard()), (None, None, vec![]));
    }
}

#[test]
fn window_is_the_lesser_of_two_and_follows_the_settings() {
    let mut peer = Peer::new();
    peer.get(1);
    peer.send_data(1, 10_000, false);
    peer.get(3);
    assert_eq!([peer.window(1), peer.window(3), peer.window(5)], [55_535, 55_535, 0]);
    peer.open_window(0, 1 << 20);
    assert_eq!([peer.window(1), peer.window(3)], [55_535, 65_535]);
    peer.set(INITIAL_WINDOW_SIZE, 100);
    peer.open_window(1, 9_899);
    assert_eq!([peer.window(1), peer.window(3)], [0, 100]);
    peer.open_window(1, 2);
    assert_eq!(peer.window(1), 1);
    peer.open_window(3, 1);
    peer.set(INITIAL_WINDOW_SIZE, i32::MAX as u32);
    peer.was_closed_with(FlowControlError);
}

#[test]
fn stream_error_ends_only_its_stream() {
    let mut peer = Peer::new();
    for (stream, kind, payload, code) in [
        (1, WINDOW_UPDATE, [0; 4], ProtocolError),
        (3, WINDOW_UPDATE, [0xff; 4], FlowControlError),
        (5, DATA, [0; 4], StreamClosed),
    ] {
        assert_eq!(peer.get(stream), request(stream));
        assert_eq!(peer.send(kind, 0, stream, &payload), Some(Event::Reset(StreamId(stream))));
        peer.respond(stream);
        peer.send_data(stream, 1, true);
        assert_eq!(peer.heard(), [reset(stream, code)]);
    }
}

#[test]
fn drain_takes_the_requests_that_were_under_way_and_no_later_ones() {
    let mut peer = Peer::new();
    peer.connection.drain(&mut peer.out);
    peer.connection.drain(&mut peer.out);
    let [first, (PING, 0, 0, ping)] = &peer.heard()[..] else { panic!("no GOAWAY and PING") };
    assert_eq!(*first, goaway(StreamId::MAX.0));
    peer.send(PING, ACK, 0, b"an other");
    assert_eq!(peer.get(1), request(1));
    peer.send(PING, ACK, 0, ping);
    assert_eq!(peer.get(3), None);
    assert_eq!(peer.heard(), [goaway(1), reset(3, RefusedStream)]);
    assert!(!peer.connection.is_closed());
    peer.respond(1);
    assert!(peer.connection.is_closed());
}

#[test]
fn goaway_from_the_client_closes_once_its_streams_have_ended() {
    let mut peer = Peer::new();
    peer.get(1);
    peer.send(GOAWAY, 0, 0, &[0; 8]);
    assert_eq!((peer.heard(), peer.connection.is_closed()), (vec![goaway(1)], false));
    peer.respond(1);
    assert!(peer.connection.is_closed());
}

#[test]
fn close_names_the_last_stream_and_ends_the_output() {
    let mut peer = Peer::new();
    peer.get(1);
    peer.connection.close(&mut peer.out);
    peer.connection.close(&mut peer.out);
    peer.respond(1);
    assert_eq!((peer.heard(), peer.connection.is_closed()), (vec![goaway(1)], true));
}
