//! What a look-up found. Workers build entries; the core reads them, from the cache or straight from a completion.

use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};

use super::auth::Realms;
use super::changes::Dependencies;
use super::content::{Content, OpenFile, FileStat};
use super::head::{Head, Tag};
use crate::http::StatusCode;
use crate::http::conditional::Validators;
use crate::http::encoding::{Accepted, Encoding, Encodings};

/// A worker's answer to a query, or the status to send because there is none.
pub type Answer = Result<Resolution, StatusCode>;

#[derive(Clone)]
pub enum Resolution {
    /// With the entry's large files, which stay open for as long as somebody holds them.
    Entry(Arc<Entry>, Vec<Arc<OpenFile>>),
    PasswordIsRight(bool),
}

pub struct Entry {
    pub found: Found,
    /// Those that guard the path, or any file that it led to.
    pub realms: Realms,
    pub dependencies: Dependencies,
    /// How many checks in a row have found it still in use.
    pub renewals: u32,
    /// How often it has been served. Loops may lose each other's counts.
    pub hits: AtomicU32,
    /// When the check that will replace it began, in microseconds; zero until one has.
    pub check_began: AtomicU64,
}

impl Entry {
    pub fn new(found: Found, realms: Realms, dependencies: Dependencies, renewals: u32) -> Arc<Self> {
        let (hits, check_began) = Default::default();
        Arc::new(Self { found, realms, dependencies, renewals, hits, check_began })
    }
}

pub enum Found {
    File(File),
    /// A directory, asked for without its trailing slash.
    SlashMissing,
    /// A directory that has no index file.
    Directory,
    Nothing(Absence),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Absence {
    NoSuchFile,
    NotARegularFile,
    LinkLeavesRoot,
    LinksDenied,
    Unreadable,
}

impl Absence {
    pub fn reason(self) -> &'static str {
        match self {
            Self::NoSuchFile => "there is no such file",
            Self::NotARegularFile => "it is not a regular file",
            Self::LinkLeavesRoot => "the link leaves the root; see --symlinks",
            Self::LinksDenied => "links are not followed; see --symlinks",
            Self::Unreadable => "the server may not read it",
        }
    }
}

/// One version of a file, in every encoding that we have of it.
#[derive(Clone)]
pub struct File {
    pub plain: Arc<Representation>,
    /// By [`Encoding`].
    pub encoded: [Option<Arc<Representation>>; 3],
    /// The encodings for which no sibling can have been overlooked.
    pub probed: Encodings,
    pub compression: Compression,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Compression {
    /// A worker would compress it if asked.
    Available,
    /// The CPU budget was spent; the first request after the next check tries again.
    Postponed,
    Useless,
}

impl File {
    pub fn encoded(&self, encoding: Encoding) -> Option<&Arc<Representation>> {
        self.encoded[encoding as usize].as_ref()
    }

    pub fn representations(&self) -> impl Iterator<Item = &Arc<Representation>> {
        std::iter::once(&self.plain).chain(self.encoded.iter().flatten())
    }

    /// The encoding to aim for: a favourite that the site ships, or else the one that is quickest to make.
    fn ideal(&self, accepted: Accepted) -> Option<Encoding> {
        let is_shipped = |&encoding: &Encoding| {
            self.encoded(encoding).is_some_and(|it| it.origin == Origin::Stored)
        };
        let favourites = || accepted.favourites.iter();
        favourites()
            .find(is_shipped)
            .or_else(|| favourites().min_by_key(|&it| it != Encoding::Zstd))
    }

    /// The encoding that a worker should make for this client.
    pub fn lacks(&self, accepted: Accepted) -> Option<Encoding> {
        self.ideal(accepted).filter(|&ideal| {
            self.compression == Compression::Available && self.encoded(ideal).is_none()
        })
    }

    /// Whether a worker could do no better for this client.
    pub fn suits(&self, accepted: Accepted) -> bool {
        self.probed.includes(accepted.all) && self.lacks(accepted).is_none()
    }

    pub fn best_for(&self, accepted: Accepted) -> &Arc<Representation> {
        let Some(ideal) = self.ideal(accepted) else { return &self.plain };
        let next_best = || {
            accepted.favourites.iter().chain(accepted.all.iter()).find_map(|it| self.encoded(it))
        };
        self.encoded(ideal).or_else(next_best).unwrap_or(&self.plain)
    }
}

/// The bytes of one version in one encoding, with the head that announces them.
#[derive(Clone)]
pub struct Representation {
    pub content: Content,
    /// Of the file that holds these bytes, or that they were compressed from.
    pub stamp: FileStat,
    pub origin: Origin,
    pub encoding: Option<Encoding>,
    pub etag: Tag,
    pub modified: Option<u64>,
    pub head: Head,
    /// The head as HTTP/2 wants it, made at first need.
    pub hpack: OnceLock<Box<[u8]>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// As it is on disk, or as it was generated.
    Stored,
    Compressed(Effort),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effort {
    /// A client is waiting.
    Quick,
    /// The file is popular and the server has time.
    Thorough,
}

impl Representation {
    pub fn validators(&self) -> Validators<'_> {
        Validators { etag: &self.etag, modified: self.modified }
    }
}
