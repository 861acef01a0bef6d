//! HTTP/3's rules, case by case and for seeded damage.

use super::http3::{http3_events, http3_ignores_splits};
use crate::proto::http3::ErrorCode::{self, *};
use crate::proto::http3::{Event, frame, qpack};
use crate::proto::priority::Priority;

const GET: [(&str, &str); 4] =
    [(":method", "GET"), (":scheme", "https"), (":path", "/a"), (":authority", "a")];
const CONTROL: &[u8] = b"\x00\x04\x00";

fn frame(kind: u64, payload: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    frame::write_header(&mut out, kind, payload.len() as u64);
    [&out, payload].concat()
}

fn headers(parts: &[&[(&str, &str)]]) -> Vec<u8> {
    let mut block = vec![0, 0];
    for (name, value) in parts.concat() {
        qpack::write_line(&mut block, (name.as_bytes(), value.as_bytes()));
    }
    frame(frame::HEADERS, &block)
}

fn events(streams: &[(bool, &[u8], bool)]) -> Result<Vec<Event>, ErrorCode> {
    http3_ignores_splits(streams, 1);
    Ok(http3_events(streams, usize::MAX)?.into_iter().map(|(event, _)| event).collect())
}

#[test]
fn request_streams_follow_the_order_of_frames() {
    let (head, request) = (headers(&[&GET]), Event::Request(Priority::UNSIGNALLED));
    let (sized, trailers) =
        (headers(&[&GET, &[("content-length", "2")]]), headers(&[&[("x", "y")]]));
    let (data, unknown) = (frame(frame::DATA, b"ab"), frame(0x21, b"abc"));
    for (frames, expected) in [
        (vec![&unknown, &sized, &unknown, &data, &trailers, &unknown], Ok(vec![request])),
        (vec![&sized], Ok(vec![request, Event::Abort(MessageError)])),
        (vec![&sized, &data, &data], Ok(vec![request, Event::Abort(MessageError)])),
        (vec![&head, &head], Ok(vec![request, Event::Abort(MessageError)])),
        (vec![&trailers], Ok(vec![Event::Abort(MessageError)])),
        (vec![&unknown], Ok(vec![Event::Abort(RequestIncomplete)])),
        (vec![&data], Err(FrameUnexpected)),
        (vec![&head, &trailers, &data], Err(FrameUnexpected)),
        (vec![&frame(frame::SETTINGS, b"")], Err(FrameUnexpected)),
        (vec![&frame(0x6, b"")], Err(FrameUnexpected)),
        (vec![&head[..5].to_vec()], Err(FrameError)),
    ] {
        let bytes: Vec<u8> = frames.into_iter().flatten().copied().collect();
        assert_eq!(events(&[(true, &bytes, true)]), expected, "{bytes:?}");
    }
}

#[test]
fn any_use_of_a_dynamic_table_fails_to_decompress() {
    for block in [
        &b"\x01\x00"[..],
        b"\x00\x80",
        b"\0\0\x80",
        b"\0\0\x10",
        b"\0\0\x40\x00",
        b"\0\0\x00\x00",
        b"\0\0\xff\x24",
        b"",
    ] {
        assert_eq!(
            events(&[(true, &frame(frame::HEADERS, block), true)]),
            Err(DecompressionFailed),
            "{block:?}"
        );
    }
}

#[test]
fn the_standards_example_is_decoded() {
    // RFC 9204 B.1, after the other pseudo-fields.
    let block = b"\0\0\xd1\xd7\x50\x01a\x51\x0b/index.html";
    assert_eq!(
        http3_events(&[(true, &frame(frame::HEADERS, block), true)], 3).unwrap()[0].1,
        "GET /index.html"
    );
}

