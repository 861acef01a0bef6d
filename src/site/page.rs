//! From a path in a site to what answers for it: a forced rule, the file, another rule, the app's shell, or 404.

use std::sync::Arc;

use super::auth::{self, is_acme_token};
use super::deciding::{AnswerSource, Deciding, ErrorPage, NO_INDEX, Stop, refuse, refuse_showing};
use super::response::Response;
use super::visitor::Channel;
use super::{head, listing};
use crate::cache::body::{Body, Folder};
use crate::cache::entry::{Absence, Found};
use crate::cache::key::{Key, KeyRef, Kind};
use crate::config::{Context, Effect, Redirect};
use crate::http::encoding::Accepted;
use crate::http::request::Field;
use crate::http::target::{self, CleanPath};
use crate::http::{StatusCode, media};

impl<'a, K: AnswerSource> Deciding<'a, K> {
    pub(super) fn page(&mut self, path: &CleanPath<'_>) -> Result<Response, Stop> {
        let (site, bytes, accepted) = (self.site, path.as_bytes(), self.accepted());
        let key = KeyRef::path(site.id(), Kind::Page, path);
        let known = self.answers.get(site, key, accepted);
        // A path that has an entry has passed the rules that depend on the path alone.
        if (known.is_none() || site.config.redirects.has_conditions())
            && let Some(response) = self.answer_without_disk(path)?
        {
            return Ok(response);
        }
        let answer = known.ok_or_else(|| self.ask(key, accepted))?;
        let entry = self.admit(&answer)?;
        let is_listed = || site.mount_for(bytes).0.listing;
        match entry.found {
            Found::SlashMissing => {
                let has_other_answer = self.rule(bytes).is_some() || self.shell(bytes).is_some();
                match is_listed() || !has_other_answer || self.has_file(&[bytes, b"/"].concat())? {
                    true => Ok(self.add_slash(bytes)),
                    false => self.fall_back(path, NO_INDEX, bytes.len()),
                }
            }
            Found::Directory if is_listed() => self.list(path),
            Found::Directory => self.fall_back(path, NO_INDEX, bytes.len()),
            Found::Nothing(absence @ Absence::NoSuchFile, reached) => {
                self.fall_back(path, absence.reason(), reached)
            }
            _ => self.present(entry, accepted),
        }
    }

    fn accepted(&self) -> Accepted {
        match (self.site.config.compress, self.request.has(Field::Range)) {
            (true, false) => Accepted::by(self.request),
            // A range always counts bytes of the plain file, but a date in `If-Range` depends on its siblings.
            (true, true)
                if self.request.get(Field::IfRange).is_some_and(|it| !it.ends_with(b"\"")) =>
            {
                Accepted::ONLY_TO_PROBE
            }
            _ => Accepted::default(),
        }
    }

    /// `None` lets the request go on to the disk.
    fn answer_without_disk(&mut self, clean: &CleanPath<'_>) -> Result<Option<Response>, Stop> {
        let path = clean.as_bytes();
        let (config, forced) = (&self.site.config, self.rule(path).filter(|(it, _)| it.is_forced));
        let realms = auth::guarding(config, path);
        // A redirect gives nothing away, but Netlify's guards come before all of its rules.
        if !forced.as_ref().is_some_and(|(rule, _)| matches!(rule.effect, Effect::Redirect(_)))
            || realms.indexes().any(|index| config.realms[usize::from(index)].is_of_rules_file)
        {
            self.authorise(realms)?;
        }
        if let Some((rule, to)) = forced {
            self.follow(path, rule, to).map(Some)
        } else if let Some(reason) = self.site.hides(path) {
            self.fall_back(clean, reason, 0).map(Some)
        } else {
            Ok(self.site.mount_for(path).1.is_empty().then(|| self.add_slash(path)))
        }
    }

    /// For a path that has no file. The directories in its first `reached` bytes are there.
    fn fall_back(
        &mut self,
        clean: &CleanPath<'_>,
        reason: &'static str,
        reached: usize,
    ) -> Result<Response, Stop> {
        let path = clean.as_bytes();
        if let Some(bare) = path.strip_suffix(b"/").filter(|it| !it.is_empty())
            && self.site.config.clean_urls
            && self.has_file(&[bare, b".html"].concat())?
        {
            let to = target::encode(bare).to_string();
            let response = self.redirect(StatusCode::MOVED_PERMANENTLY, &to, self.query());
            return Ok(response.because("a clean URL has no last slash"));
        } else if let Some((rule, to)) = self.rule(path) {
            return self.follow(path, rule, to);
        }
        match self.shell(path).and_then(|it| CleanPath::of_decoded(it.as_bytes())) {
            Some(shell) => {
                self.serve(KeyRef::path(self.site.id(), Kind::Shell, &shell), self.accepted())
            }
            None => Err(refuse_showing(
                StatusCode::NOT_FOUND,
                reason,
                ErrorPage::Nearest(clean.directory_within(reached)),
            )),
        }
    }

