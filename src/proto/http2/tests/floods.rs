//! Floods end the connection, and busy clients that mean well never do.

use super::peer::{GET, Peer, WHOLE, literal, request};
use crate::proto::allowance::{BURST, PER_SECOND};
use crate::proto::field_section::{MAX_BLOCK, MAX_STREAMS};
use crate::proto::http2::frame::ErrorCode::*;
use crate::proto::http2::frame::*;

/// Sends something on behalf of the next unused stream. Stream 1 is open in both directions, with no window.
type Flood = fn(&mut Peer, u32);

#[test]
fn every_flood_ends_within_a_burst_however_long_the_client_waited() {
    let floods: [(&str, Flood); 11] = [
        ("rapid reset", |peer, stream| _ = (peer.get(stream), peer.cancel(stream))),
        ("provoked resets", |peer, stream| _ = (peer.get(stream), peer.open_window(stream, 0))),
        ("malformed requests", |peer, stream| _ = peer.send(HEADERS, WHOLE, stream, b"")),
        ("refused requests", |peer, stream| _ = peer.get(stream)),
        ("PING", |peer, _| _ = peer.send(PING, 0, 0, &[0; 8])),
        ("SETTINGS", |peer, _| _ = peer.send(SETTINGS, 0, 0, &[])),
        ("empty DATA", |peer, _| _ = peer.send(DATA, 0, 1, &[])),
        ("unknown frames", |peer, _| _ = peer.send(0xff, 0, 0, &[])),
        ("PRIORITY", |peer, stream| _ = peer.send(PRIORITY, 0, stream, &[0; 5])),
        ("PRIORITY_UPDATE", |peer, _| _ = peer.prioritize(1, "u=1")),
        ("tiny window updates", |peer, _| {
            peer.open_window(1, 1);
            peer.send_data(1, 1, false);
        }),
    ];
    for (name, flood) in floods {
        println!("{name}");
        let mut peer = Peer::new();
        peer.set(INITIAL_WINDOW_SIZE, 0);
        peer.send(HEADERS, END_HEADERS, 1, GET);
        peer.wait(3_600_000);
        (1..=BURST + 1).for_each(|round| flood(&mut peer, 2 * round + 1));
        peer.was_closed_with(EnhanceYourCalm);
    }
}

#[test]
fn each_setting_in_a_frame_counts() {
    let mut peer = Peer::new();
    for _ in 0..BURST / 2000 {
        peer.send(SETTINGS, 0, 0, &[0, 4, 0, 0, 0, 1].repeat(2000));
    }
    peer.was_closed_with(EnhanceYourCalm);
}

#[test]
fn field_block_is_bounded_in_bytes_frames_and_expansion() {
    for (fragment, count) in [(&[0x82; 1024][..], MAX_BLOCK as u32 / 1024), (&[], BURST)] {
        let mut peer = Peer::new();
        peer.send(HEADERS, END_STREAM, 1, GET);
        (0..count).for_each(|_| _ = peer.send(CONTINUATION, 0, 1, fragment));
        peer.was_closed_with(EnhanceYourCalm);
    }
    let mut peer = Peer::new();
    peer.send_block(1, &[GET, &literal("referer", &"a".repeat(4000)), &[0xbe; 100]].concat());
    peer.was_closed_with(EnhanceYourCalm);
    assert!(peer.fields.heap_size() <= 64 << 10);
}

#[test]
fn heads_that_repeat_a_large_entry_are_a_flood_even_when_answered() {
    let mut peer = Peer::new();
    peer.send_block(1, &[GET, &literal("accept", &"a".repeat(4000))].concat());
    let mut exchange = |stream, copies| {
        let event = peer.send_block(stream, &[GET, &vec![0xbe; copies]].concat());
        peer.respond(stream);
        event.is_some()
    };
    assert!((3..1000).step_by(2).all(|stream| exchange(stream, 1)));
    assert!(!(1001..1100).step_by(2).all(|stream| exchange(stream, 8)));
    peer.was_closed_with(EnhanceYourCalm);
}

#[test]
fn withheld_heads_take_bounded_memory() {
    let mut peer = Peer::new();
    peer.send_block(1, &[GET, &literal("referer", &"a".repeat(4000))].concat());
    for stream in (3..).step_by(2).take(MAX_STREAMS - 1) {
        peer.send(HEADERS, END_HEADERS, stream, &[GET, &[0xbe; 2]].concat());
    }
    assert!(peer.heard().is_empty() && peer.connection.heap_size() <= 80 << 10);
}

#[test]
fn priorities_of_idle_streams_are_bounded_and_forgotten_when_passed() {
    let mut peer = Peer::new();
    for first in [1, 1001] {
        (first..).step_by(2).take(MAX_STREAMS - 1).for_each(|id| _ = peer.prioritize(id, "u=1"));
        assert_eq!(peer.get(first + 998), request(first + 998));
    }
    (2001..).step_by(2).take(MAX_STREAMS - 1).for_each(|id| _ = peer.prioritize(id, "u=1"));
    peer.was_closed_with(ProtocolError);
}

#[test]
fn map_that_cancels_all_its_tiles_seven_times_a_second_is_never_cut_off() {
    let (mut peer, mut ids) = (Peer::new(), (1..).step_by(2));
    for _ in 0..7 * 60 {
        let tiles: Vec<_> = ids.by_ref().take(MAX_STREAMS).collect();
        for &tile in &tiles {
            assert_eq!(peer.get(tile), request(tile));
            peer.open_window(tile, 1 << 20);
            peer.prioritize(tile, "u=5");
        }
        peer.wait(1000 / 7);
        tiles.iter().for_each(|&tile| _ = peer.cancel(tile));
    }
    assert_eq!(peer.heard(), []);
}

#[test]
fn pings_may_go_on_for_ever_at_the_refill_rate_or_between_responses() {
    let mut peer = Peer::new();
    for _ in 0..30_000 {
        peer.wait(1);
        (0..PER_SECOND / 1000).for_each(|_| _ = peer.send(PING, 0, 0, &[0; 8]));
    }
    for stream in (1..2 * BURST).step_by(2) {
        assert_eq!(peer.get(stream), request(stream));
        peer.respond(stream);
        (0..4).for_each(|_| _ = peer.send(PING, 0, 0, &[0; 8]));
    }
}

#[test]
fn download_may_be_acknowledged_by_the_kib_and_late() {
    let mut peer = Peer::new();
    peer.set(INITIAL_WINDOW_SIZE, 16 << 20);
    peer.open_window(0, 16 << 20);
    peer.get(1);
    for _ in 0..4 {
        (0..1024).for_each(|_| peer.send_data(1, MAX_PAYLOAD, false));
        (0..16 * 1024).for_each(|_| _ = (peer.open_window(0, 1024), peer.open_window(1, 1024)));
        peer.out.clear();
    }
    assert_eq!(peer.window(1), 16 << 20);
}
