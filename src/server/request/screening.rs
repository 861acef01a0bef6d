//! The answers that come before any site's: an authority's challenge, and the limit on requests.

use super::client::subscriber;
use super::context::LoopContext;
use crate::http::StatusCode;
use crate::http::request::Request;
use crate::site::auth::ACME_DIRECTORY;
use crate::site::head::plain_lines;
use crate::site::response::Response;
use crate::site::{Visitor, errors};

/// `None` lets the request go on to its site.
#[inline]
pub fn screen(request: &Request<'_>, visitor: Visitor, context: &LoopContext) -> Option<Response> {
    let (config, shared) = (context.config(), &context.shared);
    let response =
        match request.target.strip_prefix(ACME_DIRECTORY).and_then(|rest| rest.strip_prefix('/')) {
            // RFC 8555 §8.3. Any other token may be another program's file.
            Some(token) if token.bytes().all(is_in_token) => {
                let answer = shared.certificates.managed.key_authorization(token)?;
                Response::with_content(StatusCode::OK, plain_lines(None), "text/plain", answer)
            }
            _ => {
                let rate = config.limit_requests.filter(|_| !config.trusts(visitor.address))?;
                let wait = shared
                    .request_limiter
                    .admit(subscriber(visitor.ip()), rate, context.now)
                    .err()?;
                let (status, host) = (StatusCode::TOO_MANY_REQUESTS, Some(request.host));
                let mut response = refusal(status, host, request.accepts_html(), context);
                response.lines.add_number("Retry-After", wait.as_secs_f64().ceil() as u64);
                response.because("see --limit-requests")
            }
        };
    Some(response.fitted_to(request.method == "HEAD"))
}

fn is_in_token(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_".contains(&byte)
}

/// An error that needs no worker, with the headers of the site for `host`.
pub fn refusal(
    status: StatusCode,
    host: Option<&[u8]>,
    is_for_browser: bool,
    context: &LoopContext,
) -> Response {
    let site = host.and_then(|host| context.config().site_for(host));
    let site = site.map(|index| &context.settings.sites[index]);
    let mut lines = site.map_or_else(|| plain_lines(None), |site| site.plain_lines.clone());
    if status == StatusCode::SERVICE_UNAVAILABLE {
        lines.add("Retry-After", "1");
    }
    errors::generic(status, lines, is_for_browser, site.map(|site| &*site.config))
}
