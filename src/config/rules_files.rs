//! Adds what a root's `_redirects` and `_headers` say to a site. They can guard more than the operator does, never less.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::files::{self, plain_text};
use super::headers_file::HeadersFile;
use super::realms;
use super::redirects_file::RedirectsFile;
use super::site::{MAX_RULES_FILE, RULES_FILES, Site};
use super::table::Origin;
use crate::error::Error;

impl Site {
    /// The [`RULES_FILES`] that are in its root now. It makes file calls.
    pub fn present_rules_files(&self) -> impl Iterator<Item = PathBuf> {
        RULES_FILES.iter().map(|name| self.root().join(name)).filter(|path| files::exists(path))
    }

    /// What a worker would say of them now. It makes file calls.
    pub fn check_rules_files(&self) -> Result<Vec<Error>, Error> {
        let [redirects, headers] =
            RULES_FILES.map(|name| files::read_if_present(&self.root().join(name), MAX_RULES_FILE));
        Ok(self.with_rules_files([&redirects?, &headers?])?.1)
    }

    /// Takes the contents of the [`RULES_FILES`]. Also returns a problem for each line that cannot be honoured. After an
    /// error the site must serve nothing, since it is not known what the files guard.
    pub fn with_rules_files(&self, contents: [&[u8]; 2]) -> Result<(Self, Vec<Error>), Error> {
        let root = self.root();
        let paths = RULES_FILES.map(|name| Arc::<Path>::from(root.join(name)));
        if let Some(index) = contents.iter().position(|content| content.contains(&0)) {
            let error = Error::new(format!("{} is not UTF-8 text", paths[index].display()));
            return Err(error.hint("save it as UTF-8"));
        }
        let texts = contents.map(|content| plain_text(&String::from_utf8_lossy(content)));
        let lines = |index: usize| {
            let path = Arc::clone(&paths[index]);
            // Files that were joined have a byte-order mark in the middle.
            let trimmed = texts[index].lines().map(|it| it.trim_start_matches('\u{feff}').trim());
            let lines = trimmed.zip(1..).filter(|(it, _)| !it.is_empty() && !it.starts_with('#'));
            lines.map(move |(text, line)| (Origin::File { path: Arc::clone(&path), line }, text))
        };
        let (redirects, headers) = (RedirectsFile::parse(lines(0)), HeadersFile::parse(lines(1)));

        let mut site = self.clone();
        site.redirects.extend(redirects.rules);
        site.add_header_rules(headers.rules);
        site.headers_for_errors = headers.for_every_path;
        realms::add_of_rules_files(&mut site.realms, headers.logins, redirects.closed, root)?;
        let loops = Vec::from_iter(site.redirects.loops(self.redirects.count()));
        Ok((site, [redirects.problems, loops, headers.problems].concat()))
    }
}
