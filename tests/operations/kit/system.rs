//! Mounts and control groups that a test makes, and that go when it ends. They need root.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use super::tool;
use crate::support::{Setup, run, wait_until};

/// Declare it after `setup` and before the server.
pub struct Mounted(PathBuf);

impl Mounted {
    /// Mounts a file system of this kind on a directory in the server's own.
    pub fn new(setup: &Setup, kind: &str, options: &str, directory: &str) -> Mounted {
        let path = setup.home.dir(directory).path().to_owned();
        tool(setup, &format!("mount -t {kind} -o {options} {kind} {directory}"));
        Mounted(path)
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        run(Command::new("umount").arg("--lazy").arg(&self.0));
    }
}

/// A memory cgroup below the test's own, of version 1 or 2. Declare it before the server.
pub struct Cgroup {
    limited: PathBuf,
    /// The process goes here, since a container's limit is often on a group above its own.
    leaf: PathBuf,
}

impl Cgroup {
    /// `None` where the test's own group allows no child with a limit.
    pub fn with_limit(bytes: usize) -> Option<Cgroup> {
        let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = |marker| Some(groups.lines().find_map(|line| line.split_once(marker))?.1);
        let (parent, limit) = match own(":memory:") {
            Some(path) => (format!("/sys/fs/cgroup/memory{path}"), "memory.limit_in_bytes"),
            None => (format!("/sys/fs/cgroup{}", own("0::")?), "memory.max"),
        };
        let limited = PathBuf::from(format!("{parent}/pooled-static-{}", fastrand::u64(..)));
        fs::create_dir(&limited).ok()?;
        let group = Cgroup { leaf: limited.join("server"), limited };
        fs::metadata(group.limited.join(limit)).ok()?;
        fs::write(group.limited.join(limit), bytes.to_string()).ok()?;
        fs::create_dir(&group.leaf).ok()?;
        Some(group)
    }

    pub fn confine(&self, setup: Setup) -> Setup {
        let members = self.leaf.join("cgroup.procs");
        setup.prefix(["sh", "-c", r#"echo $$ >"$0" && exec "$@""#, members.to_str().unwrap()])
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        for group in [&self.leaf, &self.limited] {
            wait_until("the cgroup to empty", || !group.exists() || fs::remove_dir(group).is_ok());
        }
    }
}
