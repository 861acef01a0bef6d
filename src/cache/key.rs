//! Names for the queries that workers answer. The cache, and tasks in flight, are found by them.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::http::fields::split_once;
use crate::http::target::CleanPath;

/// One of the ways in which a directory can be listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub json: bool,
    pub sort: Column,
    pub descending: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Column {
    Name,
    Size,
    Date,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// What a URL path leads to: the file, the same name with `.html`, or an index file.
    Page,
    /// The page that a single-page app shows for every route.
    Shell,
    /// As `Page`, for a path that no client has asked for, and so no rule has passed: an error page, or a rewrite's target.
    Internal {
        /// Whether it answers for a missing file of another type, which no browser may keep.
        is_stand_in: bool,
    },
    /// The site with its `_redirects` and `_headers`.
    Rules,
    Listing(View),
    /// A stretch of a large file. It is only ever cached, never asked of a worker.
    Extent,
    /// Whether credentials open the realm with this index.
    Password(u8),
}

/// A borrowed [`Key`], so that a cache hit allocates nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyRef<'a> {
    site: u32,
    kind: Kind,
    subject: &'a [u8],
}

impl<'a> KeyRef<'a> {
    /// The only way to name a path, so a worker sees none that could climb out of the root.
    pub fn path(site: u32, kind: Kind, path: &'a CleanPath<'_>) -> Self {
        Self { site, kind, subject: path.as_bytes() }
    }

    pub fn password(site: u32, realm: u8, credentials: &'a [u8]) -> Self {
        Self { site, kind: Kind::Password(realm), subject: credentials }
    }

    pub fn extent(id: &'a [u8]) -> Self {
        Self { site: 0, kind: Kind::Extent, subject: id }
    }

    pub fn kind(self) -> Kind {
        self.kind
    }

    /// The path, or the credentials.
    pub fn subject(self) -> &'a [u8] {
        self.split().0
    }

    /// Those of [`Key::rewritten`].
    pub fn header_rules(self) -> Option<Vec<usize>> {
        let (indexes, _) = self.split().1?.as_chunks();
        Some(indexes.iter().copied().map(usize::from_le_bytes).collect())
    }

    fn split(self) -> (&'a [u8], Option<&'a [u8]>) {
        let is_internal = matches!(self.kind, Kind::Internal { .. });
        let halves = is_internal.then(|| split_once(self.subject, 0)).flatten();
        halves.map_or((self.subject, None), |(path, rules)| (path, Some(rules)))
    }

    pub fn to_key(self) -> Key {
        Key { site: self.site, kind: self.kind, subject: self.subject.into() }
    }
}

impl Hash for KeyRef<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        // Kinds rarely share a subject, so leaving the kind out costs few collisions.
        hasher.write_u32(self.site);
        hasher.write(self.subject);
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    site: u32,
    kind: Kind,
    subject: Arc<[u8]>,
}

impl Key {
    /// For a rewrite's target, with the header rules of the path that was asked for. Paths with the same rules share it.
    pub fn rewritten(site: u32, kind: Kind, path: &CleanPath<'_>, header_rules: &[usize]) -> Self {
        let rules = header_rules.iter().flat_map(|index| index.to_le_bytes());
        Self {
            site,
            kind,
            subject: path.as_bytes().iter().copied().chain([0]).chain(rules).collect(),
        }
    }

    pub fn borrowed(&self) -> KeyRef<'_> {
        KeyRef { site: self.site, kind: self.kind, subject: &self.subject }
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.borrowed().hash(hasher);
    }
}

impl quick_cache::Equivalent<Key> for KeyRef<'_> {
    fn equivalent(&self, key: &Key) -> bool {
        *self == key.borrowed()
    }
}
