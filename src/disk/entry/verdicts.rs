//! Remembers which siblings decode to their sources, for as long as neither file changes.

use std::sync::OnceLock;

use quick_cache::sync::Cache;

use crate::cache::changes::Changes;
use crate::cache::representation::{Tag, Version};
use crate::cache::revision::Revision;
use crate::clock::Moment;
use crate::http::encoding::Encoding;

/// Beside these, the cache holds the verdicts on its own files.
const CAPACITY: usize = 1024;

/// By the tags of the source and the sibling. A large file's tag is not of its content, so its revision must hold too.
#[derive(Default)]
pub struct Verdicts(OnceLock<Cache<([Tag; 2], Encoding), Verdict>>);

#[derive(Clone)]
struct Verdict {
    is_faithful: bool,
    revisions: [Revision; 2],
}

impl Verdicts {
    pub fn get(
        &self,
        pair: [&Version; 2],
        encoding: Encoding,
        changes: &Changes,
        now: Moment,
    ) -> Option<bool> {
        let Verdict { is_faithful, revisions } =
            self.0.get()?.get(&(pair.map(|it| it.etag), encoding))?;
        let holds = |(version, then): (&&Version, Revision)| {
            version.is_same_as(version.etag, &then, changes, now)
        };
        pair.iter().zip(revisions).all(holds).then_some(is_faithful)
    }

    pub fn insert(&self, pair: [&Version; 2], encoding: Encoding, is_faithful: bool) {
        let verdicts = self.0.get_or_init(|| Cache::new(CAPACITY));
        verdicts.insert(
            (pair.map(|it| it.etag), encoding),
            Verdict { is_faithful, revisions: pair.map(|it| it.revision) },
        );
    }
}
