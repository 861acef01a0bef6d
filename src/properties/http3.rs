//! What must hold for any bytes on the streams of an HTTP/3 connection.

use crate::clock::Moment;
use crate::http::request::Version;
use crate::proto::field_section::FieldSection;
use crate::proto::http3::{Connection, ErrorCode, Event, Input};

/// However its streams are split, a connection comes to the same events and the same end. Each stream comes with
/// whether it is a request's, and whether the client ends it.
pub fn http3_ignores_splits(streams: &[(bool, &[u8], bool)], piece_size: u8) {
    assert_eq!(
        http3_events(streams, usize::from(piece_size).max(1)),
        http3_events(streams, usize::MAX)
    );
}

/// Each request's event comes with its method and target, or the status that rejects it.
pub fn http3_events(
    streams: &[(bool, &[u8], bool)],
    piece_size: usize,
) -> Result<Vec<(Event, String)>, ErrorCode> {
    let (mut connection, mut fields, mut events) =
        (Connection::new(), FieldSection::default(), Vec::new());
    for (&(is_request, bytes, ends), index) in streams.iter().zip(0..) {
        let stream = 4 * index + if is_request { 0 } else { 2 };
        assert_eq!(connection.open(stream, Moment::default())?, None);
        'stream: for mut input in
            bytes.chunks(piece_size).map(Input::Bytes).chain(ends.then_some(Input::End))
        {
            while let Some(event) =
                connection.poll_event(stream, &mut input, &mut fields, Moment::default())?
            {
                let describe = || {
                    fields.with_request(Version::Http3, |request| match request {
                        Ok(request) => format!("{} {}", request.method, request.target),
                        Err(rejected) => rejected.status.as_str().into(),
                    })
                };
                events.push((
                    event,
                    if let Event::Request(_) = event { describe() } else { String::new() },
                ));
                if let Event::Abort(_) | Event::Stop(_) = event {
                    break 'stream;
                }
            }
        }
        assert!(connection.heap_size() < (1 << 20) + 256 * streams.len());
    }
    Ok(events)
}
