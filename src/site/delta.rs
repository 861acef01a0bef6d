//! When a delta takes the place of the usual response (RFC 9842).

use super::cors;
use super::present::present;
use super::response::Response;
use crate::cache::entry::File;
use crate::clock::Date;
use crate::config;
use crate::http::StatusCode;
use crate::http::dictionary::is_readable;
use crate::http::encoding::Accepted;
use crate::http::fields::{Lines, list};
use crate::http::request::{Field, Request};

/// What a delta's tag adds to its file's, before it names the dictionary.
pub const TAG_SUFFIX: &str = "dcz-";

/// `usual` is what a client with no dictionary would get.
pub fn improve(
    usual: Response,
    file: &File,
    accepted: Accepted,
    (config, request): (&config::Site, &Request<'_>),
    now: &Date,
) -> Response {
    if usual.status != StatusCode::OK {
        return usual;
    } else if let Some(response) = revalidate(file, request) {
        return response;
    }
    let Some(delta) = file.delta_for(accepted) else { return usual };
    let content = delta.content.open().expect("memory is always open");
    let saved = usual.body.len().saturating_sub(content.len());
    let configured = delta.head.whole().get("Access-Control-Allow-Origin");
    if saved == 0 {
        return usual.because("the delta is no smaller");
    } else if !is_readable(request, configured.or_else(|| cors::allowed_origin(config, request))) {
        return usual.because("a page that may not read a file gets no delta of it");
    }
    match present(request, file, delta, content, now) {
        Ok(response) => Response { saved_bytes: saved as u32, ..response },
        Err(_) => usual,
    }
}

/// A copy that came as a delta stays valid for as long as its file, though the dictionary is long gone.
fn revalidate(file: &File, request: &Request<'_>) -> Option<Response> {
    let held = request.get(Field::IfNoneMatch)?;
    let start = format!("W/{}-{TAG_SUFFIX}", file.plain.etag.trim_end_matches('"'));
    let is_delta = |tag: &&[u8]| matches!(tag.strip_prefix(start.as_bytes()), Some([id @ .., b'"']) if id.iter().all(u8::is_ascii_hexdigit));
    let mut lines = Lines::default();
    lines.add("ETag", list(held).find(is_delta)?).extend(file.plain.head.caching_without_tag());
    Some(Response::new(StatusCode::NOT_MODIFIED, lines))
}