#[test]
fn unidirectional_streams_keep_their_rules() {
    let control = |kind, payload: &[u8]| [CONTROL, &frame(kind, payload)].concat();
    for (bytes, expected) in [
        (control(frame::GOAWAY, b"\x00"), Ok(vec![])),
        (control(0x21, b"abc"), Ok(vec![])),
        (b"\x02\x20".to_vec(), Ok(vec![])),
        (b"\x03\x44\x7f\x81\x01\x40".to_vec(), Ok(vec![])),
        (b"\x21abc".to_vec(), Ok(vec![Event::Stop(StreamCreationError)])),
        (b"\x01".to_vec(), Err(StreamCreationError)),
        (b"\x00\x21\x00".to_vec(), Err(MissingSettings)),
        (b"\x00\x04\x02\x02\x00".to_vec(), Err(SettingsError)),
        (b"\x00\x04\x04\x06\x01\x06\x01".to_vec(), Err(SettingsError)),
        (b"\x00\x04\x01\x06".to_vec(), Err(FrameError)),
        (b"\x00\x04\x80\x01\x00\x00".to_vec(), Err(ExcessiveLoad)),
        (control(frame::SETTINGS, b""), Err(FrameUnexpected)),
        (control(frame::DATA, b""), Err(FrameUnexpected)),
        (control(frame::GOAWAY, b"\x00\x00"), Err(FrameError)),
        (control(frame::CANCEL_PUSH, b"\x00"), Err(IdError)),
        (control(frame::PRIORITY_UPDATE, b"\x02u=1"), Err(IdError)),
        (b"\x02\x21".to_vec(), Err(EncoderStreamError)),
        (b"\x03\x80".to_vec(), Err(DecoderStreamError)),
    ] {
        assert_eq!(events(&[(false, &bytes, false)]), expected, "{bytes:?}");
    }
    assert_eq!(events(&[(false, CONTROL, true)]), Err(ClosedCriticalStream));
    assert_eq!(events(&[(false, CONTROL, false); 2]), Err(StreamCreationError));
    assert_eq!(events(&[(false, b"", true)]), Ok(vec![]));
}

#[test]
fn a_priority_update_may_come_before_its_request_or_after() {
    let (head, priority) = (headers(&[&GET]), Priority { urgency: 1, is_incremental: false });
    let update =
        |stream| [CONTROL, &frame(frame::PRIORITY_UPDATE, &[stream, b'u', b'=', b'1'])].concat();
    assert_eq!(
        events(&[(false, &update(4), false), (true, &head, true)]),
        Ok(vec![Event::Request(priority)])
    );
    let after = events(&[(true, &head, true), (false, &update(0), false)]).unwrap();
    assert_eq!(after[1], Event::Priority { stream: 0, priority });
}

#[test]
fn heads_that_arrive_in_part_are_bounded_together() {
    let part = &frame(frame::HEADERS, &[0; 60_000])[..50_000];
    assert_eq!(http3_events(&[(true, part, false); 5], 1200), Ok(vec![]));
    assert_eq!(http3_events(&[(true, part, false); 12], 1200), Err(ExcessiveLoad));
}

#[test]
fn damaged_streams_end_alike_however_they_are_split() {
    let mut random = fastrand::Rng::with_seed(3);
    let request =
        [headers(&[&GET, &[("x-a", "b"), ("priority", "u=2")]]), frame(frame::DATA, b"ab")]
            .concat();
    let control =
        [CONTROL, &frame(frame::PRIORITY_UPDATE, b"\x04u=1, i"), &frame(0x21, b"a")].concat();
    for _ in 0..5000 {
        let [control, request] = [&control, &request].map(|bytes| {
            let mut bytes = bytes.clone();
            for _ in 0..random.usize(..3) {
                let at = random.usize(..bytes.len());
                bytes[at] = random.u8(..);
            }
            bytes
        });
        http3_ignores_splits(&[(false, &control, false), (true, &request, true)], random.u8(..20));
    }
}

#[test]
fn integers_survive_at_every_width() {
    for value in (0..62).flat_map(|bits| [(1 << bits) - 1, 1 << bits]) {
        let mut out = Vec::new();
        frame::write_varint(&mut out, value);
        let theirs: quinn_proto::VarInt =
            quinn_proto::coding::Codec::decode(&mut &out[..]).unwrap();
        assert_eq!([frame::varint(&mut &out[..]), Some(theirs.into())], [Some(value); 2]);
    }
}
