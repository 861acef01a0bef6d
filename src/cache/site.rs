//! One site as keys name it, and as the core and the workers use it.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use super::representation::Tag;
use crate::config::{self, Dotfiles, Mount};
use crate::http::fields::Lines;
use crate::http::target;
use crate::memory::Reservation;

/// One site's settings, with what can be worked out from them ahead of time.
#[derive(Debug)]
pub struct Site {
    /// Unique over sites, reloads and versions of the rules files. Keys hold it, so that no entry answers for other settings.
    id: u32,
    pub config: Arc<config::Site>,
    /// The mounts' roots with their links resolved, as they were when the configuration was loaded.
    pub real_roots: Vec<PathBuf>,
    /// The fields of a response that is not a file.
    pub plain_lines: Lines,
    /// What its rules files last gave. Only workers take this lock.
    pub compiled: Mutex<Option<Compiled>>,
}

/// A site with its rules files. It keeps its id, and so its entries, for as long as they keep their content.
#[derive(Debug)]
pub struct Compiled {
    pub versions: [Option<Tag>; 2],
    /// `None` if the files cannot be used.
    pub site: Option<Arc<Site>>,
    pub _reservation: Reservation,
}

impl Site {
    pub fn new(
        config: Arc<config::Site>,
        real_roots: Vec<PathBuf>,
        plain_lines: Lines,
    ) -> Arc<Self> {
        static NEXT_ID: AtomicU32 = AtomicU32::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Arc::new(Self { id, config, real_roots, plain_lines, compiled: Mutex::default() })
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    /// The index of the mount that serves a path.
    pub fn mount_index(&self, path: &[u8]) -> usize {
        let serves = |mount: &Mount| target::below(path, &mount.prefix).is_some();
        self.config.mounts.iter().position(serves).expect("the last mount has an empty prefix")
    }

    /// The mount that serves a path, and the rest of the path below it.
    pub fn mount_for<'a>(&self, path: &'a [u8]) -> (&Mount, &'a [u8]) {
        let mount = &self.config.mounts[self.mount_index(path)];
        (mount, &path[mount.prefix.len()..])
    }

    /// Why clients are not to know of a path, if so. `.well-known` is public by design (RFC 8615).
    pub fn hides(&self, path: &[u8]) -> Option<&'static str> {
        let (mount, rest) = self.mount_for(path);
        let is_dotfile = |name: &[u8]| name.starts_with(b".") && name != b".well-known";
        if matches!(mount.dotfiles, Dotfiles::Deny) && rest.split(|&it| it == b'/').any(is_dotfile)
        {
            return Some("a name in the path starts with a dot; see --dotfiles");
        }
        self.config.hidden.includes(path).then_some("it is hidden; see --hide and --rules-files")
    }
}
