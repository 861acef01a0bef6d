//! A read-only FUSE file system, held in memory, whose calls can be made slow, stuck or wrong.
//!
//! The kernel caches nothing of it, so every system call arrives here and is counted. Any number of
//! calls can be delayed or hung at once. Dropping it answers them all and unmounts it.

// Each test and benchmark uses its own part, and may touch the file system.
#![allow(dead_code, clippy::disallowed_methods)]

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

pub use fuser::Errno;
use fuser::{
    BackgroundSession, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, Generation, INodeNo,
    InitFlags, KernelConfig, LockOwner, MountOption, OpenFlags, ReplyAttr, ReplyData,
    ReplyDirectory, ReplyEntry, ReplyOpen, Request, RequestId,
};

/// A kind of call that a fault can be attached to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// One component of a path.
    Lookup,
    Stat,
    /// Of a file, not of a directory.
    Open,
    Read,
    Readdir,
}

impl Call {
    pub const ALL: [Self; 5] = [Self::Lookup, Self::Stat, Self::Open, Self::Read, Self::Readdir];
}

/// What happens to a call.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// It is answered this much later.
    Delay(Duration),
    /// It waits for [`FaultyFs::heal`], or until its caller is signalled, as on NFS.
    Hang,
    /// It waits for [`FaultyFs::heal`], and not even SIGKILL frees its caller.
    Wedge,
    Fail(Errno),
    /// Reads or listings fail from this byte or entry on.
    FailFrom(u64, Errno),
    /// Each read returns at most this many bytes.
    ShortReads(usize),
    /// Reads find the end of the file here, though its size says otherwise.
    EndAt(usize),
}

/// How the other spellings of a name are numbered, on storage that folds names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Inodes {
    /// A file has one inode number, as on the kernel's own file systems.
    ByFile,
    /// Each spelling has its own, as under libfuse's path interface or SMB's `noserverino`.
    BySpelling,
}

/// A mounted file system. Paths given to its methods are relative to the mount point.
pub struct FaultyFs {
    shared: Arc<Shared>,
    mount_point: PathBuf,
    timer: Option<JoinHandle<()>>,
    _session: BackgroundSession,
}

impl FaultyFs {
    /// Mounts an empty file system, creating the directory if need be.
    pub fn mount(mount_point: impl AsRef<Path>) -> Self {
        std::fs::create_dir_all(&mount_point).expect("cannot create the mount point");
        let mount_point = mount_point.as_ref().canonicalize().unwrap();
        let shared = Arc::new(Shared::default());
        shared.lock().tree.insert(Path::new(""), Content::Directory);
        let mut config = fuser::Config::default();
        config.mount_options = vec![MountOption::RO, MountOption::FSName("faulty".into())];
        let session = fuser::spawn_mount(Driver(shared.clone()), &mount_point, &config)
            .expect("cannot mount FUSE: it needs /dev/fuse and the fuse3 package");
        let timer = thread::spawn({
            let shared = shared.clone();
            move || shared.answer_delayed_calls()
        });
        Self { shared, mount_point, timer: Some(timer), _session: session }
    }

    pub fn mount_point(&self) -> &Path {
        &self.mount_point
    }

    /// Creates a file and its parents, or rewrites it in place. The kernel is not told.
    pub fn put(&self, path: &str, bytes: impl Into<Vec<u8>>) {
        self.shared.lock().tree.insert(Path::new(path), Content::File(bytes.into()));
    }

    pub fn remove(&self, path: &str) {
        self.shared.lock().tree.inodes.remove(Path::new(path));
    }

    /// Makes every name in `directory` exist, as a file that holds [`endless_file`].
    pub fn endless(&self, directory: &str, file_size: usize) {
        self.shared.lock().tree.insert(Path::new(directory), Content::Endless { file_size });
    }

    /// Makes a name find the entry that `fold` maps to the same text. Listings keep the stored names.
    pub fn fold_names(&self, fold: fn(&str) -> String, inodes: Inodes) {
        self.shared.lock().tree.folding = Some((fold, inodes));
    }

    /// Rounds the time of every later change down to an even second, as FAT does.
    pub fn coarsen_clock(&self) {
        self.shared.lock().tree.has_coarse_clock = true;
    }

