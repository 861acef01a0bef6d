//! What an error looks like: the site's page for it, a small page for a browser, or a line of text.

use askama::Template;

use super::deciding::{AnswerSource, Deciding, ErrorPage, Query, Refusal, Stop};
use super::response::Response;
use crate::cache::entry::{Found, Resolution};
use crate::cache::key::{KeyRef, Kind};
use crate::config;
use crate::http::StatusCode;
use crate::http::encoding::Accepted;
use crate::http::fields::Lines;
use crate::http::target::{self, CleanPath};

/// Unless another page is configured. Any directory may have its own.
const NOT_FOUND_PAGE: &str = "/404.html";

#[derive(Template)]
#[template(path = "error.html", config = "src/site/askama.toml")]
struct Page {
    status: StatusCode,
    what: &'static str,
    advice: &'static str,
    home: Option<String>,
}

/// An error with no page of the site's.
pub fn generic(
    status: StatusCode,
    lines: Lines,
    is_for_browser: bool,
    site: Option<&config::Site>,
) -> Response {
    if !is_for_browser {
        return Response::plain(status, lines);
    }
    let (what, advice) = describe(status);
    let home = site.map(|site| format!("{}/", target::encode(site.base_path.as_bytes())));
    let page = Page { status, what, advice, home }.render().expect("a String takes it all");
    Response::with_content(status, lines, "text/html; charset=utf-8", page)
}

/// What happened, and what a visitor can try. Neither says more than the status does.
fn describe(status: StatusCode) -> (&'static str, &'static str) {
    const WAIT: &str = "Wait a moment, then reload the page.";
    const ASK: &str = "If you think that you should see it, ask the site's owner.";
    const CHECK: &str =
        "Check the address for a typing mistake, or look for it from the home page.";
    match status.as_u16() {
        400 => {
            ("The server cannot read this request.", "Check the address for a stray percent sign.")
        }
        401 => ("This page needs a name and a password.", "Reload the page to enter them again."),
        403 | 451 => ("You may not see this page.", ASK),
        404 => ("There is nothing at this address.", CHECK),
        405 => ("This site takes no forms or uploads.", "Go back; what you sent was not saved."),
        410 => ("This page has been removed.", "Look for what replaced it from the home page."),
        412 | 416 => ("The file is not as your browser expects.", "Start the download again."),
        414 => ("This address is too long.", "Try it without the part after the question mark."),
        429 => ("Too many requests have come from your address.", WAIT),
        431 => {
            ("Your browser has sent too much.", "Clear this site's cookies, then reload the page.")
        }
        503 => ("The server is too busy to answer.", WAIT),
        504 => ("The server's storage is not answering.", WAIT),
        500..=599 => (
            "The server could not answer.",
            "Try again later. If it goes on, tell the site's owner.",
        ),
        _ => ("The server has refused this request.", WAIT),
    }
}

impl<K: AnswerSource> Deciding<'_, K> {
    /// The first of the site's pages for it that the client may see, or else a generic one.
    pub(super) fn error(&mut self, refusal: &Refusal) -> Result<Response, Query> {
        let pages = &self.site.config.error_pages;
        let configured = pages.iter().find(|(code, _)| *code == refusal.status.as_u16());
        let configured = configured.map(|(_, path)| path.as_str());
        let particular = match &refusal.page {
            ErrorPage::Named(link) => {
                let page =
                    CleanPath::of_link(link).filter(|it| self.site.hides(it.as_bytes()).is_none());
                let index = page
                    .as_ref()
                    .and_then(|it| CleanPath::of_decoded(&[it.as_bytes(), b"/"].concat()));
                page.into_iter().chain(index).collect()
            }
            ErrorPage::Nearest(directory) if configured.is_none() => {
                directory.in_each_ancestor(&NOT_FOUND_PAGE[1..]).collect()
            }
            _ => Vec::new(),
        };
        let usual =
            configured.or((refusal.status == StatusCode::NOT_FOUND).then_some(NOT_FOUND_PAGE));
        for path in particular.into_iter().chain(usual.and_then(CleanPath::parse)) {
            match self.error_page(refusal, &path) {
                Ok(Some(response)) => return Ok(response),
                // These two say that the workers cannot be waited for.
                Err(Stop::Ask(query)) if matches!(refusal.status.as_u16(), 503 | 504) => {
                    self.answers.prefetch(query)
                }
                Err(Stop::Ask(query)) => return Err(query),
                Ok(None) | Err(Stop::Refuse(_)) => {}
            }
        }
        Ok(self.generic_error(refusal))
    }

    pub(super) fn generic_error(&self, refusal: &Refusal) -> Response {
        let (lines, site) = (self.error_lines(refusal), Some(&*self.site.config));
        generic(refusal.status, lines, self.request.accepts_html(), site).because(refusal.reason)
    }

    fn error_page(
        &mut self,
        refusal: &Refusal,
        path: &CleanPath<'_>,
    ) -> Result<Option<Response>, Stop> {
        let key = KeyRef::path(self.site.id(), Kind::Internal { is_stand_in: false }, path);
        let answer = self.answer(key, Accepted::default())?;
        let Ok(Resolution::Entry(entry, _)) = &answer else { return Ok(None) };
        let Found::File(file) = &entry.found else { return Ok(None) };
        self.authorise(entry.realms)?;
        let page = &file.plain;
        Ok(page.content.open().map(|content| {
            let mut lines = self.error_lines(refusal);
            lines.extend(page.head.content_type()).add_number("Content-Length", content.len());
            let response =
                Response { body: content.into(), ..Response::new(refusal.status, lines) };
            response.because(refusal.reason)
        }))
    }

    fn error_lines(&self, refusal: &Refusal) -> Lines {
        let common = self.site.plain_lines.as_bytes();
        let mut lines = Lines::with_capacity(common.len() + 160);
        lines.extend(refusal.lines.as_bytes()).extend(common);
        lines
    }
}
