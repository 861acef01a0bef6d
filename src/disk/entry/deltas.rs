//! Keeps an offered file as a dictionary, and makes the delta that a client can use (RFC 9842).

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use super::load::Loaded;
use super::search::{Purpose, Search};
use crate::cache::deltas::{Delta, Deltas};
use crate::cache::dictionaries::Scope;
use crate::cache::entry;
use crate::cache::representation::{Coding, Effort, Origin, Representation, Version};
use crate::disk::compress::encode;
use crate::disk::read;
use crate::disk::resolve::child;
use crate::disk::sched::{Class, Deferred};
use crate::http::dictionary::{DictionaryId, are_versions};
use crate::memory::Reservation;
use crate::site::auth;
use crate::site::delta::TAG_SUFFIX;
use crate::sys;

/// For one file.
const MAX_DELTAS: usize = 16;
/// For one file, in each earlier release. Many names match where a name is nothing but a hash.
const MAX_CANDIDATES: usize = 64;

/// Gives `file` the deltas that still hold, and one more if it is wanted. `earlier` had the same content.
pub fn attach(
    search: &Search<'_>,
    (path, plain): (&[u8], &Loaded),
    (file, earlier): (&mut entry::File, Option<&entry::File>),
    represent: impl Fn(Version, Origin, Coding) -> Arc<Representation>,
) -> Result<(), Deferred> {
    let (dictionaries, purpose) = (&search.storage.dictionaries, search.lookup.purpose);
    let scope = dictionaries.scope(&search.resolver.site.config, search.resolver.realms);
    let version = (scope, path, plain.version.etag);
    // Where a site is larger than the store, each check must not put its file back in place of another.
    let is_due = earlier.is_none()
        || matches!(purpose, Purpose::Background(_))
        || search
            .lookup
            .previous
            .as_ref()
            .is_some_and(|it| it.renewals >= 8 && it.renewals.is_power_of_two());
    if !dictionaries.has_version(scope, version) && is_due {
        match search.has_time_for(plain) {
            true => remember(search, (path, scope, version), plain.content.len(), || {
                search.reader(plain)
            }),
            false => file.is_provisional = true,
        }
    }

    let has_bases = !search.resolver.mount().delta_bases.is_empty();
    let mut deltas = Deltas { scope, has_unsearched_bases: has_bases, by_dictionary: Vec::new() };
    if let Some(earlier) = earlier.and_then(|it| it.deltas.as_ref()).filter(|it| it.scope == scope)
    {
        deltas.has_unsearched_bases &= purpose == Purpose::Check || earlier.has_unsearched_bases;
        deltas.by_dictionary.extend(earlier.by_dictionary.iter().filter_map(|(id, delta)| {
            match delta {
                Delta::Made(it) => {
                    Some((*id, Delta::Made(represent(it.version(), it.origin, Coding::Delta))))
                }
                Delta::Postponed if purpose != Purpose::Request => None,
                other => Some((*id, other.clone())),
            }
        }));
    }

    let is_quick = |delta: &Delta| {
        delta.representation().is_some_and(|it| it.origin == Origin::Compressed(Effort::Quick))
    };
    let wanted = match purpose {
        Purpose::Check => None,
        Purpose::Background(Effort::Thorough) => deltas
            .by_dictionary
            .iter()
            .find(|(_, delta)| is_quick(delta))
            .map(|(id, _)| (*id, Effort::Thorough)),
        Purpose::Request | Purpose::Background(Effort::Quick) => search
            .lookup
            .query
            .accepted
            .dictionary
            .filter(|&id| deltas.get(id).is_none())
            .map(|id| (id, Effort::Quick)),
    };
    if let Some((id, effort)) = wanted {
        if deltas.has_unsearched_bases && dictionaries.get(scope, id).is_none() {
            search_bases(search, path)?;
            deltas.has_unsearched_bases = false;
        }
        let dictionary = dictionaries.get(scope, id);
        let made = dictionary
            .as_ref()
            .map(|it| make(search, (path, plain), (id, it), effort))
            .transpose()?;
        let earlier = deltas.get(id).and_then(Delta::representation).cloned();
        let to_beat = earlier
            .iter()
            .chain([file.best_for(search.lookup.query.accepted)])
            .map(|it| len(it))
            .min();
        let delta = match (made, earlier) {
            (Some(Some(bytes)), _) if Some(bytes.len() as u64) < to_beat => {
                let suffix = u32::from_be_bytes(*id.0.first_chunk().expect("it has 32 bytes"));
                let version =
                    plain.version.compressed(bytes, format_args!("{TAG_SUFFIX}{suffix:08x}"));
                Some(Delta::Made(represent(version, Origin::Compressed(effort), Coding::Delta)))
            }
            // It counts as thorough, so that it is not tried again and again.
            (_, Some(it)) => Some(Delta::Made(represent(
                it.version(),
                Origin::Compressed(effort),
                Coding::Delta,
            ))),
            (Some(Some(_)), None) => Some(Delta::NoSmaller),
            (Some(None), None) => {
                file.is_provisional |= !search.has_time_for(plain);
                Some(Delta::Postponed)
            }
            (None, None) => None,
        };
        search.trace(path, || describe(delta.as_ref()));
        deltas.by_dictionary.retain(|(other, _)| *other != id);
        make_room(&mut deltas, plain.content.len());
        deltas.by_dictionary.extend(delta.map(|delta| (id, delta)));
    }
    file.deltas = Some(Box::new(deltas));
    Ok(())
}

