//! Names for the queries that workers answer. The cache, and tasks in flight, are found by them.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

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
    ErrorPage,
    Listing(View),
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

    pub fn kind(self) -> Kind {
        self.kind
    }

    pub fn subject(self) -> &'a [u8] {
        self.subject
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