    pub fn inject(&self, calls: &[Call], fault: Fault) {
        self.inject_under("", calls, fault);
    }

    /// Injects a fault for one file or subtree. The latest matching fault wins.
    pub fn inject_under(&self, path: &str, calls: &[Call], fault: Fault) {
        let rules = calls.iter().map(|&call| (PathBuf::from(path), call, fault));
        self.shared.lock().rules.extend(rules);
    }

    /// Removes every fault and answers the hung calls.
    pub fn heal(&self) {
        let state = &mut *self.shared.lock();
        state.rules.clear();
        for (_, (_, answer)) in state.hung.drain() {
            answer(Ok(&mut state.tree));
        }
    }

    /// How many such calls have arrived for `path` and whatever is below it.
    pub fn calls(&self, call: Call, path: &str) -> usize {
        let state = self.shared.lock();
        let below = state.counts.iter().filter(|(counted, _)| counted.starts_with(path));
        below.map(|(_, counts)| counts[call as usize]).sum()
    }

    /// How many calls are hung now.
    pub fn hung(&self) -> usize {
        self.shared.lock().hung.len()
    }

    /// The most calls that were being delayed at one time.
    pub fn most_delayed(&self) -> usize {
        self.shared.lock().most_delayed
    }
}

impl Drop for FaultyFs {
    fn drop(&mut self) {
        self.heal();
        self.shared.lock().unmounting = true;
        self.shared.timer_changed.notify_one();
        let _ = self.timer.take().map(JoinHandle::join);
    }
}

/// The content of the file `name` in an endless directory: its name, over and over.
pub fn endless_file(name: &str, size: usize) -> Vec<u8> {
    let mut bytes = name.as_bytes().repeat(size.div_ceil(name.len()));
    bytes.truncate(size);
    bytes
}

#[derive(Clone)]
enum Content {
    Directory,
    Endless { file_size: usize },
    File(Vec<u8>),
    Generated { size: usize },
}

#[derive(Clone)]
struct Node {
    path: PathBuf,
    content: Content,
    changed: SystemTime,
}

type Fold = fn(&str) -> String;

/// Inode `n` is `nodes[n - 1]`. A removed file keeps its node, for those who have it open.
#[derive(Default)]
struct Tree {
    nodes: Vec<Node>,
    inodes: BTreeMap<PathBuf, INodeNo>,
    folding: Option<(Fold, Inodes)>,
    /// For [`Inodes::BySpelling`]: copies of nodes, by their parent and the path that was asked for.
    spellings: HashMap<(INodeNo, PathBuf), INodeNo>,
    has_coarse_clock: bool,
}

impl Tree {
    fn insert(&mut self, path: &Path, content: Content) -> INodeNo {
        if let Some(parent) = path.parent().filter(|parent| !self.inodes.contains_key(*parent)) {
            self.insert(parent, Content::Directory);
        }
        let node = Node { path: path.into(), content, changed: self.now() };
        if let Some(&inode) = self.inodes.get(path) {
            self.nodes[inode.0 as usize - 1] = node;
            return inode;
        }
        self.nodes.push(node);
        let inode = INodeNo(self.nodes.len() as u64);
        self.inodes.insert(path.into(), inode);
        inode
    }

    fn now(&self) -> SystemTime {
        let now = SystemTime::now();
        let even = UNIX_EPOCH.elapsed().unwrap().as_secs() & !1;
        if self.has_coarse_clock { UNIX_EPOCH + Duration::from_secs(even) } else { now }
    }

    fn find_folded(&mut self, parent: INodeNo, path: &Path) -> Option<INodeNo> {
        let (fold, numbering) = self.folding?;
        let folded = |path: &Path| Some(fold(path.file_name()?.to_str()?));
        let is_same =
            |other: &Path| other.parent() == path.parent() && folded(other) == folded(path);
        let (stored, &inode) = self.inodes.iter().find(|(other, _)| is_same(other))?;
        let is_as_stored = stored == path && self.inodes.get(path.parent()?) == Some(&parent);
        if numbering == Inodes::ByFile || is_as_stored {
            return Some(inode);
        }
        Some(*self.spellings.entry((parent, path.into())).or_insert_with(|| {
            self.nodes.push(self.nodes[inode.0 as usize - 1].clone());
            INodeNo(self.nodes.len() as u64)
        }))
    }

