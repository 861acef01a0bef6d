//! A request's way to its response: its site's rules files, who asks, the method, and where the path lies.

use std::sync::Arc;

use super::auth::is_acme_token;
use super::cors;
use super::deciding::{AnswerSource, Deciding, Query, Stop, failure, refuse, refuse_with};
use super::response::Response;
use super::visitor::{Channel, Visitor};
use super::{errors, head};
use crate::cache::entry::{Found, Resolution};
use crate::cache::key::{KeyRef, Kind};
use crate::cache::site::Site;
use crate::clock::Date;
use crate::config::Config;
use crate::http::StatusCode;
use crate::http::encoding::Accepted;
use crate::http::request::Request;
use crate::http::target::{self, CleanPath};

const ALLOW: &str = "GET, HEAD, OPTIONS";

/// Decides the response, or names the next thing to find out. `site` is `None` if no site has the request's host.
pub fn decide(
    (server, site): (&Config, Option<&Arc<Site>>),
    request: &Request<'_>,
    visitor: Visitor,
    now: &Date,
    answers: &mut impl AnswerSource,
) -> Result<Response, Query> {
    let response = match site {
        Some(site) => {
            let mut deciding = Deciding { server, site, request, visitor, now, answers };
            if site.config.rules_files {
                deciding.respond_by_rules_files()
            } else {
                deciding.respond()
            }?
        }
        None => errors::generic(
            StatusCode::NOT_FOUND,
            head::plain_lines(None),
            request.accepts_html(),
            None,
        )
        .because("no site has this host name"),
    };
    Ok(response.fitted_to(request.method == "HEAD"))
}

impl<K: AnswerSource> Deciding<'_, K> {
    fn respond_by_rules_files(&mut self) -> Result<Response, Query> {
        let key = KeyRef::path(self.site.id(), Kind::Rules, &CleanPath::ROOT);
        let stop = match self.answer(key, Accepted::default()) {
            Ok(Ok(Resolution::Entry(ref entry, _))) if let Found::Site(site) = &entry.found => {
                return Deciding { site, answers: &mut *self.answers, ..*self }.respond();
            }
            Ok(Ok(_) | Err(StatusCode::INTERNAL_SERVER_ERROR)) => refuse(
                StatusCode::INTERNAL_SERVER_ERROR,
                "the rules files cannot be used; run check",
            ),
            Ok(Err(status)) => failure(status),
            Err(stop) => stop,
        };
        match stop {
            Stop::Ask(query) => Err(query),
            // With no page of the site's, since it is not known what is guarded.
            Stop::Refuse(refusal) => Ok(self.generic_error(&refusal)),
        }
    }

    fn respond(&mut self) -> Result<Response, Query> {
        let mut response = match self.route() {
            Ok(response) => response,
            Err(Stop::Ask(query)) => return Err(query),
            Err(Stop::Refuse(refusal)) => self.error(&refusal)?,
        };
        let config = &self.site.config;
        cors::allow(config, self.request, &mut response);
        if let (Channel::Tls, Some(value)) = (self.visitor.channel, &config.hsts) {
            response.add_default(config, "Strict-Transport-Security", value);
        }
        Ok(response)
    }

    fn route(&mut self) -> Result<Response, Stop> {
        let (encoded, _) = target::split_query(self.request.target);
        let path = CleanPath::parse(encoded);
        let mut address_rules =
            self.server.address_rule.iter().chain(&self.site.config.address_rule);
        if !address_rules.all(|rule| rule.admits(self.visitor.ip()))
            && !path.as_ref().is_some_and(|path| is_acme_token(path.as_bytes()))
        {
            return Err(refuse(
                StatusCode::FORBIDDEN,
                "the address is not let in; see --allow and --deny",
            ));
        }
        match self.request.method {
            "GET" | "HEAD" => {}
            "OPTIONS" => {
                let mut lines = self.site.plain_lines.clone();
                lines.add("Allow", ALLOW);
                return Ok(Response::new(StatusCode::NO_CONTENT, lines));
            }
            _ => {
                return Err(refuse_with(
                    StatusCode::METHOD_NOT_ALLOWED,
                    "files can only be read",
                    "Allow",
                    ALLOW,
                ));
            }
        }
        let path = path.ok_or_else(|| {
            refuse(StatusCode::BAD_REQUEST, "the path is malformed, or climbs above the root")
        })?;
        if let Channel::RedirectTo(port) = self.visitor.channel {
            // A certificate authority asks over plain HTTP, and knows nothing of the base path.
            return if is_acme_token(path.as_bytes()) {
                self.page(&path)
            } else {
                self.redirect_to_https(port)
            };
        }
        let base = &self.site.config.base_path;
        match path.below(base) {
            Some(path) => self.page(&path),
            None if path.as_bytes() == base.as_bytes() => Ok(self.add_slash(b"")),
            None => Err(refuse(StatusCode::NOT_FOUND, "the path is outside --base-path")),
        }
    }

    fn redirect_to_https(&self, port: u16) -> Result<Response, Stop> {
        let Request { host, target, .. } = self.request;
        if host.is_empty() {
            return Err(refuse(StatusCode::BAD_REQUEST, "a redirect to HTTPS needs a host"));
        }
        // A client that named no port came by 80, so a port mapping may lead here, and 443 is the best guess.
        let port =
            self.server.public_port.unwrap_or(if self.request.port.is_none() { 443 } else { port });
        let port = if port == 443 { String::new() } else { format!(":{port}") };
        Ok(self.moved(
            StatusCode::MOVED_PERMANENTLY,
            &[b"https://", *host, port.as_bytes(), target.as_bytes()].concat(),
        ))
    }
}
