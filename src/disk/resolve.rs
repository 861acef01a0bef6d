//! From a URL path to an open file that lies where the site allows.
//!
//! We follow links ourselves, one name at a time, and end with a path that has none. That path is checked against the
//! root, and the kernel opens it only if it still has no link, so no race leads outside. On the way, each directory is
//! watched before it is read, and each name goes into the dependencies.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::directories::{Directory, DirectoryKey};
use super::scheduler::IoPermit;
use super::watch::Interest;
use super::{Stop, Lookup, Storage};
use crate::clock::Moment;
use crate::config::{Mount, Symlinks};
use crate::site::Site;
use crate::site::auth::Realms;
use crate::site::changes::{Changes, Dependencies, Slot};
use crate::site::entry::Absence;
use crate::site::freshness;
use crate::sys;

/// As in the kernel.
const MAX_LINKS: usize = 40;

/// Where a name led.
pub struct Reached {
    pub real: PathBuf,
    pub metadata: Metadata,
    link_realms: Realms,
}

pub struct Opened {
    pub file: File,
    pub real: PathBuf,
}

/// The walks of one look-up, and what they relied on.
pub struct Resolver<'a> {
    pub storage: &'a Arc<Storage>,
    pub permit: &'a IoPermit<'a>,
    pub site: &'a Site,
    pub mount: &'a Mount,
    pub dependencies: Dependencies,
    /// Those that guard anything that was tried, present or not.
    pub realms: Realms,
    began: Moment,
    max_directory_age: Duration,
}

impl<'a> Resolver<'a> {
    pub fn new(storage: &'a Arc<Storage>, permit: &'a IoPermit<'a>, lookup: &'a Lookup) -> Self {
        let (site, path) = (&*lookup.query.site, lookup.query.key.borrowed().subject());
        let began = Moment::lately();
        let max_directory_age = freshness::max_directory_age(lookup.previous.as_deref(), began);
        let (dependencies, realms) =
            (storage.watcher.changes.begin(began), Realms::guarding(&site.config, path));
        Self {
            storage,
            permit,
            site,
            mount: site.mount_for(path).0,
            dependencies,
            realms,
            began,
            max_directory_age,
        }
    }