    fn rule(&self, path: &[u8]) -> Option<(&'a Redirect, String)> {
        let is_https = self.visitor.channel == Channel::Tls;
        let context = Context {
            is_https,
            host: self.request.host,
            query: self.query().trim_start_matches('?'),
        };
        self.site.config.redirects.find(path, context).filter(|_| !is_acme_token(path))
    }

    fn follow(&mut self, path: &[u8], rule: &Redirect, to: String) -> Result<Response, Stop> {
        match rule.effect {
            Effect::Redirect(status) => {
                let query = if rule.keeps_query() { self.query() } else { "" };
                Ok(self.redirect(status, &to, query).because("a redirect rule matches"))
            }
            Effect::Refuse(status) => {
                Err(refuse_showing(status, "a rule gives this status", ErrorPage::Named(to)))
            }
            Effect::Rewrite => self.rewrite(path, &to),
        }
    }

    /// Serves the target with the headers of the path that was asked for. No rule applies a second time.
    fn rewrite(&mut self, path: &[u8], to: &str) -> Result<Response, Stop> {
        let lost =
            || refuse(StatusCode::NOT_FOUND, "the rewrite leads to a hidden or malformed path");
        let to = CleanPath::of_link(to).ok_or_else(lost)?;
        let (site, accepted) = (self.site, self.accepted());
        let extension = media::extension(path);
        let is_stand_in = !extension.is_empty() && extension != media::extension(to.as_bytes());
        let header_rules = site.config.header_rules(path);
        let key = |to: &CleanPath<'_>| {
            Key::rewritten(site.id(), Kind::Internal { is_stand_in }, to, &header_rules)
        };
        self.authorise(auth::guarding(&site.config, to.as_bytes()))?;
        if site.hides(to.as_bytes()).is_some() {
            return Err(lost());
        }
        let answer = self.answer(key(&to).borrowed(), accepted)?;
        let entry = self.admit(&answer)?;
        match entry.found {
            Found::SlashMissing => {
                let directory = CleanPath::of_decoded(&[to.as_bytes(), b"/"].concat());
                self.serve(key(&directory.ok_or_else(lost)?).borrowed(), accepted)
            }
            _ => self.present(entry, accepted),
        }
    }

    /// The directory of the app's shell, if that is what this client wants for a missing page.
    fn shell(&self, path: &[u8]) -> Option<&'a str> {
        let shell = self.site.mount_for(path).0.shell.as_deref()?;
        // Monitors and link previews take anything, but so does a browser that asks for a script.
        let is_route = || {
            !path.rsplit(|&byte| byte == b'/').next().unwrap_or(path).contains(&b'.')
                && memchr::memmem::find(path, b"/.").is_none()
                && self.request.list(Field::Accept).all(|it| it.starts_with(b"*/*"))
        };
        (self.request.accepts_html() || is_route()).then_some(shell)
    }

    fn has_file(&mut self, path: &[u8]) -> Result<bool, Stop> {
        let Some(path) = CleanPath::of_decoded(path).filter(|_| self.site.hides(path).is_none())
        else {
            return Ok(false);
        };
        let key = KeyRef::path(self.site.id(), Kind::Internal { is_stand_in: false }, &path);
        let answer = self.answer(key, Accepted::default())?;
        Ok(self.admit(&answer)?.found.file().is_some())
    }

    fn list(&mut self, path: &CleanPath<'_>) -> Result<Response, Stop> {
        let (site, accepted) = (self.site, self.accepted());
        let key = KeyRef::path(site.id(), Kind::Listing(listing::view(self.request)), path);
        let answer = self.answer(key, accepted)?;
        let entry = self.admit(&answer)?;
        // An archive is for whoever may have the listing, so it fails as that does.
        if !listing::wants_archive(self.request) || entry.found.file().is_none() {
            return self.present(entry, accepted);
        }
        let folder =
            Folder { site: Arc::clone(site), path: path.to_static(), realms: entry.realms };
        let lines = head::archive_lines(&site.config, path.as_bytes());
        Ok(Response { body: Body::of_archive(folder), ..Response::new(StatusCode::OK, lines) })
    }
}
