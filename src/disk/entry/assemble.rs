//! From a loaded file to all its representations: the plain one, shipped siblings, and what we compress.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::deltas;
use super::load::Loaded;
use super::search::{Purpose, Search};
use super::siblings::{self, Sibling};
use crate::cache::content::{Content, MAX_IN_MEMORY, Piece};
use crate::cache::entry::{Compression, File};
use crate::cache::representation::{Coding, Effort, Origin, Representation, Version};
use crate::cache::revision::WRITEBACK_TIME;
use crate::disk::compress::encode;
use crate::disk::error::Stop;
use crate::disk::read;
use crate::disk::resolve::Directory;
use crate::disk::sched::{Class, Deferred, FileSystem};
use crate::http::encoding::{Encoding, Encodings};
use crate::http::media::Compressibility;
use crate::site::head::Description;
use crate::sys;

/// Gives a file its heads, its siblings from `directory`, and the encoding that the client wants.
pub fn assemble(
    search: &mut Search<'_>,
    mut plain: Loaded,
    path: &[u8],
    directory: Option<&Directory>,
) -> Result<File, Stop> {
    let (lookup, site) = (search.lookup, search.resolver.site);
    let same_source = search.previous().filter(|it| search.is_same(&it.plain, &plain.version));
    if let Some(earlier @ Content::Memory(_)) = same_source.map(|file| &file.plain.content) {
        plain.version.content = earlier.clone();
    }
    let description = Description::new(
        &site.config,
        search.key(),
        path,
        &plain.version,
        search.resolver.realms,
        search.storage.dictionaries.max_len(),
    );
    let hits = lookup.previous.as_ref().map_or(0, |entry| entry.hits.load(Ordering::Relaxed));
    let memfds = &search.storage.memfds;
    let represent = |mut version: Version, origin, coding| {
        memfds.promote(&mut version.content, hits);
        Arc::new(description.represent(version, origin, coding))
    };
    let is_worth_compressing = description.compressibility == Compressibility::Good
        && same_source.is_none_or(|file| file.compression != Compression::Useless)
        && encode::fits(plain.content.len(), lookup.cache_size);
    let mut file = File {
        plain: represent(plain.version.clone(), Origin::Stored, Coding::Identity),
        encoded: Default::default(),
        deltas: None,
        probed: Encodings::ALL,
        compression: if is_worth_compressing {
            Compression::Available
        } else {
            Compression::Useless
        },
        has_unverified_sibling: false,
        is_provisional: false,
    };

    let accepted = lookup.query.accepted;
    if let Some(directory) =
        directory.filter(|_| description.compressibility != Compressibility::Poor)
    {
        file.probed = search.previous().map_or(accepted.all, |it| it.probed.union(accepted.all));
        for encoding in file.probed.iter() {
            match siblings::find(search, directory, (path, &plain), encoding)? {
                Sibling::Faithful(sibling) => {
                    file.encoded[encoding as usize] =
                        Some(represent(sibling.version, Origin::Stored, Coding::Encoded(encoding)));
                    search.keep_open(sibling.content);
                }
                Sibling::Unverified => {
                    (file.has_unverified_sibling, file.is_provisional) = (true, true)
                }
                Sibling::None => {}
            }
        }
    }
    let ours = same_source
        .into_iter()
        .flat_map(File::representations)
        .filter(|it| it.origin != Origin::Stored);
    for (ours, encoding) in ours.filter_map(|it| Some((it, it.coding.encoding()?))) {
        file.encoded[encoding as usize].get_or_insert_with(|| {
            represent(ours.version(), ours.origin, Coding::Encoded(encoding))
        });
    }

    let wanted = match lookup.purpose {
        Purpose::Check => None,
        Purpose::Background(Effort::Thorough) => {
            file.quickly_compressed().and_then(|it| Some((it.coding.encoding()?, Effort::Thorough)))
        }
        Purpose::Request | Purpose::Background(Effort::Quick) => {
            file.lacks(accepted).map(|it| (it, Effort::Quick))
        }
    };
    if let Some((encoding, effort)) = wanted {
        let earlier = file.encoded(encoding).map(|it| &**it);
        match compress(search, (path, &plain), encoding, effort, earlier)? {
            Compressed::Done(version) => {
                file.encoded[encoding as usize] = Some(represent(
                    *version,
                    Origin::Compressed(effort),
                    Coding::Encoded(encoding),
                ));
            }
            Compressed::NoSmaller => file.compression = Compression::Useless,
            Compressed::NotNow => file.compression = Compression::Postponed,
            Compressed::TooSlow => {
                (file.compression, file.is_provisional) = (Compression::Postponed, true)
            }
        }
    }
    if description.is_dictionary {
        deltas::attach(search, (path, &plain), (&mut file, same_source), represent)?;
    }
    file.is_provisional |= expose_mapped_writes(search, &plain, same_source.is_none());
    search.keep_open(plain.content);
    Ok(file)
}

enum Compressed {
    Done(Box<Version>),
    NoSmaller,
    /// A budget is spent, or the file has changed.
    NotNow,
    /// The plain file would arrive sooner.
    TooSlow,
}

fn compress(
    search: &Search<'_>,
    (path, plain): (&[u8], &Loaded),
    encoding: Encoding,
    effort: Effort,
    earlier: Option<&Representation>,
) -> Result<Compressed, Deferred> {
    let (budget, payer, len) = (&search.storage.budget, search.payer(path), plain.content.len());
    if !budget.allows(payer, search.now) {
        return Ok(Compressed::NotNow);
    } else if !search.has_time_for(plain) {
        return Ok(Compressed::TooSlow);
    }
    // Listings and background work have caps of their own.
    if search.lookup.purpose == Purpose::Request && !path.ends_with(b"/") {
        match search.resolver.permit.change_class(Class::Compression) {
            Err(_) if len > MAX_IN_MEMORY => return Ok(Compressed::TooSlow),
            outcome => outcome?,
        }
    }
    let encoded =
        budget.spend(payer, || encode::encode(search.reader(plain), len, encoding, effort));
    let is_smaller_than = |bytes: &[u8], len| (bytes.len() as u64) < len;
    Ok(match (encoded, earlier) {
        (Ok(bytes), None) if !is_smaller_than(&bytes, len - len / 20) => Compressed::NoSmaller,
        (Ok(bytes), _)
            if earlier
                .and_then(|it| it.content.open())
                .is_none_or(|it| is_smaller_than(&bytes, it.len())) =>
        {
            Compressed::Done(Box::new(plain.version.compressed(bytes, encoding.name())))
        }
        // It counts as thorough, so that it is not tried again and again.
        (_, Some(earlier)) => Compressed::Done(Box::new(earlier.version())),
        (_, None) => Compressed::NotNow,
    })
}

/// A large file's tag is made of its times, which a second write through a mapping leaves alone while the page is
/// dirty. Once the page is on its way to disk, the next write sets them again. Returns whether that is yet to be done.
fn expose_mapped_writes(search: &Search<'_>, plain: &Loaded, is_new: bool) -> bool {
    const STEP: u64 = 4 << 20;
    let Piece::Disk { file, .. } = &plain.content else { return false };
    if file.stat.len <= MAX_IN_MEMORY
        || plain.file_system != FileSystem::Disk
        || read::age(&file.stat) >= WRITEBACK_TIME
    {
        return false;
    } else if !matches!(search.lookup.purpose, Purpose::Background(_)) {
        return is_new;
    }
    for offset in (0..file.stat.len).step_by(STEP as usize) {
        sys::file::start_writeback(file.handle().file.as_fd(), offset, STEP);
        search.resolver.permit.note_progress();
    }
    false
}
