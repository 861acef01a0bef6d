//! The walk along a path.
//!
//! We follow links ourselves, one name at a time, and end with a path that has none. That path is checked against the
//! root, and the kernel opens it only if it still has no link, so no race leads outside. On the way, each directory is
//! watched before it is read, and each name goes into the dependencies.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::FileType;
use rustix::io::retry_on_intr;
use smallvec::SmallVec;

use super::directories::{Directories, Directory, DirectoryKey, Links, child};
use super::guards::{self, Listed};
use crate::cache::changes::{Dependencies, Slot};
use crate::cache::entry::Absence;
use crate::cache::realms::Realms;
use crate::cache::revision::FileStat;
use crate::cache::site::Site;
use crate::clock::Moment;
use crate::config::{Mount, Symlinks};
use crate::disk::error::{Stop, classify, lacks_descriptor};
use crate::disk::read;
use crate::disk::sched::IoPermit;
use crate::disk::watch::{Interest, Watcher};
use crate::site::auth;
use crate::sys;

/// For one whole path, as in the kernel.
const MAX_LINKS: usize = 40;

/// Where a name led.
pub struct Reached {
    pub real: PathBuf,
    pub stat: FileStat,
    links: Links,
}

/// A regular file.
pub struct Opened {
    /// An error if there was no descriptor for it.
    pub file: io::Result<File>,
    pub real: PathBuf,
    pub stat: FileStat,
    /// Of its own name.
    pub slot: Option<Slot>,
}

/// The walks of one look-up, and what they depended on.
pub struct Resolver<'a> {
    watcher: &'a Watcher,
    directories: &'a Directories,
    pub permit: &'a IoPermit<'a>,
    pub site: &'a Site,
    mount_index: usize,
    pub dependencies: Dependencies,
    /// Those that guard anything that was tried, present or not.
    pub realms: Realms,
    /// Whether it has passed a link that could be swapped without an event.
    pub has_unwatched_link: bool,
    /// The length of the URL path of the last directory that it has reached.
    pub reached: usize,
    /// Set to read the rules files.
    pub sees_hidden: bool,
    began: Moment,
    max_directory_age: Duration,
}

impl<'a> Resolver<'a> {
    pub fn new(
        (watcher, directories): (&'a Watcher, &'a Directories),
        permit: &'a IoPermit<'a>,
        (site, path): (&'a Site, &[u8]),
        began: Moment,
        max_directory_age: Duration,
    ) -> Self {
        Self {
            watcher,
            directories,
            permit,
            site,
            mount_index: site.mount_index(path),
            dependencies: watcher.changes.begin(began),
            realms: auth::guarding(&site.config, path),
            has_unwatched_link: false,
            reached: 0,
            sees_hidden: false,
            began,
            max_directory_age,
        }
    }

    pub fn mount(&self) -> &'a Mount {
        &self.site.config.mounts[self.mount_index]
    }

    /// The directory at a URL path that starts with the mount's prefix and ends in a slash.
    pub fn directory(&mut self, path: &[u8]) -> Result<Arc<Directory>, Stop> {
        let mut key = DirectoryKey::from_slice(&self.site.id().to_le_bytes());
        key.extend_from_slice(path);
        if let Some(directory) = self.known_directory(&key) {
            self.reached = path.len();
            return Ok(directory);
        }
        let mut end = key.len() - path.len() + self.mount().prefix.len() + 1;
        let mut directory =
            self.known_directory(&key[..end]).map_or_else(|| self.walk_to_root(&key[..end]), Ok)?;
        for name in key[end..].split_inclusive(|&byte| byte == b'/') {
            self.reached = end - (key.len() - path.len());
            end += name.len();
            directory = match self.known_directory(&key[..end]) {
                Some(known) => known,
                None => self.descend(&directory, &name[..name.len() - 1], &key[..end])?,
            };
        }
        self.reached = path.len();
        Ok(directory)
    }

