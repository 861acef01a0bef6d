//! A request's way to its response, as a list of steps.

use std::sync::Arc;

use super::auth::{self, is_acme_token};
use super::prepared::{Site, is_hidden};
use super::present::present;
use super::response::Response;
use super::visitor::{Channel, Visitor};
use super::{cors, delta, listing};
use crate::cache::entry::{Absence, Answer, Entry, Found, Resolution};
use crate::cache::key::{Key, KeyRef, Kind};
use crate::cache::realms::Realms;
use crate::clock::Date;
use crate::config::Config;
use crate::http::StatusCode;
use crate::http::encoding::Accepted;
use crate::http::fields::Lines;
use crate::http::request::{Field, Request};
use crate::http::target::{self, CleanPath};

const ALLOW: &str = "GET, HEAD, OPTIONS";

/// What can be answered without a trip to a worker.
pub trait AnswerSource {
    /// An entry must be current, and the best that a worker could give for these encodings, with its file open.
    fn get(&mut self, site: &Arc<Site>, key: KeyRef<'_>, accepted: Accepted) -> Option<Answer>;

    /// Has a query answered for the sake of later requests.
    fn prefetch(&mut self, query: Query);
}

/// What a worker must find out before the core can decide.
#[derive(Clone)]
pub struct Query {
    pub site: Arc<Site>,
    pub key: Key,
    pub accepted: Accepted,
}

/// Decides the response, or names the next thing to find out. `site` is `None` if no site has the request's host.
pub fn decide(
    (server, site): (&Config, Option<&Arc<Site>>),
    request: &Request<'_>,
    visitor: Visitor,
    now: &Date,
    answers: &mut impl AnswerSource,
) -> Result<Response, Query> {
    let response = match site {
        Some(site) => Deciding { server, site, request, visitor, now, answers }.respond()?,
        None => Response::plain(StatusCode::NOT_FOUND, Lines::default())
            .because("no site has this host name"),
    };
    Ok(response.fitted_to(request.method == "HEAD"))
}

/// Why a step ends the way early.
enum Stop {
    Ask(Query),
    /// With the reason, and any field that this status calls for.
    Refuse(StatusCode, &'static str, Lines),
}

fn refuse(status: StatusCode, reason: &'static str) -> Stop {
    Stop::Refuse(status, reason, Lines::default())
}

fn refuse_with(status: StatusCode, reason: &'static str, name: &str, value: &str) -> Stop {
    let mut lines = Lines::default();
    lines.add(name, value);
    Stop::Refuse(status, reason, lines)
}

struct Deciding<'a, K> {
    server: &'a Config,
    site: &'a Arc<Site>,
    request: &'a Request<'a>,
    visitor: Visitor,
    now: &'a Date,
    answers: &'a mut K,
}

impl<K: AnswerSource> Deciding<'_, K> {
    fn respond(&mut self) -> Result<Response, Query> {
        let mut response = match self.route() {
            Ok(response) => response,
            Err(Stop::Ask(query)) => return Err(query),
            Err(Stop::Refuse(status, reason, lines)) => {
                self.error_page(status, &lines)?.because(reason)
            }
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

    fn page(&mut self, path: &CleanPath<'_>) -> Result<Response, Stop> {
        let accepted = match (self.site.config.compress, self.request.has(Field::Range)) {
            (true, false) => Accepted::by(self.request),
            // A range always counts bytes of the plain file, but a date in `If-Range` depends on its siblings.
            (true, true)
                if self.request.get(Field::IfRange).is_some_and(|it| !it.ends_with(b"\"")) =>
            {
                Accepted::ONLY_TO_PROBE
            }
            _ => Accepted::default(),
        };
        let key = KeyRef::path(self.site.id(), Kind::Page, path);
        let answer = match self.answers.get(self.site, key, accepted) {
            Some(answer) => answer,
            // The rules depend on the path alone, so a path that has an entry has passed them.
            None => {
                return self.apply_rules(path.as_bytes())?.ok_or_else(|| self.ask(key, accepted));
            }
        };
        let entry = self.admit(&answer)?;
        match entry.found {
            Found::SlashMissing => Ok(self.add_slash(path.as_bytes())),
            Found::Directory if self.site.mount_for(path.as_bytes()).0.listing => self.serve(
                KeyRef::path(self.site.id(), Kind::Listing(listing::view(self.request)), path),
                accepted,
            ),
            Found::Directory | Found::Nothing(Absence::NoSuchFile)
                if self.site.config.spa && self.request.weight_of("text/html") > 0 =>
            {
                let root = CleanPath::parse("/").expect("the root is a clean path");
                self.serve(KeyRef::path(self.site.id(), Kind::Shell, &root), accepted)
            }
            _ => self.present(entry, accepted),
        }
    }

    /// The rules that need no file. `None` lets the request go on to the disk.
    fn apply_rules(&mut self, path: &[u8]) -> Result<Option<Response>, Stop> {
        if let Some((status, location)) =
            self.site.config.redirect(path).filter(|_| !is_acme_token(path))
        {
            let status = StatusCode::from_u16(status).unwrap_or(StatusCode::MOVED_PERMANENTLY);
            return Ok(Some(self.redirect(status, &location).because("a redirect rule matches")));
        }
        self.authorise(auth::guarding(&self.site.config, path))?;
        let (mount, rest) = self.site.mount_for(path);
        if rest.split(|&byte| byte == b'/').any(|name| is_hidden(mount, name)) {
            return Err(refuse(
                StatusCode::NOT_FOUND,
                "a name in the path starts with a dot; see --dotfiles",
            ));
        }
        Ok(rest.is_empty().then(|| self.add_slash(path)))
    }

    fn serve(&mut self, key: KeyRef<'_>, accepted: Accepted) -> Result<Response, Stop> {
        let answer = self.answer(key, accepted)?;
        let entry = self.admit(&answer)?;
        self.present(entry, accepted)
    }

    fn present(&self, entry: &Entry, accepted: Accepted) -> Result<Response, Stop> {
        let file = match &entry.found {
            Found::File(file) => file,
            Found::Nothing(absence @ Absence::Unreadable) => {
                return Err(refuse(StatusCode::FORBIDDEN, absence.reason()));
            }
            Found::Nothing(absence) => return Err(refuse(StatusCode::NOT_FOUND, absence.reason())),
            Found::Directory | Found::SlashMissing => {
                return Err(refuse(
                    StatusCode::NOT_FOUND,
                    "the directory has no index file; see --index and --listing",
                ));
            }
        };
        let representation = file.best_for(accepted);
        let content = representation
            .content
            .open()
            .ok_or_else(|| failure(StatusCode::SERVICE_UNAVAILABLE))?;
        let usual =
            present(self.request, file, representation, content, self.now).map_err(|status| {
                match status {
                    StatusCode::RANGE_NOT_SATISFIABLE => {
                        let range = format!("bytes */{}", representation.revision.stat.len);
                        refuse_with(
                            status,
                            "the range starts past the end",
                            "Content-Range",
                            &range,
                        )
                    }
                    _ => refuse(status, "a precondition does not hold"),
                }
            })?;
        Ok(match file.deltas {
            Some(_) => {
                delta::improve(usual, file, accepted, (&self.site.config, self.request), self.now)
            }
            None => usual,
        })
    }

    /// The entry of an answer, if the client may see it.
    fn admit<'e>(&mut self, answer: &'e Answer) -> Result<&'e Entry, Stop> {
        match answer {
            Ok(Resolution::Entry(entry, _)) => self.authorise(entry.realms).map(|()| &**entry),
            Ok(Resolution::PasswordIsRight(_)) => Err(failure(StatusCode::INTERNAL_SERVER_ERROR)),
            Err(status) => Err(failure(*status)),
        }
    }

