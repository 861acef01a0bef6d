//! What must hold for any input to an HTTP/2 session: our screening, `h2`, and our joining of its output.

use bytes::Bytes;

use super::in_pieces;
use crate::clock::Date;
use crate::http::StatusCode;
use crate::http::fields::Lines;
use crate::proto::frame::{self, Header};
use crate::proto::hpack;
use crate::proto::http2::{self, Session};
use crate::site::response::Response;

/// The client's preface, with empty settings (RFC 9113 §3.4).
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
static BODY: [u8; 3000] = [b'b'; 3000];

/// Whatever follows the preface, in pieces of these sizes, the answer is whole frames, and each response has its own
/// fields. Returns how many responses there were.
pub fn responses_stay_whole(input: &[u8], sizes: &[u8]) -> usize {
    let (output, mut responses) = (converse(&[PREFACE, input].concat(), sizes), 0);
    let mut rest = &output[..];
    while !rest.is_empty() {
        let (&raw, after) = rest.split_first_chunk().expect("a frame's header is whole");
        let header = Header::parse(raw);
        let payload = &after[..header.length];
        rest = &after[header.length..];
        match header.kind {
            // `h2` refuses an oversized head by itself, with no body.
            frame::HEADERS if !header.has(frame::END_STREAM) => {
                assert!(hpack::is_well_formed(payload));
                let mark = format!("<{}>", header.stream);
                assert!(memchr::memmem::find(payload, mark.as_bytes()).is_some());
                responses += 1;
            }
            frame::DATA => assert!(payload.iter().all(|&byte| byte == BODY[0])),
            _ => {}
        }
    }
    responses
}

/// All that a session writes when every request is answered at once.
fn converse(input: &[u8], sizes: &[u8]) -> Vec<u8> {
    let (mut session, mut output, body) = (Session::new(), Vec::new(), Bytes::from_static(&BODY));
    for piece in in_pieces(input, sizes) {
        session.buffers.borrow_mut().inbox.feed(piece);
        loop {
            while let Some((request, mut reply)) = session.poll() {
                http2::with_request(&request, |_| ());
                let mut lines = Lines::default();
                lines.add("X-Stream", format!("<{}>", reply.stream_id().as_u32()));
                let response = Response::with_content(StatusCode::OK, lines, "a/b", body.clone());
                let buffers = &mut session.buffers.borrow_mut();
                if let Ok(mut sender) =
                    http2::send_head(&mut reply, &response, &Date::at(0), buffers)
                {
                    buffers.outbox.expect(&body);
                    sender.send_data(body.clone(), true).ok();
                }
            }
            let outbox = &mut session.buffers.borrow_mut().outbox;
            let was_full = outbox.is_full();
            outbox.parts().for_each(|part| output.extend_from_slice(&part));
            outbox.advance(outbox.len());
            if !was_full {
                break;
            }
        }
    }
    output
}