    /// Opens a name in a directory. `None` if it is a directory itself.
    pub fn open(&mut self, directory: &Directory, name: &[u8]) -> Result<Option<Opened>, Stop> {
        self.depend_on(directory.watch, name);
        let name = self.guard_name(directory, name, Listed::Unknown)?;
        let mut real = child(&directory.real, &name);
        self.permit.enter(&real)?;
        let mut opened = match &directory.handle {
            Some(handle) => sys::file::open_in(handle.as_fd(), OsStr::from_bytes(&name)),
            None => sys::file::open_without_links(&real),
        };
        let mut reached = None;
        // A directory that cannot be read may still be entered, and a walk needs no descriptor.
        let needs_walk = |error: &io::Error| {
            matches!(error.raw_os_error(), Some(libc::ELOOP | libc::EACCES))
                || lacks_descriptor(error)
        };
        if opened.as_ref().is_err_and(needs_walk) {
            let step = self.step(directory, &name)?;
            if FileType::from_raw_mode(step.stat.mode).is_dir() {
                return Ok(None);
            }
            (real, reached) = (step.real, Some(step.stat));
            opened = sys::file::open_without_links(&real);
        }
        let file = opened.or_else(|error| outwait_lease(&real, error)).map(File::from);
        let (stat, file) = match (file, reached) {
            (Ok(file), _) => (read::stat(&file)?, Ok(file)),
            (Err(error), Some(stat)) if lacks_descriptor(&error) => (stat, Err(error)),
            (Err(error), _) => return Err(classify(error)),
        };
        match FileType::from_raw_mode(stat.mode) {
            FileType::RegularFile => {
                Ok(Some(Opened { file, real, stat, slot: self.dependencies.slots.last().copied() }))
            }
            FileType::Directory => Ok(None),
            _ => Err(Stop::Absent(Absence::NotARegularFile)),
        }
    }

    /// Where one name of the URL leads, which must be inside the root unless the site says otherwise.
    pub fn step(&mut self, directory: &Directory, name: &[u8]) -> Result<Reached, Stop> {
        let (mut real, mut links) = (directory.real.clone(), directory.links);
        let name = Path::new(OsStr::from_bytes(name));
        let stat = self.follow(&mut real, name, Some(&directory.roots), &mut links);
        let has_left = matches!(self.mount().symlinks, Symlinks::Inside)
            && !real.starts_with(&directory.roots[self.mount_index]);
        self.realms =
            self.realms.union(links.realms).union(self.realms_at(&directory.roots, &real));
        match stat {
            // Whether it exists out there is none of the client's business.
            Ok(_) | Err(Stop::Absent(_)) if has_left => Err(Stop::Absent(Absence::LinkLeavesRoot)),
            Ok(_) | Err(Stop::Absent(_)) if self.is_hidden(directory, None, &real) => {
                Err(Stop::ABSENT)
            }
            stat => Ok(Reached { real, stat: stat?, links }),
        }
    }

    /// Adds the realms of a directory itself.
    pub fn guard_directory(&mut self, directory: &Directory) {
        self.guard(directory, b"", &directory.real);
    }

    /// Adds the realms of a name that was read from the directory's list.
    pub fn guard_listed(&mut self, directory: &Directory, name: &[u8]) -> Result<(), Stop> {
        self.guard_name(directory, name, Listed::Yes).map(drop)
    }

