//! Cross-origin resource sharing, as the Fetch standard defines it.

use super::response::Response;
use crate::config::{self, Cors};
use crate::http::request::{Field, Request};

/// The value of `Access-Control-Allow-Origin` that the `cors` setting gives this request.
pub fn allowed_origin<'a>(config: &config::Site, request: &Request<'a>) -> Option<&'a [u8]> {
    match &config.cors {
        Cors::Off => None,
        Cors::Any => Some(b"*"),
        Cors::Origins(allowed) => request
            .get(Field::Origin)
            .filter(|origin| allowed.iter().any(|it| it.as_bytes().eq_ignore_ascii_case(origin))),
    }
}

/// Adds what lets the request's origin read the response, if the site allows that origin.
pub fn allow(config: &config::Site, request: &Request<'_>, response: &mut Response) {
    let Some(origin) = allowed_origin(config, request) else { return };
    let mut add = |name, value: &[u8]| response.add_default(config, name, value);
    add("Access-Control-Allow-Origin", origin);
    if request.method == "OPTIONS" && request.has(Field::PreflightMethod) {
        add("Access-Control-Allow-Methods", b"GET, HEAD, OPTIONS");
        add("Access-Control-Max-Age", b"86400");
        if request.has(Field::PreflightHeaders) {
            let names: Vec<_> = request.all(Field::PreflightHeaders).collect();
            add("Access-Control-Allow-Headers", &names.join(&b", "[..]));
        }
    } else {
        add(
            "Access-Control-Expose-Headers",
            b"Accept-Ranges, Content-Encoding, Content-Range, ETag",
        );
    }
}