    fn node(&self, inode: INodeNo) -> &Node {
        &self.nodes[inode.0 as usize - 1]
    }

    fn find(&mut self, parent: INodeNo, path: &Path) -> Result<FileAttr, Errno> {
        let known = self.find_folded(parent, path).or(self.inodes.get(path).copied());
        let inode = match (known, &self.node(parent).content) {
            (Some(inode), _) => inode,
            (None, &Content::Endless { file_size }) => {
                self.insert(path, Content::Generated { size: file_size })
            }
            (None, _) => return Err(Errno::ENOENT),
        };
        Ok(self.attributes(inode))
    }

    fn attributes(&self, ino: INodeNo) -> FileAttr {
        let node = self.node(ino);
        let (kind, perm, size) = match &node.content {
            Content::Directory | Content::Endless { .. } => (FileType::Directory, 0o755, 0),
            Content::File(bytes) => (FileType::RegularFile, 0o644, bytes.len() as u64),
            Content::Generated { size } => (FileType::RegularFile, 0o644, *size as u64),
        };
        FileAttr {
            ino,
            size,
            blocks: size.div_ceil(512),
            atime: node.changed,
            mtime: node.changed,
            ctime: node.changed,
            crtime: node.changed,
            kind,
            perm,
            nlink: 1,
            uid: 0,
            gid: 0,
            rdev: 0,
            blksize: 4096,
            flags: 0,
        }
    }

    fn read(&self, inode: INodeNo, start: usize, end: usize, reply: ReplyData) {
        let node = self.node(inode);
        match &node.content {
            Content::File(bytes) => {
                reply.data(bytes.get(start..end.min(bytes.len())).unwrap_or_default());
            }
            Content::Generated { size } => {
                let name = node.path.file_name().unwrap().to_string_lossy();
                let phase = start % name.len();
                let length = end.min(*size).saturating_sub(start);
                reply.data(&endless_file(&name, phase + length)[phase..]);
            }
            Content::Directory | Content::Endless { .. } => reply.error(Errno::EISDIR),
        }
    }

    fn list(&self, inode: INodeNo, start: usize, end: usize, mut reply: ReplyDirectory) {
        let directory = self.node(inode).path.as_path();
        let children = self.inodes.iter().filter(|(path, _)| path.parent() == Some(directory));
        for (index, (path, &child)) in children.enumerate().take(end).skip(start) {
            let kind = self.attributes(child).kind;
            if reply.add(child, index as u64 + 1, kind, path.file_name().unwrap()) {
                break;
            }
        }
        reply.ok();
    }
}

/// Replies to a call, from the tree as it is by then or with an error.
type Answer = Box<dyn FnOnce(Result<&mut Tree, Errno>) + Send>;

#[derive(Default)]
struct State {
    tree: Tree,
    rules: Vec<(PathBuf, Call, Fault)>,
    counts: HashMap<PathBuf, [usize; Call::ALL.len()]>,
    hung: HashMap<RequestId, (Fault, Answer)>,
    delayed: BTreeMap<(Instant, u64), Answer>,
    most_delayed: usize,
    unmounting: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    timer_changed: Condvar,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn answer_delayed_calls(&self) {
        let mut state = self.lock();
        loop {
            let next = state.delayed.first_key_value();
            let wait = next.map(|((due, _), _)| due.saturating_duration_since(Instant::now()));
            match wait {
                None if state.unmounting => return,
                None => state = self.timer_changed.wait(state).unwrap(),
                Some(wait) if wait.is_zero() || state.unmounting => {
                    let (_, answer) = state.delayed.pop_first().unwrap();
                    answer(Ok(&mut state.tree));
                }
                Some(wait) => state = self.timer_changed.wait_timeout(state, wait).unwrap().0,
            }
        }
    }
}

struct Driver(Arc<Shared>);

impl Driver {
    fn path(&self, inode: INodeNo) -> PathBuf {
        self.0.lock().tree.node(inode).path.clone()
    }

