//! One request while it is being decided, and the steps that every way to a response shares.

use std::sync::Arc;

use super::present::present;
use super::response::Response;
use super::visitor::{Channel, Visitor};
use super::{auth, delta};
use crate::cache::entry::{Absence, Answer, Entry, Found, Resolution};
use crate::cache::key::{Key, KeyRef};
use crate::cache::realms::Realms;
use crate::cache::site::Site;
use crate::clock::Date;
use crate::config::Config;
use crate::http::StatusCode;
use crate::http::encoding::Accepted;
use crate::http::fields::Lines;
use crate::http::request::Request;
use crate::http::target::{self, CleanPath};

pub(super) const NO_INDEX: &str = "the directory has no index file; see --index and --listing";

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

/// Why a step ends the way early.
pub(super) enum Stop {
    Ask(Query),
    Refuse(Refusal),
}

pub(super) struct Refusal {
    pub status: StatusCode,
    pub reason: &'static str,
    /// Any field that this status calls for.
    pub lines: Lines,
    pub page: ErrorPage,
}

/// Where to look for an error's page, before the one that is configured.
pub(super) enum ErrorPage {
    Usual,
    /// For `404.html`, in this directory and then above it.
    Nearest(CleanPath<'static>),
    /// A rule's target.
    Named(String),
}

pub(super) fn refuse(status: StatusCode, reason: &'static str) -> Stop {
    refuse_showing(status, reason, ErrorPage::Usual)
}

pub(super) fn refuse_showing(status: StatusCode, reason: &'static str, page: ErrorPage) -> Stop {
    Stop::Refuse(Refusal { status, reason, lines: Lines::default(), page })
}

pub(super) fn refuse_with(
    status: StatusCode,
    reason: &'static str,
    name: &str,
    value: &str,
) -> Stop {
    let mut lines = Lines::default();
    lines.add(name, value);
    Stop::Refuse(Refusal { status, reason, lines, page: ErrorPage::Usual })
}

pub(super) fn failure(status: StatusCode) -> Stop {
    match status {
        StatusCode::SERVICE_UNAVAILABLE => {
            refuse_with(status, "the server is too busy", "Retry-After", "1")
        }
        StatusCode::GATEWAY_TIMEOUT => refuse(status, "storage did not answer; see --disk-timeout"),
        _ => refuse(status, "storage failed"),
    }
}

pub(super) struct Deciding<'a, K> {
    pub server: &'a Config,
    pub site: &'a Arc<Site>,
    pub request: &'a Request<'a>,
    pub visitor: Visitor,
    pub now: &'a Date,
    pub answers: &'a mut K,
}

impl<K: AnswerSource> Deciding<'_, K> {
    pub fn serve(&mut self, key: KeyRef<'_>, accepted: Accepted) -> Result<Response, Stop> {
        let answer = self.answer(key, accepted)?;
        let entry = self.admit(&answer)?;
        self.present(entry, accepted)
    }

    pub fn present(&self, entry: &Entry, accepted: Accepted) -> Result<Response, Stop> {
        let file = match &entry.found {
            Found::File(file) => file,
            Found::Nothing(absence @ Absence::Unreadable, _) => {
                return Err(refuse(StatusCode::FORBIDDEN, absence.reason()));
            }
            Found::Nothing(absence, _) => {
                return Err(refuse(StatusCode::NOT_FOUND, absence.reason()));
            }
            _ => return Err(refuse(StatusCode::NOT_FOUND, NO_INDEX)),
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
    pub fn admit<'e>(&mut self, answer: &'e Answer) -> Result<&'e Entry, Stop> {
        match answer {
            Ok(Resolution::Entry(entry, _)) => self.authorise(entry.realms).map(|()| &**entry),
            Ok(Resolution::PasswordIsRight(_)) => Err(failure(StatusCode::INTERNAL_SERVER_ERROR)),
            Err(status) => Err(failure(*status)),
        }
    }

    pub fn authorise(&mut self, realms: Realms) -> Result<(), Stop> {
        let realm = |index: u8| &self.site.config.realms[usize::from(index)];
        if !realms
            .indexes()
            .flat_map(|it| &realm(it).address_rules)
            .all(|rule| rule.admits(self.visitor.ip()))
        {
            return Err(refuse(
                StatusCode::FORBIDDEN,
                "an access rule or a Role condition keeps the client out",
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

    pub fn answer(&mut self, key: KeyRef<'_>, accepted: Accepted) -> Result<Answer, Stop> {
        self.answers.get(self.site, key, accepted).ok_or_else(|| self.ask(key, accepted))
    }

    pub fn ask(&self, key: KeyRef<'_>, accepted: Accepted) -> Stop {
        Stop::Ask(Query { site: Arc::clone(self.site), key: key.to_key(), accepted })
    }

    pub fn add_slash(&self, path: &[u8]) -> Response {
        let location = format!("{}/", target::encode(path));
        self.redirect(StatusCode::MOVED_PERMANENTLY, &location, self.query())
            .because("a directory's URL ends in a slash")
    }

    /// With its `?`, or empty.
    pub fn query(&self) -> &str {
        target::split_query(self.request.target).1
    }

    /// A local target gets the base path but no scheme or host, so that it works behind a proxy.
    pub fn redirect(&self, status: StatusCode, to: &str, query: &str) -> Response {
        let is_local = to.starts_with('/') && !to.starts_with("//");
        let base =
            target::encode(if is_local { self.site.config.base_path.as_bytes() } else { b"" });
        let (to, fragment) = to.split_at(to.find('#').unwrap_or(to.len()));
        let location = match query {
            query if !query.is_empty() && to.contains('?') => {
                format!("{base}{to}&{}{fragment}", &query[1..])
            }
            query => format!("{base}{to}{query}{fragment}"),
        };
        self.moved(status, location.as_bytes())
    }

    pub fn moved(&self, status: StatusCode, location: &[u8]) -> Response {
        let mut lines = self.site.plain_lines.clone();
        lines.add("Location", location).add("Content-Length", "0");
        Response::new(status, lines)
    }
}