    fn authorise(&mut self, realms: Realms) -> Result<(), Stop> {
        let realm = |index: u8| &self.site.config.realms[usize::from(index)];
        if !realms
            .indexes()
            .flat_map(|it| &realm(it).address_rules)
            .all(|rule| rule.admits(self.visitor.ip()))
        {
            return Err(refuse(
                StatusCode::FORBIDDEN,
                "an access rule does not let the address in",
            ));
        }
        for (index, login) in
            realms.indexes().filter_map(|it| Some((it, realm(it).login.as_ref()?)))
        {
            if let Channel::RedirectTo(_) = self.visitor.channel {
                return Err(refuse(
                    StatusCode::FORBIDDEN,
                    "an auth rule guards it, and passwords belong on HTTPS",
                ));
            }
            let key = auth::credentials(self.request)
                .map(|it| KeyRef::password(self.site.id(), index, it));
            let verdict = key.map(|key| self.answer(key, Accepted::default())).transpose()?;
            if !matches!(
                verdict.transpose().map_err(failure)?,
                Some(Resolution::PasswordIsRight(true))
            ) {
                let name = &login.name;
                let challenge = format!("Basic realm=\"{name}\", charset=\"UTF-8\"");
                let reason = "an auth rule guards it, and the password is missing or wrong";
                return Err(refuse_with(
                    StatusCode::UNAUTHORIZED,
                    reason,
                    "WWW-Authenticate",
                    &challenge,
                ));
            }
        }
        Ok(())
    }