    /// Counts the call, and finds the fault that applies to it at this offset.
    fn arrive(&self, call: Call, path: &Path, offset: u64) -> Option<Fault> {
        let mut state = self.0.lock();
        state.counts.entry(path.into()).or_default()[call as usize] += 1;
        let rule = state.rules.iter().rfind(|rule| rule.1 == call && path.starts_with(&rule.0))?;
        Some(match rule.2 {
            Fault::FailFrom(start, errno) if offset >= start => Fault::Fail(errno),
            fault => fault,
        })
    }

    fn answer(
        &self,
        request: &Request,
        fault: Option<Fault>,
        answer: impl FnOnce(Result<&mut Tree, Errno>) + Send + 'static,
    ) {
        let mut state = self.0.lock();
        match fault {
            Some(Fault::Fail(errno)) => answer(Err(errno)),
            // Without rules it was healed since the call arrived, and nobody would release it.
            Some(fault @ (Fault::Hang | Fault::Wedge)) if !state.rules.is_empty() => {
                state.hung.insert(request.request_id(), (fault, Box::new(answer)));
            }
            Some(Fault::Delay(delay)) if !state.unmounting => {
                let key = (Instant::now() + delay, request.request_id().0);
                state.delayed.insert(key, Box::new(answer));
                state.most_delayed = state.most_delayed.max(state.delayed.len());
                if state.delayed.keys().next() == Some(&key) {
                    self.0.timer_changed.notify_one();
                }
            }
            _ => answer(Ok(&mut state.tree)),
        }
    }
}

/// Where a read or listing that was asked to cover `start..end` stops.
fn shortened(fault: Option<Fault>, start: usize, end: usize) -> usize {
    match fault {
        Some(Fault::ShortReads(most)) => end.min(start + most),
        Some(Fault::EndAt(limit)) => end.min(limit),
        Some(Fault::FailFrom(limit, _)) => end.min(limit as usize),
        _ => end,
    }
}

impl Filesystem for Driver {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        // Otherwise the kernel sends the look-ups of one directory one at a time.
        config
            .add_capabilities(InitFlags::FUSE_PARALLEL_DIROPS)
            .map_err(|missing| io::Error::other(format!("the kernel lacks {missing:?}")))
    }

    fn interrupt(&self, _: &Request, id: RequestId) -> Result<(), Errno> {
        let mut state = self.0.lock();
        if let Some((Fault::Hang, _)) = state.hung.get(&id) {
            let (_, answer) = state.hung.remove(&id).unwrap();
            answer(Err(Errno::EINTR));
        }
        Ok(())
    }

    fn lookup(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let path = self.path(parent).join(name);
        self.answer(request, self.arrive(Call::Lookup, &path, 0), move |tree| {
            match tree.and_then(|tree| tree.find(parent, &path)) {
                Ok(attributes) => reply.entry(&Duration::ZERO, &attributes, Generation(0)),
                Err(errno) => reply.error(errno),
            }
        });
    }

    fn getattr(&self, request: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let fault = self.arrive(Call::Stat, &self.path(inode), 0);
        self.answer(request, fault, move |tree| match tree {
            Ok(tree) => reply.attr(&Duration::ZERO, &tree.attributes(inode)),
            Err(errno) => reply.error(errno),
        });
    }

    fn open(&self, request: &Request, inode: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        let fault = self.arrive(Call::Open, &self.path(inode), 0);
        let flags = FopenFlags::FOPEN_DIRECT_IO | FopenFlags::FOPEN_NOFLUSH;
        self.answer(request, fault, move |tree| match tree {
            Ok(_) => reply.opened(FileHandle(0), flags),
            Err(errno) => reply.error(errno),
        });
    }

    fn read(
        &self,
        request: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let fault = self.arrive(Call::Read, &self.path(inode), offset);
        let start = offset as usize;
        let end = shortened(fault, start, start + size as usize);
        self.answer(request, fault, move |tree| match tree {
            Ok(tree) => tree.read(inode, start, end, reply),
            Err(errno) => reply.error(errno),
        });
    }

    fn readdir(
        &self,
        request: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        reply: ReplyDirectory,
    ) {
        let fault = self.arrive(Call::Readdir, &self.path(inode), offset);
        let start = offset as usize;
        let end = shortened(fault, start, usize::MAX);
        self.answer(request, fault, move |tree| match tree {
            Ok(tree) => tree.list(inode, start, end, reply),
            Err(errno) => reply.error(errno),
        });
    }
}
