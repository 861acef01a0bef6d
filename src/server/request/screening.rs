//! The answers that come before any site's: an authority's challenge, and the limit on requests.

use super::client::subscriber;
use super::context::LoopContext;
use crate::http::StatusCode;
use crate::http::fields::Lines;
use crate::http::request::Request;
use crate::site::Visitor;
use crate::site::auth::ACME_DIRECTORY;
use crate::site::head::plain_lines;
use crate::site::response::Response;

/// `None` lets the request go on to its site.
#[inline]
pub fn screen(request: &Request<'_>, visitor: Visitor, context: &LoopContext) -> Option<Response> {
    let (config, shared) = (context.config(), &context.shared);
    let response = match request
        .target
        .strip_prefix(ACME_DIRECTORY)
        .and_then(|rest| rest.strip_prefix('/'))
    {
        // RFC 8555 §8.3. Any other token may be another program's file.
        Some(token) if token.bytes().all(is_in_token) => {
            let answer = shared.certificates.managed.key_authorization(token)?;
            Response::with_content(StatusCode::OK, plain_lines(None), "text/plain", answer)
        }
        _ => {
            let rate = config.limit_requests.filter(|_| !config.trusts(visitor.address))?;
            let wait =
                shared.request_limiter.admit(subscriber(visitor.ip()), rate, context.now).err()?;
            let mut lines = site_lines(Some(request.host), context);
            lines.add_number("Retry-After", wait.as_secs_f64().ceil() as u64);
            Response::plain(StatusCode::TOO_MANY_REQUESTS, lines).because("see --limit-requests")
        }
    };
    Some(response.fitted_to(request.method == "HEAD"))
}

fn is_in_token(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_".contains(&byte)
}

/// The headers of the site for `host`, for a refusal.
pub fn site_lines(host: Option<&[u8]>, context: &LoopContext) -> Lines {
    let site = host.and_then(|host| context.config().site_for(host));
    site.map_or_else(|| plain_lines(None), |site| context.settings.sites[site].plain_lines.clone())
}
