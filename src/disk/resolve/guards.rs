//! Which realms guard a real path, however storage lets its names be spelt.
//!
//! Storage may ignore letter case, normalise Unicode, drop a final dot or know a short form of each name. So a name
//! that leads to the same thing as a guarded one is given the guarded spelling, and where inode numbers cannot show
//! that, only the spelling that the directory lists is served.

use std::borrow::Cow;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::directories::child;
use crate::cache::realms::Realms;
use crate::config::Site;
use crate::disk::error::{Stop, classify};
use crate::disk::sched::IoPermit;
use crate::site::auth;
use crate::sys;

/// Every URL at which the site serves a real path, given the real paths of its mounts. None if it has no guards.
pub fn urls<'a>(
    site: &'a Site,
    roots: &'a [PathBuf],
    real: &'a Path,
) -> impl Iterator<Item = Vec<u8>> + 'a {
    let mounts = site.mounts.iter().zip(if site.has_guards() { roots } else { &[] });
    mounts.filter_map(move |(mount, root)| {
        let below = real.strip_prefix(root).ok()?.as_os_str().as_bytes();
        Some([mount.prefix.as_bytes(), b"/", below].concat())
    })
}

/// The realms of what lies at `real` and is served at `url`.
pub fn realms(site: &Site, url: &[u8], real: &Path) -> Realms {
    let real = real.as_os_str().as_bytes();
    // `guest.gz` beside the directory `guest` has none of its content.
    let is_copy = |&(_, added): &(Realms, usize)| {
        let source = std::ffi::OsStr::from_bytes(&real[..real.len().saturating_sub(added)]);
        !fs::metadata(source).is_ok_and(|it| it.is_dir())
    };
    let of_source = auth::of_source(site, url).filter(is_copy).map(|(realms, _)| realms);
    of_source.fold(auth::guarding(site, url), Realms::union)
}

/// Whether a name is known to be in its directory's list.
#[derive(Clone, Copy, PartialEq)]
pub enum Listed {
    Yes,
    Unknown,
}

/// A name in `directory`, as the site's realms spell it. `own_url` is the one by which the directory was reached.
pub fn spell<'a>(
    site: &Site,
    permit: &IoPermit<'_>,
    (directory, roots, own_url): (&Path, &[PathBuf], Option<Vec<u8>>),
    name: &'a [u8],
    listed: Listed,
) -> Result<Cow<'a, [u8]>, Stop> {
    let urls = urls(site, roots, directory).chain(own_url);
    // A realm may cover a mount whose root lies below this directory.
    let toward_roots = roots.iter().filter(|_| !site.realms.is_empty()).filter_map(|root| {
        Some(root.strip_prefix(directory).ok()?.iter().next()?.as_bytes().to_vec())
    });
    let guarded: Vec<_> =
        urls.flat_map(|url| guarded_names(site, url)).chain(toward_roots).collect();
    // `ENV~1` is FAT's and NTFS's short form of `.env`.
    let may_be_short = name.windows(2).any(|it| it[0] == b'~' && it[1].is_ascii_digit());
    // Globs allow for the case of ASCII letters, and for nothing else that storage may fold or drop.
    let may_evade_glob = site.withholds_files()
        && (!name.is_ascii() || name.contains(&b':') || matches!(name.last(), Some(b'.' | b' ')));
    if guarded.is_empty() && !may_be_short && !may_evade_glob || guarded.iter().any(|it| it == name)
    {
        return Ok(name.into());
    }
    permit.enter(directory)?;
    let is_local = permit.file_system().is_local();
    let identity =
        |name: &[u8]| fs::symlink_metadata(child(directory, name)).map(|it| (it.dev(), it.ino()));
    let must_be_listed = listed == Listed::Unknown
        && (!is_local || may_evade_glob && sys::file::folds_case(directory))
        && !permit.is_mount_point(&child(directory, name));
    if must_be_listed && identity(name).is_ok() && !is_listed(directory, name)? {
        return Err(Stop::ABSENT);
    }
    for other in guarded {
        let may_fold = other.eq_ignore_ascii_case(name) || !other.is_ascii() || !name.is_ascii();
        let Some(theirs) = may_fold.then(|| identity(&other).ok()).flatten() else { continue };
        let lower = |name| String::from_utf8_lossy(name).to_lowercase();
        // The realm's own spelling may be the one that is not listed.
        if identity(name).is_ok_and(|ours| ours == theirs)
            || !is_local && lower(name) == lower(&other) && !is_listed(directory, &other)?
        {
            return Ok(other.into());
        }
    }
    Ok(name.into())
}

/// The names in the directory at `url` that lead to or into a realm.
fn guarded_names(site: &Site, url: Vec<u8>) -> Vec<Vec<u8>> {
    let url = url.strip_suffix(b"/").unwrap_or(&url);
    let mut names = Vec::new();
    for realm in &site.realms {
        let Some([b'/', rest @ ..]) = realm.prefix.as_bytes().strip_prefix(url) else { continue };
        match memchr::memchr(b'/', rest) {
            Some(slash) => names.push(rest[..slash].to_vec()),
            None => names.extend(
                auth::suffixes(site)
                    .map(|(page, encoding)| [rest, page.as_bytes(), encoding.as_bytes()].concat()),
            ),
        }
    }
    names
}

fn is_listed(directory: &Path, name: &[u8]) -> Result<bool, Stop> {
    for entry in fs::read_dir(directory).map_err(classify)? {
        if entry?.file_name().as_bytes() == name {
            return Ok(true);
        }
    }
    Ok(false)
}
