//! When and how requests are handed out: heads, bodies and priorities.

use super::peer::{GET, Peer, WHOLE, literal, request, reset};
use crate::clock::Moment;
use crate::http::request::{Field, MAX_HEAD, Version};
use crate::proto::field_section::MAX_STREAMS;
use crate::proto::http2::frame::ErrorCode::*;
use crate::proto::http2::frame::*;
use crate::proto::http2::streams::Event;
use crate::proto::priority::Priority;

fn referer(peer: &Peer) -> Result<Vec<u8>, u16> {
    peer.fields.with_request(Version::Http2, |request| match request {
        Ok(request) => Ok(request.get(Field::Referer).unwrap().to_vec()),
        Err(rejected) => Err(rejected.status.as_u16()),
    })
}

#[test]
fn table_stays_in_step_through_malformed_and_oversized_heads() {
    let mut peer = Peer::new();
    let malformed = [GET, &literal("x", "\0"), &literal("referer", "a")].concat();
    assert_eq!(peer.send_block(1, &malformed), None);
    assert_eq!(peer.send_block(3, &[GET, b"\xbf"].concat()), None);
    assert_eq!(peer.send_block(5, &[GET, b"\xbe"].concat()), request(5));
    assert_eq!(referer(&peer), Ok(b"a".into()));

    let oversized = [GET, &literal("x", &"x".repeat(MAX_HEAD)), &literal("referer", "b")].concat();
    assert_eq!((peer.send_block(7, &oversized), referer(&peer)), (request(7), Err(431)));
    assert_eq!(peer.send_block(9, &[GET, b"\xbe"].concat()), request(9));
    assert_eq!(referer(&peer), Ok(b"b".into()));
    assert_eq!(peer.heard(), [reset(1, ProtocolError), reset(3, ProtocolError)]);
}

#[test]
fn stream_past_the_limit_is_refused_until_one_ends() {
    let (mut peer, extra) = (Peer::new(), 2 * MAX_STREAMS as u32 + 1);
    (1..extra).step_by(2).for_each(|stream| assert_eq!(peer.get(stream), request(stream)));
    assert_eq!((peer.get(extra), peer.heard()), (None, vec![reset(extra, RefusedStream)]));
    assert_eq!(peer.cancel(51), Some(Event::Reset(StreamId(51))));
    assert_eq!(peer.get(extra + 2), request(extra + 2));
}

#[test]
fn request_with_a_body_is_withheld_until_its_end_or_16_kib_or_a_second() {
    let mut peer = Peer::new();
    for stream in [1, 3, 5, 7] {
        let block = [GET, &literal("referer", &stream.to_string())].concat();
        assert_eq!(peer.send(HEADERS, END_HEADERS, stream, &block), None);
    }
    assert_eq!(
        (peer.send(DATA, END_STREAM, 3, b"x"), referer(&peer)),
        (request(3), Ok(b"3".into()))
    );
    assert_eq!(
        (peer.send(HEADERS, WHOLE, 7, b"\xa2"), referer(&peer)),
        (request(7), Ok(b"7".into()))
    );
    assert_eq!(peer.send(DATA, 0, 5, &[0; 16 << 10]), None);
    assert_eq!(peer.send(DATA, 0, 5, b"x"), request(5));
    assert_eq!(peer.connection.deadline(), Moment::from_micros(1_000_000));
    assert_eq!((peer.wait(999), peer.wait(1), referer(&peer)), (None, request(1), Ok(b"1".into())));
    assert_eq!(peer.connection.deadline(), Moment::NEVER);
    let expecting = [GET, &literal("expect", "100-continue")].concat();
    assert_eq!(peer.send(HEADERS, END_HEADERS, 9, &expecting), request(9));
}

#[test]
fn request_that_proves_malformed_is_never_handed_out() {
    let head = [GET, &literal("content-length", "2")].concat();
    for (kind, flags, payload) in
        [(DATA, END_STREAM, &b"x"[..]), (DATA, 0, b"xxx"), (HEADERS, WHOLE, b"")]
    {
        let mut peer = Peer::new();
        peer.send(HEADERS, END_HEADERS, 1, &head);
        assert_eq!((peer.send(kind, flags, 1, payload), peer.wait(1000)), (None, None));
        assert_eq!(peer.send(HEADERS, WHOLE, 3, &head), None);
        peer.send(HEADERS, END_HEADERS, 5, GET);
        assert_eq!(peer.send(HEADERS, WHOLE, 5, b"\x82"), None);
        assert_eq!(peer.heard(), [1, 3, 5].map(|stream| reset(stream, ProtocolError)));
    }
}

#[test]
fn upload_is_stopped_after_the_last_byte_and_what_was_under_way_is_ignored() {
    let mut peer = Peer::new();
    peer.send(HEADERS, END_HEADERS, 1, GET);
    peer.wait(1000);
    peer.send_data(1, 3, true);
    assert_eq!(peer.heard(), [(DATA, END_STREAM, 1, vec![0; 3]), reset(1, NoError)]);
    for _ in 0..2 {
        peer.send(DATA, 0, 1, &[0; MAX_PAYLOAD]);
    }
    peer.send(HEADERS, WHOLE, 1, &literal("referer", "trailer"));
    assert_eq!(peer.heard(), [(WINDOW_UPDATE, 0, 0, vec![0, 0, 0x80, 0])]);
    assert_eq!(peer.send_block(3, &[GET, b"\xbe"].concat()), request(3));
    assert_eq!(referer(&peer), Ok(b"trailer".into()));
}

#[test]
fn upload_past_its_window_is_reset() {
    let mut peer = Peer::new();
    peer.send(HEADERS, END_HEADERS, 1, GET);
    let events = [(); 4].map(|()| peer.send(DATA, 0, 1, &[0; MAX_PAYLOAD]));
    assert_eq!(events, [None, request(1), None, Some(Event::Reset(StreamId(1)))]);
    assert_eq!(peer.heard().pop(), Some(reset(1, FlowControlError)));
}

#[test]
fn latest_priority_update_counts_whenever_it_comes() {
    let (mut peer, priority) = (Peer::new(), Priority { urgency: 1, is_incremental: false });
    let block = [GET, &literal("priority", "u=6, i")].concat();
    assert_eq!((peer.prioritize(1, "u=5"), peer.prioritize(1, "u=1")), (None, None));
    assert_eq!(peer.send_block(1, &block), Some(Event::Request { stream: StreamId(1), priority }));

    peer.send(HEADERS, END_HEADERS, 3, &block);
    assert_eq!(peer.prioritize(3, "u=1"), None);
    assert_eq!(peer.wait(1000), Some(Event::Request { stream: StreamId(3), priority }));

    peer.get(5);
    assert_eq!(peer.prioritize(5, "u=1"), Some(Event::Priority { stream: StreamId(5), priority }));
    assert_eq!(peer.prioritize(5, "no dictionary"), None);
    peer.respond(5);
    assert_eq!((peer.prioritize(5, "u=1"), peer.connection.is_closed()), (None, false));
}
