//! From a loaded file to all its representations: the plain one, shipped siblings, and what we compress.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::directories::Directory;
use super::scheduler::Deferred;
use super::lanes::Class;
use super::load::Loaded;
use super::lookup::Search;
use super::resolve::Resolver;
use super::{Stop, compress};
use crate::http::encoding::{Encoding, Encodings};
use crate::http::media::Compressibility;
use crate::site::content::{Content, MAX_IN_MEMORY, Piece, memory_is_tight};
use crate::site::entry::{Compression, Effort, File, Found, Origin, Representation};
use crate::site::head::{Description, Tagged};

/// The file of the entry that is being replaced.
#[derive(Clone, Copy)]
pub(super) struct Previous<'a> {
    pub file: &'a File,
    /// Whether a file with the same stamp as before can be taken to have the same bytes.
    pub stamps_hold: bool,
}

impl Previous<'_> {
    /// Whether it had these very bytes as its plain file.
    pub fn has_source(&self, version: &Tagged) -> bool {
        self.is_same(&self.file.plain, version)
    }

    pub fn is_same(&self, earlier: &Representation, version: &Tagged) -> bool {
        match version.content {
            Content::Memory(_) => earlier.etag == version.etag,
            Content::Disk(_) => self.stamps_hold && earlier.stamp == version.stamp,
        }
    }
}

impl Search<'_> {
    /// Gives a file its heads, its siblings from `directory`, and the encoding that the client wants.
    pub fn assemble(
        &mut self,
        mut plain: Loaded,
        path: &[u8],
        directory: Option<&Directory>,
    ) -> Result<Found, Stop> {
        let Resolver { site, realms, .. } = self.resolver;
        let description = Description::new(site, self.key, path, &plain.version.stamp, realms);
        let same_source =
            self.previous.filter(|previous| previous.has_source(&plain.version)).map(|it| it.file);
        if let Some(earlier @ Content::Memory(_)) = same_source.map(|file| &file.plain.content) {
            plain.version.content = earlier.clone();
        }
        let is_worth_compressing = description.compressibility == Compressibility::Good
            && same_source.is_none_or(|file| file.compression != Compression::Useless)
            && compress::fits(plain.content.len(), self.lookup.cache_size);
        let mut file = File {
            plain: self.represent(&description, plain.version.clone(), Origin::Stored, None),
            encoded: Default::default(),
            probed: Encodings::ALL,
            compression: if is_worth_compressing {
                Compression::Available
            } else {
                Compression::Useless
            },
        };

        let accepted = self.lookup.query.accepted;
        if let Some(directory) =
            directory.filter(|_| description.compressibility != Compressibility::Poor)
        {
            file.probed = self
                .previous
                .map_or(accepted.all, |previous| previous.file.probed.union(accepted.all));
            for encoding in file.probed.iter() {
                if let Some(sibling) = self.sibling(directory, path, &plain, encoding)? {
                    let stored = self.represent(
                        &description,
                        sibling.version,
                        Origin::Stored,
                        Some(encoding),
                    );
                    file.encoded[encoding as usize] = Some(stored);
                    self.keep_open(sibling.content);
                }
            }
        }
        for encoding in Encoding::ALL {
            let ours = same_source
                .and_then(|earlier| earlier.encoded(encoding))
                .filter(|it| it.origin != Origin::Stored);
            if let (Some(ours), None) = (ours, file.encoded(encoding)) {
                file.encoded[encoding as usize] =
                    Some(self.represent(&description, ours.version(), ours.origin, Some(encoding)));
            }
        }
        // A check must end soon, since the old entry is served while it runs.
        if let Some(encoding) = file.lacks(accepted).filter(|_| !self.lookup.is_check) {
            match self.compress(&plain.content, encoding)? {
                Ok(bytes) => {
                    let (version, origin) = (
                        Tagged::compressed(bytes, &file.plain, encoding),
                        Origin::Compressed(Effort::Quick),
                    );
                    file.encoded[encoding as usize] =
                        Some(self.represent(&description, version, origin, Some(encoding)));
                }
                Err(why_not) => file.compression = why_not,
            }
        }
        self.keep_open(plain.content);
        Ok(Found::File(file))
    }

    /// The inner error says why the file goes out plain.
    fn compress(
        &self,
        source: &Piece,
        encoding: Encoding,
    ) -> Result<Result<Vec<u8>, Compression>, Deferred> {
        let Resolver { storage, permit, .. } = self.resolver;
        let is_long = source.len() > MAX_IN_MEMORY;
        let may_run = match is_long {
            _ if !storage.budget.has_funds() || memory_is_tight(self.lookup.cache_size) => false,
            // A long one never waits for its turn: the plain file would arrive sooner.
            true => !permit.is_in_reserve(),
            false => permit.change_class(Class::Compression).map(|()| true)?,
        };
        Ok(if may_run {
            compress::quickly(storage, permit, source, encoding)
        } else {
            Err(Compression::Postponed)
        })
    }

    fn represent(
        &self,
        description: &Description<'_>,
        mut version: Tagged,
        origin: Origin,
        encoding: Option<Encoding>,
    ) -> Arc<Representation> {
        let hits =
            self.lookup.previous.as_ref().map_or(0, |entry| entry.hits.load(Ordering::Relaxed));
        self.resolver.storage.memfds.promote(&mut version.content, hits);
        Arc::new(description.represent(version, origin, encoding))
    }

    fn keep_open(&mut self, content: Piece) {
        if let Piece::Disk { file, .. } = content {
            self.open_files.push(file);
        }
    }
}
