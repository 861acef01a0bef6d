//! Precompressed siblings: `a.js.br` beside `a.js`. One is used only once it has been seen to decode to its source.

use super::load::Loaded;
use super::search::Search;
use crate::disk::compress::decode::decodes_to;
use crate::disk::error::Stop;
use crate::disk::resolve::Directory;
use crate::http::encoding::Encoding;

pub enum Sibling {
    Faithful(Box<Loaded>),
    /// There was no time to compare it.
    Unverified,
    None,
}

pub fn find(
    search: &mut Search<'_>,
    directory: &Directory,
    (source_path, source): (&[u8], &Loaded),
    encoding: Encoding,
) -> Result<Sibling, Stop> {
    let path = [source_path, encoding.suffix().as_bytes()].concat();
    let (earlier, source_realms) = (search.previous_sibling(encoding), search.resolver.realms);
    let loaded = search.load(directory, &path, earlier);
    let is_guarded_more =
        !source_realms.includes(std::mem::replace(&mut search.resolver.realms, source_realms));
    let sibling = match loaded {
        Ok(Some(sibling)) if !is_guarded_more => sibling,
        Err(deferred @ Stop::Deferred(_)) => return Err(deferred),
        // The source can be sent without it.
        _ => return Ok(Sibling::None),
    };

    let (storage, pair) = (search.storage, [&source.version, &sibling.version]);
    let was_in_use = earlier.is_some_and(|it| search.is_same(it, &sibling.version))
        && search.previous().is_some_and(|it| search.is_same(&it.plain, &source.version));
    // No encoder makes more than this, and the bound keeps decoding in proportion to the source.
    let is_too_long = sibling.content.len() > 2 * source.content.len() + 4096;
    let verdict = match storage.verdicts.get(pair, encoding, &storage.watcher.changes, search.now) {
        _ if was_in_use || is_too_long => Some(was_in_use),
        Some(verdict) => Some(verdict),
        None if !search.has_time_for(source) => return Ok(Sibling::Unverified),
        None => {
            let verdict = decodes_to(search.reader(&sibling), encoding, search.reader(source));
            verdict.ok().inspect(|&verdict| storage.verdicts.insert(pair, encoding, verdict))
        }
    };
    if verdict == Some(true) {
        return Ok(Sibling::Faithful(Box::new(sibling)));
    }
    search.trace(&path, || "passed over: a browser would not decode it to its source".to_owned());
    Ok(Sibling::None)
}