    /// The site's page for this status if it has one that the client may see, or else a line of text.
    fn error_page(&mut self, status: StatusCode, particular: &Lines) -> Result<Response, Query> {
        let common = self.site.plain_lines.as_bytes();
        let mut lines = Lines::with_capacity(common.len() + 160);
        lines.extend(particular.as_bytes()).extend(common);
        let configured =
            self.site.config.error_pages.iter().find(|(code, _)| *code == status.as_u16());
        let Some(path) = configured.and_then(|(_, path)| CleanPath::parse(path)) else {
            return Ok(Response::plain(status, lines));
        };
        let key = KeyRef::path(self.site.id(), Kind::ErrorPage, &path);
        let page = self.answer(key, Accepted::default()).and_then(|answer| {
            let Found::File(file) = &self.admit(&answer)?.found else { return Ok(None) };
            Ok(file.plain.content.open().map(|content| (Arc::clone(&file.plain), content)))
        });
        match page {
            Ok(Some((page, content))) => {
                lines.extend(page.head.content_type()).add_number("Content-Length", content.len());
                return Ok(Response { body: content.into(), ..Response::new(status, lines) });
            }
            // These two say that the workers cannot be waited for.
            Err(Stop::Ask(query)) if matches!(status.as_u16(), 503 | 504) => {
                self.answers.prefetch(query)
            }
            Err(Stop::Ask(query)) => return Err(query),
            Ok(None) | Err(Stop::Refuse(..)) => {}
        }
        Ok(Response::plain(status, lines))
    }

    fn answer(&mut self, key: KeyRef<'_>, accepted: Accepted) -> Result<Answer, Stop> {
        self.answers.get(self.site, key, accepted).ok_or_else(|| self.ask(key, accepted))
    }

    fn ask(&self, key: KeyRef<'_>, accepted: Accepted) -> Stop {
        Stop::Ask(Query { site: Arc::clone(self.site), key: key.to_key(), accepted })
    }

    fn add_slash(&self, path: &[u8]) -> Response {
        let location = format!("{}/", target::encode(path));
        self.redirect(StatusCode::MOVED_PERMANENTLY, &location)
            .because("a directory's URL ends in a slash")
    }

    /// Keeps the query. A local target gets the base path but no scheme or host, so that it works behind a proxy.
    fn redirect(&self, status: StatusCode, to: &str) -> Response {
        let is_local = to.starts_with('/') && !to.starts_with("//");
        let base =
            target::encode(if is_local { self.site.config.base_path.as_bytes() } else { b"" });
        let (to, fragment) = to.split_at(to.find('#').unwrap_or(to.len()));
        let location = match target::split_query(self.request.target).1 {
            query if !query.is_empty() && to.contains('?') => {
                format!("{base}{to}&{}{fragment}", &query[1..])
            }
            query => format!("{base}{to}{query}{fragment}"),
        };
        self.moved(status, location.as_bytes())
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

    fn moved(&self, status: StatusCode, location: &[u8]) -> Response {
        let mut lines = self.site.plain_lines.clone();
        lines.add("Location", location).add("Content-Length", "0");
        Response::new(status, lines)
    }
}

fn failure(status: StatusCode) -> Stop {
    match status {
        StatusCode::SERVICE_UNAVAILABLE => {
            refuse_with(status, "the server is too busy", "Retry-After", "1")
        }
        StatusCode::GATEWAY_TIMEOUT => refuse(status, "storage did not answer; see --disk-timeout"),
        _ => refuse(status, "storage failed"),
    }
}