    /// Opens a name in a directory, whatever it is. `None` for a directory that could not be opened.
    pub fn open(&mut self, directory: &Directory, name: &[u8]) -> Result<Option<Opened>, Stop> {
        let (mut real, slot) = self.try_name(directory, name);
        if directory.lacks(slot, self.changes()) {
            return Err(Stop::Absent(Absence::NoSuchFile));
        }
        self.permit.enter(&real)?;
        let mut opened = match &directory.handle {
            Some(handle) => sys::open_in(handle.as_fd(), OsStr::from_bytes(name)),
            None => sys::open_without_links(&real),
        };
        if opened.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
            directory.count_miss(self.permit, self.changes())?;
        }
        // A directory that cannot be read may still be entered.
        if opened
            .as_ref()
            .is_err_and(|error| matches!(error.raw_os_error(), Some(libc::ELOOP | libc::EACCES)))
        {
            let reached = self.step(directory, name)?;
            if reached.metadata.is_dir() {
                return Ok(None);
            }
            real = reached.real;
            opened = sys::open_without_links(&real);
        }
        let file =
            File::from(opened.or_else(|error| outwait_lease(&real, error)).map_err(classify)?);
        Ok(Some(Opened { file, real }))
    }

    /// The directory at a URL path that starts with the mount's prefix and ends in a slash.
    pub fn directory(&mut self, path: &[u8]) -> Result<Arc<Directory>, Stop> {
        let mut key = DirectoryKey::from_slice(&self.site.id().to_le_bytes());
        key.extend_from_slice(path);
        if let Some(directory) = self.recall(&key) {
            return Ok(directory);
        }
        let mut end = key.len() - path.len() + self.mount.prefix.len() + 1;
        let mut directory =
            self.recall(&key[..end]).map_or_else(|| self.walk_to_root(&key[..end]), Ok)?;
        for name in key[end..].split_inclusive(|&byte| byte == b'/') {
            end += name.len();
            directory = match self.recall(&key[..end]) {
                Some(known) => known,
                None => self.descend(&directory, &name[..name.len() - 1], &key[..end])?,
            };
        }
        Ok(directory)
    }

    /// Makes the dependencies cover every name in the directory.
    pub fn rely_on_all(&mut self, directory: &Directory) {
        self.dependencies.slots.extend(directory.watch.map(Slot::of_any));
    }

    /// Where one name of the URL leads, which must be inside the root unless the site says otherwise.
    pub fn step(&mut self, directory: &Directory, name: &[u8]) -> Result<Reached, Stop> {
        let (mut real, mut links) = (directory.real.clone(), Vec::new());
        let reached = self.follow(
            &mut real,
            Path::new(OsStr::from_bytes(name)),
            Interest::Contents,
            &mut links,
        );
        let has_left =
            matches!(self.mount.symlinks, Symlinks::Inside) && !real.starts_with(&directory.root);
        let link_realms = links
            .iter()
            .map(|link| self.realms_at(directory, link))
            .fold(Realms::default(), Realms::union);
        self.realms = self.realms.union(link_realms);
        self.guard(directory, &real);
        match reached {
            // Whether it exists out there is none of the client's business.
            Ok(_) | Err(Stop::Absent(_)) if has_left => Err(Stop::Absent(Absence::LinkLeavesRoot)),
            reached => Ok(Reached { real, metadata: reached?, link_realms }),
        }
    }

    /// Adds the realms of a real path that was reached from this directory.
    pub fn guard(&mut self, directory: &Directory, real: &Path) {
        self.realms =
            self.realms.union(directory.link_realms).union(self.realms_at(directory, real));
    }

    /// Adds a name to the dependencies and its realms to ours, whether or not it exists. Returns its path and its slot.
    fn try_name(&mut self, directory: &Directory, name: &[u8]) -> (PathBuf, Option<Slot>) {
        let real = child(&directory.real, name);
        self.guard(directory, &real);
        (real, self.rely_on(directory.watch, name))
    }

    /// The realms of every URL at which the site serves this real path.
    fn realms_at(&self, directory: &Directory, real: &Path) -> Realms {
        let config = &self.site.config;
        if config.realms.is_empty() {
            return Realms::default();
        }
        let urls =
            config.mounts.iter().zip(&self.site.real_roots).filter_map(|(mount, root_at_load)| {
                let root =
                    if std::ptr::eq(mount, self.mount) { &*directory.root } else { root_at_load };
                Some(
                    [
                        mount.prefix.as_bytes(),
                        b"/",
                        real.strip_prefix(root).ok()?.as_os_str().as_bytes(),
                    ]
                    .concat(),
                )
            });
        urls.map(|url| Realms::guarding(config, &url)).fold(Realms::default(), Realms::union)
    }

    fn changes(&self) -> &'a Changes {
        &self.storage.watcher.changes
    }

    /// Walks to a subdirectory, and remembers it by `key`.
    fn descend(
        &mut self,
        parent: &Directory,
        name: &[u8],
        key: &[u8],
    ) -> Result<Arc<Directory>, Stop> {
        if parent.lacks(parent.watch.map(|watch| Slot::of(watch, name)), self.changes()) {
            self.try_name(parent, name);
            return Err(Stop::Absent(Absence::NoSuchFile));
        }
        let realms = self.realms;
        let reached = self.step(parent, name);
        if let Err(Stop::Absent(Absence::NoSuchFile)) = reached {
            parent.count_miss(self.permit, self.changes())?;
        }
        let Reached { real, metadata, link_realms } = reached?;
        if !metadata.is_dir() {
            return Err(Stop::Absent(Absence::NoSuchFile));
        }
        // A nested realm replaces the outer one, so the directories on the way add none.
        self.realms = realms;
        Ok(self.remember(
            key,
            real,
            Arc::clone(&parent.root),
            parent.link_realms.union(link_realms),
        ))
    }

    fn walk_to_root(&mut self, key: &[u8]) -> Result<Arc<Directory>, Stop> {
        let mut real = PathBuf::from("/");
        if !self.follow(&mut real, &self.mount.root, Interest::Names, &mut Vec::new())?.is_dir() {
            return Err(Stop::Absent(Absence::NoSuchFile));
        }
        let root = Arc::from(&*real);
        Ok(self.remember(key, real, root, Realms::default()))
    }

    /// Moves `real` along `path`, through any links, which it adds to `links`. On failure it is left where the walk stopped.
    fn follow(
        &mut self,
        real: &mut PathBuf,
        path: &Path,
        interest: Interest,
        links: &mut Vec<PathBuf>,
    ) -> Result<Metadata, Stop> {
        let is_above_root = interest == Interest::Names;
        let permit = self.permit;
        let enter =
            |real: &Path| if is_above_root { permit.enter_root(real) } else { permit.enter(real) };
        let mut pending: Vec<OsString> = path.iter().rev().map(OsStr::to_owned).collect();
        loop {
            match pending.pop() {
                Some(name) if name == ".." => drop(real.pop()),
                Some(name) if name == "/" => *real = name.into(),
                Some(name) if name != "." => {
                    enter(real)?;
                    let watch = self.storage.watcher.watch(self.permit, real, interest);
                    self.rely_on(watch, name.as_bytes());
                    real.push(name);
                }
                _ => {}
            }
            enter(real)?;
            let metadata = fs::symlink_metadata(&*real).map_err(classify)?;
            if metadata.is_symlink() {
                links.push(real.clone());
                if !is_above_root && matches!(self.mount.symlinks, Symlinks::Deny) {
                    return Err(Stop::Absent(Absence::LinksDenied));
                } else if links.len() > MAX_LINKS {
                    return Err(Stop::Absent(Absence::NoSuchFile));
                }
                pending.extend(
                    fs::read_link(&*real).map_err(classify)?.iter().rev().map(OsStr::to_owned),
                );
                real.pop();
            } else if pending.is_empty() {
                return Ok(metadata);
            } else if !metadata.is_dir() {
                return Err(Stop::Absent(Absence::NoSuchFile));
            }
        }
    }

    fn rely_on(&mut self, watch: Option<i32>, name: &[u8]) -> Option<Slot> {
        watch.map(|watch| Slot::of(watch, name)).inspect(|&slot| self.dependencies.slots.push(slot))
    }

    fn recall(&mut self, key: &[u8]) -> Option<Arc<Directory>> {
        let directory = self.storage.directories.get(
            key,
            self.changes(),
            self.began,
            self.max_directory_age,
        )?;
        let dependencies = &directory.dependencies;
        // Directories are walked to before anything else, and this one's dependencies covers the whole way here.
        self.dependencies.slots = SmallVec::from_slice(&dependencies.slots);
        self.dependencies.checked = dependencies.checked.min(self.began);
        Some(directory)
    }

    fn remember(
        &mut self,
        key: &[u8],
        real: PathBuf,
        root: Arc<Path>,
        link_realms: Realms,
    ) -> Arc<Directory> {
        let watch = self.storage.watcher.watch(self.permit, &real, Interest::Contents);
        let directories = &self.storage.directories;
        let handle = directories
            .has_room_for_handle()
            .then(|| sys::hold_directory(&real).ok())
            .flatten()
            .map(File::from);
        let roster = watch
            .zip(handle.as_ref())
            .filter(|_| self.permit.is_on_plain_storage())
            .and_then(|(watch, handle)| self.storage.rosters.of(watch, handle, self.began));
        let directory = Arc::new(Directory {
            real,
            handle,
            root,
            watch,
            roster,
            small_file_len: 0.into(),
            dependencies: self.dependencies.clone(),
            link_realms,
        });
        directories.insert(key, &directory);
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
            opened = sys::open_without_links(real);
        }
    }
    opened
}

pub fn child(directory: &Path, name: &[u8]) -> PathBuf {
    let directory = directory.as_os_str().as_bytes();
    let directory = directory.strip_suffix(b"/").unwrap_or(directory);
    OsString::from_vec([directory, b"/", name].concat()).into()
}

/// Only what proves that there is no file to serve counts as absent: a mirror deletes what a 404 says is gone.
pub fn classify(error: io::Error) -> Stop {
    match error.raw_os_error() {
        // The last two are for names that this file system cannot hold.
        Some(
            libc::ENOENT
            | libc::ENOTDIR
            | libc::ENAMETOOLONG
            | libc::ELOOP
            | libc::EINVAL
            | libc::EILSEQ,
        ) => Stop::Absent(Absence::NoSuchFile),
        // A socket, or a device that has no driver.
        Some(libc::ENXIO) => Stop::Absent(Absence::NotARegularFile),
        Some(libc::EACCES | libc::EPERM) => Stop::Absent(Absence::Unreadable),
        _ => Stop::Failed(error),
    }
}
