//! A file's deltas from the dictionaries that clients have named.

use std::sync::Arc;

use super::dictionaries::{Dictionaries, Scope};
use super::representation::Representation;
use crate::http::dictionary::DictionaryId;

pub struct Deltas {
    pub scope: Scope,
    /// Whether `--delta-base` may hold a dictionary that is not known yet.
    pub has_unsearched_bases: bool,
    pub by_dictionary: Vec<(DictionaryId, Delta)>,
}

#[derive(Clone)]
pub enum Delta {
    Made(Arc<Representation>),
    /// There was no time or memory for it; the first request after the next check tries again.
    Postponed,
    NoSmaller,
}

impl Delta {
    pub fn representation(&self) -> Option<&Arc<Representation>> {
        if let Self::Made(representation) = self { Some(representation) } else { None }
    }
}

impl Deltas {
    pub fn get(&self, id: DictionaryId) -> Option<&Delta> {
        self.by_dictionary.iter().find(|(known, _)| *known == id).map(|(_, delta)| delta)
    }

    pub fn representations(&self) -> impl Iterator<Item = &Arc<Representation>> {
        self.by_dictionary.iter().filter_map(|(_, delta)| delta.representation())
    }

    /// Whether a worker could make a delta from this dictionary. A hash that nobody knows thus costs no trip.
    pub fn lacks(&self, id: DictionaryId, dictionaries: &Dictionaries) -> bool {
        self.get(id).is_none()
            && (self.has_unsearched_bases || dictionaries.get(self.scope, id).is_some())
    }
}
