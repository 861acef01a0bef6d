//! What a look-up found. Workers build entries; the core reads them, from the cache or straight from a completion.

use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Weak};

use super::changes::Dependencies;
use super::content::{Content, Memory};
use super::deltas::Deltas;
use super::dictionaries::Dictionaries;
use super::open_file::{BLOCK, OpenFile};
use super::realms::Realms;
use super::representation::{Effort, Origin, Representation};
use super::site::Site;
use crate::http::StatusCode;
use crate::http::encoding::{Accepted, Encoding, Encodings};
use crate::memory::Reservation;

/// What an entry or a representation costs beside its bytes and its head.
const OVERHEAD: usize = 448;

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
    /// The memory that it takes.
    pub weight: usize,
    _reservation: Reservation,
}

impl Entry {
    pub fn new(
        found: Found,
        realms: Realms,
        dependencies: Dependencies,
        renewals: u32,
    ) -> Arc<Self> {
        let (mut weight, mut counted) = (OVERHEAD + size_of_val(&dependencies.slots[..]), 0);
        for representation in found.file().into_iter().flat_map(File::representations) {
            // The head is there once for each protocol that has asked for it.
            weight += OVERHEAD + 3 * representation.head.whole().as_bytes().len();
            if let Content::Memory(memory) = &representation.content {
                weight += memory.bytes.len();
                counted += if memory.bytes.len() > BLOCK { memory.bytes.len() } else { 0 };
            }
        }
        if let Found::Extent(memory, _) = &found {
            (weight, counted) = (weight + memory.bytes.len(), memory.bytes.len());
        }
        let _reservation = Reservation::body((weight - counted) as u64);
        let (hits, check_began) = Default::default();
        Arc::new(Self {
            found,
            realms,
            dependencies,
            renewals,
            hits,
            check_began,
            weight,
            _reservation,
        })
    }
}

pub enum Found {
    File(File),
    /// A directory, asked for without its trailing slash.
    SlashMissing,
    /// A directory that has no index file.
    Directory,
    /// With the length of the URL path of the last directory that is there.
    Nothing(Absence, usize),
    /// What a query for [`Kind::Rules`](super::key::Kind::Rules) finds.
    Site(Arc<Site>),
    /// The bytes of an extent, for as long as its file is open.
    Extent(Memory, Weak<OpenFile>),
}

impl Found {
    pub fn file(&self) -> Option<&File> {
        if let Self::File(file) = self { Some(file) } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Absence {
    NoSuchFile,
    NotARegularFile,
    LinkLeavesRoot,
    LinksDenied,
    Unreadable,
    Secret,
}

impl Absence {
    pub fn reason(self) -> &'static str {
        match self {
            Self::NoSuchFile => "there is no such file",
            Self::NotARegularFile => "it is not a regular file",
            Self::LinkLeavesRoot => "the link leaves the root; see --symlinks",
            Self::LinksDenied => "links are not followed; see --symlinks",
            Self::Unreadable => "the server may not read it",
            Self::Secret => {
                "it is the server's own key, password file, configuration, state or log"
            }
        }
    }
}

/// One version of a file, in every encoding that we have of it.
pub struct File {
    pub plain: Arc<Representation>,
    /// By [`Encoding`].
    pub encoded: [Option<Arc<Representation>>; 3],
    /// `None` unless it is offered as a dictionary.
    pub deltas: Option<Box<Deltas>>,
    /// The encodings for which no sibling can have been overlooked.
    pub probed: Encodings,
    /// Whether a sibling has yet to be compared with it.
    pub has_unverified_sibling: bool,
    pub compression: Compression,
    /// Whether something too slow for a request to wait for was left to a look-up in the background.
    pub is_provisional: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Compression {
    /// A worker would compress it if asked.
    Available,
    /// There was no time or memory for it; the first request after the next check tries again.
    Postponed,
    Useless,
}

impl File {
    pub fn encoded(&self, encoding: Encoding) -> Option<&Arc<Representation>> {
        self.encoded[encoding as usize].as_ref()
    }

    pub fn representations(&self) -> impl Iterator<Item = &Arc<Representation>> {
        let deltas = self.deltas.iter().flat_map(|deltas| deltas.representations());
        std::iter::once(&self.plain).chain(self.encoded.iter().flatten()).chain(deltas)
    }

    /// A representation that is worth compressing again, harder.
    pub fn quickly_compressed(&self) -> Option<&Arc<Representation>> {
        self.representations().find(|it| it.origin == Origin::Compressed(Effort::Quick))
    }

    /// Whether some client may have been sent other bytes than the plain ones, with the same date.
    pub fn has_encodings(&self) -> bool {
        self.has_unverified_sibling
            || self.deltas.is_some()
            || self.encoded.iter().any(Option::is_some)
            || self.compression != Compression::Useless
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
    pub fn suits(&self, accepted: Accepted, dictionaries: &Dictionaries) -> bool {
        let deltas = self.deltas.as_ref().zip(accepted.dictionary);
        self.probed.includes(accepted.all)
            && self.lacks(accepted).is_none()
            && !deltas.is_some_and(|(deltas, id)| deltas.lacks(id, dictionaries))
    }

    pub fn delta_for(&self, accepted: Accepted) -> Option<&Arc<Representation>> {
        self.deltas.as_ref()?.get(accepted.dictionary?)?.representation()
    }

    pub fn best_for(&self, accepted: Accepted) -> &Arc<Representation> {
        let Some(ideal) = self.ideal(accepted) else { return &self.plain };
        let next_best = || {
            accepted.favourites.iter().chain(accepted.all.iter()).find_map(|it| self.encoded(it))
        };
        self.encoded(ideal).or_else(next_best).unwrap_or(&self.plain)
    }
}
