//! The limits that the kernel sets this process: memory, descriptors and socket buffers.

#![allow(clippy::disallowed_methods, reason = "these are read at start, never on a loop")]

use std::path::Path;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The stack of each thread that we start. Under an rlimit it counts in full, used or not.
pub const STACK_SIZE: usize = 512 << 10;
/// The program's code and start-up data, and the pages of its stacks that are in use.
const RESIDENT_AT_REST: u64 = 12 << 20;
/// What start-up allocates after the limit is read.
const STARTUP_ALLOCATIONS: u64 = 4 << 20;

/// The tightest limit on memory.
#[derive(Clone, Copy, Debug)]
pub struct MemoryLimit {
    /// Such as "the cgroup".
    pub source: &'static str,
    pub bytes: u64,
    /// What is left of it for the load.
    pub available: u64,
    /// Whether an rlimit is set. Those count address space, which each of the allocator's arenas takes 64 MiB of.
    pub counts_address_space: bool,
}

impl MemoryLimit {
    /// Call this before the process starts its `threads`.
    pub fn read(threads: usize) -> Self {
        let machine = rustix::system::sysinfo();
        #[allow(clippy::useless_conversion, reason = "the width depends on the machine")]
        let machine = u64::from(machine.totalram) * u64::from(machine.mem_unit);
        // The sizes are in pages: of the address space first, and of the data sixth (proc_pid_statm(5)).
        let sizes = numbers("/proc/self/statm");
        let mapped = |field: usize| {
            let now = sizes.get(field).map_or(0, |pages| pages * rustix::param::page_size() as u64);
            now + (threads * STACK_SIZE) as u64 + STARTUP_ALLOCATIONS
        };
        let [space, data] = [Resource::As, Resource::Data].map(|it| getrlimit(it).current);
        let cgroups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let limits = [
            ("this machine", Some(machine), RESIDENT_AT_REST),
            ("the address space", Some((usize::MAX / 2) as u64), mapped(0)),
            ("the cgroup", cgroup_limit(&cgroups, Path::new("/sys/fs/cgroup")), RESIDENT_AT_REST),
            ("ulimit -v", space, mapped(0)),
            ("ulimit -d", data, mapped(5)),
            ("ulimit -m", getrlimit(Resource::Rss).current, RESIDENT_AT_REST),
        ];
        let counts_address_space = space.or(data).is_some();
        let limits = limits.into_iter().filter_map(|(source, bytes, used)| {
            let available = bytes?.saturating_sub(used);
            Some(Self { source, bytes: bytes?, available, counts_address_space })
        });
        limits.min_by_key(|limit| limit.available).expect("the machine is a limit")
    }
}

/// The least limit of our cgroup and those above it, in either version (cgroups(7)). A container sees its own
/// group at the top of the mount, whatever path it is told.
fn cgroup_limit(membership: &str, mount: &Path) -> Option<u64> {
    let limits = membership.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (top, files) = match controllers {
            "" => (mount.to_owned(), &["memory.max", "memory.high"][..]),
            _ if controllers.split(',').any(|it| it == "memory") => {
                (mount.join("memory"), &["memory.limit_in_bytes"][..])
            }
            _ => return None,
        };
        let groups = Path::new(group.trim_start_matches('/')).ancestors().map(|it| top.join(it));
        groups.flat_map(|group| files.iter().flat_map(move |file| numbers(group.join(file)))).min()
    });
    limits.min()
}

/// Raises the soft limit on descriptors to the hard one, and returns the limit in force.
pub fn raise_descriptor_limit() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
    getrlimit(Resource::Nofile).current.and_then(|it| it.try_into().ok()).unwrap_or(usize::MAX)
}

pub fn max_inotify_watches() -> usize {
    numbers("/proc/sys/fs/inotify/max_user_watches").first().map_or(8192, |&it| it as usize)
}

/// The most that a socket on this machine can queue.
#[derive(Clone, Copy, Debug)]
pub struct SocketBuffers {
    pub send: u64,
    pub receive: u64,
}

impl SocketBuffers {
    /// As tcp(7) and socket(7) describe them. Where they cannot be read, the kernel's largest defaults stand in.
    pub fn read() -> Self {
        let last = |name| numbers(Path::new("/proc/sys/net").join(name)).pop();
        let own_choice = last("core/rmem_max").map_or(0, |most| 2 * most);
        Self {
            send: last("ipv4/tcp_wmem").unwrap_or(4 << 20),
            receive: last("ipv4/tcp_rmem").unwrap_or(32 << 20).max(own_choice),
        }
    }
}

/// The numbers in one of the kernel's files; none if it is missing, or says "max".
fn numbers(path: impl AsRef<Path>) -> Vec<u64> {
    let text = std::fs::read_to_string(path).unwrap_or_default();
    text.split_whitespace().map_while(|word| word.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_limit_above_our_cgroup_counts_in_both_versions() {
        let mount = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("pod/app/memory.max", "max\n"),
            ("pod/memory.max", "300\n"),
            ("pod/other/memory.max", "1\n"),
            ("memory/memory.limit_in_bytes", "500\n"),
        ] {
            let path = mount.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        assert_eq!(cgroup_limit("0::/pod/app\n", mount.path()), Some(300));
        assert_eq!(
            cgroup_limit("4:memory:/docker/1f\n1:cpu:/pod\n0::/\n", mount.path()),
            Some(500)
        );
        assert_eq!(cgroup_limit("0::/\n", mount.path()), None);
    }
}
