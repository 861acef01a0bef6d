//! Reads a directory for a listing. It holds what a GET would serve, and is whole or not at all.

use std::ffi::CStr;
use std::fs::File;
use std::io;

use rustix::fs::{Access, AtFlags, Dir, FileType};
use rustix::io::retry_on_intr;

use super::search::Search;
use crate::cache::key::View;
use crate::disk::error::{Stop, classify, out_of_memory};
use crate::disk::read;
use crate::disk::resolve::{Directory, Reached, child};
use crate::disk::sched::Class;
use crate::memory::Reservation;
use crate::site::listing::{self, Item};
use crate::sys;

const MAX_ITEMS: usize = 1_000_000;
/// A listing of more takes megabytes, so those are made one at a time.
const LONG: usize = 16_384;

/// The page for the directory at the URL path `path`.
pub fn page(
    search: &mut Search<'_>,
    directory: &Directory,
    path: &[u8],
    view: View,
) -> Result<Vec<u8>, Stop> {
    let (items, _reservation) = items(search, directory, path, |item| item.rendered_size(view))?;
    Ok(listing::render(view, path, items))
}

/// In no order. The reservation covers them, and the `extra_size` of each.
pub fn items(
    search: &mut Search<'_>,
    directory: &Directory,
    path: &[u8],
    extra_size: impl Fn(&Item) -> usize,
) -> Result<(Vec<Item>, Reservation), Stop> {
    search.resolver.guard_directory(directory);
    let (permit, listing_realms) = (search.resolver.permit, search.resolver.realms);
    permit.enter(&directory.real)?;
    let opened = File::from(sys::file::open_without_links(&directory.real).map_err(classify)?);
    let parent = Parent { directory, modified: read::stat(&opened)?.modified, opened: &opened };
    // Of a mount or a guarded directory, even the date would tell of its content.
    let named =
        |name: &[u8]| Item { name: name.into(), size: None, modified: seconds(parent.modified) };

    let site = search.resolver.site;
    let mounts = site.config.mounts.iter().filter_map(|it| it.prefix.as_bytes().strip_prefix(path));
    let mounts = Vec::from_iter(mounts.filter(|name| !name.contains(&b'/')));
    let mut url = path.to_vec();
    let mut is_withheld = |name: &[u8]| {
        url.splice(path.len().., name.iter().copied());
        site.hides(&url).is_some() || site.config.redirects.refuses(&url)
    };
    let mut items = Vec::from_iter(mounts.iter().filter(|it| !is_withheld(it)).map(|it| named(it)));
    let mut reservation = Reservation::work(0).ok_or_else(out_of_memory)?;
    for entry in Dir::read_from(&opened).map_err(|error| classify(error.into()))? {
        let entry = entry.map_err(io::Error::from)?;
        let name = entry.file_name().to_bytes();
        if matches!(name, b"." | b"..") || mounts.contains(&name) || is_withheld(name) {
            continue;
        }
        let item = describe(search, &parent, entry.file_name(), entry.file_type());
        let is_guarded_more = !listing_realms
            .includes(std::mem::replace(&mut search.resolver.realms, listing_realms));
        let item = match item {
            Ok(Some(item)) if !is_guarded_more => item,
            Ok(Some(item)) if item.is_directory() => named(name),
            Ok(_) | Err(Stop::Absent(_)) => continue,
            Err(stop) => return Err(stop),
        };
        let more_room = if items.len() == items.capacity() { items.len() / 4 + 16 } else { 0 };
        if !reservation
            .grow((more_room * size_of::<Item>() + item.name.len() + extra_size(&item)) as u64)
        {
            return Err(out_of_memory().into());
        }
        items.reserve_exact(more_room);
        items.push(item);
        match items.len() {
            LONG => permit.change_class(Class::LongListing)?,
            count if count > MAX_ITEMS => {
                return Err(
                    io::Error::other(format!("it has over {MAX_ITEMS} entries to list")).into()
                );
            }
            _ => {}
        }
    }
    Ok((items, reservation))
}

pub fn seconds(nanoseconds: i128) -> u64 {
    (nanoseconds / 1_000_000_000).try_into().unwrap_or(0)
}

struct Parent<'a> {
    directory: &'a Directory,
    opened: &'a File,
    modified: i128,
}

fn describe(
    search: &mut Search<'_>,
    parent: &Parent<'_>,
    c_name: &CStr,
    kind: FileType,
) -> Result<Option<Item>, Stop> {
    let (name, directory, resolver) = (c_name.to_bytes(), parent.directory, &mut search.resolver);
    let item =
        |size, modified| Ok(Some(Item { name: name.into(), size, modified: seconds(modified) }));
    resolver.guard_listed(directory, name)?;
    let mut real = child(&directory.real, name);
    if matches!(kind, FileType::Directory | FileType::Unknown)
        && resolver.permit.is_mount_point(&real)
    {
        // Asking it would hang the listing whenever that mount hangs.
        return item(None, parent.modified);
    }
    resolver.permit.enter(&directory.real)?;
    let stat =
        retry_on_intr(|| rustix::fs::statat(parent.opened, c_name, AtFlags::SYMLINK_NOFOLLOW));
    let mut stat = read::file_stat(&stat.map_err(|error| classify(error.into()))?);
    if FileType::from_raw_mode(stat.mode).is_symlink() {
        Reached { real, stat, .. } = resolver.step(directory, name)?;
    }
    let is_secret =
        || search.storage.secrets.include(&stat, name, &real, resolver.permit.file_system());
    let (size, everyone, needed) = match FileType::from_raw_mode(stat.mode) {
        FileType::RegularFile if !is_secret() && !resolver.is_refused(directory, name, &real) => {
            (Some(stat.len), 0o444, Access::READ_OK)
        }
        FileType::Directory if !search.storage.secrets.enclose(&real) => {
            (None, 0o111, Access::EXEC_OK)
        }
        _ => return Ok(None),
    };
    if stat.mode & everyone != everyone {
        sys::file::check_access(&real, needed).map_err(classify)?;
    }
    item(size, stat.modified)
}
