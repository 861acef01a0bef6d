//! Reads a directory for a listing. It holds what a GET would serve, and is whole or not at all.

use std::fs::{self, DirEntry};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;

use super::Stop;
use super::directories::Directory;
use super::resolve::{Reached, Resolver, child, classify};
use crate::site::auth::Realms;
use crate::site::is_hidden;
use crate::site::listing::Item;
use crate::sys;

const MAX_ITEMS: usize = 1_000_000;

/// `path` is the directory's URL path.
pub fn items(
    resolver: &mut Resolver<'_>,
    directory: &Directory,
    path: &[u8],
) -> Result<Vec<Item>, Stop> {
    resolver.rely_on_all(directory);
    resolver.guard(directory, &directory.real);
    resolver.permit.enter(&directory.real)?;
    let listing_realms = resolver.realms;
    // The standard library reads a directory only by its path, so make sure that the path has no link.
    let before =
        fs::File::from(sys::open_without_links(&directory.real).map_err(classify)?).metadata()?;
    let entries = fs::read_dir(&directory.real).map_err(classify)?;
    let after =
        fs::File::from(sys::open_without_links(&directory.real).map_err(classify)?).metadata()?;
    if (before.dev(), before.ino()) != (after.dev(), after.ino()) {
        return Err(io::Error::new(
            io::ErrorKind::WouldBlock,
            "it was replaced while it was listed",
        )
        .into());
    }

    let mut items = Vec::new();
    for entry in entries {
        let item = describe(resolver, directory, path, &entry?, before.mtime());
        let is_guarded_more =
            !listing_realms.includes(std::mem::replace(&mut resolver.realms, listing_realms));
        match item {
            Ok(item) => items.extend(item.filter(|_| !is_guarded_more)),
            Err(Stop::Absent(_)) => {}
            Err(stop) => return Err(stop),
        }
        if items.len() > MAX_ITEMS {
            return Err(io::Error::other(format!("it has over {MAX_ITEMS} entries to list")).into());
        }
    }
    resolver.dependencies.slots.sort_unstable();
    resolver.dependencies.slots.dedup();
    Ok(items)
}

fn describe(
    resolver: &mut Resolver<'_>,
    directory: &Directory,
    path: &[u8],
    entry: &DirEntry,
    parent_modified: i64,
) -> Result<Option<Item>, Stop> {
    let name = entry.file_name().into_vec();
    if is_hidden(resolver.mount, &name) {
        return Ok(None);
    }
    let item = |name, size, modified: i64| {
        Ok(Some(Item { name, size, modified: modified.try_into().unwrap_or(0) }))
    };
    let mut real = child(&directory.real, &name);
    if !resolver.site.config.realms.is_empty() {
        resolver.realms =
            resolver.realms.union(Realms::guarding(&resolver.site.config, &[path, &name].concat()));
        resolver.guard(directory, &real);
    }
    let kind = entry.file_type().map_err(classify)?;
    let metadata;
    if kind.is_dir() && resolver.permit.is_mount_point(&real) {
        // Asking it would hang the listing whenever that mount hangs.
        return item(name, None, parent_modified);
    } else if kind.is_symlink() {
        Reached { real, metadata, .. } = resolver.step(directory, &name)?;
    } else {
        resolver.permit.enter(&directory.real)?;
        metadata = entry.metadata().map_err(classify)?;
    }
    let (size, everyone, needed) = match metadata.file_type() {
        kind if kind.is_file() => (Some(metadata.len()), 0o444, libc::R_OK),
        kind if kind.is_dir() => (None, 0o111, libc::X_OK),
        _ => return Ok(None),
    };
    if metadata.mode() & everyone != everyone {
        sys::check_access(&real, needed).map_err(classify)?;
    }
    item(name, size, metadata.mtime())
}