    /// Adds the realms of a name, whether or not it exists, and returns it as they spell it.
    fn guard_name<'n>(
        &mut self,
        directory: &Directory,
        name: &'n [u8],
        listed: Listed,
    ) -> Result<Cow<'n, [u8]>, Stop> {
        let site = &*self.site.config;
        let own_url = (!site.realms.is_empty()).then(|| directory.url.clone());
        let place = (&*directory.real, &*directory.roots, own_url);
        let name = guards::spell(site, self.permit, place, name, listed)?;
        if !site.hidden.is_empty()
            && self.is_hidden(directory, Some(&name), &child(&directory.real, &name))
        {
            return Err(Stop::ABSENT);
        }
        if !site.realms.is_empty() {
            self.permit.enter(&directory.real)?;
            self.guard(directory, &name, &child(&directory.real, &name));
        }
        Ok(name)
    }

    /// Whether a forced rule refuses the file at `real` at any of its URLs, or under `name` in this directory.
    pub fn is_refused(&self, directory: &Directory, name: &[u8], real: &Path) -> bool {
        let site = &self.site.config;
        site.redirects.has_forced_refusal()
            && self.urls(directory, Some(name), real).any(|url| auth::is_refused(site, &url))
    }

    /// Whether what lies at `real` is hidden at any of its URLs, or under `name` in this directory.
    fn is_hidden(&self, directory: &Directory, name: Option<&[u8]>, real: &Path) -> bool {
        let hidden = &self.site.config.hidden;
        !self.sees_hidden && self.urls(directory, name, real).any(|url| hidden.includes(&url))
    }

    fn urls<'u>(
        &'u self,
        directory: &'u Directory,
        name: Option<&[u8]>,
        real: &'u Path,
    ) -> impl Iterator<Item = Vec<u8>> + use<'u> {
        let own_url = name.map(|name| [&directory.url, name].concat());
        own_url.into_iter().chain(guards::urls(&self.site.config, &directory.roots, real))
    }

    fn guard(&mut self, directory: &Directory, name: &[u8], real: &Path) {
        let of_url = guards::realms(&self.site.config, &[&directory.url, name].concat(), real);
        let of_real = self.realms_at(&directory.roots, real);
        self.realms = self.realms.union(directory.links.realms).union(of_url).union(of_real);
    }

    /// The realms of every URL at which the site serves this real path.
    fn realms_at(&self, roots: &[PathBuf], real: &Path) -> Realms {
        let site = &self.site.config;
        let all = guards::urls(site, roots, real).map(|url| guards::realms(site, &url, real));
        all.fold(Realms::default(), Realms::union)
    }

    /// Walks to a subdirectory, and remembers it by `key`.
    fn descend(
        &mut self,
        parent: &Directory,
        name: &[u8],
        key: &[u8],
    ) -> Result<Arc<Directory>, Stop> {
        let realms = self.realms;
        self.depend_on(parent.watch, name);
        let name = self.guard_name(parent, name, Listed::Unknown)?;
        let Reached { real, stat, links } = self.step(parent, &name)?;
        if !FileType::from_raw_mode(stat.mode).is_dir() {
            return Err(Stop::ABSENT);
        }
        // A nested realm replaces the outer one, so the directories on the way add none.
        self.realms = realms;
        let url = [&parent.url, &*name, b"/"].concat();
        Ok(self.remember(key, real, url, Arc::clone(&parent.roots), links))
    }

    fn walk_to_root(&mut self, key: &[u8]) -> Result<Arc<Directory>, Stop> {
        let (site, mut links) = (self.site, Links::default());
        let mut roots = site.real_roots.clone();
        // A file may be guarded at its URL in another mount, whose root a deploy may have pointed elsewhere.
        for (index, (mount, real)) in site.config.mounts.iter().zip(&mut roots).enumerate() {
            if index != self.mount_index && site.config.has_guards() && mount.root != *real {
                match self.follow(real, &mount.root, None, &mut Links::default()) {
                    Err(Stop::Absent(_)) => real.clone_from(&mount.root),
                    outcome => _ = outcome?,
                }
            }
        }
        let mut real = PathBuf::from("/");
        let stat = self.follow(&mut real, &self.mount().root, None, &mut links)?;
        if !FileType::from_raw_mode(stat.mode).is_dir() {
            return Err(Stop::ABSENT);
        }
        roots[self.mount_index].clone_from(&real);
        let url = [self.mount().prefix.as_bytes(), b"/"].concat();
        Ok(self.remember(key, real, url, roots.into(), links))
    }

    /// Moves `real` along `path`, through any links, which it adds to `links`. On failure it is left where the walk
    /// stopped. There are no `roots` on the way to one.
    fn follow(
        &mut self,
        real: &mut PathBuf,
        path: &Path,
        roots: Option<&[PathBuf]>,
        links: &mut Links,
    ) -> Result<FileStat, Stop> {
        let (permit, site) = (self.permit, &*self.site.config);
        let enter = |real: &Path| {
            if roots.is_some() { permit.enter(real) } else { permit.enter_root(real) }
        };
        let mut pending: Vec<OsString> = path.iter().rev().map(OsStr::to_owned).collect();
        let (mut is_watched, mut is_in_link) = (true, false);
        loop {
            match pending.pop() {
                Some(name) if name == ".." => drop(real.pop()),
                Some(name) if name == "/" => *real = name.into(),
                Some(name) if name != "." => {
                    enter(real)?;
                    let mut name = Cow::from(name.as_bytes());
                    let interest = roots.map_or(Interest::Name(&name), |_| Interest::Contents);
                    let watch = self.watcher.watch_directory(permit, real, interest);
                    is_watched = watch.is_some() && permit.file_system().is_local();
                    self.depend_on(watch, &name);
                    if let Some(roots) = roots.filter(|_| is_in_link) {
                        name = guards::spell(
                            site,
                            permit,
                            (real, roots, None),
                            &name,
                            Listed::Unknown,
                        )?
                        .into_owned()
                        .into();
                    }
                    real.push(OsStr::from_bytes(&name));
                }
                _ => {}
            }
            enter(real)?;
            let stat = retry_on_intr(|| rustix::fs::lstat(&*real))
                .map_err(|error| classify(error.into()))?;
            match FileType::from_raw_mode(stat.st_mode) {
                FileType::Symlink => {
                    (is_in_link, links.count) = (true, links.count + 1);
                    links.any_unwatched |= !is_watched;
                    links.realms =
                        links.realms.union(self.realms_at(roots.unwrap_or_default(), real));
                    self.has_unwatched_link |= !is_watched;
                    if roots.is_some() && matches!(self.mount().symlinks, Symlinks::Deny) {
                        return Err(Stop::Absent(Absence::LinksDenied));
                    } else if links.count > MAX_LINKS {
                        return Err(Stop::ABSENT);
                    }
                    let target = fs::read_link(&*real).map_err(classify)?;
                    pending.extend(target.iter().rev().map(OsStr::to_owned));
                    real.pop();
                }
                _ if pending.is_empty() => return Ok(read::file_stat(&stat)),
                FileType::Directory => {}
                _ => return Err(Stop::ABSENT),
            }
        }
    }

    fn depend_on(&mut self, watch: Option<i32>, name: &[u8]) {
        let slots = &mut self.dependencies.slots;
        slots.extend(
            watch.map(|watch| Slot::of(watch, name)).filter(|slot| slots.last() != Some(slot)),
        );
    }

    fn known_directory(&mut self, key: &[u8]) -> Option<Arc<Directory>> {
        let directory =
            self.directories.get(key, &self.watcher.changes, self.began, self.max_directory_age)?;
        // Directories are walked to before anything else, and this one's dependencies cover the whole way here.
        self.dependencies.slots = SmallVec::from_slice(&directory.dependencies.slots);
        self.dependencies.checked = directory.dependencies.checked.min(self.began);
        self.has_unwatched_link = directory.links.any_unwatched;
        Some(directory)
    }

    fn remember(
        &mut self,
        key: &[u8],
        real: PathBuf,
        url: Vec<u8>,
        roots: Arc<[PathBuf]>,
        links: Links,
    ) -> Arc<Directory> {
        let watch = self.watcher.watch_directory(self.permit, &real, Interest::Contents);
        let has_room = self.directories.has_room_for_handle();
        let handle =
            has_room.then(|| sys::file::hold_directory(&real).ok()).flatten().map(File::from);
        let dependencies = self.dependencies.clone();
        let directory =
            Arc::new(Directory { real, url, handle, roots, watch, dependencies, links });
        self.directories.insert(key, &directory);
        directory
    }
}

/// A lease, such as Samba takes, makes an open fail, but also tells its holder to let go (fcntl(2)).
#[cold]
fn outwait_lease(real: &Path, error: io::Error) -> io::Result<OwnedFd> {
    let mut opened = Err(error);
    for milliseconds in [1, 4, 15, 60, 240, 680] {
        if opened.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            std::thread::sleep(Duration::from_millis(milliseconds));
            opened = sys::file::open_without_links(real);
        }
    }
    opened
}
