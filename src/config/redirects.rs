//! A site's redirects and rewrites, in order.

use super::pattern_index::PatternIndex;
use super::redirect::{Context, Effect, Redirect, parameters};
use crate::error::Error;
use crate::http::request::MAX_TARGET;
use crate::http::target::CleanPath;

/// Where browsers give up.
const MAX_HOPS: usize = 20;

/// The first rule that matches wins.
#[derive(Clone, Debug, Default)]
pub struct Redirects {
    rules: Vec<Redirect>,
    index: PatternIndex,
    has_conditions: bool,
    has_forced_refusal: bool,
}

impl Extend<Redirect> for Redirects {
    fn extend<T: IntoIterator<Item = Redirect>>(&mut self, rules: T) {
        for rule in rules {
            let parameter =
                rule.query.iter().find_map(|(name, value)| Some((&name[..], value.as_deref()?)));
            self.index.insert(self.rules.len(), &rule.from, parameter);
            self.has_conditions |= rule.has_conditions();
            self.has_forced_refusal |= rule.is_forced_refusal();
            self.rules.push(rule);
        }
    }
}

impl Redirects {
    /// Whether any rule depends on more than the path.
    pub fn has_conditions(&self) -> bool {
        self.has_conditions
    }

    /// The rule for `path`, which is decoded, normalised and below the base path; and its target, still encoded.
    #[inline]
    pub fn find(&self, path: &[u8], context: Context<'_>) -> Option<(&Redirect, String)> {
        if self.rules.is_empty() {
            return None;
        }
        self.candidates(path, context.query).find_map(|rule| {
            let to = rule.apply(path, context)?;
            // `/docs /docs/` also matches its own target.
            let is_circular = matches!(rule.effect, Effect::Redirect(_))
                && rule.keeps_query()
                && CleanPath::parse(&to).is_some_and(|to| rule.from.equates(to.as_bytes(), path));
            (!is_circular).then_some((rule, to))
        })
    }

    /// Whether any rule keeps files from clients.
    pub fn has_forced_refusal(&self) -> bool {
        self.has_forced_refusal
    }

    /// Whether every client is refused this path, even if it has a file.
    pub fn refuses(&self, path: &[u8]) -> bool {
        self.find(path, Context::default()).is_some_and(|(rule, _)| rule.is_forced_refusal())
    }

    /// Whether a rule answers in place of the file at `path`, for a client that has come as far as a listing.
    pub fn shadows(&self, path: &[u8]) -> bool {
        // A rule for the whole of another host would have taken that client elsewhere.
        let is_for_some_host = |rule: &Redirect| {
            rule.server.is_some()
                && rule.is_forced
                && rule.from.leading_segments().next().is_some()
                && rule.from.captures(path).is_some()
        };
        self.find(path, Context::default()).is_some_and(|(rule, _)| rule.is_forced)
            || self.candidates(path, "").any(is_for_some_host)
    }

    /// One error for each rule, from the one at `first` on, that starts redirects which never end.
    pub(super) fn loops(&self, first: usize) -> impl Iterator<Item = Error> {
        let next = |path: &Vec<u8>| {
            if path.len() > MAX_TARGET {
                return Some(path.clone());
            }
            let (rule, to) = self.find(path, Context::default())?;
            let is_followed = rule.is_forced && matches!(rule.effect, Effect::Redirect(_));
            Some(CleanPath::of_link(&to).filter(|_| is_followed)?.as_bytes().to_vec())
        };
        self.rules[first..].iter().filter(|rule| !rule.has_conditions()).filter_map(move |rule| {
            let way = Vec::from_iter(
                std::iter::successors(Some(rule.from.example()), next).take(MAX_HOPS + 1),
            );
            let start = way.get(..3).filter(|_| way.len() > MAX_HOPS)?;
            let start = Vec::from_iter(start.iter().map(|it| it.escape_ascii().to_string()));
            let error =
                rule.origin.error(format!("this redirect never ends: {}", start.join(" to ")));
            Some(error.hint("give it a target that no rule leads back from"))
        })
    }

    pub(super) fn count(&self) -> usize {
        self.rules.len()
    }

    fn candidates(&self, path: &[u8], query: &str) -> impl Iterator<Item = &Redirect> + use<'_> {
        let numbers = self.index.candidates(path, parameters(query));
        numbers.into_iter().map(|number| &self.rules[number as usize])
    }
}
