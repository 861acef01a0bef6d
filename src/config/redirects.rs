//! A site's redirects and rewrites in order, indexed so that thousands cost little more than one.

use std::hash::BuildHasher;

use smallvec::{SmallVec, smallvec};

use super::pattern::PLACEHOLDER;
use super::redirect::{Context, Effect, Redirect};
use crate::error::Error;
use crate::http::target::CleanPath;

/// Where browsers give up.
const MAX_HOPS: usize = 20;
const ROOT: u64 = 0;

/// The first rule that matches wins.
#[derive(Clone, Debug, Default)]
pub struct Redirects {
    rules: Vec<Redirect>,
    /// A trie of the rules' leading segments. A node is named by the hash of the way to it, so a collision only adds
    /// candidates.
    nodes: foldhash::HashMap<u64, SmallVec<[u32; 2]>>,
    has_conditions: bool,
}

impl Extend<Redirect> for Redirects {
    fn extend<T: IntoIterator<Item = Redirect>>(&mut self, rules: T) {
        for rule in rules {
            let mut node = ROOT;
            for segment in rule.from.leading_segments() {
                node = self.child(node, segment);
                self.nodes.entry(node).or_default();
            }
            self.nodes.entry(node).or_default().push(self.rules.len() as u32);
            self.has_conditions |= rule.server.is_some() || !rule.query.is_empty();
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
        self.candidates(path).find_map(|rule| {
            let to = rule.apply(path, context)?;
            // `/docs /docs/` also matches its own target.
            let is_circular = matches!(rule.effect, Effect::Redirect(_))
                && rule.keeps_query()
                && CleanPath::parse(&to).is_some_and(|to| to.as_bytes() == path);
            (!is_circular).then_some((rule, to))
        })
    }

    /// What a rule does in place of serving the file at `path`. A move of the whole site does not count.
    pub fn shadowing(&self, path: &[u8]) -> Option<Effect> {
        let is_for_some_host = |rule: &&Redirect| {
            let moves_site = matches!(rule.effect, Effect::Redirect(_))
                && rule.from.leading_segments().next().is_none();
            rule.server.is_some()
                && rule.is_forced
                && !moves_site
                && rule.from.captures(path).is_some()
        };
        let rule = self.candidates(path).find(is_for_some_host);
        let rule = rule.or_else(|| Some(self.find(path, Context::default())?.0))?;
        rule.is_forced.then_some(rule.effect)
    }

    /// One error for each rule, from the one at `first` on, that starts redirects which never end.
    pub(super) fn loops(&self, first: usize) -> impl Iterator<Item = Error> {
        let next = |path: &Vec<u8>| {
            let (rule, to) = self.find(path, Context::default())?;
            let is_followed = rule.is_forced && matches!(rule.effect, Effect::Redirect(_));
            Some(CleanPath::of_link(&to).filter(|_| is_followed)?.as_bytes().to_vec())
        };
        self.rules[first..].iter().filter_map(move |rule| {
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

    /// In order, the rules whose leading segments are those of the path.
    fn candidates(&self, path: &[u8]) -> impl Iterator<Item = &Redirect> + use<'_> {
        let mut indexes = self.nodes.get(&ROOT).cloned().unwrap_or_default();
        let mut level: SmallVec<[u64; 4]> = smallvec![ROOT];
        for segment in path.split(|&byte| byte == b'/').filter(|it| !it.is_empty()) {
            for parent in std::mem::take(&mut level) {
                for child in [segment, &[PLACEHOLDER]].map(|it| self.child(parent, it)) {
                    if let Some(rules) = self.nodes.get(&child) {
                        indexes.extend_from_slice(rules);
                        level.push(child);
                    }
                }
            }
        }
        indexes.sort_unstable();
        indexes.into_iter().map(|index| &self.rules[index as usize])
    }

    fn child(&self, parent: u64, segment: &[u8]) -> u64 {
        self.nodes.hasher().hash_one((parent, segment))
    }
}