fn len(representation: &Representation) -> u64 {
    representation.content.open().map_or(u64::MAX, |content| content.len())
}

fn describe(delta: Option<&Delta>) -> String {
    match delta {
        Some(Delta::Made(it)) => format!("the delta from that dictionary has {} bytes", len(it)),
        Some(Delta::NoSmaller) => "the delta from that dictionary is no smaller".into(),
        Some(Delta::Postponed) => "there is no time or memory for a delta".into(),
        None => "that dictionary is not known here; see --delta-base".into(),
    }
}

/// Keeps the smallest, which are those from real predecessors, so that naming other files cannot push them out.
fn make_room(deltas: &mut Deltas, mut room: u64) {
    let size = |delta: &Delta| delta.representation().map(|it| len(it));
    deltas.by_dictionary.sort_by_key(|(_, delta)| size(delta).unwrap_or(u64::MAX));
    deltas.by_dictionary.truncate(MAX_DELTAS - 1);
    deltas.by_dictionary.retain(|(_, delta)| {
        room.checked_sub(size(delta).unwrap_or(0)).map(|left| room = left).is_some()
    });
}

/// `None` if there is no time or memory for it.
fn make(
    search: &Search<'_>,
    (path, plain): (&[u8], &Loaded),
    (id, dictionary): (DictionaryId, &Bytes),
    effort: Effort,
) -> Result<Option<Vec<u8>>, Deferred> {
    let (budget, payer) = (&search.storage.budget, search.payer(path));
    if !budget.allows(payer, search.now) || !search.has_time_for(plain) {
        return Ok(None);
    } else if search.lookup.purpose == Purpose::Request {
        search.resolver.permit.change_class(Class::Compression)?;
    }
    Ok(budget
        .spend(payer, || {
            encode::delta(search.reader(plain), plain.content.len(), (id, dictionary), effort)
        })
        .ok())
}

/// Reads a version and keeps it, unless it is kept already.
fn remember<R: Read>(
    search: &Search<'_>,
    (path, scope, version): (&[u8], Scope, impl std::hash::Hash + Copy),
    len: u64,
    open: impl FnOnce() -> R,
) {
    let (dictionaries, budget, payer) =
        (&search.storage.dictionaries, &search.storage.budget, search.payer(path));
    if dictionaries.has_version(scope, version) || !budget.allows(payer, search.now) {
        return;
    }
    let Some(_reservation) = Reservation::work(len) else { return };
    budget.spend(payer, || {
        let mut bytes = vec![0; len as usize];
        if open().read_exact(&mut bytes).is_ok() {
            dictionaries.insert(scope, version, bytes);
        }
    });
}

/// Keeps the other builds of the file at `path` that the earlier releases have.
fn search_bases(search: &Search<'_>, path: &[u8]) -> Result<(), Deferred> {
    let (mount, permit) = (search.resolver.mount(), search.resolver.permit);
    let (parent, name) = path.split_at(memchr::memrchr(b'/', path).map_or(0, |slash| slash + 1));
    for base in &mount.delta_bases {
        permit.enter(base)?;
        let Ok(directory) = fs::canonicalize(child(base, &parent[mount.prefix.len() + 1..])) else {
            continue;
        };
        permit.enter(&directory)?;
        let names =
            fs::read_dir(&directory).into_iter().flatten().flatten().map(|entry| entry.file_name());
        for other in names.filter(|other| are_versions(name, other.as_bytes())).take(MAX_CANDIDATES)
        {
            remember_earlier(search, &[parent, other.as_bytes()].concat(), &directory.join(other));
        }
    }
    Ok(())
}

fn remember_earlier(search: &Search<'_>, path: &[u8], real: &Path) -> Option<()> {
    let (site, storage) = (&search.resolver.site.config, search.storage);
    let file = File::from(sys::file::open_without_links(real).ok()?);
    let (stat, name) = (read::stat(&file).ok()?, real.file_name()?.as_bytes());
    let is_usable = rustix::fs::FileType::from_raw_mode(stat.mode).is_file()
        && stat.len <= storage.dictionaries.max_len()
        && !storage.secrets.include(&stat, name, real, search.resolver.permit.file_system());
    let scope =
        storage.dictionaries.scope(site, auth::guarding(site, path).union(search.resolver.realms));
    is_usable.then(|| {
        remember(search, (path, scope, (real, stat.len, stat.changed)), stat.len, || &file)
    })
}
