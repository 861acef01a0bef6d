//! From a representation to a 200, 206, 304, 412 or 416.

use std::ops::Range;
use std::sync::Arc;

use super::response::Response;
use crate::cache::body::Body;
use crate::cache::content::Piece;
use crate::cache::entry::File;
use crate::cache::representation::Representation;
use crate::clock::Date;
use crate::http::StatusCode;
use crate::http::conditional::{Validators, Verdict};
use crate::http::fields::Lines;
use crate::http::range::{self, Selection};
use crate::http::request::{Field, Request};

/// `content` is the representation's, opened. An error is the status to refuse with.
pub fn present(
    request: &Request<'_>,
    file: &File,
    representation: &Arc<Representation>,
    content: Piece,
    now: &Date,
) -> Result<Response, StatusCode> {
    let validators = Validators { etag: &representation.etag, modified: representation.modified };
    let (head, length) = (&representation.head, content.len());
    let is_from_future = representation.modified.is_some_and(|modified| modified > now.seconds);
    let dated_lines = || {
        let mut lines = Lines::with_capacity(head.whole().as_bytes().len() + 80);
        lines.extend(head.caching());
        // RFC 9110 §8.8.2.1: never later than `Date`.
        if is_from_future {
            lines.add("Last-Modified", now.text)
        } else {
            lines.extend(head.last_modified())
        };
        lines
    };
    let with_body = |status, describe: &dyn Fn(&mut Lines) -> &mut Lines, body: Body| {
        let mut lines = dated_lines();
        describe(lines.extend(head.coding())).add_number("Content-Length", body.len());
        Response { body, ..Response::new(status, lines) }
    };

    match validators.evaluate(request) {
        Verdict::Proceed => {}
        Verdict::NotModified => return Ok(Response::new(StatusCode::NOT_MODIFIED, dated_lines())),
        Verdict::PreconditionFailed => return Err(StatusCode::PRECONDITION_FAILED),
    }
    // All encodings share one date, so only a tag can say which of them the client has a part of (RFC 9110 §8.8.1).
    let validators = Validators {
        modified: validators.modified.filter(|_| !file.has_encodings()),
        ..validators
    };
    let range = request
        .get(Field::Range)
        .filter(|_| !request.is_repeated(Field::Range) && validators.allow_range(request));
    Ok(match range.map_or(Selection::Whole, |field| range::select(field, length)) {
        Selection::Whole if is_from_future => {
            with_body(StatusCode::OK, &|lines| lines.extend(head.content_type()), content.into())
        }
        Selection::Whole => Response {
            prebuilt: Some(Arc::clone(representation)),
            body: content.into(),
            ..Response::new(StatusCode::OK, Lines::default())
        },
        Selection::One(part) => with_body(
            StatusCode::PARTIAL_CONTENT,
            &|lines| {
                lines
                    .extend(head.content_type())
                    .add("Content-Range", range::content_range(&part, length))
            },
            content.slice(&part).into(),
        ),
        Selection::Many(parts) => {
            // The tag changes with the content, so the content cannot hold the boundary by chance.
            let boundary = representation.etag.trim_matches('"');
            with_body(
                StatusCode::PARTIAL_CONTENT,
                &|lines| {
                    lines.add("Content-Type", format!("multipart/byteranges; boundary={boundary}"))
                },
                multipart(&content, &parts, boundary, head.content_type()),
            )
        }
        Selection::Unsatisfiable => return Err(StatusCode::RANGE_NOT_SATISFIABLE),
    })
}

/// RFC 9110 §14.6. Built from the end.
fn multipart(
    content: &Piece,
    parts: &[Range<u64>],
    boundary: &str,
    content_type_line: &[u8],
) -> Body {
    let text = |text: String| Piece::Memory(text.into());
    let content_type_line = String::from_utf8_lossy(content_type_line);
    let mut body = Body::from(text(format!("\r\n--{boundary}--\r\n")));
    for part in parts.iter().rev() {
        let range = range::content_range(part, content.len());
        body.push_front(content.slice(part));
        body.push_front(text(format!(
            "\r\n--{boundary}\r\n{content_type_line}Content-Range: {range}\r\n\r\n"
        )));
    }
    body
}
