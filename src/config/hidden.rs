//! The paths that `hide` keeps from clients.

use globset::{Candidate, Glob, GlobBuilder, GlobSet};

use super::parse;
use super::table::{Parsed, Value};
use crate::error::Error;
use crate::http::encoding::Encoding;

/// Matches what the globs do in any letter case, all that lies below it, and its precompressed siblings.
#[derive(Clone, Debug)]
pub struct Hidden(GlobSet);

impl Hidden {
    pub(super) fn new(globs: impl Iterator<Item = String>) -> Result<Self, Error> {
        let siblings = Encoding::ALL.map(Encoding::suffix).join(",");
        let widened = globs.map(|glob| {
            let glob = format!("{}{{,/**,{siblings}}}", glob.trim_end_matches("/**"));
            let mut builder = GlobBuilder::new(&glob);
            builder.literal_separator(true).empty_alternates(true).case_insensitive(true).build()
        });
        let globs = widened.collect::<Result<Vec<_>, _>>().and_then(GlobSet::new);
        globs
            .map(Self)
            .map_err(|error| Error::new(format!("cannot compile the globs to hide: {error}")))
    }

    /// Whether nothing is hidden.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `path` is decoded, normalised and below the base path.
    pub fn includes(&self, path: &[u8]) -> bool {
        !self.is_empty() && self.0.is_match_candidate(&Candidate::from_bytes(path))
    }
}

/// As in `.gitignore`, `drafts/` is a directory of that name anywhere.
pub(super) fn glob(value: &Value) -> Parsed<Glob> {
    parse::glob(&Value::new(value.text.trim_end_matches('/'), value.origin.clone()))
}
