//! Cross-origin resource sharing, as the Fetch standard defines it.

use crate::config::Cors;
use crate::http::fields::Lines;
use crate::http::request::{Field, Request};

/// Adds what lets the request's origin read the response, if the site allows that origin.
pub fn allow(cors: &Cors, request: &Request<'_>, lines: &mut Lines) {
    let origin = match (cors, request.get(Field::Origin)) {
        (Cors::Any, _) => b"*",
        (Cors::Origins(allowed), Some(origin))
            if allowed.iter().any(|it| it.as_bytes().eq_ignore_ascii_case(origin)) =>
        {
            origin
        }
        _ => return,
    };
    lines.add("Access-Control-Allow-Origin", origin);
    if request.method == "OPTIONS" && request.has(Field::PreflightMethod) {
        lines
            .add("Access-Control-Allow-Methods", "GET, HEAD, OPTIONS")
            .add("Access-Control-Max-Age", "86400");
        for names in request.all(Field::PreflightHeaders) {
            lines.add("Access-Control-Allow-Headers", names);
        }
    } else {
        lines.add(
            "Access-Control-Expose-Headers",
            "Accept-Ranges, Content-Encoding, Content-Range, ETag",
        );
    }
}
