//! The versions that were offered as dictionaries (RFC 9842). They outlive their files, the cache's entries and reloads.

use std::hash::{BuildHasher, Hash};

use bytes::Bytes;
use foldhash::quality::RandomState;
use quick_cache::sync::{Cache, DefaultLifecycle};

use super::realms::Realms;
use crate::config;
use crate::http::dictionary::DictionaryId;

/// What a dictionary costs beside its bytes.
const OVERHEAD: u64 = 256;
const MAX_HASHED: usize = 4096;

/// A site, and the passwords that a file of it needs. A dictionary serves only the scope that it was offered in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scope(u64);

pub struct Dictionaries {
    by_id: Cache<(Scope, DictionaryId), Bytes, Weigher, RandomState>,
    /// By a hash of what names a version, so that none is read and hashed again and again.
    hashed: Cache<u64, DictionaryId, quick_cache::UnitWeighter, RandomState>,
    hasher: RandomState,
}

impl Dictionaries {
    pub fn new(capacity: u64) -> Self {
        let options = |items, weight| {
            // One shard, since a dictionary must fit in its shard.
            let mut options = quick_cache::OptionsBuilder::new();
            options.shards(1).estimated_items_capacity(items).weight_capacity(weight);
            options.build().expect("both capacities are set")
        };
        let hasher = RandomState::default();
        Self {
            by_id: Cache::with_options(
                options(256, capacity),
                Weigher,
                hasher.clone(),
                DefaultLifecycle::default(),
            ),
            hashed: Cache::with_options(
                options(MAX_HASHED, MAX_HASHED as u64),
                quick_cache::UnitWeighter,
                hasher.clone(),
                DefaultLifecycle::default(),
            ),
            hasher,
        }
    }

    pub fn set_capacity(&self, capacity: u64) {
        self.by_id.set_capacity(capacity);
    }

    /// The largest that is kept, so that one leaves room for others.
    pub fn max_len(&self) -> u64 {
        self.by_id.capacity() / 2
    }

    pub fn bytes(&self) -> u64 {
        self.by_id.weight()
    }

    /// It is made of names and not of indexes, so it holds across a reload.
    pub fn scope(&self, site: &config::Site, realms: Realms) -> Scope {
        let realms = realms.indexes().map(|index| &site.realms[usize::from(index)]);
        Scope(self.hasher.hash_one((
            &site.hosts,
            Vec::from_iter(realms.map(|it| (&it.prefix, it.login.as_ref().map(|it| &it.file)))),
        )))
    }

    pub fn get(&self, scope: Scope, id: DictionaryId) -> Option<Bytes> {
        self.by_id.get(&(scope, id))
    }

    /// Whether the bytes that `version` names are here. To ask counts as a use.
    pub fn has_version(&self, scope: Scope, version: impl Hash) -> bool {
        self.hashed
            .get(&self.hasher.hash_one(version))
            .is_some_and(|id| self.get(scope, id).is_some())
    }

    pub fn insert(&self, scope: Scope, version: impl Hash, bytes: Vec<u8>) {
        let id = DictionaryId::of(&bytes);
        self.by_id.insert((scope, id), bytes.into());
        self.hashed.insert(self.hasher.hash_one(version), id);
    }
}

#[derive(Clone)]
struct Weigher;

impl quick_cache::Weighter<(Scope, DictionaryId), Bytes> for Weigher {
    fn weight(&self, _: &(Scope, DictionaryId), bytes: &Bytes) -> u64 {
        OVERHEAD + bytes.len() as u64
    }
}
