//! Configured response headers, and the globs that choose among them.

use globset::{Candidate, Glob, GlobSet};

use super::document::expect_keys;
use super::header_syntax::{Header, settable};
use super::parse;
use super::pattern::Pattern;
use super::pattern_index::PatternIndex;
use super::settings::{HEADER, IMMUTABLE};
use super::table::{Key, Layers, Table};
use crate::error::Error;

const MATCH: Key<Glob> = Key::new("match", parse::glob);

/// The headers that each glob sets, in the order in which they apply.
#[derive(Clone, Debug)]
pub(super) struct Rules {
    globs: GlobSet,
    /// Those of `_headers`, in lower case. They come after the globs.
    patterns: Vec<Pattern>,
    index: PatternIndex,
    headers: Vec<Vec<Header>>,
}

impl Rules {
    /// The site's `immutable` globs, then the `[[headers]]` of each layer, weakest first.
    pub fn new(site: &Layers) -> Result<Self, Error> {
        let mut globs = site.list(&IMMUTABLE)?;
        let forever = ("Cache-Control".into(), "public, max-age=31536000, immutable".into());
        let mut headers = vec![vec![forever]; globs.len()];
        for layer in &site.0 {
            for rule in layer.tables("headers")? {
                expect_keys(rule, "[[headers]]", [MATCH.name, "set"])?;
                globs.push(rule.alone().get(&MATCH)?);
                headers.push(set_by(rule)?);
            }
        }
        let globs = GlobSet::new(globs).map_err(|error| {
            Error::new(format!("cannot compile the header globs: {error}"))
                .hint("use fewer or simpler globs")
        })?;
        Ok(Self { globs, patterns: Vec::new(), index: PatternIndex::default(), headers })
    }

    pub fn push(&mut self, pattern: Pattern, headers: Vec<Header>) {
        self.index.insert(self.patterns.len(), &pattern, None);
        self.patterns.push(pattern);
        self.headers.push(headers);
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.headers.iter().flatten().map(|(name, _)| name.as_str())
    }

    /// The indexes of the rules for a path.
    pub fn matching(&self, path: &[u8]) -> Vec<usize> {
        if self.headers.is_empty() {
            return Vec::new();
        }
        let mut rules = self.globs.matches_candidate(&Candidate::from_bytes(path));
        let lower = path.to_ascii_lowercase();
        let candidates = self.index.candidates(&lower, std::iter::empty::<(&str, _)>());
        let matching = candidates
            .into_iter()
            .filter(|&it| self.patterns[it as usize].captures(&lower).is_some());
        rules.extend(matching.map(|number| self.globs.len() + number as usize));
        rules
    }

    pub fn set_by(&self, rule: usize) -> impl Iterator<Item = (&str, &str)> {
        self.headers[rule].iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }
}

fn set_by(rule: &Table) -> Result<Vec<Header>, Error> {
    if rule.entry("set").is_none() {
        let hint = r#"add a line such as set = { "Cache-Control" = "max-age=3600" }"#;
        return Err(rule.origin.error("this table has no set").hint(hint));
    }
    rule.map("set")?
        .map(|entry| entry.value()?.parse(&entry.name, |value| settable(&entry.name, &value.text)))
        .collect()
}

/// The `header` settings of all layers. A stronger layer replaces only the names that it sets, so
/// adding one header does not drop the security headers of another layer.
pub(super) fn merged(site: &Layers) -> Result<Vec<Header>, Error> {
    let mut merged = Vec::<Header>::new();
    for layer in site.each(&HEADER)? {
        merged.retain(|(old, _)| !layer.iter().any(|(new, _)| new.eq_ignore_ascii_case(old)));
        merged.extend(layer);
    }
    Ok(merged)
}
